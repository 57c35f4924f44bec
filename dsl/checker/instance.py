"""The values of a function's or an alias's generics at one use, and their substitution into types and defaults."""

from dataclasses import replace

from tgc.dsl import elements, ir
from tgc.dsl.checker.sizes import size_value
from tgc.dsl.dims import Dim
from tgc.dsl.elements import Elem
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Axis, Block, Extent, Index, Option, Pointers, Tensor, Tile, Tuple, Type
from tgc.grammar import Span


class Instance:
    def __init__(self) -> None:
        self.elems: dict[Symbol, Elem] = {}
        self.sizes: dict[Symbol, Dim] = {}
        self.packs: dict[Symbol, tuple[Extent, ...]] = {}
        self.pack_sources: dict[Symbol, Symbol] = {}
        """The parameter from whose argument each pack was taken."""
        self.axes: dict[Symbol, Symbol] = {}
        self.values: dict[Symbol, ir.Expr] = {}
        """The argument of each generic that has one so far, and of each parameter."""
        self.origins: dict[Symbol, Span] = {}
        """What settled each generic."""

    def set(self, symbol: Symbol, value: ir.Expr) -> None:
        self.values[symbol] = value
        self.origins[symbol] = value.span
        match value:
            case ir.TypeValue(elem):
                self.elems[symbol] = elem
            case ir.Size(size):
                self.sizes[symbol] = size
            case ir.Var(axis, type=Axis()):
                self.axes[symbol] = axis

    def type(self, type: Type) -> Type:
        match type:
            case Tile(elem, axes):
                return Tile(self.elem(elem), frozenset(self.axes.get(axis, axis) for axis in axes))
            case Tensor(shape, elem, borrow):
                return Tensor(shape and self.shape(shape), self.elem(elem), borrow)
            case Block(sizes, elem) | Pointers(sizes, elem):
                return replace(type, shape=tuple(size.substitute(self.sizes) for size in sizes), elem=self.elem(elem))
            case Axis(extent) | Index(extent):
                return replace(type, extent=extent.substitute(self.sizes))
            case Option(of):
                return Option(self.type(of))
            case Tuple(items):
                return Tuple(tuple(map(self.type, items)))
        return type

    def elem(self, elem: Elem) -> Elem:
        return elements.substitute(elem, self.elems)

    def shape(self, shape: tuple[Extent, ...]) -> tuple[Extent, ...]:
        extents: list[Extent] = []
        for extent in shape:
            if extent.pack and extent.size.symbol in self.packs:
                extents += self.packs[extent.size.symbol]
            else:
                extents.append(replace(extent, size=extent.size.substitute(self.sizes)))
        return tuple(extents)

    def default(self, value: ir.Expr, span: Span) -> ir.Expr:
        """A default, as the argument that it stands for at `span`."""

        def rule(node: ir.Node) -> ir.Node:
            match node:
                case ir.Var(symbol):
                    return self.values[symbol]
                case ir.Size(size):
                    return size_value(size.substitute(self.sizes), span)
                case ir.TypeValue(elem):
                    return replace(node, of=self.elem(elem), span=span)
                case ir.Expr():
                    return replace(node, type=self.type(node.type), span=span)
            return node

        return ir.rewrite(value, rule)
