"""One loop for a nest. Its variables count as an odometer does, with no division."""

from collections.abc import Sequence

from tgc.codegen.plan.nodes import Nest
from tgc.codegen.text import Code, call, chain, citation, infix, literal
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim


def turns(printer: TilePrinter, levels: Sequence[ir.Range | ir.Tiles]) -> list[Code]:
    """How many each loop makes."""
    counts = []
    for over in levels:
        if isinstance(over, ir.Tiles):
            extent = printer.tensor(printer.size(over.extent)).code
            counts.append(call("tl.cdiv", extent, printer.tiles[over.symbol].block))
        else:
            counts.append(printer.tensor(printer.expression(over.stop)).code)
    return counts


def loop(printer: TilePrinter, node: Nest) -> None:
    lines, names = printer.lines, printer.names
    lines.comment(citation(node.span))
    counters, counts = [], []
    for over, count in zip(node.levels, turns(printer, node.levels), strict=True):
        counter = printer.tiles[over.symbol].part("tile") if isinstance(over, ir.Tiles) else Code(names[over.symbol])
        counters.append(counter)
        counts.append(Code(names.fresh(f"{over.symbol.name}_turns")))
        lines.add(f"{counter}, {counts[-1]} = {call('tg.const', 0, INDEX)}, {call('tl.maximum', count, 0)}")
    header = f"for {names.fresh('turn')} in {call('tl.range', chain('*', counts), **printer.loop_options(node))}"
    with lines.block(header), printer.looping():
        for over, counter in zip(node.levels, counters, strict=True):
            _enter(printer, over, counter)
        printer.body(node.body)
        carry, wraps = literal(1), Code(names.fresh("wraps"))
        for counter, count in zip(counters[:0:-1], counts[:0:-1], strict=True):
            lines.add(f"{counter}, {wraps} = {call('tg.next_digit', counter, carry, count)}")
            carry = wraps
        lines.add(f"{counters[0]} += {carry}")
    for over in ir.find(node.levels, ir.Tiles):
        printer.tiles[over.symbol].mask = None


def _enter(printer: TilePrinter, over: ir.Range | ir.Tiles, counter: Code) -> None:
    if isinstance(over, ir.Range):
        printer.variables[over.symbol] = Value(counter, Prim.USIZE, narrow=True, natural=True)
        return
    tile = printer.tiles[over.symbol]
    tile.stop = printer.size(over.extent).code
    printer.lines.add(f"{tile.part('start')} = {infix(counter, '*', tile.block)}")
    printer.enter_tile(over.symbol, tile.part("start"), even=True)
