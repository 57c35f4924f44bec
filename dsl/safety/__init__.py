"""Checks that tile code has no race, no dependence on tile size, and no read of memory that nothing wrote.

Assumes flat code. Where it finds nothing, distinct tensor variables of one `par for` share no memory if either is
written.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.indices import Indices
from tgc.dsl.safety.memory import check_memory
from tgc.dsl.safety.races import check_races
from tgc.dsl.safety.tile_size import check_tile_size
from tgc.dsl.safety.wholes import check_wholes
from tgc.grammar.diagnostics import Diagnostic

__all__ = ["check_safety"]


def check_safety(program: ir.Program) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    for function in program.functions.values():
        if function.placement is ir.Placement.DEVICE:
            # A helper is checked as the body of a `par for` that has one iteration.
            function = replace(function, body=(ir.ParFor((), function.body, span=function.span),))
        host = Indices(function)
        for kernel in ir.find(function.body, ir.ParFor):
            axes = Axes(kernel)
            found += check_wholes(kernel, axes)
            # A partial value that is stored also races. The first is the better account, and excuses its axes.
            found += check_tile_size(kernel, axes)
            found += check_races(function, kernel, axes, host)
    found += check_memory(program)
    # One mistake may break several rules, or lie in a helper that is inlined more than once.
    by_line: dict[tuple[object, int], Diagnostic] = {}
    for diagnostic in found:
        by_line.setdefault((diagnostic.span.source, diagnostic.line), diagnostic)
    return sorted(by_line.values(), key=lambda diagnostic: (diagnostic.file, diagnostic.span.start))
