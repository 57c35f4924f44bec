"""What the symbols of one call stand for, in the terms of the function under proof."""

from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Extent, Tensor, Tile, Type, unwrapped
from tgc.dsl.independence.graph import Cell
from tgc.dsl.independence.layouts import Layouts, TooLargeError, quotient, size_of
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import as_arithmetic, as_dim

_MOST_NODES = 64
_PLAIN = (ir.Const, ir.IsSome, ir.Unary, ir.Binary, ir.Cast, ir.Select)


class Position(NamedTuple):
    """An index into entries of size `extent`, in the piece where the loop over `axis` is. A `whole` axis has none."""

    axis: Symbol | None
    extent: Dim


class Frame:
    """`result` stands for a variable that each `return` assigns."""

    def __init__(self, function: ir.Function, layouts: Layouts) -> None:
        self.layouts, self.result = layouts, function.symbol
        self.cells = {self.result: Cell.of(function.result)}
        self.types = {self.result: function.result}
        self.sizes: dict[Symbol, Dim] = {}
        """Each `usize` of the host that cannot change, and each of a kernel that equals a dimension."""
        self.packs: dict[Symbol, list[Extent]] = {}
        self.positions: dict[Symbol, Position] = {}
        self.bounds: dict[Symbol, Dim] = {}
        """For other axes and counters, and their copies: what they stay below."""
        self.arguments: dict[Symbol, ir.Expr] = {}
        """What can be computed from the scalar arguments of the function under proof."""

    def size(self, size: Dim) -> Dim:
        return self.layouts.substituted(size, self.sizes)

    def size_of(self, value: ir.Expr) -> Dim | None:
        found = as_dim(value, lambda symbol: dim(symbol) if symbol in self.sizes else None)
        try:
            return found and self.size(found)
        except TooLargeError:
            return None

    def entries(self, shape: tuple[Extent, ...]) -> list[Extent]:
        """With the entries of each pack in its place."""
        found = []
        for entry in shape:
            symbol = entry.size.symbol
            found += self.packs[symbol] if entry.pack and symbol in self.packs else [Extent(self.size(entry.size))]
        return found

    def shape(self, of: Type) -> list[Extent]:
        return self.entries(declared(of))

    def may_hold(self, of: Type) -> bool:
        """Whether a value has a tensor that may have the dimension."""
        return any(is_dynamic(tensor) or self.layouts.holders(self.shape(tensor)) for tensor in tensors_in(of))

    def is_other(self, tensor: Type, position: int) -> bool:
        """Whether this dimension of a tensor, in torch's count, is surely not the one under proof."""
        shape = self.shape(tensor)
        passed = shape[: position + 1] if position >= 0 else shape[position:]
        is_known = -len(shape) <= position < len(shape) and not any(entry.pack for entry in passed)
        return is_known and not self.layouts.holds(shape[position].size)

    def keeps_in_place(self, view: ir.View) -> bool:
        """Whether each element of a view is in the same piece as it was."""
        source, target = self.shape(view.tensor.type), self.shape(view.type)
        if view.op in ("permute", "contiguous", "to", "clone", "with_grad"):
            return True
        if is_dynamic(view.tensor.type):
            return view.op == "shaped"
        if view.op == "shaped":
            return source == target or not self.layouts.holders([*source, *target])
        if view.op == "narrow":
            cut = (declared(each.type)[view.dims[0]].size for each in (view, view.tensor))
            return not any(self.layouts.holds(self.size(size)) for size in cut)
        return (self.layouts.broadcasts if view.op == "expand" else self.layouts.reshapes)(source, target)

    def pack(self, value: ir.Expr) -> list[Extent]:
        """The entries of an argument for a pack."""
        if isinstance(value, ir.PackShape):
            return self.entries(declared(value.tensor.type)[value.first : value.first + value.count])
        if isinstance(value, ir.Var):
            return self.packs[value.symbol]
        assert isinstance(value, ir.Pack)
        return self.entries((Extent(value.size, pack=True),))

    def bind_pack(self, symbol: Symbol, entries: list[Extent]) -> bool:
        """False if the proof cannot follow the dimension into it."""
        self.packs[symbol], self.sizes[symbol] = entries, size_of(entries)
        return self.layouts.merge(entries)

    def position(self, value: ir.Expr) -> Position | None:
        """An axis over the dimension; or `h / R` or `g * R + j` of one, where `R` divides its step or exceeds `j`."""
        match value:
            case ir.Var(symbol) | ir.Positions(symbol):
                return self.positions.get(symbol)
            case ir.Broadcast(operand):
                return self.position(operand)
            case ir.Binary("/", left, right) if (fine := self.position(left)) and (inner := self.size_of(right)):
                extent = quotient(fine.extent, inner)
                if extent and self.layouts.link(extent, inner, fine.extent):
                    return Position(fine.axis, extent)
            case ir.Binary("+", left, right):
                return self._refined(left, right) or self._refined(right, left)
        return None

    def _refined(self, start: ir.Expr, digit: ir.Expr) -> Position | None:
        if (inner := self.bound(digit)) and isinstance(start, ir.Binary) and start.op == "*":
            for outer, factor in ((start.left, start.right), (start.right, start.left)):
                if self.size_of(factor) == inner and (coarse := self.position(outer)):
                    extent = coarse.extent * inner
                    return Position(coarse.axis, extent) if self.layouts.link(coarse.extent, inner, extent) else None
        return None

    def bound(self, value: ir.Expr) -> Dim | None:
        match value:
            case ir.Var(symbol) | ir.Positions(symbol):
                return self.bounds.get(symbol)
            case ir.Binary("/", left, right) if (bound := self.bound(left)) and (divisor := self.size_of(right)):
                return quotient(bound, divisor)
        return None

    def argument(self, value: ir.Expr) -> ir.Expr | None:
        """`value` in terms of the scalar arguments of the function under proof, if it depends on no more."""
        if self.layouts.ratios and (size := self.size_of(value)) in self.layouts.ratios:
            return build.usize(self.layouts.ratios[size], value.span)
        if isinstance(value, ir.Broadcast):
            return self.argument(value.operand)
        if isinstance(value, ir.Size) and value.type == USIZE:
            return self.argument(as_arithmetic(value.size, value.span))
        if isinstance(value, ir.Var):
            return self.arguments.get(value.symbol)
        if not _is_plain(value):
            return None
        operands = []
        for operand in ir.operands(value):
            if (known := self.argument(operand)) is None:
                return None
            operands.append(known)
        if isinstance(value, ir.IsSome) and not isinstance(option := operands[0], ir.Var):
            return build.boolean(option.value is not None, value.span) if isinstance(option, ir.Const) else None
        found = ir.with_operands(value, operands)
        return found if sum(1 for _ in ir.walk(found)) <= _MOST_NODES else None


def _is_plain(node: ir.Expr) -> bool:
    """Whether the host can evaluate this node, apart from those inside it, in any function and with no error."""
    if not isinstance(node, _PLAIN) or (isinstance(node, ir.Binary) and node.op in ("/", "%", "<<", ">>")):
        return False
    return not isinstance(of := unwrapped(node.type), Tile) or (isinstance(of.elem, Prim) and not of.axes)


def declared(of: Type) -> tuple[Extent, ...]:
    """The shape of a tensor. It is empty for one that is dynamic, and for any other value."""
    return (tensor.shape or ()) if isinstance(tensor := unwrapped(of), Tensor) else ()


def is_dynamic(of: Type) -> bool:
    return isinstance(tensor := unwrapped(of), Tensor) and tensor.shape is None


def tensors_in(of: Type) -> list[Tensor]:
    if isinstance(inner := unwrapped(of), types.Tuple):
        return [tensor for item in inner.items for tensor in tensors_in(item)]
    return [inner] if isinstance(inner, Tensor) else []
