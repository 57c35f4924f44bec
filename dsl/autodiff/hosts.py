"""The statements that host code has here besides those of the IR, and short ways to make host code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Option, Tensor, Tile, Tuple, Type, unwrapped
from tgc.dsl.ir import build
from tgc.grammar.source import Span


@dataclass(frozen=True, slots=True)
class Bind(ir.Stmt):
    """Takes apart a `Call`, or an `IfValue` whose arms are `Block`s that end in a `Tuple`."""

    symbols: tuple[ir.Binder, ...]
    value: ir.Expr

    @property
    def kinds(self) -> tuple[Type, ...]:
        return self.value.type.items if isinstance(self.value.type, Tuple) else (self.value.type,)


@dataclass(frozen=True, slots=True)
class Repeat(ir.Stmt):
    """A loop over `0..turns`. The `states` begin as `starts`, and end each turn as `steps`."""

    counter: ir.Binder
    turns: ir.Expr
    states: tuple[ir.Var, ...]
    starts: tuple[ir.Expr, ...]
    body: ir.Body
    steps: tuple[ir.Expr, ...]

    def beginning(self) -> list[ir.Stmt]:
        pairs = zip(self.states, self.starts, strict=True)
        return [ir.Let(state.symbol, owned(start), True, span=self.span) for state, start in pairs]

    def turn(self) -> ir.Body:
        lets: list[ir.Stmt] = []
        values = [
            build.spill(s.symbol.fresh(), owned(v), lets) if v in self.states else v
            for s, v in zip(self.states, self.steps, strict=True)
        ]
        ends = (ir.Assign(s.symbol, owned(value), span=self.span) for s, value in zip(self.states, values, strict=True))
        return (*self.body, *lets, *ends)

    def loop(self, body: Sequence[ir.Stmt], reverse: bool = False) -> ir.For:
        over = ir.Range(self.counter, build.usize(0, self.span), self.turns, reverse=reverse, span=self.span)
        return ir.For(over, tuple(body), span=self.span)


def lowered(root: ir.T) -> ir.T:
    """With a plain loop for each `Repeat`."""

    def flat(body: ir.Body) -> ir.Body:
        parts = ([*each.beginning(), each.loop(each.turn())] if isinstance(each, Repeat) else [each] for each in body)
        return tuple(statement for part in parts for statement in part)

    return ir.rewrite(root, lambda node: ir.map_bodies(node, flat))


def is_tensor(value: ir.Expr | ir.Param) -> bool:
    return isinstance(unwrapped(value.type), Tensor)


def tensor_type(value: ir.Expr | ir.Param) -> Tensor:
    type = unwrapped(value.type)
    assert isinstance(type, Tensor)
    return type


def shape_of(value: ir.Expr) -> tuple[Extent, ...]:
    if (shape := tensor_type(value).shape) is None:
        raise NoDerivative("a tensor whose shape is dynamic", value.span)
    return shape


def with_borrow(type: Type, borrow: Borrow) -> Type:
    if isinstance(type, Option):
        return Option(with_borrow(type.of, borrow))
    return replace(type, borrow=borrow) if isinstance(type, Tensor) else type


def owned(value: ir.Expr) -> ir.Expr:
    """A copy of a tensor. `moves` leaves out those that are not needed."""
    if not isinstance(value.type, Tensor):
        return value
    return ir.View("clone", value, type=with_borrow(value.type, Borrow.OWNED), span=value.span)


def variable(name: str, type: Type, span: Span) -> ir.Var:
    return ir.Var(Symbol(name, span), type=type, span=span)


def zeros(like: ir.Expr) -> ir.Expr:
    type = replace(tensor_type(like), shape=shape_of(like), borrow=Borrow.OWNED)
    return ir.Allocate(build.zero(type.elem, like.span), type=type, span=like.span)


def shaped_like(tensor: ir.Expr, given: ir.Var, body: list[ir.Stmt]) -> ir.Var:
    """A function or a branch may give a dynamic shape to a tensor whose own is known."""
    if tensor_type(given).shape is not None or tensor_type(tensor).shape is None:
        return given
    type = replace(tensor_type(given), shape=shape_of(tensor), borrow=Borrow.SHARED)
    return build.spill(given.symbol.fresh("shaped"), ir.View("reshape", given, type=type, span=given.span), body)


def choice(condition: ir.Expr, arms: Sequence[tuple[ir.Body, Sequence[ir.Expr]]], results: Sequence[ir.Var]) -> Bind:
    span = condition.span
    values = [build.tuple_of(map(owned, items), span) for _, items in arms]
    then, otherwise = (
        ir.Block(body, value, type=value.type, span=span) for (body, _), value in zip(arms, values, strict=True)
    )
    type = Tuple(tuple(each.type for each in results))
    return Bind(
        tuple(each.symbol for each in results), ir.IfValue(condition, then, otherwise, type=type, span=span), span=span
    )


def arms_of(branch: ir.IfValue) -> list[tuple[ir.Body, list[ir.Expr]]]:
    """The inverse of `choice`."""
    found = []
    for arm in branch.then, branch.otherwise:
        assert isinstance(arm, ir.Block) and isinstance(arm.value, ir.Tuple)
        found.append((arm.body, [item.tensor if isinstance(item, ir.View) else item for item in arm.value.items]))
    return found


def inverse(view: ir.View, of: ir.Expr) -> ir.View | None:
    """The view of `of` that undoes `view`, if it only rearranges."""
    type = Tensor(shape_of(view.tensor), tensor_type(of).elem, Borrow.SHARED)
    if view.op == "permute":
        return ir.View("permute", of, tuple(map(view.dims.index, range(len(view.dims)))), type=type, span=view.span)
    return ir.View("reshape", of, type=type, span=view.span) if view.op == "reshape" else None


def renamed(root: ir.T, values: Mapping[Symbol, ir.Expr]) -> ir.T:
    """`root` with other variables. One that was an unwrapped `Option` stays so."""

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Var(symbol) if symbol in values:
                new = values[symbol]
                return replace(
                    new, type=new.type if isinstance(node.type, Option) else unwrapped(new.type), span=node.span
                )
            case ir.Field(ir.Tuple(items), position):
                return items[position]
            case ir.IsSome(option) if isinstance(option, ir.Const) or not isinstance(option.type, Option):
                return build.boolean(not isinstance(option, ir.Const) or option.value is not None, node.span)
        return node

    return ir.rewrite(root, rule)


# Kernels that go element by element


def element(tensor: ir.Expr, index: Sequence[ir.Expr]) -> ir.Load:
    subscripts = tuple(ir.Subscript(each, isinstance(each, ir.Positions)) for each in index)
    access = ir.Access(replace(tensor, type=tensor_type(tensor)), subscripts, span=tensor.span)
    return ir.Load(access, type=Tile(tensor_type(tensor).elem, access.axes), span=tensor.span)


def store(tensor: ir.Expr, index: Sequence[ir.Expr], value: ir.Expr) -> ir.Store:
    return ir.Store(element(tensor, index).access, build.cast(value, tensor.elem), span=tensor.span)


def each_element(shape: Sequence[Extent], span: Span, write: Callable[[list[ir.Expr]], ir.Store]) -> ir.ParFor:
    headers = [ir.Tiles(Symbol("ijkl"[at % 4], span), extent.size, span=span) for at, extent in enumerate(shape)]
    once = ir.Range(Symbol("_", span), build.usize(0, span), build.usize(dim(1), span), span=span)
    statement = write([build.positions(header.symbol, span) for header in headers])
    return ir.ParFor(tuple(headers) or (once,), (statement,), span=span)


def source_index(view: ir.View, index: list[ir.Expr]) -> list[ir.Expr]:
    """Where an element of a `narrow` or an `expand` lies in its tensor."""
    if view.start:
        return [build.binary(each, "+", view.start) if at in view.dims else each for at, each in enumerate(index)]
    old, found = shape_of(view.tensor), []
    for extent, new, position in zip(old[::-1], shape_of(view)[::-1], index[::-1], strict=False):
        divisor = build.apply("max", build.usize(extent.size, view.span), build.usize(1, view.span))
        either = build.usize(0, view.span) if extent.size == dim(1) else build.binary(position, "%", divisor)
        found.append(position if extent.size == new.size else either)
    return found[::-1]
