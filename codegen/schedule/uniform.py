"""Uniform indices: where the tile size of `n` divides 128, `x[n / 128]` is one element, read once for the tile."""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Tile
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import literal

_LEAST = 16
"""A tile that divides less is too small to be chosen."""


def find_uniform_loads(kernel: ir.ParFor) -> ir.ParFor:
    aligned = {over.symbol for over in ir.find(kernel, ir.Tiles) if facts.plain_tiles(over)}
    return ir.map_children(kernel, lambda part: _visit(part, aligned))


def _visit(node: ir.Node, aligned: set[Symbol]) -> ir.Node:
    if isinstance(node, ir.If | ir.Select):
        # A read has the axes of the conditions around it, and so cannot lose one of them.
        test, inside = node.condition, aligned - node.condition.axes
        return ir.map_children(node, lambda part: _visit(part, aligned if part is test else inside))
    node = ir.map_children(node, lambda part: _visit(part, aligned))
    if not isinstance(node, ir.Load) or node.fill or node.axes != node.access.axes:
        return node
    subscripts = node.access.subscripts
    for at, subscript in enumerate(subscripts):
        match subscript.value:
            case ir.Binary("/", ir.Positions(axis), divisor) as quotient if (
                axis in aligned
                and (number := literal(divisor) or 0) >= _LEAST
                and sum(axis in other.value.axes for other in subscripts) == 1
            ):
                notes.applied(
                    "uniform", node, f"one element serves a tile of `{axis.name}` whose size divides {number}"
                )
                start = ir.AxisQuery("start", axis, type=USIZE, span=node.span)
                once = replace(subscript, value=replace(quotient, left=start, type=USIZE))
                access = replace(node.access, subscripts=(*subscripts[:at], once, *subscripts[at + 1 :]))
                load = replace(node, access=access, type=Tile(node.elem, access.axes))
                divides = ir.TileDivides(axis, number, type=BOOL, span=node.span)
                return ir.Select(divides, build.broadcast(load, node.axes), node, type=node.type, span=node.span)
    return node
