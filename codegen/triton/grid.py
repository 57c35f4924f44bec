"""A program's tiles. The grid has one dimension, and a program may take many tiles in turn, so any extent fits."""

from collections.abc import Callable

from tgc.codegen.plan.interface import stride_name
from tgc.codegen.plan.nodes import CheckedSegments
from tgc.codegen.text import Code, call, chain, infix, literal
from tgc.codegen.triton import checks, loops
from tgc.codegen.triton.tiles import CurrentTile, TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim


def counts(printer: TilePrinter) -> list[Code]:
    """How many values each parallel variable takes."""
    return [_count(printer, over) for over in printer.plan.grid.over]


def one_tile(
    printer: TilePrinter, number: Code, counts: list[Code], body: ir.Body, backwards: Callable[[Code, Code], Code]
) -> None:
    """Runs `body` on the tile with this number. `backwards(number, count)` orders the tiles that differ in length."""
    grid = printer.plan.grid
    for over, own, count in zip(grid.over, _numbers(printer, number, counts), counts, strict=True):
        _enter(printer, over, backwards(own, count) if over.symbol in grid.backwards else own)
    ranged = [printer.tiles[axis] for axis in grid.ranged]
    if ranged:
        with printer.lines.block(f"if {chain('&', (infix(tile.start, '<', tile.stop) for tile in ranged))}"):
            printer.body(body)
    elif isinstance(grid.over[0], ir.Joined):
        _full_or_partial(printer, printer.tiles[grid.over[0].symbol], body)
    else:
        printer.body(body)


def _full_or_partial(printer: TilePrinter, tile: CurrentTile, body: ir.Body) -> None:
    """The planned body assumes nothing about padding that a full tile would break."""
    mask, tile.mask, tile.masked = tile.mask, None, False
    with printer.lines.block(f"if {infix(infix(tile.start, '+', tile.block), '<=', tile.stop)}"):
        printer.body(body)
    tile.mask, tile.masked = mask, True
    with printer.lines.block("else"):
        printer.body(body)


def _count(printer: TilePrinter, over: ir.Header) -> Code:
    if isinstance(over, ir.Range):
        return printer.tensor(printer.expression(over.stop)).code
    tile, extent = printer.tiles[over.symbol], printer.tensor(printer.size(over.extent)).code
    if isinstance(over, ir.Tiles):
        share = infix(tile.block, "+", printer.tiles[over.tail].block) if isinstance(over, ir.Jammed) else tile.block
        printer.lines.add(f"{tile.part('tiles')} = {call('tl.cdiv', extent, share)}")
        return tile.part("tiles")
    assert isinstance(over, CheckedSegments)
    offsets, runs = printer.expression(over.offsets).code, printer.size(over.runs).code
    stride, lanes = printer.parameter(stride_name(offsets.text, 0)), printer.lanes(over.run)
    found = call("tg.read_runs", offsets, stride, runs, extent, tile.block, lanes)
    bad, offset = Code(printer.names.fresh("bad")), Code(printer.names.fresh("offset"))
    printer.lines.add(f"{tile.part('runs')}, {tile.part('tiles')}, {bad}, {offset} = {found}")
    printer.reduced(tile.part("tiles"))
    if printer.checked:
        checks.report(printer, over.check, Value(bad, Prim.BOOL), Value(offset, Prim.I64), extent, "offset")
    return tile.part("tiles")


def _numbers(printer: TilePrinter, tile: Code, counts: list[Code]) -> list[Code]:
    grid = printer.plan.grid
    digits = [*counts[:-2], infix(counts[-2], "*", counts[-1])] if grid.grouped else counts
    numbers = []
    for at, count in enumerate(digits):
        number = infix(tile, "//", chain("*", digits[at + 1 :])) if digits[at + 1 :] else tile
        numbers.append(infix(number, "%", count) if at else number)
    if not grid.grouped:
        return numbers
    row, column = (printer.tiles[over.symbol].part("tile") for over in grid.over[-2:])
    printer.lines.add(f"{row}, {column} = {call('tg.grouped', numbers[-1], *counts[-2:], printer.parameter('GROUP'))}")
    return [*numbers[:-1], row, column]


def _enter(printer: TilePrinter, over: ir.Header, number: Code) -> None:
    if isinstance(over, ir.Range):
        printer.bind(over.symbol, Value(number, Prim.USIZE, narrow=True, natural=True))
        return
    tile = printer.tiles[over.symbol]
    start = tile.part("start")
    if isinstance(over, ir.Segments):
        run, tile.stop = Code(printer.names[over.run]), tile.part("stop")
        printer.lines.add(f"{run}, {start}, {tile.stop} = {call('tg.find_run', tile.part('runs'), number, tile.block)}")
        printer.reduced(run, start, tile.stop)
        printer.variables[over.run] = Value(run, Prim.USIZE, narrow=True)
    else:
        (first, _), offset = loops.bounds(printer, over), infix(number, "*", tile.block)
        printer.lines.add(
            f"{start} = {offset if first == literal(0) else call('tg.advance', first, offset, tile.stop)}"
        )
    printer.enter_tile(over.symbol, start)
    if isinstance(over, ir.Jammed):
        tail = printer.tiles[over.tail]
        tail.stop = tile.stop
        printer.lines.add(
            f"{tail.part('start')} = {tile.part('tiles')} * {tile.block} + {infix(number, '*', tail.block)}"
        )
        printer.enter_tile(over.tail, tail.part("start"))
