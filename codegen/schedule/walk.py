"""Walking a batch: a program takes one matrix of it, so that its products are plain ones.

Only those run on Hopper's large instructions, and can have roles. Small matrices are better served several at a time,
so the tuner chooses.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy
from tgc.codegen.schedule.vectors import sum_vector_products
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build


def walk_batches(kernel: ir.ParFor) -> Strategy | None:
    batches = {axis for dot in ir.find(kernel, ir.Dot) for axis in dot.left.axes & dot.right.axes & dot.axes}
    if not batches:
        return None
    free = {over.symbol for over in ir.find(kernel.over, ir.Tiles) if facts.plain_tiles(over) and not over.size}
    others = (node for node in ir.walk(kernel.body) if not isinstance(node, ir.Positions | ir.AxisQuery))
    named = {symbol for node in others for symbol in analysis.references(node)}
    walked = {axis for axis in (batches & free) - named if axis.name not in dict(kernel.tuning)}
    if not walked:
        notes.refused("walk", kernel, "no batch is a free parallel axis whose positions are independent")
        return None
    notes.applied("walk", kernel, f"a program takes one position of {', '.join(f'`{x.name}`' for x in sorted(walked))}")
    # One product's batch may be a side of another, which is then a vector.
    return Strategy("walk", {"walk": sum_vector_products(ir.rewrite(kernel, lambda node: _without(node, walked)))})


def _without(node: ir.Node, walked: set[Symbol]) -> ir.Node:
    span = node.span
    match node:
        case ir.Tiles(axis, extent) if axis in walked:
            return ir.Range(axis, build.usize(0, span), build.usize(extent, span), span=span)
        case ir.AxisQuery("end", axis) if axis in walked:
            return build.binary(build.usize(axis, span), "+", build.usize(1, span))
        case ir.Positions(axis) | ir.AxisQuery(_, axis) if axis in walked:
            return build.usize(axis, span)
        case ir.Expr(type=Tile(elem, axes)) | ir.Declare(type=Tile(elem, axes)):
            return replace(node, type=Tile(elem, axes - walked))
    return node
