"""The axes of a kernel, and the order in which a block holds them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tgc.codegen.plan.merging import sides
from tgc.codegen.plan.nodes import Merge, Order, Unmerged
from tgc.codegen.schedule.facts import plain_tiles
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol


@dataclass(frozen=True, slots=True, eq=False)
class Axis:
    """A twin shares this with the axis `symbol`."""

    symbol: Symbol
    extent: Dim
    is_whole: bool = False
    is_fixed: bool = False
    """Whether the source gives its tile size."""
    ranged: bool = False
    """Whether tiles may start anywhere, or end before the dimension does."""
    cut: bool = False
    """Whether they may end before it does."""
    bounds: frozenset[Symbol] | None = None
    """The axes whose tiles bound its range, if nothing else does. A launch can then tell if all its tiles are full."""
    bounded_if: Symbol | None = None
    """A variable, such as `causal`, without which `bounds` do not apply."""
    parts: Order = ()
    """Those that it merges."""


class Axes(dict[Symbol, Axis]):
    """Each set of axes has one order throughout the kernel, so that a carried variable never changes shape."""

    def __init__(self, kernel: ir.ParFor) -> None:
        parallel = {over.symbol for over in kernel.over if plain_tiles(over)}
        results: list[Order] = []
        operands: list[Order] = []
        accessed: list[Order] = []
        for node in ir.walk(kernel):
            match node:
                case ir.Tiles(symbol):
                    self.setdefault(symbol, _tiled(node, parallel))
                    if isinstance(node, ir.Jammed):
                        self[node.tail] = replace(self[symbol], symbol=node.tail)
                case ir.Segments(symbol, extent, run, runs):
                    self[symbol] = Axis(symbol, extent, is_fixed=node.size is not None, ranged=True, cut=True)
                    # A program looks at all runs at once, along an axis that the source does not see.
                    self[run] = Axis(run, runs)
                case ir.Whole(symbol, extent):
                    self.setdefault(symbol, Axis(symbol, extent, is_whole=True))
                case ir.Twin(symbol, of):
                    self[symbol] = self[of]
                case ir.Dot():
                    batch, (row,), (inner,), (column,) = sides(node)
                    results.append((*batch, row, column))
                    operands += [(*batch, row, inner), (*batch, inner, column)]
                case ir.Access(_, subscripts):
                    accessed.append(tuple(dict.fromkeys(a for each in subscripts for a in sorted(each.value.axes))))
        for merge in ir.find(kernel, Merge):
            self.setdefault(merge.axis, _merged(merge, [self[part] for part in merge.parts]))
        self.counted = {node.axis for node in ir.find(kernel, ir.Positions)}
        """Those whose own positions are used."""
        self.mixed = _mixed(kernel)
        """Those along which a value may pass from one position to another."""
        self._orders: dict[frozenset[Symbol], Order] = {}
        # `dot` has the first say.
        for order in (*results, *operands, *accessed):
            self._orders.setdefault(frozenset(order), order)

    def order(self, axes: Iterable[Symbol]) -> Order:
        wanted = frozenset(axes)
        wider = (order for order in self._orders.values() if wanted <= set(order))
        return self._orders.get(wanted) or tuple(axis for axis in next(wider, sorted(wanted)) if axis in wanted)

    def unmerged(self, order: Order, merged: Symbol) -> Order:
        return tuple(part for axis in order for part in (self[axis].parts if axis is merged else (axis,)))

    def parts(self, axis: Symbol) -> Order:
        return self[axis].parts or (axis,)

    def common_order(self, orders: Iterable[Order]) -> Order:
        """That of an element-wise result: its operands' own, where those with all its axes agree."""
        distinct = set(orders)
        axes = {axis for order in distinct for axis in order}
        full = [order for order in distinct if len(order) == len(axes)]
        return full[0] if len(full) == 1 else self.order(axes)


def _merged(merge: Merge, parts: list[Axis]) -> Axis:
    return Axis(
        merge.axis,
        math.prod((part.extent for part in parts), start=dim(1)),
        is_fixed=all(part.is_fixed or part.is_whole for part in parts),
        ranged=any(part.ranged for part in parts),
        cut=any(part.cut for part in parts),
        parts=merge.parts,
    )


def _tiled(over: ir.Tiles, parallel: set[Symbol]) -> Axis:
    def bounds(*ends: ir.Expr | None) -> frozenset[Symbol] | None:
        found = list(map(bounds_of, ends))
        return None if None in found else frozenset().union(*filter(None, found))

    def bounds_of(end: ir.Expr | None) -> frozenset[Symbol] | None:
        match end:
            case None | ir.Const(0):
                return frozenset()
            case ir.Size(size) if size in (over.extent, dim(0)):
                return frozenset()
            case ir.AxisQuery("start" | "end", axis) if axis in parallel:
                return frozenset({axis})
            case ir.Select(_, then, otherwise):
                return bounds(then, otherwise)
        return None

    flag = None
    match [end for end in (over.lo, over.hi) if ir.contains(end, ir.AxisQuery)]:
        case [ir.Select(ir.Var(symbol), _, otherwise)] if not ir.contains(otherwise, ir.AxisQuery):
            flag = symbol
    return Axis(
        over.symbol,
        over.extent,
        is_fixed=over.size is not None,
        ranged=bool(over.lo or over.hi or over.parent),
        cut=bool(over.hi or over.parent),
        bounds=None if over.parent else bounds(over.lo, over.hi),
        bounded_if=flag,
    )


def _mixed(kernel: ir.ParFor) -> set[Symbol]:
    mixing = Unmerged | ir.Reduce | ir.Cumsum | ir.Scan | ir.At | ir.Argsort | ir.Gather
    renamed = {axis for node in ir.find(kernel, ir.Rename) for axis in (node.old, node.new)}
    contracted = {axis for dot in ir.find(kernel, ir.Dot) for axis in dot.over}
    return renamed | contracted | {node.axis for node in ir.walk(kernel) if isinstance(node, mixing)}
