"""The checks of a kernel, each with what its integer may be, so that a launch can skip it. See Note [Strays]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal

from tgc.codegen.plan.interface import Interface
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile

Tree = Symbol | int | tuple[str, "Tree", "Tree"] | None
"""A size of the kernel, an operation on two trees, or anything at all. The operation `..` is a range."""
_MOST_LEAVES = 32
"""A tree may double with each `let`."""


@dataclass(frozen=True, slots=True)
class Check:
    """A test of an integer, which cannot fail where `index` lies in `0..size`."""

    kind: Literal["index", "offset", "position"]
    file: str
    line: int
    size: Symbol | int
    index: Tree = None
    dimension: tuple[Symbol, int] | None = None
    """The tensor that it indexes, and where."""


class Bounds:
    """It covers the real lanes of `usize` and i64 values, and takes no condition into account."""

    def __init__(self, kernel: ir.ParFor, interface: Interface, parts: Callable[[Symbol], tuple[Symbol, ...]]) -> None:
        self._parts = parts
        self._interface, self._size = interface, interface.size
        sizes = [*interface.sizes, *(symbol for symbol, of in interface.constants.items() if of == USIZE)]
        self._variables: dict[Symbol, Tree] = {symbol: symbol for symbol in sizes}
        self._extents: dict[Symbol, Tree] = {}
        self._tile_sizes: dict[Symbol, Tree] = {}
        self._ranged = {over.symbol for over in ir.find(kernel.over, ir.Tiles) if over.lo or over.hi}
        for node in ir.walk(kernel):
            self._define(node)

    def of(self, node: ir.Expr) -> Tree:
        if not isinstance(node.type, Tile) or node.elem not in (Prim.USIZE, Prim.I64):
            return None
        match node:
            case ir.Const(int(number)):
                return number
            case ir.Size(size):
                return self._size(size)
            case ir.Var(symbol):
                return self._variables.get(symbol)
            # The header of a `par for` may ask where an empty tile lies.
            case ir.AxisQuery("start" | "end", axis) if axis in self._ranged:
                return _node("or", 0, self._extents[axis])
            case ir.Positions(axis) | ir.AxisQuery("start", axis) | ir.Argsort(_, axis):
                return self._positions(axis)
            case ir.AxisQuery("tile", axis):
                return _node("/", self._positions(axis), self._tile_sizes.get(axis))
            case ir.AxisQuery("end", axis):
                return _node("min", _node("+", self._positions(axis), 1), self._extents[axis])
            case ir.Broadcast(operand) | ir.Cast(operand) | ir.Gather(operand, proven=True):
                return self.of(operand)
            case ir.Binary("+" | "-" | "*" | "/" | "%" as op, left, right):
                return _node(op, self.of(left), self.of(right))
            case ir.Apply("min" | "max" | "cdiv" as name, (left, right)):
                return _node(name, self.of(left), self.of(right))
            case ir.Apply("clamp", (value, low, high)):
                return _node("min", _node("max", self.of(value), self.of(low)), self.of(high))
            case ir.Select(_, then, otherwise):
                return _node("or", self.of(then), self.of(otherwise))
        return None

    def _positions(self, axis: Symbol) -> Tree:
        return _node("..", 0, self._extent(axis))

    def _extent(self, axis: Symbol) -> Tree:
        return reduce(partial(_node, "*"), (self._extents[part] for part in self._parts(axis)))

    def _define(self, node: ir.Node) -> None:
        match node:
            # A peeled loop has its variables twice. The first copy is the loop as it was, and covers the other.
            case ir.Let(symbol, value, mutable=False) if symbol not in self._variables:
                self._variables[symbol] = self.of(value)
            case ir.Range(symbol, start, stop, step, inclusive=False) if self._is_positive(step):
                self._variables[symbol] = _node("..", self.of(start), self.of(stop))
            case ir.Whole(axis, extent):
                self._extents[axis] = self._size(extent)
            case ir.Twin(axis, of):
                self._extents[axis] = self._extents[of]
            case ir.Segments(axis, extent, run, runs):
                self._extents[axis] = self._size(extent)
                self._variables[run] = _node("..", 0, self._size(runs))
            case ir.Tiles(axis, extent, size):
                self._extents[axis] = self._size(extent)
                self._tile_sizes[axis] = self._size(size) if size else None
                if isinstance(node, ir.Jammed):
                    self._extents[node.tail] = self._size(extent)

    def _is_positive(self, step: ir.Expr | None) -> bool:
        match step:
            case ir.Const(int(number)):
                return number > 0
            case ir.Var(symbol):
                return symbol is self._interface.parts
        return step is None


def _node(op: str, left: Tree, right: Tree) -> Tree:
    return (op, left, right) if _leaves(left) + _leaves(right) <= _MOST_LEAVES else None


def _leaves(tree: Tree) -> int:
    return _leaves(tree[1]) + _leaves(tree[2]) if isinstance(tree, tuple) else 1
