"""One copy of a body: what each of its symbols stands for there."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from tgc.dsl import elements, ir, types
from tgc.dsl.dims import Dim, dim, operate
from tgc.dsl.ir import analysis
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import USIZE, Extent, Tensor, Tile
from tgc.grammar.source import Span

T = TypeVar("T")

Name = str | tuple["Name", ...]
"""What to call a value, or each item of a tuple."""


class Instance:
    """A symbol that it does not know stands for itself.

    `lifted` holds the axes along which a function over scalars is being applied element by element.
    """

    def __init__(self, body: object, lifted: frozenset[Symbol] = frozenset()) -> None:
        self.lifted = lifted
        self.assigned = analysis.assigned(body)
        self.values: dict[Symbol, ir.Expr] = {}
        self.dims: dict[Symbol, Dim] = {}
        self.elems: dict[Symbol, elements.Elem] = {}
        self.packs: dict[Symbol, tuple[Extent, ...]] = {}
        self.axes: dict[Symbol, Symbol] = {}
        self._fields = {
            (let.value.of.symbol, let.value.position): let.symbol
            for let in ir.find(body, ir.Let)
            if isinstance(let.value, ir.Field) and isinstance(let.value.of, ir.Var)
        }

    def name(self, symbol: Symbol, type: types.Type) -> Name:
        """The items of a tuple are called after the variables that a pattern gives them to."""
        if not isinstance(type, types.Tuple):
            return symbol.name
        return tuple(
            self.name(self._fields.get((symbol, at)) or symbol.fresh(f"{symbol.name}_{at}"), item)
            for at, item in enumerate(type.items)
        )

    def bind_pack(self, symbol: Symbol, extents: tuple[Extent, ...], span: Span) -> None:
        self.packs[symbol] = extents
        self.dims[symbol] = _product(extents)
        self.values[symbol] = ir.Size(self.dims[symbol], type=USIZE, span=span)

    def shape(self, extents: tuple[Extent, ...]) -> tuple[Extent, ...]:
        return tuple(part for extent in extents for part in self._parts(extent))

    def apply(self, item: T) -> T:
        """A type, or a node without the nodes inside it, in this instance's terms."""
        return self._fields_of(item) if isinstance(item, ir.Node) else self._apply(item)  # type: ignore[no-any-return]

    def spread(self, declared: Tensor, access: ir.Access, refuse: Callable[[ir.Expr], None]) -> ir.Access:
        """An access to a tensor of the type `declared`, with an index for each entry that its pack stands for."""
        subscripts: list[ir.Subscript] = []
        for extent, subscript in zip(declared.shape or (), access.subscripts, strict=True):
            parts = self._parts(extent)
            if not parts and not subscript.proven:
                refuse(subscript.value)
            subscripts += [subscript] if len(parts) == 1 else digits(subscript, parts)
        return replace(access, subscripts=tuple(subscripts))

    def _parts(self, extent: Extent) -> tuple[Extent, ...]:
        if extent.pack and extent.size.symbol in self.packs:
            return self.packs[extent.size.symbol]
        return (replace(extent, size=extent.size.substitute(self.dims)),)

    def _apply(self, item: Any) -> Any:
        match item:
            case Symbol():
                return self.axes.get(item, item)
            case Dim():
                return item.substitute(self.dims)
            case elements.TypeVar() | elements.Acc() | elements.Promote():
                return elements.substitute(item, self.elems)
            case Tensor(shape, elem):
                return replace(item, shape=shape and self.shape(shape), elem=self._apply(elem))
            case tuple() | frozenset():
                return type(item)(map(self._apply, item))
            case ir.Node() | ir.Subscript() | Span():
                return item
        return self._fields_of(item) if is_dataclass(item) else item

    def _fields_of(self, item: Any) -> Any:
        return replace(item, **{field.name: self._apply(getattr(item, field.name)) for field in fields(item)})


def _product(extents: tuple[Extent, ...]) -> Dim:
    product = dim(1)
    for extent in extents:
        product *= extent.size
    return product


def digits(subscript: ir.Subscript, parts: tuple[Extent, ...]) -> Iterator[ir.Subscript]:
    """One index into several dimensions. If it is out of range, so is one of its digits."""
    index, span = subscript.value, subscript.value.span
    wide = Tile(elements.Prim.USIZE, index.axes)
    index = index if index.type == wide else ir.Cast(index, type=wide, span=span)

    def divisor(size: Dim) -> ir.Expr:
        # An index that may stray may also meet an empty dimension, where each digit is out of range.
        return ir.Size(size if subscript.proven else operate("max", size, dim(1)), type=USIZE, span=span)

    for at, part in enumerate(parts):
        digit = index
        if inner := parts[at + 1 :]:
            digit = ir.Binary("/", digit, divisor(_product(inner)), type=wide, span=span)
        if at:
            digit = ir.Binary("%", digit, divisor(part.size), type=wide, span=span)
        yield ir.Subscript(digit, subscript.proven)
