"""Simplifies what inlining has made constant."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import BOOL, Option, Tile
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import is_pure
from tgc.dsl.ir.evaluate import UNKNOWN, evaluate, literal


def without_idle_bounds(header: ir.Header) -> ir.Header:
    """`tiles(N, range = 0..N)` is `tiles(N)`."""
    if not isinstance(header, ir.Tiles):
        return header
    lo = None if header.lo and literal(header.lo) == 0 else header.lo
    hi = None if isinstance(header.hi, ir.Size) and header.hi.size == header.extent else header.hi
    return replace(header, lo=lo, hi=hi)


_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply)


def unbroadcast(value: ir.Expr) -> ir.Expr:
    return value.operand if isinstance(value, ir.Broadcast) else value


def folded(node: ir.Expr) -> ir.Expr:
    """`node`, or something simpler that means the same. Its operands have been folded."""
    if isinstance(node, _ELEMENTWISE) and any(isinstance(each, ir.Broadcast) for each in ir.operands(node)):
        # A closure's result has the axes of all its arguments, but may depend on few of them.
        bare = ir.map_operands(node, unbroadcast)
        axes = frozenset().union(*(operand.axes for operand in ir.operands(bare)))
        if isinstance(node.type, Tile) and (axes == node.axes or node.elem is Prim.BOOL):
            return build.broadcast(folded(replace(bare, type=Tile(node.elem, axes))), node.axes)
    match node:
        case ir.Select(condition, then, otherwise) if node.elem is Prim.BOOL and is_pure((then, otherwise)):
            if otherwise == build.boolean(False, node.span):
                return folded(build.binary(condition, "&", then, node.span))
            if then == build.boolean(True, node.span):
                return folded(build.binary(condition, "|", otherwise, node.span))
        case ir.Cast(operand) | ir.Bitcast(operand) | ir.Broadcast(operand) if operand.type == node.type:
            return operand
        case ir.IsSome(option) if isinstance(option, ir.Const) or not isinstance(option.type, Option):
            return build.boolean(not (isinstance(option, ir.Const) and option.value is None), node.span)
        case ir.Binary("&" | "|" as op, left, right) if isinstance(node.type, Tile) and node.elem is Prim.BOOL:
            for known, other in (left, right), (right, left):
                if isinstance(known, ir.Const) and bool(known.value) == (op == "&"):
                    return other
                if isinstance(known, ir.Const) and is_pure(other):
                    return build.broadcast(known, node.axes)
        # To `evaluate`, as to Triton, `usize` is `i64`.
        case ir.Binary(op, ir.TypeValue(Prim() as a), ir.TypeValue(Prim() as b)):
            return build.boolean((a is b) == (op == "=="), node.span)
        case ir.Unary() | ir.Binary() if (
            node.type == BOOL and (value := evaluate(node)) is not UNKNOWN and is_pure(node)
        ):
            return build.boolean(value, node.span)
    return node
