"""Deferring reductions: `acc += e.sum(k)` in a loop over `k` accumulates per lane, and reduces once, after the loop."""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.elements import HALVES, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build


def defer_reductions(kernel: ir.ParFor) -> ir.ParFor:
    return ir.splice(kernel, _deferred)


def _deferred(loop: ir.Stmt) -> list[ir.Stmt]:
    # Beside a `dot`, the registers are needed for its accumulator.
    if not isinstance(loop, ir.For) or not isinstance(loop.over, ir.Tiles) or ir.contains(loop, ir.Dot):
        return [loop]
    axis, inner = loop.over.symbol, analysis.bound(loop.body)
    before: list[ir.Stmt] = []
    body: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    for statement in loop.body:
        body.append(statement)
        if not isinstance(statement, ir.Assign) or statement.symbol in inner:
            continue
        match facts.update(statement):
            case (op, ir.Reduce() as partial) if op == facts.accumulation(loop, statement.symbol):
                operand, reduced = _unreduced(partial, op, inner)
                if axis not in reduced or operand.axes & inner or possible(partial.elem) & HALVES:
                    continue
                effect = f"`{statement.symbol.name}` is reduced along `{axis.name}` once, after the loop"
                notes.applied("defer", statement, effect)
                span, tile = statement.span, Tile(partial.elem, operand.axes)
                lanes = ir.Var(statement.symbol.fresh(f"{statement.symbol.name}_lanes"), type=tile, span=span)
                filled = ir.Filled(build.cast(operand, partial.elem), axis, op, type=tile, span=span)
                own = ir.Var(statement.symbol, type=statement.value.type, span=span)
                before.append(build.accumulator(lanes.symbol, op, tile, span))
                body[-1] = ir.Assign(lanes.symbol, build.combine(op, lanes, filled), span=span)
                total: ir.Expr = lanes
                for each in axis, *(each for each in reduced if each is not axis):
                    total = build.reduce(op, total, each)
                after.append(replace(statement, value=build.combine(op, own, total)))
    return [*before, replace(loop, body=tuple(body)), *after]


def _unreduced(value: ir.Expr, op: str, inner: set[Symbol]) -> tuple[ir.Expr, list[Symbol]]:
    """The `e` of `e.sum(c).sum(k)`, and those axes. It stops at one that the loop binds."""
    axes = []
    while isinstance(value, ir.Reduce) and value.op == op and value.axis not in inner:
        axes.append(value.axis)
        value = value.operand
    return value, axes
