"""The passes from a checked program to its module."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tgc.codegen.gluon.printer import print_roles
from tgc.codegen.gluon.roles import assign_roles
from tgc.codegen.host.body import emit_body
from tgc.codegen.host.signature import emit_signature
from tgc.codegen.host.tracing import Skipping
from tgc.codegen.module import Carried, render
from tgc.codegen.output import Output
from tgc.codegen.plan import plan_kernel
from tgc.codegen.plan.interface import Interface, capture
from tgc.codegen.schedule import notes, strategies
from tgc.codegen.table import Built, site_table
from tgc.codegen.text import Code, call, literal
from tgc.codegen.triton.kernel import print_kernel
from tgc.dsl import ir
from tgc.dsl.ir.analysis import reached


class _Site(NamedTuple):
    """A `par for`, with all that host code needs to launch it."""

    stem: str
    title: str
    loop: ir.ParFor
    interface: Interface


def generate(program: ir.Program, carried: Carried | None = None) -> str:
    output = Output(program)
    _emit_hosts(program, output, partial(_table, output))
    return render(program, output, carried)


def generate_in_parts(program: ir.Program) -> tuple[str, list[Callable[[], str]]]:
    """A module with no tile kernels, and what generates a module for each of its launch sites, as `SITE`.

    It asks its loader for `site(number)` at that site's first launch.
    """
    output, parts = Output(program), list[Callable[[], str]]()

    def deferred(site: _Site) -> Code:
        parts.append(partial(_module_of, program, site))
        return call("rt.Deferred", literal(site.title), "__loader__.site", len(parts) - 1)

    _emit_hosts(program, output, deferred)
    # So the text changes with the source of any kernel.
    output.add_table("SOURCE_DIGEST", literal(output.digest_of("")))
    return render(program, output, None), parts


def _module_of(program: ir.Program, site: _Site) -> str:
    output = Output(program)
    output.add_table("SITE", _table(output, site._replace(interface=replace(site.interface, module=output.names))))
    return render(program, output, None)


def _emit_hosts(program: ir.Program, output: Output, table: Callable[[_Site], Code]) -> None:
    skipping = Skipping(program)
    for function in _reached(program):
        for source in ir.find(function.body, ir.ParFor):
            stem = (function.caller or function.symbol).name
            title = f"{stem} ({output.place_of(stem, function, source)})"
            notes.begin(title)
            site = _Site(stem, title, *capture(source, function, output.names))
            described, name = table(site), output.names.fresh(f"{stem}_loop")
            output.add_table(name, described)
            output.sites[id(source)] = name, site.interface
        emit_body(function, output, skipping)
        if function.exported:
            emit_signature(function, program, output)


def _table(output: Output, site: _Site) -> Code:
    """Schedules, plans and prints the site's kernels, and describes them to the tuner."""
    stem, title, loop, interface = site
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
    return site_table(title, loop, interface, built)


def _reached(program: ir.Program) -> list[ir.Function]:
    """The exported functions, their backward functions, and all that those call."""
    exported = [function for function in program.functions.values() if function.exported]
    exported += [program.functions[function.training] for function in exported if function.training]
    return reached([*exported, *(program.functions[f.backward.callee] for f in exported if f.backward)], program)
