"""Uniform indices: where the tile size of `n` divides 128, `x[n / 128]` is one element, read once for the tile."""

from dataclasses import replace

from tgc.codegen.schedule import facts, nodes, notes
from tgc.dsl import ir
from tgc.dsl.types import BOOL, USIZE, Tile


def find_uniform_loads(kernel: ir.ParFor) -> ir.ParFor:
    aligned = {over.symbol for over in ir.find(kernel, ir.Tiles) if facts.plain_tiles(over)}

    def rule(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Load) or node.fill or node.axes != node.access.axes:
            return node
        subscripts = node.access.subscripts
        for at, subscript in enumerate(subscripts):
            match subscript.value:
                case ir.Binary("/", ir.Positions(axis), divisor) as quotient if (
                    axis in aligned
                    and (number := _constant(divisor)) > 1
                    and sum(axis in other.value.axes for other in subscripts) == 1
                ):
                    effect = f"one element serves a tile of `{axis.name}` whose size divides {number}"
                    notes.applied("uniform", node, effect)
                    start = ir.AxisQuery("start", axis, type=USIZE, span=node.span)
                    once = replace(subscript, value=replace(quotient, left=start, type=USIZE))
                    access = replace(node.access, subscripts=(*subscripts[:at], once, *subscripts[at + 1 :]))
                    load = replace(node, access=access, type=Tile(node.elem, access.axes))
                    divides = nodes.TileDivides(axis, number, type=BOOL, span=node.span)
                    spread = ir.Broadcast(load, type=node.type, span=node.span)
                    return ir.Select(divides, spread, node, type=node.type, span=node.span)
        return node

    return ir.rewrite(kernel, rule)


def _constant(value: ir.Expr) -> int:
    """The value of an integer literal, or 0."""
    if isinstance(value, ir.Size):
        return value.size.constant or 0
    return value.value if isinstance(value, ir.Const) and isinstance(value.value, int) else 0
