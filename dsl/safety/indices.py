"""The indices of one kernel as polynomials, with `let`s seen through.

A polynomial is exact modulo 2^64. Its symbols are the kernel's loop variables, and values that are the same for the
whole launch. Arithmetic in a narrower type may wrap, so it is opaque.
"""

from collections import ChainMap, Counter
from collections.abc import MutableMapping
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option, Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import on_dims

_WIDE = frozenset({Prim.USIZE, Prim.I64})
_POINTWISE = (
    *(ir.Const, ir.Limit, ir.Size, ir.TypeValue, ir.IsSome, ir.Load),
    *(ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select),
)
_LARGEST_EXACT = 2**32
"""The host wraps a size that has a larger coefficient."""
_MAX_LENGTH = 200
"""A polynomial that takes more characters to write is opaque, so that a chain of `let`s cannot blow up."""


class Digit(NamedTuple):
    """A loop variable or an axis, or with `of_tile` the number of an axis's tile."""

    variable: Symbol
    of_tile: bool = False


@dataclass(frozen=True, slots=True)
class Affine:
    """The sum of digits times their factors, and an offset. Factors and offset are the same for the whole launch."""

    factors: tuple[tuple[Digit, Dim], ...]
    offset: Dim


class Indices:
    """Made once for a function's host code. `within` then gives those of each of its kernels."""

    def __init__(self, function: ir.Function) -> None:
        self._forms: MutableMapping[Symbol, Dim | None] = {
            param.symbol: None for param in function.params if getattr(param.type, "axes", None)
        }
        self._moving: dict[Symbol, Digit] = {}
        """The symbols that are not the same for the whole launch."""
        self._tile_numbers: dict[Symbol, Symbol] = {}
        self._tile_sizes: dict[Symbol, Dim] = {}
        """For each axis whose tiles start at multiples of a fixed size, that size."""
        self._opaque: dict[ir.Expr, Symbol] = {}
        self._optional = {var.symbol for var in ir.find(function.body, ir.Var) if isinstance(var.type, Option)}
        self.changing = analysis.assigned(function.body)
        inside = {let.symbol for kernel in ir.find(function.body, ir.ParFor) for let in ir.find(kernel, ir.Let)}
        for let in ir.find(function.body, ir.Let):
            # A host variable that changes is a constant of the launch, but not the one that an earlier `let` read.
            if let.symbol not in inside and self.changing.isdisjoint({let.symbol} | analysis.read(let.value)):
                self._forms[let.symbol] = self.form(let.value) or dim(let.symbol)

    def within(self, kernel: ir.ParFor, written: set[Symbol]) -> "Indices":
        own = copy(self)
        own._forms = ChainMap(dict.fromkeys(written), self._forms)
        own._moving, own._tile_numbers, own._tile_sizes = {}, {}, {}
        own._enter(kernel)
        return own

    def _enter(self, kernel: ir.ParFor) -> None:
        for node in ir.walk(kernel):
            match node:
                case ir.Range(symbol) | ir.Segments(run=symbol):
                    self._moving[symbol] = Digit(symbol)
                case ir.Tiles(symbol, size=Dim() as size, lo=None, parent=None):
                    self._tile_sizes[symbol] = self.resolved(size)
                case ir.Let(symbol, value, mutable):
                    self._forms[symbol] = None if mutable else self.form(value)
                case ir.Declare(symbol):
                    self._forms[symbol] = None

    def affine(self, index: ir.Expr) -> Affine | None:
        if (form := self.form(index)) is None:
            return None
        factors, offset = [], form
        for symbol in sorted(form.symbols() & self._moving.keys()):
            factor = quotient(form, dim(symbol))
            factors.append((self._moving[symbol], factor))
            offset -= factor * dim(symbol)
        rest = offset.symbols().union(*(factor.symbols() for _, factor in factors))
        return None if rest & self._moving.keys() else Affine(tuple(factors), offset)

    def host_knows(self, size: Dim) -> bool:
        """Whether host code can compute it exactly, just before the launch."""
        is_moderate = all(abs(coefficient) <= _LARGEST_EXACT for _, coefficient in size.terms)
        return is_moderate and size.symbols().isdisjoint([*self._opaque.values(), *self._optional])

    def uniform(self, value: ir.Expr | None) -> Dim | None:
        """Its polynomial, if it is the same for the whole launch."""
        form = None if value is None else self.form(value)
        return None if form is None or form.symbols() & self._moving.keys() else form

    def resolved(self, size: Dim) -> Dim:
        return size.substitute({symbol: self._forms.get(symbol) or dim(symbol) for symbol in size.symbols()})

    def form(self, value: ir.Expr) -> Dim | None:
        match value:
            case ir.Var(symbol):
                return self._forms.get(symbol, dim(symbol))
            case ir.Size(size):
                return self.resolved(size)
            case ir.Const(int(number), type=Tile(elem)) if possible(elem) <= INTEGRAL:
                return dim(number)
            case ir.Positions(axis):
                self._moving[axis] = Digit(axis)
                return dim(axis)
            case ir.AxisQuery("tile", axis):
                return self._tile_number(axis)
            case ir.AxisQuery("start", axis) if axis in self._tile_sizes:
                return self._tile_number(axis) * self._tile_sizes[axis]
            case ir.Broadcast(operand):
                return self.form(operand)
            case ir.Cast(operand) if possible(value.elem) <= _WIDE and possible(operand.elem) <= INTEGRAL - {Prim.U64}:
                return self.form(operand)
        if not isinstance(value, _POINTWISE):
            return None
        forms = []
        for operand in ir.operands(value):
            if (form := self.form(operand)) is None:
                return None
            forms.append(form)
        exact = on_dims(value, forms) if isinstance(value.type, Tile) and possible(value.elem) <= _WIDE else None
        if exact is not None and len(str(exact)) <= _MAX_LENGTH:
            return exact
        if any(form.symbols() & self._moving.keys() for form in forms):
            return None
        key = ir.with_operands(value, (build.usize(form, value.span) for form in forms))
        key = replace(key, type=Tile(key.elem)) if key.axes else key
        return dim(self._opaque.setdefault(key, Symbol("value", value.span)))

    def _tile_number(self, axis: Symbol) -> Dim:
        counter = self._tile_numbers.setdefault(axis, axis.fresh())
        self._moving[counter] = Digit(axis, of_tile=True)
        return dim(counter)


def quotient(value: Dim, divisor: Dim) -> Dim:
    """That of a long division of polynomials, with its constant rounded down. A remainder may be left."""
    (leading, scale), found = divisor.terms[0], dim(0)
    for _ in range(len(value.terms)):
        for monomial, coefficient in (value - found * divisor).terms:
            atoms = Counter(monomial)
            rest, times = tuple((atoms - Counter(leading)).elements()), coefficient // scale
            if times and atoms >= Counter(leading) and not (rest and coefficient % scale):
                found += Dim(((rest, times),))
                break
    return found
