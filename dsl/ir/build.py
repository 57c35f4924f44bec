"""Short ways to make nodes. Each works out its type. Given no span, it takes that of its first operand."""

from collections.abc import Iterable, Sequence

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim, acc
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Option, Plain, Tensor, Tile, Type
from tgc.grammar.source import Span

# Leaves


def usize(value: Symbol | Dim | int, span: Span) -> ir.Expr:
    if isinstance(value, Symbol):
        return ir.Var(value, type=USIZE, span=span)
    return ir.Size(value, type=USIZE, span=span) if isinstance(value, Dim) else ir.Const(value, type=USIZE, span=span)


def boolean(value: bool, span: Span) -> ir.Const:
    return ir.Const(value, type=BOOL, span=span)


def zero(elem: Elem, span: Span) -> ir.Const:
    return ir.Const(False if elem is Prim.BOOL else 0, type=Tile(elem), span=span)


def type_value(elem: Elem, span: Span) -> ir.TypeValue:
    return ir.TypeValue(elem, type=Plain.DTYPE, span=span)


def positions(axis: Symbol, span: Span) -> ir.Expr:
    return ir.Positions(axis, type=Tile(Prim.USIZE, frozenset({axis})), span=span)


def placeholder(type: Type, span: Span) -> ir.Expr:
    """A value for a variable that is assigned before it is used."""
    match type:
        case types.Tuple(items):
            return tuple_of((placeholder(item, span) for item in items), span)
        case Tile(elem, axes):
            return broadcast(zero(elem, span), axes)
    return ir.Const(None if isinstance(type, Tensor | Option) else 0, type=type, span=span)


# Tuples


def tuple_of(items: Iterable[ir.Expr], span: Span) -> ir.Tuple:
    values = tuple(items)
    return ir.Tuple(values, type=types.Tuple(tuple(value.type for value in values)), span=span)


def unit(span: Span) -> ir.Tuple:
    return tuple_of((), span)


def fields(value: ir.Expr) -> tuple[ir.Expr, ...]:
    assert isinstance(value.type, types.Tuple)
    return tuple(ir.Field(value, at, type=item, span=value.span) for at, item in enumerate(value.type.items))


# Operations


def binary(left: ir.Expr, op: ir.BinaryOp, right: ir.Expr, span: Span | None = None) -> ir.Expr:
    elem = Prim.BOOL if op in ir.COMPARISONS else left.elem
    return ir.Binary(op, left, right, type=Tile(elem, left.axes | right.axes), span=span or left.span)


def apply(name: str, left: ir.Expr, right: ir.Expr) -> ir.Apply:
    return ir.Apply(name, (left, right), type=Tile(left.elem, left.axes | right.axes), span=left.span)


def negated(condition: ir.Expr) -> ir.Expr:
    if isinstance(condition, ir.Unary) and condition.op == "!":
        return condition.operand
    return ir.Unary("!", condition, type=condition.type, span=condition.span)


def cast(value: ir.Expr, elem: Elem) -> ir.Expr:
    return value if value.elem == elem else ir.Cast(value, type=Tile(elem, value.axes), span=value.span)


def broadcast(value: ir.Expr, axes: frozenset[Symbol]) -> ir.Expr:
    """`value`, with at least these axes if it is a tile."""
    if not isinstance(value.type, Tile) or axes <= value.axes:
        return value
    operand = value.operand if isinstance(value, ir.Broadcast) else value
    return ir.Broadcast(operand, type=Tile(value.elem, value.axes | axes), span=value.span)


def combine(op: ir.Combine, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return binary(left, "+", right) if op == "sum" else apply(op, left, right)


def reduce(op: ir.Combine, value: ir.Expr, axis: Symbol) -> ir.Expr:
    return ir.Reduce(op, value, axis, type=Tile(value.elem, value.axes - {axis}), span=value.span)


def softmax_read(query: ir.SoftmaxQuery, symbol: Symbol, type: types.Softmax, span: Span) -> ir.Expr:
    result = Tile(type.elem, type.axes if query == "mean" else type.rows)
    return ir.SoftmaxRead(query, ir.Var(symbol, type=type, span=span), type=result, span=span)


def dot(
    left: ir.Expr,
    right: ir.Expr,
    over: Iterable[Symbol],
    precision: ir.Expr | None = None,
    fast_accum: ir.Expr | None = None,
) -> ir.Dot:
    axes, span = tuple(over), left.span
    tile = Tile(acc(left.elem), (left.axes | right.axes).difference(axes))
    return ir.Dot(left, right, axes, precision, fast_accum or boolean(False, span), type=tile, span=span)


def constant_call(function: str, operands: Iterable[ir.Expr], type: Type, span: Span) -> ir.Expr:
    """In a pointer kernel, a function of constants."""
    args = tuple(ir.Arg(operand, typed=False, span=span) for operand in operands)
    return ir.Intrinsic(function, args, "constant", type=type, span=span)


# Statements


def block(body: Sequence[ir.Stmt], value: ir.Expr, span: Span) -> ir.Expr:
    """`value`, after the statements if there are any."""
    return ir.Block(tuple(body), value, type=value.type, span=span) if body else value


def statements(body: ir.Body, span: Span) -> ir.Block:
    """`body` as an expression with no value."""
    return ir.Block(body, unit(span), type=types.UNIT, span=span)


def spill(symbol: Symbol, value: ir.Expr, body: list[ir.Stmt] | list[ir.Let]) -> ir.Var:
    """Adds a `Let` to `body`, and gives its variable."""
    body.append(ir.Let(symbol, value, span=value.span))
    return ir.Var(symbol, type=value.type, span=value.span)


def accumulator(symbol: Symbol, op: ir.Combine, tile: Tile, span: Span) -> ir.Let:
    """A new variable that holds the identity of `op`."""
    start = ir.Broadcast(ir.Identity(op, type=Tile(tile.elem), span=span), type=tile, span=span)
    return ir.Let(symbol, start, mutable=True, span=span)


def branch(condition: ir.Expr, then: ir.Body, otherwise: ir.Body, span: Span) -> ir.If:
    """An `If` whose first arm is not the only empty one."""
    if otherwise and not then:
        return ir.If(negated(condition), otherwise, span=span)
    return ir.If(condition, then, otherwise, span=span)
