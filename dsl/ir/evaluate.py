"""What is known of a value before it runs: the constant that it is, or the dimension that it equals."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from tgc.dsl import ir
from tgc.dsl.core import elements
from tgc.dsl.core.dims import Atom, Dim, Opaque, combine, dim, operate
from tgc.dsl.core.elements import FLOATING, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Index, Tile
from tgc.dsl.ir import build
from tgc.grammar.source import Span

UNKNOWN: Any = object()

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: operate("/", dim(a), dim(b)).constant if b else UNKNOWN,
    "%": lambda a, b: operate("%", dim(a), dim(b)).constant if b else UNKNOWN,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << b if 0 <= b < 64 else UNKNOWN,
    ">>": lambda a, b: a >> b if 0 <= b < 64 else UNKNOWN,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "cdiv": lambda a, b: -(-a // b) if b else UNKNOWN,
    "min": min,
    "max": max,
    "among": lambda value, *choices: value in choices,
    "bits": lambda prim: 1 if prim is Prim.BOOL else prim.bits,
    "is_power_of_2": lambda n: n > 0 and n & (n - 1) == 0,
    "next_power_of_2": lambda n: 1 << max(n - 1, 0).bit_length(),
}
"""On unbounded integers."""


def evaluate(node: ir.Expr, known: Mapping[Symbol, Any] = {}) -> Any:
    """The `bool`, integer, string, `Prim` or `None` that `node` is, given the values of some symbols.

    It is `UNKNOWN` for a float, which is not yet rounded, and wherever arithmetic would overflow or raise. Only `bool`
    and `usize` have arithmetic here. A `&` or `|` may be known although an operand has an effect.
    """
    match node:
        case ir.Const(value):
            is_float = isinstance(value, float) or (isinstance(node.type, Tile) and possible(node.elem) & FLOATING)
            return UNKNOWN if is_float else value
        case ir.Var(symbol):
            return known.get(symbol, UNKNOWN)
        case ir.Size(size) if size.symbols() <= known.keys():
            return evaluate(as_arithmetic(size, node.span), known)
        case ir.TypeValue(of):
            elem = elements.substitute(of, {s: value for s, value in known.items() if isinstance(value, Prim)})
            return Prim.I64 if elem is Prim.USIZE else elem if isinstance(elem, Prim) else UNKNOWN
        case ir.IsSome(option):
            return _applied(lambda value: value is not None, [evaluate(option, known)])
        case ir.Unary(op, operand) if node.type in (BOOL, USIZE):
            function = operator.not_ if node.type == BOOL else operator.neg if op == "-" else operator.invert
            return _applied(function, [evaluate(operand, known)])
        case ir.Intrinsic("choose"):
            test, then, otherwise = node.operands
            return _applied(lambda chosen: evaluate(then if chosen else otherwise, known), [evaluate(test, known)])
        case ir.Intrinsic(name, role="constant") if name in OPERATIONS:
            return _applied(OPERATIONS[name], [evaluate(operand, known) for operand in node.operands])
        case ir.Binary(op, a, b) | ir.Apply(op, (a, b)) if op in OPERATIONS and node.type in (BOOL, USIZE):
            values = [evaluate(a, known), evaluate(b, known)]
            if node.type == BOOL and op in ("&", "|") and any(value is (op == "|") for value in values):
                return op == "|"
            return _applied(OPERATIONS[op], values)
    return UNKNOWN


def _applied(function: Callable[..., Any], values: list[Any]) -> Any:
    result = UNKNOWN if any(value is UNKNOWN for value in values) else function(*values)
    return UNKNOWN if isinstance(result, int) and not -(2**63) <= result < 2**63 else result


def literal(value: ir.Expr) -> int | None:
    """The integer that `value` is, if it takes no arithmetic to tell."""
    if isinstance(value, ir.Size):
        return value.size.constant
    return value.value if isinstance(value, ir.Const) and isinstance(value.value, int) else None


def as_dim(value: ir.Expr, variable: Callable[[Symbol], Dim | None]) -> Dim | None:
    """The dimension that a `usize` equals unless it wraps. `variable` gives that of a variable, if it has one."""
    if value.type != USIZE and not isinstance(value.type, Index):
        return None
    match value:
        case ir.Const(int(number)):
            return dim(number)
        case ir.Size(size):
            return size
        case ir.Var(symbol):
            return variable(symbol)
        case ir.Unary() | ir.Binary() | ir.Apply():
            operands = [as_dim(operand, variable) for operand in ir.operands(value)]
            return on_dims(value, [size for size in operands if size]) if all(operands) else None
    return None


def on_dims(node: ir.Expr, operands: Sequence[Dim]) -> Dim | None:
    """The operation of `node` on dimensions, if they have it."""
    match node:
        case ir.Unary("-"):
            return -operands[0]
        case ir.Binary(op) | ir.Apply(op) if len(operands) == 2:
            return combine(op, *operands)
    return None


def as_arithmetic(size: Dim, span: Span) -> ir.Expr:
    """A dimension, spelt with variables and operators."""

    def factor(atom: Atom) -> ir.Expr:
        if not isinstance(atom, Opaque):
            return build.usize(atom, span)
        left, right = as_arithmetic(atom.left, span), as_arithmetic(atom.right, span)
        if atom.operation == "/" or atom.operation == "%":
            return build.binary(left, atom.operation, right)
        return build.apply(atom.operation, left, right)

    terms = []
    for monomial, coefficient in size.terms or [((), 0)]:
        factors = list(map(factor, monomial))
        if coefficient != 1 or not monomial:
            factors.insert(0, build.usize(coefficient, span))
        terms.append(reduce(lambda a, b: build.binary(a, "*", b), factors))
    return reduce(lambda a, b: build.binary(a, "+", b), terms)
