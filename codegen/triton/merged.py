"""The lanes of a merged axis, and the reshapes to and from its parts. See Note [Merged axes]."""

from dataclasses import replace

from tgc.codegen.plan.nodes import Merge, Merged, Unmerged
from tgc.codegen.text import Code, chain, infix, literal
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl.core.elements import Prim


def enter(printer: TilePrinter, node: Merge) -> None:
    """Defines the positions of each part in each lane, and the mask."""
    tile, parts = printer.tiles[node.axis], [printer.tiles[part] for part in node.parts]
    lanes, tests = Code(printer.names.fresh(f"{tile.name}_lanes")), []
    printer.lines.add(f"{lanes} = {printer.lanes(node.axis).method('to', INDEX)}")
    for at, (symbol, part) in enumerate(zip(node.parts, parts, strict=True)):
        later = [each.block for each in parts[at + 1 :]]
        digit = infix(lanes, "//", chain("*", later)) if later else lanes
        digit = infix(digit, "%", part.block) if at else digit
        name = tile.digits[symbol] = Code(printer.names.fresh(f"{part.name}_digit"))
        printer.lines.add(f"{name} = {digit if part.start == literal(0) else infix(part.start, '+', digit)}")
        if part.masked:
            tests.append(printer.is_real(part, name))
    tile.start, tile.mask = literal(0), None
    if node.axis in printer.plan.axes.counted:
        tile.start = chain("*", [printer.start(node.parts[0]), *(each.block for each in parts[1:])])
        printer.lines.add(f"{tile.name} = {infix(tile.start, '+', lanes)}")
    if tests:
        printer.lines.add(f"{tile.part('ok')} = {chain('&', tests)}")
        tile.mask = Value(tile.part("ok"), Prim.BOOL, (node.axis,))


def reshaped(printer: TilePrinter, node: Merged | Unmerged) -> Value:
    value, axes = printer.expression(node.operand), printer.plan.axes
    if isinstance(node, Merged):
        order = printer.order(node.axes)
        value = printer.spread(value, axes.unmerged(order, node.axis))
    else:
        order = axes.unmerged(value.axes, node.axis)
    return replace(value, code=value.code.method("reshape", printer.shape(order)), axes=order, in_runs=True)
