"""What an integer may be, as a tree over the kernel's sizes that each launch evaluates. See Note [Strays]."""

from tgc.codegen.interface import Interface
from tgc.codegen.text import Code, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile

_UNKNOWN = literal(None)
_LONGEST = 400
"""Characters. A tree may double with each `let`."""


class Bounds:
    """It covers the real lanes of `usize` and i64 values, and takes no condition into account."""

    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        self._interface = interface
        sizes = [*interface.sizes, *(symbol for symbol, of in interface.constants.items() if of == USIZE)]
        self._variables = {symbol: literal(interface.names[symbol]) for symbol in sizes}
        self._extents: dict[Symbol, Code] = {}
        self._tile_sizes: dict[Symbol, Code] = {}
        self._ranged = {over.symbol for over in ir.find(kernel.over, ir.Tiles) if over.lo or over.hi}
        for node in ir.walk(kernel):
            self._define(node)

    def size(self, size: Dim) -> Code:
        held = self._interface.size(size)
        return literal(held if isinstance(held, int) else self._interface.names[held])

    def of(self, node: ir.Expr) -> Code:
        if not isinstance(node.type, Tile) or node.elem not in (Prim.USIZE, Prim.I64):
            return _UNKNOWN
        match node:
            case ir.Const(int(number)):
                return literal(number)
            case ir.Size(size):
                return self.size(size)
            case ir.Var(symbol):
                return self._variables.get(symbol, _UNKNOWN)
            # The header of a `par for` may ask where an empty tile lies.
            case ir.AxisQuery("start" | "end", axis) if axis in self._ranged:
                return _node("or", literal(0), self._extents[axis])
            case ir.Positions(axis) | ir.AxisQuery("start", axis):
                return self._positions(axis)
            case ir.AxisQuery("tile", axis):
                return _node("/", self._positions(axis), self._tile_sizes.get(axis, _UNKNOWN))
            case ir.AxisQuery("end", axis):
                return _node("min", _node("+", self._positions(axis), literal(1)), self._extents[axis])
            case ir.Broadcast(operand) | ir.Cast(operand):
                return self.of(operand)
            case ir.Binary("+" | "-" | "*" | "/" | "%" as op, left, right):
                return _node(op, self.of(left), self.of(right))
            case ir.Apply("min" | "max" | "cdiv" as name, (left, right)):
                return _node(name, self.of(left), self.of(right))
            case ir.Apply("clamp", (value, low, high)):
                return _node("min", _node("max", self.of(value), self.of(low)), self.of(high))
            case ir.Select(_, then, otherwise):
                return _node("or", self.of(then), self.of(otherwise))
        return _UNKNOWN

    def _positions(self, axis: Symbol) -> Code:
        return _node("..", literal(0), self._extents[axis])

    def _define(self, node: ir.Node) -> None:
        match node:
            # A peeled loop has its variables twice. The first copy is the loop as it was, and covers the other.
            case ir.Let(symbol, value, mutable=False) if symbol not in self._variables:
                self._variables[symbol] = self.of(value)
            case ir.Range(symbol, start, stop, step, inclusive=False) if self._is_positive(step):
                self._variables[symbol] = _node("..", self.of(start), self.of(stop))
            case ir.Whole(axis, extent):
                self._extents[axis] = self.size(extent)
            case ir.Twin(axis, of):
                self._extents[axis] = self._extents[of]
            case ir.Segments(axis, extent, run, runs):
                self._extents[axis] = self.size(extent)
                self._variables[run] = _node("..", literal(0), self.size(runs))
            case ir.Tiles(axis, extent, size):
                self._extents[axis] = self.size(extent)
                self._tile_sizes[axis] = self.size(size) if size else _UNKNOWN
                if isinstance(node, ir.Jammed):
                    self._extents[node.tail] = self.size(extent)

    def _is_positive(self, step: ir.Expr | None) -> bool:
        match step:
            case ir.Const(int(number)):
                return number > 0
            case ir.Var(symbol):
                return symbol is self._interface.parts
        return step is None


def _node(op: str, left: Code, right: Code) -> Code:
    tree = tuple_of((literal(op), left, right))
    return tree if len(tree.text) <= _LONGEST else _UNKNOWN
