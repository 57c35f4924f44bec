"""Flattens the nodes of a `Softmax`. Under a tile condition, or applied element by element, it gains rows."""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.types import Softmax
from tgc.dsl.flatten.specialise import Specialiser
from tgc.dsl.ir import analysis, build


def made(cx: Specialiser, node: ir.NewSoftmax) -> ir.NewSoftmax:
    """`node` has flat operands. Its scale reads no variable that changes, so that a schedule may make it again."""
    type, scale = replace(node.type, rows=node.type.rows | cx.instance.lifted), node.scale
    if scale and not cx.out.mutable.isdisjoint(analysis.read(scale)):
        scale = cx.out.materialised(scale)
    return replace(node, symbol=cx.counter(node.symbol, type), type=type, scale=scale)


def added(cx: Specialiser, node: ir.SoftmaxAdd) -> ir.SoftmaxAdd:
    """`node` has flat operands."""
    mix = cx.instance.values[node.symbol]
    assert isinstance(mix, ir.Var) and isinstance(mix.type, Softmax)
    cx.require_unguarded(node)
    test = node.only.operand if isinstance(node.only, ir.Broadcast) else node.only
    only = None if isinstance(test, ir.Const) and test.value else node.only
    return replace(node, symbol=mix.symbol, scores=build.broadcast(node.scores, mix.type.rows), only=only)


def read(flatten: Callable[[ir.Expr], ir.Expr], node: ir.SoftmaxRead) -> ir.Expr:
    mix = flatten(node.of)
    assert isinstance(mix, ir.Var) and isinstance(mix.type, Softmax)
    return build.softmax_read(node.query, mix.symbol, mix.type, node.span)
