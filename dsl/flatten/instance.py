"""One copy of a body: what each of its symbols stands for there."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from math import prod
from typing import Any

from tgc.dsl import ir
from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Extent, Substitution, Tensor
from tgc.dsl.ir import analysis, build
from tgc.grammar.source import Span

Name = str | tuple["Name", ...]
"""What to call a value, or each item of a tuple."""


class Instance(Substitution):
    """`lifted` holds the axes along which a function over scalars is being applied element by element."""

    def __init__(self, body: object, lifted: frozenset[Symbol] = frozenset()) -> None:
        super().__init__()
        self.lifted = lifted
        self.assigned = analysis.assigned(body)
        self.values: dict[Symbol, ir.Expr] = {}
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
        self.sizes[symbol] = _product(extents)
        self.values[symbol] = build.usize(self.sizes[symbol], span)

    def node(self, node: ir.N) -> ir.N:
        """`node`, but not the nodes inside it, in this instance's terms."""
        return replace(node, **{field.name: self._field(getattr(node, field.name)) for field in fields(node)})

    def _field(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return self.axes.get(value, value)
        if isinstance(value, tuple):
            return tuple(self.axes.get(item, item) if isinstance(item, Symbol) else item for item in value)
        if isinstance(value, Dim):
            return value.substitute(self.sizes)
        if isinstance(value, elements.Elem):
            return self.elem(value)
        return self.type(value) if isinstance(value, types.Type) else value

    def spread(self, declared: Tensor, access: ir.Access, refuse: Callable[[ir.Expr], None]) -> ir.Access:
        """An access to a tensor of the type `declared`, with an index for each entry that its pack stands for."""
        subscripts: list[ir.Subscript] = []
        for extent, subscript in zip(declared.shape or (), access.subscripts, strict=True):
            parts = self.shape((extent,))
            if not parts and not subscript.proven:
                refuse(subscript.value)
            subscripts += [subscript] if len(parts) == 1 else digits(subscript, parts)
        return replace(access, subscripts=tuple(subscripts))


def _product(extents: tuple[Extent, ...]) -> Dim:
    return prod((extent.size for extent in extents), start=dim(1))


def digits(subscript: ir.Subscript, parts: tuple[Extent, ...]) -> Iterator[ir.Subscript]:
    """One index into several dimensions. If it is out of range, so is one of its digits."""
    index, span = build.cast(subscript.value, elements.Prim.USIZE), subscript.value.span

    def divisor(size: Dim) -> ir.Expr:
        # An index that may stray may also meet an empty dimension, where each digit is out of range.
        return build.usize(size if subscript.proven else operate("max", size, dim(1)), span)

    for at, part in enumerate(parts):
        digit = index
        if inner := parts[at + 1 :]:
            digit = build.binary(digit, "/", divisor(_product(inner)))
        if at:
            digit = build.binary(digit, "%", divisor(part.size))
        yield ir.Subscript(digit, subscript.proven)
