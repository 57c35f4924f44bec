"""Has the iterations of a bundle walk loops of different lengths in step, as the rows of a sparse matrix need."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build


def in_step(loop: ir.For, axes: frozenset[Symbol]) -> ir.Body | None:
    """A loop that is as long as the longest along `axes`, in which each iteration does only its own turns."""
    over, span = loop.over, loop.span
    zero, lets = build.usize(0, span), list[ir.Stmt]()
    match over:
        case ir.Range(_, start, stop, None, False, inclusive=False) if Prim.U64 not in possible(stop.elem):
            lo, hi = build.cast(start, Prim.USIZE), build.cast(stop, Prim.USIZE)
        case ir.Tiles(axis, extent, reverse=False, parent=None) if _ignores_its_tiles(loop, axis):
            end = build.usize(extent, span)
            lo, hi = (build.apply("min", build.apply("max", x, zero), end) for x in (over.lo or zero, over.hi or end))
        case _:
            return None
    first = build.spill(over.symbol.fresh(f"{over.symbol.name}_first"), lo, lets)
    count = build.binary(build.apply("max", hi, first), "-", first)
    length = build.spill(over.symbol.fresh(f"{over.symbol.name}_count"), count, lets)
    longest: ir.Expr = length
    for axis in sorted(axes):
        longest = build.reduce("max", longest, axis)
    longest = build.spill(over.symbol.fresh(f"{over.symbol.name}_most"), longest, lets)
    header: ir.Range | ir.Tiles
    if isinstance(over, ir.Range):
        header = ir.Range(over.symbol.fresh(f"{over.symbol.name}_turn"), zero, longest, span=span)
        turn = build.usize(header.symbol, span)
        own = build.cast(build.binary(first, "+", turn), over.stop.elem)
        body = (ir.Let(over.symbol, own, span=span), *loop.body)
    else:
        header = ir.RunTiles(over.symbol, over.extent, over.size, zero, longest, among=max(axes), span=span)
        turn = build.positions(over.symbol, span)
        body = ir.rewrite(loop.body, lambda node: build.binary(first, "+", turn) if node == turn else node)
    return (*lets, replace(loop, over=header, body=(ir.If(build.binary(turn, "<", length), body, span=span),)))


def _ignores_its_tiles(loop: ir.For, axis: Symbol) -> bool:
    """Whether all that it does is for each position of `axis`, wherever the tile starts."""
    values = [*ir.find(loop.body, ir.Load), *(assign.value for assign in ir.find(loop.body, ir.Assign))]
    axes = [value.axes for value in values] + [write.access.axes for write in analysis.writes(loop)]
    is_plain = not loop.any_tile_size and not ir.contains(loop.body, ir.AxisQuery, ir.Twin)
    return is_plain and all(axis in each for each in axes)
