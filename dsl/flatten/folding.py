"""What is known about a value at compile time, and the translation between values and dimensions."""

from collections.abc import Callable, Mapping
from functools import reduce

from tgc.dsl import folds, ir
from tgc.dsl.dims import Atom, Dim, Opaque, combine, dim
from tgc.dsl.elements import INTEGRAL, Prim
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import is_pure
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import BOOL, USIZE, Option, Plain, Tile
from tgc.grammar.source import Span


def folded(node: ir.Expr) -> ir.Expr:
    """`node`, or something simpler that means the same. Its operands have been folded."""
    match node:
        case ir.Cast(operand) | ir.Bitcast(operand) | ir.Broadcast(operand) if operand.type == node.type:
            return operand
        case ir.IsSome(option) if isinstance(option, ir.Const) or not isinstance(option.type, Option):
            return build.boolean(not (isinstance(option, ir.Const) and option.value is None), node.span)
        case ir.Unary("!", ir.Const(value)) if node.type == BOOL:
            return build.boolean(not value, node.span)
        case ir.Binary("&" | "|" as op, left, right) if node.type == BOOL:
            for known, other in (left, right), (right, left):
                if isinstance(known, ir.Const) and bool(known.value) == (op == "&"):
                    return other
                if isinstance(known, ir.Const) and is_pure(other):
                    return known
        case ir.Binary(op, left, right) if op in folds.COMPARISONS and node.type == BOOL:
            a, b = _exact_literal(left), _exact_literal(right)
            if a is not None and b is not None:
                return build.boolean(folds.COMPARISONS[op](a, b), node.span)
    return node


def as_dim(value: ir.Expr, variables: Mapping[Symbol, Dim]) -> Dim | None:
    """The dimension that a `usize` equals, given those of the variables that are one."""
    if value.type != USIZE:
        return None
    match value:
        case ir.Const(int(number)):
            return dim(number)
        case ir.Size(size):
            return size
        case ir.Var(symbol):
            return variables.get(symbol)
        case ir.Binary(op, first, second) | ir.Apply(op, (first, second)):
            left, right = as_dim(first, variables), as_dim(second, variables)
            return None if left is None or right is None else combine(op, left, right)
    return None


def as_arithmetic(size: Dim, span: Span) -> ir.Expr:
    """A dimension, spelt with variables and operators."""

    def binary(op: ir.BinaryOp) -> Callable[[ir.Expr, ir.Expr], ir.Expr]:
        return lambda left, right: ir.Binary(op, left, right, type=USIZE, span=span)

    def factor(atom: Atom) -> ir.Expr:
        if not isinstance(atom, Opaque):
            return ir.Var(atom, type=USIZE, span=span)
        left, right = as_arithmetic(atom.left, span), as_arithmetic(atom.right, span)
        if atom.operation == "/" or atom.operation == "%":
            return binary(atom.operation)(left, right)
        return ir.Apply(atom.operation, (left, right), type=USIZE, span=span)

    terms = []
    for monomial, coefficient in size.terms or [((), 0)]:
        scale: list[ir.Expr] = [ir.Const(coefficient, type=USIZE, span=span)] * (coefficient != 1 or not monomial)
        terms.append(reduce(binary("*"), [*scale, *map(factor, monomial)]))
    return reduce(binary("+"), terms)


def _exact_literal(value: ir.Expr) -> object:
    """A literal that compares here as it does at run time. A float does not, as it is not yet rounded."""
    match value:
        case ir.TypeValue(Prim() as prim):
            return prim
        case ir.Const(literal, type=Plain.STR):
            return literal
        case ir.Const(literal, type=Tile(elem)) if elem in INTEGRAL or elem is Prim.BOOL:
            return literal
    size = as_dim(value, {})
    number = size.constant if size else None
    return number if number is not None and abs(number) < 2**63 else None
