"""Loops over tiles."""

from tgc.codegen.text import Code, call, citation, literal
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.dsl import ir
from tgc.dsl.core.types import USIZE


def bounds(printer: TilePrinter, over: ir.Tiles) -> tuple[Code, Code]:
    """Where the first tile starts, and where no more do. Sets where the axis's padding begins."""
    tile, extent = printer.tiles[over.symbol], printer.size(over.extent)
    first, stop = tile.part("first"), tile.part("stop")
    tile.stop = extent.code
    lo, hi = over.lo, over.hi
    if over.parent:
        lo = ir.AxisQuery("start", over.parent, type=USIZE, span=over.span)
        hi = ir.AxisQuery("end", over.parent, type=USIZE, span=over.span)
    for end, name in ((lo, first), (hi, stop)):
        if end:
            value = printer.tensor(printer.expression(end)).code
            printer.lines.add(f"{name} = {value if over.parent else call('tg.clip', value, extent.code, INDEX)}")
    if hi:
        tile.stop = stop
    ends = first if lo else literal(0), stop if hi else printer.tensor(extent).code
    if not over.part:
        return ends
    own = Code(printer.names.fresh(f"{tile.name}_from")), Code(printer.names.fresh(f"{tile.name}_to"))
    part = (printer.variable(symbol).code for symbol in (over.part.index, over.part.count))
    printer.lines.add(f"{own[0]}, {own[1]} = {call('tg.part', *ends, tile.block, *part)}")
    return own


def loop(printer: TilePrinter, node: ir.For | ir.Peeled) -> None:
    over = (node.loop if isinstance(node, ir.Peeled) else node).over
    assert isinstance(over, ir.Tiles)
    printer.lines.comment(citation(node.span))
    between(printer, node, *bounds(printer, over))


def between(printer: TilePrinter, node: ir.For | ir.Peeled, first: Code, last: Code) -> None:
    if isinstance(node, ir.For):
        _turns(printer, node, node.body, first, last, masked=True)
        return
    over, tile = node.loop.over, printer.tiles[node.loop.over.symbol]
    limit = call("tl.minimum", last, tile.stop) if isinstance(over, ir.Tiles) and over.part else last
    for bound in node.limits:
        limit = call("tg.clip", printer.tensor(printer.expression(bound)).code, limit, INDEX)
    edge = Code(printer.names.fresh(f"{tile.name}_edge"))
    printer.lines.add(f"{edge} = {call('tg.last_full', first, limit, tile.block)}")
    printer.lines.comment("These tiles are full, and on one side of each test of their positions: they need no mask.")
    _turns(printer, node.loop, node.interior, first, edge, masked=False)
    _turns(printer, node.loop, node.loop.body, edge, last, masked=True)


def _turns(printer: TilePrinter, node: ir.For, body: ir.Body, first: Code, last: Code, masked: bool) -> None:
    axis, tile, options = node.over.symbol, printer.tiles[node.over.symbol], printer.loop_options(node)
    start, number, count = map(tile.part, ("start", "tile", "tiles"))
    header = f"for {start} in {call('tl.range', first, last, tile.block, **options)}"
    if node.over.reverse:
        printer.lines.add(f"{count} = {call('tg.count', first, last, tile.block)}")
        header = f"for {number} in {call('tl.range', count, **options)}"
    with printer.lines.block(header), printer.looping():
        if node.over.reverse:
            printer.lines.add(f"{start} = {first} + ({count} - 1 - {number}) * {tile.block}")
        printer.enter_tile(axis, start, even=printer.plan.axes[axis].bounds is not None, masked=masked)
        printer.body(body)
    tile.mask = None
