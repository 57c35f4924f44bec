"""Sweeping: a program takes a parallel counter's values in a loop, where they share costly indices.

A resampling computes and checks the same places for each channel. Triton moves that work out of the loop. No two turns
meet, since each was an iteration of its own, so the loop needs no barrier.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy
from tgc.dsl import ir
from tgc.dsl.core.elements import REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build


def sweep_counter(kernel: ir.ParFor) -> Strategy | None:
    if ir.contains(kernel, ir.Dot, ir.For, ir.While) or not all(map(facts.extent, kernel.over)):
        return None
    counters = [over for over in kernel.over if isinstance(over, ir.Range)]
    reads = [read for read in ir.find(kernel, ir.Load) if counters and read.axes]
    swept = next((x for x in reversed(counters) if any(_shares(read, x.symbol, kernel) for read in reads)), None)
    if swept is None:
        return None
    notes.applied(
        "sweep", kernel, f"a program takes several values of `{swept.symbol.name}`, which share their indices"
    )
    span = kernel.span
    parts, part = Symbol("PARTS", span), Symbol("part", span)
    each_part = ir.Range(part, build.usize(0, span), build.usize(parts, span), span=span)
    axes = tuple(statement for statement in kernel.body if isinstance(statement, ir.Whole))
    body = tuple(statement for statement in kernel.body if not isinstance(statement, ir.Whole))
    turns = ir.Swept(swept.symbol, build.usize(part, span), swept.stop, build.usize(parts, span), span=swept.span)
    over = tuple(each_part if other is swept else other for other in kernel.over)
    sweep = replace(kernel, over=over, body=(*axes, ir.For(turns, body, span=span)))
    return Strategy("sweep", {"sweep": sweep}, parts, may_specialise=False)


def _shares(read: ir.Load, counter: Symbol, kernel: ir.ParFor) -> bool:
    """Whether the counter only chooses a plane, in which each index was read, or computed in floats."""
    tiles = [each.value for each in read.access.subscripts if each.value.axes]
    if not tiles or counter not in analysis.read(read.access) or counter in analysis.dependencies(tiles, kernel):
        return False
    return all(_is_costly(index, kernel) for index in tiles)


def _is_costly(index: ir.Expr, kernel: ir.ParFor) -> bool:
    sources = analysis.dependencies(index, kernel)
    values = [index, *(let.value for let in ir.find(kernel, ir.Let) if let.symbol in sources)]
    converts = any(cast.axes and possible(cast.operand.elem) <= REAL for cast in ir.find(values, ir.Cast))
    return converts or any(read.axes for read in ir.find(values, ir.Load))
