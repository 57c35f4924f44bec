"""Infers a callee's generics from the types of its arguments.

It only proposes values. The caller then coerces each argument to its parameter's type, which is what makes a call
sound.
"""

from collections import defaultdict

from tgc.dsl import ir
from tgc.dsl.checker import ownership, sizes, solving, terms
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import calls, items, shapes
from tgc.dsl.checker.instance import Instance
from tgc.dsl.checker.scope import Callee, Obligation
from tgc.dsl.checker.structure import erased
from tgc.dsl.core.dims import Dim, dim, manageable, operate
from tgc.dsl.core.elements import Elem, TypeVar
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import (
    USIZE,
    Axis,
    Block,
    Extent,
    Fn,
    Index,
    Option,
    Pointers,
    Softmax,
    Tensor,
    Tile,
    Tuple,
    Type,
)
from tgc.dsl.ir import build
from tgc.grammar import Span


class Unifier:
    def __init__(self, cx: Context, callee: Callee, generics: tuple[ir.Generic, ...], instance: Instance) -> None:
        self.cx, self.callee, self.instance = cx, callee, instance
        self.generics = {generic.symbol: generic for generic in generics}
        self._equations: list[tuple[Dim, Dim, Span]] = []
        self._tiles: list[tuple[frozenset[Symbol], frozenset[Symbol]]] = []

    @property
    def unknown(self) -> list[Symbol]:
        return [symbol for symbol in self.generics if symbol not in self.instance.values]

    def meet(self, param: ir.Param, value: ir.Expr) -> None:
        found = value.type if isinstance(param.type, Axis | Index) else plain(value).type
        self._meet(param, param.type, found, value)
        for pack in self.instance.packs:
            self.instance.pack_sources.setdefault(pack, param.symbol)

    def _meet(self, param: ir.Param, wanted: Type, found: Type, value: ir.Expr) -> None:
        match wanted, found:
            case Tile(), Tile():
                self._element(wanted.elem, found.elem, value.span)
                if wanted.axes and found.axes:
                    self._tiles.append((wanted.axes, found.axes))
            case Softmax(), Softmax():
                self._element(wanted.elem, found.elem, value.span)
                self._tiles += [(wanted.rows, found.rows), (wanted.values or frozenset(), found.values or frozenset())]
            case Tensor(), Tensor():
                self._element(wanted.elem, found.elem, value.span)
                if wanted.shape is not None and not param.broadcast:
                    self._shape(wanted.shape, found, value)
            case (Block(asked, x) | Pointers(asked, x), Block(given, y) | Pointers(given, y)):
                self._element(x, y, value.span)
                self._equations += [(m, n, value.span) for m, n in zip(asked, given, strict=False)]
            case (Tile(x), Block(_, y)) | (Block(_, x), Tile(y)) | (Pointers(_, x), Tensor(_, y)):
                self._element(x, y, value.span)
            case (Axis(a), Axis(b)) | (Index(a), Index(b) | Axis(b)):
                self._equations.append((a, b, value.span))
            case Fn(), Fn():
                for a, b in (*zip(wanted.params, found.params, strict=False), (wanted.result, found.result)):
                    self._meet(param, a, erased(b) if isinstance(a, Tile) else b, value)
            case Option(a), Option(b):
                self._meet(param, a, b, value)
            case Tuple(these), Tuple(those):
                for a, b in zip(these, those, strict=False):
                    self._meet(param, a, b, value)
            case Option(of), _:
                self._meet(param, of, found, value)

    def _element(self, wanted: Elem, found: Elem, span: Span) -> None:
        if isinstance(wanted, TypeVar) and wanted.symbol in self.unknown:
            terms.settle(self.instance, self.generics[wanted.symbol], build.type_value(found, span))

    def _shape(self, wanted: tuple[Extent, ...], type: Tensor, value: ir.Expr) -> None:
        at = next((i for i, extent in enumerate(wanted) if extent.pack), None)
        found = type.shape if type.shape is not None else self._measured(wanted, value)
        count = len(found) - len(wanted) + 1
        if count < 0 or (at is None and count != 1):
            raise shapes.rank_mismatch(value, found, wanted, self.callee.symbol.name)
        if at is not None:
            self._pack(wanted[at], found[at : at + count], ir.PackShape(value, at, count, type=USIZE, span=value.span))
            wanted, found = wanted[:at] + wanted[at + 1 :], found[:at] + found[at + count :]
        if any(extent.pack for extent in found):
            raise shapes.rank_mismatch(value, found, wanted, self.callee.symbol.name)
        self._equations += [(a.size, b.size, value.span) for a, b in zip(wanted, found, strict=True)]

    def _pack(self, wanted: Extent, found: tuple[Extent, ...], argument: ir.PackShape) -> None:
        symbol = wanted.size.symbol
        if symbol in self.unknown and isinstance(argument.tensor.type, Tensor):
            assert symbol
            self.instance.set(symbol, argument)
            self.instance.packs[symbol] = found
            self.instance.sizes[symbol] = sizes.element_count(found, argument.span)

    def _measured(self, wanted: tuple[Extent, ...], value: ir.Expr) -> tuple[Extent, ...]:
        """Names the dimensions of a tensor of dynamic shape. Its rank and the known sizes are checked later."""
        cx, span = self.cx, value.span
        cx.on_host("checking a dynamic shape", span)
        if any(extent.pack for extent in wanted) or not isinstance(value.type, Tensor):
            raise shapes.dynamic_shape(value, "a shape with a pack or in an `Option`")
        if ownership.place_of(value) is None:
            raise shapes.unnamed_tensor(span)
        found = []
        for entry, extent in enumerate(wanted):
            query = ir.TensorQuery("shape", value, build.usize(entry, span), type=USIZE, span=span)
            symbol = ownership.temporary(cx, query, extent.size.symbol.name if extent.size.symbol else "size").symbol
            cx.facts = cx.facts.assume(Claim(dim(symbol), ">=", dim(0)))
            found.append(Extent(dim(symbol), origin=span))
        return tuple(found)

    def solve_sizes(self) -> None:
        """Finds each dimension that an equation determines. The launch checks that a division is exact."""
        while True:
            waiting = {*self.unknown, *(s for s in self.callee.usage.dimensions if s not in self.instance.sizes)}
            solvable = [
                (solution, wanted, found, span)
                for wanted, found, span in self._equations
                if (solution := solving.linear(wanted, waiting))
                and solution[0] in self.generics
                and self.generics[solution[0]].kind is not ir.GenericKind.PACK
            ]
            if not solvable:
                return
            (symbol, factor, rest), wanted, found, span = min(solvable, key=lambda each: each[1].symbol is None)
            factor, excess = factor.substitute(self.instance.sizes), found - rest.substitute(self.instance.sizes)
            size = solving.exact_quotient(excess, factor) or operate("/", excess, factor)
            if not manageable(size):
                raise items.too_complex("a dimension here", span)
            sizes.require_divisors(self.cx, size, span)
            self.instance.set(symbol, build.usize(size, span))
            reason = f"`{self.callee.symbol.name}` needs a dimension of `{wanted}`, for a whole `{symbol.name}`"
            claim = Claim(wanted.substitute(self.instance.sizes), "==", found)
            sizes.require(self.cx, Obligation(claim, reason, span), {str(found): found})

    def solve_axes(self, span: Span) -> None:
        """An axis generic is the axis that stands in just the same arguments."""
        generic: defaultdict[frozenset[int], list[Symbol]] = defaultdict(list)
        actual: defaultdict[frozenset[int], list[Symbol]] = defaultdict(list)
        for axis in self.unknown:
            if places := frozenset(i for i, (wanted, _) in enumerate(self._tiles) if axis in wanted):
                generic[places].append(axis)
        for axis in sorted(frozenset().union(*(found for _, found in self._tiles)) - set(self.instance.axes.values())):
            actual[frozenset(i for i, (_, found) in enumerate(self._tiles) if axis in found)].append(axis)
        for places, symbols in generic.items():
            if len(symbols) > 1 or len(actual[places]) != 1:
                raise calls.axes_not_inferred(self.callee.symbol.name, symbols, actual[places], span)
            (axis,) = actual[places]
            self.instance.set(symbols[0], ir.Var(axis, type=Axis(self.cx.axes[axis].extent), span=span))
