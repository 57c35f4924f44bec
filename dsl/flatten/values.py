"""Flat values. A tuple is an `ir.Tuple` of its leaves, and a known `Some` has the type of its content."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from tgc.dsl import ir, types
from tgc.dsl.elements import Prim
from tgc.dsl.ir.walk import children, map_children
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Option, Tensor, Tile, Type
from tgc.grammar.source import Span

N = TypeVar("N", bound=ir.Node)


def tuple_of(items: Iterable[ir.Expr], span: Span) -> ir.Tuple:
    values = tuple(items)
    return ir.Tuple(values, type=types.Tuple(tuple(value.type for value in values)), span=span)


def leaves(value: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(value, ir.Tuple) and isinstance(value.type, types.Tuple):
        for item in value.items:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    if isinstance(value, ir.Tuple) and isinstance(value.type, types.Tuple):
        return tuple_of((map_leaves(item, change) for item in value.items), value.span)
    return change(value)


def taken_apart(value: ir.Expr) -> ir.Expr:
    """A variable that holds a tuple, as the tuple of its fields."""
    if isinstance(value, ir.Tuple) or not isinstance(value.type, types.Tuple):
        return value
    fields = (ir.Field(value, at, type=item, span=value.span) for at, item in enumerate(value.type.items))
    return tuple_of(map(taken_apart, fields), value.span)


def map_operands(node: N, change: Callable[[ir.Expr], ir.Expr]) -> N:
    """`node` with `change` applied to each outermost expression inside it, in order."""
    return map_children(node, lambda part: change(part) if isinstance(part, ir.Expr) else map_operands(part, change))


def operands_of(node: ir.Node) -> list[ir.Expr]:
    found: list[ir.Expr] = []
    for part in children(node):
        found += [part] if isinstance(part, ir.Expr) else operands_of(part)
    return found


def is_deeper(value: ir.Expr, levels: int) -> bool:
    return levels < 0 or any(is_deeper(operand, levels - 1) for operand in operands_of(value))


def widened(value: ir.Expr, axes: frozenset[Symbol]) -> ir.Expr:
    """`value`, with at least these axes if it is a tile."""
    if not isinstance(value.type, Tile) or axes <= value.axes:
        return value
    operand = value.operand if isinstance(value, ir.Broadcast) else value
    return ir.Broadcast(operand, type=with_axes(value.type, axes), span=value.span)


def widened_to(value: ir.Expr, type: Type) -> ir.Expr:
    """`value`, each of whose tiles has at least the axes that `type` gives it."""
    if isinstance(type, Option):
        return widened_to(value, type.of)
    if isinstance(value, ir.Tuple) and isinstance(type, types.Tuple):
        return tuple_of(map(widened_to, value.items, type.items), value.span)
    return widened(value, type.axes) if isinstance(type, Tile) else value


def with_axes(type: Type, axes: frozenset[Symbol]) -> Type:
    match type:
        case Tile():
            return replace(type, axes=type.axes | axes)
        case types.Tuple(items):
            return types.Tuple(tuple(with_axes(item, axes) for item in items))
    return type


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


def placeholder(type: Type, span: Span) -> ir.Expr:
    """A value for a variable that is assigned before it is used."""
    match type:
        case types.Tuple(items):
            return tuple_of((placeholder(item, span) for item in items), span)
        case Tile(elem, axes):
            return widened(ir.Const(False if elem is Prim.BOOL else 0, type=Tile(elem), span=span), axes)
    return ir.Const(None if isinstance(type, Tensor | Option) else 0, type=type, span=span)


def truth(value: bool, span: Span) -> ir.Const:
    return ir.Const(value, type=types.BOOL, span=span)


def negated(condition: ir.Expr) -> ir.Expr:
    if isinstance(condition, ir.Unary) and condition.op == "!":
        return condition.operand
    return ir.Unary("!", condition, type=condition.type, span=condition.span)


def branch(condition: ir.Expr, then: ir.Body, otherwise: ir.Body, span: Span) -> ir.If:
    """An `If` whose first arm is not the only empty one."""
    if otherwise and not then:
        return ir.If(negated(condition), otherwise, span=span)
    return ir.If(condition, then, otherwise, span=span)
