"""The passes from a checked program to its module."""

from dataclasses import replace

from tgc.codegen.gluon.printer import print_roles
from tgc.codegen.gluon.roles import assign_roles
from tgc.codegen.host.body import emit_body
from tgc.codegen.host.signature import emit_signature
from tgc.codegen.host.tracing import Skipping
from tgc.codegen.module import Carried, render
from tgc.codegen.output import Output
from tgc.codegen.plan import plan_kernel
from tgc.codegen.plan.interface import capture
from tgc.codegen.schedule import notes, strategies
from tgc.codegen.table import Built, site_table
from tgc.codegen.triton.kernel import print_kernel
from tgc.dsl import ir
from tgc.dsl.ir.analysis import reached


def generate(program: ir.Program, carried: Carried | None = None) -> str:
    output, skipping = Output(program), Skipping(program)
    for function in _reached(program):
        for loop in ir.find(function.body, ir.ParFor):
            _compile_loop(loop, function, output)
        emit_body(function, output, skipping)
        if function.exported:
            emit_signature(function, program, output)
    return render(program, output, carried)


def _compile_loop(source: ir.ParFor, function: ir.Function, output: Output) -> None:
    """Capture, schedule, plan, print, and describe to the tuner."""
    stem = (function.caller or function.symbol).name
    site = f"{stem} ({output.place_of(stem, function, source)})"
    notes.begin(site)
    loop, interface = capture(source, function, output.names)
    built: Built = []
    for strategy in strategies(loop):
        own = interface.extended(strategy)
        plans = {output.names.fresh(f"{stem}_{role}"): plan_kernel(k, own) for role, k in strategy.kernels.items()}
        built.append((strategy, [(plan, print_kernel(name, plan)) for name, plan in plans.items()]))
    output.kernels += [printed.text for _, kernels in built for _, printed in kernels]
    later = {strategy.name: kernels[1:] for strategy, kernels in built}
    for name, strategy, roles in assign_roles([(strategy, kernels[0][0]) for strategy, kernels in built]):
        printed = print_roles(output.names.fresh(f"{stem}_{name}"), roles, output.names)
        built.append((replace(strategy, name=name), [(roles.plan, printed), *later[strategy.name]]))
        output.kernels.append(printed.text)
        output.has_roles = True
    name = output.names.fresh(f"{stem}_loop")
    output.add_table(name, site_table(site, loop, interface, built))
    output.sites[id(source)] = name, interface


def _reached(program: ir.Program) -> list[ir.Function]:
    """The exported functions, their backward functions, and all that those call."""
    exported = [function for function in program.functions.values() if function.exported]
    exported += [program.functions[function.training] for function in exported if function.training]
    return reached([*exported, *(program.functions[f.backward.callee] for f in exported if f.backward)], program)
