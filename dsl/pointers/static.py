"""Which values are constants while a kernel is compiled. The checker and code generation share this one test."""

from collections.abc import Callable

from tgc.dsl import ir
from tgc.dsl.elements import INTEGRAL, Prim, possible
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import BOOL, USIZE, Tile

PRECISION = "PRECISION"
"""The constant through which a kernel gets torch's setting for f32 products."""


def is_static(value: ir.Expr, is_fixed: Callable[[Symbol], bool]) -> bool:
    """Only `usize` and `bool` have arithmetic at that time. `is_fixed` says which symbols are constants."""
    operands: list[ir.Expr]
    match value:
        case ir.Const() | ir.TypeValue():
            return True
        case ir.Var(symbol):
            return is_fixed(symbol)
        case ir.Size(size):
            return all(map(is_fixed, size.symbols()))
        case ir.IsSome(option):
            return isinstance(option, ir.Var) or is_static(option, is_fixed)
        case ir.Intrinsic(role="constant"):
            operands = value.operands
        case ir.Binary(op, left, right) if op in ir.COMPARISONS:
            if isinstance(left.type, Tile) and not possible(left.elem) <= INTEGRAL | {Prim.BOOL}:
                return False
            operands = [left, right]
        case ir.Binary(_, left, right) | ir.Apply("min" | "max" | "cdiv", (left, right)) if value.type in (USIZE, BOOL):
            operands = [left, right]
        case ir.Unary(_, operand) if value.type in (USIZE, BOOL):
            operands = [operand]
        case _:
            return False
    return all(is_static(operand, is_fixed) for operand in operands)
