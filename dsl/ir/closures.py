"""Closures, and the generics that code needs when it moves to another function.

Note [Closures]
The checker makes each closure a function of its own, whose first parameters are what it captures. The closure's value
is a `Closure`: a call of that function that lacks its last arguments. Such a value is only bound by a `Let`, passed or
invoked, so `tgc.dsl.flatten.closures` can tell which closure each `Invoke` means, and leaves none of these nodes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Plain, Tile, Type
from tgc.dsl.ir.expressions import Expr, Size, TypeValue
from tgc.dsl.ir.functions import Generic, GenericKind
from tgc.dsl.ir.statements import Call, Whole
from tgc.dsl.ir.walk import walk
from tgc.grammar.source import Span


@dataclass(frozen=True, slots=True)
class Closure(Call):
    """Its `args` are what it captures. See Note [Closures]."""


@dataclass(frozen=True, slots=True)
class Invoke(Expr):
    """A call of the closure in the variable `function`. It applies element by element."""

    function: Expr
    args: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Pack(Size):
    """The argument for a pack generic: a pack of the caller, whose symbol is `size`."""


def generics_for(root: object, span: Span) -> dict[Symbol, Generic]:
    """A generic for each element type, pack and dimension symbol that `root` names, in the order of their making."""
    found: dict[Symbol, Generic] = {}
    for node in walk(root):
        named: list[Type] = [node.type] if isinstance(node, Expr) else []
        if isinstance(node, TypeValue):
            named.append(Tile(node.of))
        elif isinstance(node, Size):
            named.append(types.Index(node.size))
        elif isinstance(node, Whole):
            named.append(types.Index(node.extent))
        for generic in _generics_in(named, span):
            if generic.symbol not in found or generic.kind is GenericKind.PACK:
                found[generic.symbol] = generic
    return dict(sorted(found.items()))


def own_argument(generic: Generic) -> Expr:
    """What passes on the caller's generic, or dimension, of the same symbol."""
    if isinstance(generic.type, Tile) and generic.kind is GenericKind.ELEMENT:
        return TypeValue(generic.type.elem, type=Plain.DTYPE, span=generic.span)
    kind = Pack if generic.kind is GenericKind.PACK else Size
    return kind(dim(generic.symbol), type=USIZE, span=generic.span)


def _generics_in(named: Iterable[Type], span: Span) -> Iterator[Generic]:
    for type in named:
        match type:
            case Tile(elem):
                for variable in elements.variables(elem):
                    yield Generic(variable.symbol, GenericKind.ELEMENT, Tile(variable), span=span)
            case types.Index(size):
                yield from (Generic(symbol, GenericKind.DIMENSION, USIZE, span=span) for symbol in size.symbols())
            case types.Tensor(shape, elem):
                yield from _generics_in([Tile(elem), *(types.Index(extent.size) for extent in shape or ())], span)
                packs = (symbol for extent in shape or () if extent.pack for symbol in extent.size.symbols())
                yield from (Generic(symbol, GenericKind.PACK, USIZE, span=span) for symbol in packs)
            case types.Option(of):
                yield from _generics_in([of], span)
            case types.Tuple(items):
                yield from _generics_in(items, span)
            case types.Fn(params, result):
                yield from _generics_in([*params, result], span)
