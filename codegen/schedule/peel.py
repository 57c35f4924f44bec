"""Peeling: a loop's leading tiles, full and wholly on one side of a test such as `n <= m`, run with no mask."""

from dataclasses import replace
from functools import partial
from typing import Any

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE
from tgc.dsl.ir import analysis, build

# A sum of multiples of axes and of scalar expressions.
_Terms = list[tuple[int, ir.Expr]]
# Scalar conditions, each with the value that it has where some code runs.
_Conditions = tuple[tuple[ir.Expr, bool], ...]
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MODERATE = 2**56


def peel_loops(kernel: ir.ParFor) -> ir.ParFor:
    changing = analysis.assigned(kernel)
    lets = {let.symbol: let.value for let in ir.find(kernel, ir.Let) if let.symbol not in changing}
    definitions = {
        symbol: value
        for symbol, value in lets.items()
        if value.axes and not analysis.used(value) & changing and not ir.contains(value, ir.Load)
    }
    return ir.splice(kernel, lambda node: [_peeled(node, definitions) if isinstance(node, ir.For) else node])


def _peeled(loop: ir.For, definitions: dict[Symbol, ir.Expr]) -> ir.Stmt:
    over = loop.over
    # Without a `dot`, a loop waits for memory, and its masks cost nothing.
    if not isinstance(over, ir.Tiles) or not ir.contains(loop, ir.Dot):
        return loop
    obstacles = {"the loop runs in reverse": over.reverse, "the loop holds another": ir.contains(loop.body, ir.For)}
    if notes.forbids("peel", loop, obstacles):
        return loop
    varying = analysis.defined(loop)
    limits: list[ir.Expr] = []

    def visit(node: ir.Node, conditions: _Conditions) -> ir.Node:
        match node:
            case ir.If(condition, then, otherwise) | ir.Select(condition, then, otherwise) if is_uniform(condition):
                arms: list[Any] = [
                    ir.map_children((arm,), partial(visit, conditions=(*conditions, (condition, taken))))[0]
                    for arm, taken in ((then, True), (otherwise, False))
                ]
                return replace(node, then=arms[0], otherwise=arms[1])
            case ir.Binary("&" | "|" as op, left, _) if left.type == BOOL and is_uniform(left):
                conditions = (*conditions, (left, op == "&"))
        return decide(ir.map_children(node, partial(visit, conditions=conditions)), conditions)

    def is_uniform(condition: ir.Expr) -> bool:
        return not condition.axes and _is_known_before(condition, varying)

    def decide(node: ir.Node, conditions: _Conditions) -> ir.Node:
        match node:
            case ir.Select(ir.Broadcast(ir.Const(chosen)), then, otherwise):
                return ir.Broadcast(then if chosen else otherwise, type=node.type, span=node.span)
        if not isinstance(node, ir.Binary) or node.op not in _MIRRORED or node.left.elem != Prim.USIZE:
            return node
        terms = _terms(node.left, 1, definitions) + _terms(node.right, -1, definitions)
        slope = sum(factor for factor, term in terms if _is_axis(term, over.symbol))
        rest = [(factor * slope, term) for factor, term in terms if not _is_axis(term, over.symbol)]
        if abs(slope) != 1 or not all(_is_known_before(term, varying) for _, term in rest):
            return node
        op = node.op if slope == 1 else _MIRRORED[node.op]
        limit, unlimited = _limit(rest, inclusive=op in ("<=", ">"), at=node), build.usize(over.extent, node.span)
        # A test that is not reached, as under `if causal`, sets no limit.
        for condition, taken in reversed(conditions):
            limit = ir.Select(
                condition, *((limit, unlimited) if taken else (unlimited, limit)), type=USIZE, span=node.span
            )
        if limit not in limits:
            limits.append(limit)
        return ir.Broadcast(build.boolean(op in ("<", "<="), node.span), type=node.type, span=node.span)

    interior = ir.map_children(loop.body, partial(visit, conditions=()))
    if limits or over.hi or loop.any_tile_size:
        notes.applied("peel", loop, f"the leading tiles of `{over.symbol.name}` run with no mask")
        return ir.Peeled(loop, interior, tuple(limits), span=loop.span)
    return loop


def _terms(value: ir.Expr, factor: int, definitions: dict[Symbol, ir.Expr]) -> _Terms:
    match value:
        case ir.Var(symbol) if symbol in definitions:
            return _terms(definitions[symbol], factor, definitions)
        case ir.Binary("+" | "-" as op, left, right) if value.axes:
            return _terms(left, factor, definitions) + _terms(right, factor if op == "+" else -factor, definitions)
    return [(factor, value)]


def _is_axis(term: ir.Expr, axis: Symbol) -> bool:
    return isinstance(term, ir.Positions) and term.axis is axis


def _is_known_before(term: ir.Expr, varying: set[Symbol]) -> bool:
    """Whether the extremes of `term` can be computed ahead of the loop, with no effect."""
    divides = any(binary.op not in "+-*" for binary in ir.find(term, ir.Binary))
    simple = isinstance(term, ir.Positions) or not (term.axes or divides or ir.contains(term, ir.Load, ir.Apply, ir.At))
    return simple and not analysis.used(term) & varying


def _limit(rest: _Terms, inclusive: bool, at: ir.Expr) -> ir.Expr:
    """The least value of `-rest`, plus 1 if `inclusive`: positions below it have `position + rest < 0`, or `<= 0`."""
    limit = build.usize(int(inclusive), at.span)
    for factor, term in rest:
        if isinstance(term, ir.Positions):
            term = ir.AxisQuery("start" if factor < 0 else "end", term.axis, type=USIZE, span=at.span)
            if factor > 0:
                limit = build.binary(limit, "+", build.usize(1, at.span))
        limit = build.binary(term, "+", limit) if factor < 0 else build.binary(limit, "-", term)
    for _, term in rest:
        small = isinstance(term, ir.Const) and isinstance(term.value, int) and abs(term.value) < _MODERATE
        if not small and not isinstance(term, ir.Positions | ir.AxisQuery | ir.Size):
            limit = _unless_huge(term, limit)
    return replace(limit, span=at.span)


def _unless_huge(term: ir.Expr, limit: ir.Expr) -> ir.Expr:
    """`limit`, or 0 if `term` may make the test wrap around, so that it is not monotonic."""
    span = limit.span
    above = build.binary(term, ">", build.usize(-_MODERATE, span), span)
    below = build.binary(term, "<", build.usize(_MODERATE, span), span)
    return ir.Select(build.binary(above, "&", below), limit, build.usize(0, span), type=USIZE, span=span)
