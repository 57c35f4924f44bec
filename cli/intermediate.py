"""`tgc inspect --emit ir`: a function's flat IR, and the kernels that scheduling makes of each `par for`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tgc._errors import UsageError
from tgc.codegen.gluon.roles import assign_roles
from tgc.codegen.names import Names
from tgc.codegen.plan import plan_kernel
from tgc.codegen.plan.interface import capture
from tgc.codegen.schedule import strategies
from tgc.codegen.text import place
from tgc.dsl import ir
from tgc.dsl.ir.show import show


def listing(functions: Iterable[ir.Function], only: str | None) -> str:
    """`only` names the one strategy to show."""
    parts, names = [], []
    for function in functions:
        parts.append(f"// {function.symbol.name} ({place(function.span)}), flat\n{show(function)}")
        for name, text in _scheduled(function):
            names.append(name)
            if only in (None, name):
                parts.append(text)
    if only and only not in names:
        raise UsageError(f"no kernel has the strategy `{only}`; there are {', '.join(dict.fromkeys(names)) or 'none'}")
    return "\n\n".join(parts)


def _scheduled(function: ir.Function) -> Iterator[tuple[str, str]]:
    for loop in ir.find(function.body, ir.ParFor):
        kernel, interface = capture(loop, function, Names())
        found = strategies(kernel)
        for strategy in found:
            for role, part in strategy.kernels.items():
                yield strategy.name, f"// {place(loop.span)}, strategy {strategy.name}, kernel {role}\n{show(part)}"
        firsts = [plan_kernel(next(iter(each.kernels.values())), interface.extended(each)) for each in found]
        for name, _, roles in assign_roles(list(zip(found, firsts, strict=True))):
            for role, body in (("producer", roles.producer), ("consumer", roles.consumer)):
                text = show(replace(roles.plan.kernel, body=body))
                for number, ring in enumerate(roles.rings):
                    text = text.replace(str(ring), f"ring{number}")
                yield name, f"// {place(loop.span)}, strategy {name}, {role}\n{text}"
