"""The nodes that only schedules make, and short ways to build ordinary ones."""

from dataclasses import dataclass, field
from typing import Literal

from tgc.dsl import ir
from tgc.dsl.dims import Dim
from tgc.dsl.elements import Elem, Prim
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import USIZE, Tile
from tgc.grammar.source import Span

Combine = Literal["sum", "max", "min"]


@dataclass(frozen=True, slots=True)
class Barrier(ir.Stmt):
    """All threads of the program finish their earlier accesses before any goes on."""


@dataclass(frozen=True, slots=True)
class Peeled(ir.Stmt):
    """`loop`, whose leading tiles run `interior`, with no mask, while they are full and end by all `limits`."""

    loop: ir.For
    interior: ir.Body
    limits: tuple[ir.Expr, ...]


@dataclass(frozen=True, slots=True)
class Jammed(ir.Tiles):
    """Tiles of the axis `symbol`, each paired with one of the axis `tail`. The tails lie after all the other tiles."""

    tail: Symbol = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Identity(ir.Expr):
    """The scalar that `op` ignores."""

    op: Combine


@dataclass(frozen=True, slots=True)
class Filled(ir.Expr):
    """`operand`, with the identity of `op` in the padding of `axis`."""

    operand: ir.Expr
    axis: Symbol
    op: Combine


@dataclass(frozen=True, slots=True)
class TileDivides(ir.Expr):
    """Whether the tile size of `axis` divides `number`: a constant of each configuration."""

    axis: Symbol
    number: int


def usize(value: Symbol | Dim | int, span: Span) -> ir.Expr:
    if isinstance(value, Symbol):
        return ir.Var(value, type=USIZE, span=span)
    return ir.Size(value, type=USIZE, span=span) if isinstance(value, Dim) else ir.Const(value, type=USIZE, span=span)


def positions(axis: Symbol, span: Span) -> ir.Expr:
    return ir.Positions(axis, type=Tile(Prim.USIZE, frozenset({axis})), span=span)


def binary(left: ir.Expr, op: ir.BinaryOp, right: ir.Expr) -> ir.Expr:
    return ir.Binary(op, left, right, type=Tile(left.elem, left.axes | right.axes), span=left.span)


def cast(value: ir.Expr, elem: Elem) -> ir.Expr:
    return value if value.elem == elem else ir.Cast(value, type=Tile(elem, value.axes), span=value.span)


def combine(op: Combine, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if op == "sum":
        return binary(left, "+", right)
    return ir.Apply(op, (left, right), type=Tile(left.elem, left.axes | right.axes), span=left.span)


def reduce(op: Combine, value: ir.Expr, axis: Symbol) -> ir.Expr:
    return ir.Reduce(op, value, axis, type=Tile(value.elem, value.axes - {axis}), span=value.span)


def accumulator(symbol: Symbol, op: Combine, tile: Tile, span: Span) -> ir.Let:
    """A new variable that holds the identity of `op`."""
    start = ir.Broadcast(Identity(op, type=Tile(tile.elem), span=span), type=tile, span=span)
    return ir.Let(symbol, start, mutable=True, span=span)
