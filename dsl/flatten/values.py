"""Flat values. A tuple is an `ir.Tuple` of its leaves, and a known `Some` has the type of its content."""

from collections.abc import Callable, Iterator

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.types import Option, Tile, Type, with_axes
from tgc.dsl.ir import build


def leaves(value: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(value, ir.Tuple) and isinstance(value.type, types.Tuple):
        for item in value.items:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    if isinstance(value, ir.Tuple) and isinstance(value.type, types.Tuple):
        return build.tuple_of((map_leaves(item, change) for item in value.items), value.span)
    return change(value)


def taken_apart(value: ir.Expr) -> ir.Expr:
    """A variable that holds a tuple, as the tuple of its fields."""
    if isinstance(value, ir.Tuple) or not isinstance(value.type, types.Tuple):
        return value
    return build.tuple_of(map(taken_apart, build.fields(value)), value.span)


def is_deeper(value: ir.Expr, levels: int) -> bool:
    return levels < 0 or any(is_deeper(operand, levels - 1) for operand in ir.operands(value))


def broadcast_to(value: ir.Expr, type: Type) -> ir.Expr:
    """`value`, each of whose tiles has at least the axes that `type` gives it."""
    if isinstance(type, Option):
        return broadcast_to(value, type.of)
    if isinstance(value, ir.Tuple) and isinstance(type, types.Tuple):
        return build.tuple_of(map(broadcast_to, value.items, type.items), value.span)
    return build.broadcast(value, type.axes) if isinstance(type, Tile) else value


def joined(left: Type, right: Type) -> Type:
    """The type of a variable that may hold a value of either."""
    match left, right:
        case Tile(), Tile():
            return with_axes(left, right.axes)
        case types.Tuple(), types.Tuple():
            return types.Tuple(tuple(map(joined, left.items, right.items)))
        case _, Option():
            return right
    return left
