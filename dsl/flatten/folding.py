"""Simplifies what inlining has made constant."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import BOOL, Option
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


def folded(node: ir.Expr) -> ir.Expr:
    """`node`, or something simpler that means the same. Its operands have been folded."""
    match node:
        case ir.Cast(operand) | ir.Bitcast(operand) | ir.Broadcast(operand) if operand.type == node.type:
            return operand
        case ir.IsSome(option) if isinstance(option, ir.Const) or not isinstance(option.type, Option):
            return build.boolean(not (isinstance(option, ir.Const) and option.value is None), node.span)
        case ir.Binary("&" | "|" as op, left, right) if node.type == BOOL:
            for known, other in (left, right), (right, left):
                if isinstance(known, ir.Const) and bool(known.value) == (op == "&"):
                    return other
                if isinstance(known, ir.Const) and is_pure(other):
                    return known
        # To `evaluate`, as to Triton, `usize` is `i64`.
        case ir.Binary(op, ir.TypeValue(Prim() as a), ir.TypeValue(Prim() as b)):
            return build.boolean((a is b) == (op == "=="), node.span)
        case ir.Unary() | ir.Binary() if (
            node.type == BOOL and (value := evaluate(node)) is not UNKNOWN and is_pure(node)
        ):
            return build.boolean(value, node.span)
    return node
