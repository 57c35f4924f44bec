"""Cuts an epilogue that reads whole tiles into strips of columns.

A consumer's sums take half of its registers. As many bytes again would spill, where a strip of them fits. The
columns' axis is free and parallel, so the epilogue means the same for any width of tile.
"""

from dataclasses import replace

from tgc.codegen.gluon import nodes
from tgc.codegen.plan import Plan
from tgc.codegen.plan.nodes import Route, route_of
from tgc.dsl import ir
from tgc.dsl.core.elements import possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis

_ROW_BITS = 1024
"""Those of a block that TMA stores."""
_WIDTH = 64


def with_strips(body: ir.Body, plan: Plan, rows: Symbol) -> ir.Body:
    start = 1 + max(at for at, step in enumerate(body) if ir.contains(step, nodes.Started))
    before, epilogue = body[:start], body[start:]
    reads = [read for read in ir.find(epilogue, ir.Load) if len(read.axes) == 2]
    bits = sum(min(prim.bits for prim in possible(read.elem)) for read in reads)
    if bits < 32 or len(others := reads[0].axes - {rows}) != 1:
        return body
    [axis], own = others, analysis.bound(epilogue)
    taken = {var.symbol: var.axes for var in ir.find(epilogue, ir.Var) if var.symbol not in own and axis in var.axes}
    headers = [over for over in plan.kernel.over if isinstance(over, ir.Tiles) and over.symbol is axis]
    routes = list(ir.find(epilogue, Route))
    suits = (
        headers
        and not plan.axes[axis].is_fixed
        and not any(each.parts for each in plan.axes.values())
        and all(map(_is_plain, ir.find(epilogue, ir.Stmt)))
        and not ir.contains(epilogue, ir.Reduce, ir.Rename, nodes.Shared, nodes.FromShared)
        and not _asks_for_ends(body, axis)
        and all(axes == {rows, axis} for axes in taken.values())
        and analysis.assigned(epilogue) <= own | taken.keys()
        and all(axis in write.access.axes for write in analysis.writes(epilogue))
        and not any(route.marks for route in routes)
    )
    if not suits:
        return body
    stored = [write.value.elem for write in analysis.writes(epilogue) if route_of(write).descriptor]
    width = max([_WIDTH, *(_ROW_BITS // max(prim.bits, 8) for elem in stored for prim in possible(elem))])
    return (*before, nodes.InStrips(axis, width, tuple(taken), epilogue, span=epilogue[0].span))


def _asks_for_ends(body: ir.Body, axis: Symbol) -> bool:
    """Other than for the corners of TMA's blocks."""
    bare = ir.rewrite(body, lambda node: replace(node, corner=()) if isinstance(node, Route) else node)
    return any(query.axis is axis for query in ir.find(bare, ir.AxisQuery))


def _is_plain(step: ir.Stmt) -> bool:
    return isinstance(step, ir.Let | ir.Declare | ir.Assign | ir.Store | ir.If | ir.Barrier)
