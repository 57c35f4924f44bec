"""`tgc inspect --emit ir`: a function's flat IR, and the kernels that scheduling makes of each `par for`."""

from collections.abc import Iterable, Iterator

from tgc._errors import UsageError
from tgc.codegen.names import Names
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
        for strategy in strategies(capture(loop, function, Names())[0]):
            for role, kernel in strategy.kernels.items():
                title = f"// {place(loop.span)}, strategy {strategy.name}, kernel {role}"
                yield strategy.name, f"{title}\n{show(kernel)}"
