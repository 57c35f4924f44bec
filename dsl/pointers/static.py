"""Which values are constants while a kernel is compiled. The checker and code generation share this one test.

Note [Partly constant conditions]
In `if bias is not None && pid == 0 { .. }`, constants alone may rule an arm out, and then Triton must not see it: it
may use an option that is `None`, or a block size of 0. `may_be` finds the constant that says so, from the `&`, `|` and
`!` of a condition. The checker keeps that structure visible in flat code, and lowering tests the constant first.
"""

from collections.abc import Callable, Mapping

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Tile
from tgc.dsl.ir import build

PRECISION = "PRECISION"
"""The constant through which a kernel gets torch's setting for f32 products."""

Named = Mapping[tuple[Symbol, bool], ir.Expr]
"""What `may_be` gave for the value of each variable, and each outcome."""
_NO_NAMES: Named = {}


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


def may_be(
    condition: ir.Expr, outcome: bool, is_constant: Callable[[ir.Expr], bool], named: Named = _NO_NAMES
) -> ir.Expr | None:
    """A constant that is false only if `condition` cannot have this outcome. None if no constant can tell.

    It evaluates a right operand only where the constants of the left one leave the result open.
    """
    if is_constant(condition):
        return condition if outcome else build.negated(condition)
    match condition:
        case ir.Var(symbol):
            return named.get((symbol, outcome))
        case ir.Block(body, value) if all(isinstance(statement, ir.Assert) for statement in body):
            return may_be(value, outcome, is_constant, named)
        case ir.Unary("!", operand):
            return may_be(operand, not outcome, is_constant, named)
        case ir.Binary("&" | "|" as op, left, right):
            a, b = (may_be(side, outcome, is_constant, named) for side in (left, right))
            needs_both, span = (op == "&") == outcome, condition.span
            if a is None or b is None:
                return (a or b) if needs_both else None
            settled = build.boolean(not needs_both, span)
            return build.constant_call("choose", (a, b, settled) if needs_both else (a, settled, b), BOOL, span)
    return None
