"""Which accesses TMA may make."""

from dataclasses import replace

from tgc.codegen.plan.axes import Axes
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.nodes import Descriptor, Kind, Order
from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import HALVES, REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import analysis, build

_MOST_DIMENSIONS = 5
Dimensions = tuple[int, ...]


class Tma:
    def __init__(self, kernel: ir.ParFor, interface: Interface, axes: Axes) -> None:
        self.descriptors: dict[object, Descriptor] = {}
        self._interface, self._axes = interface, axes
        self._written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
        self._steering, self._changing = facts.steering(kernel), analysis.assigned(kernel)
        self._definitions: dict[Symbol, ir.Expr] = {}
        self._twins = {twin.axis: twin.of for twin in ir.find(kernel, ir.Twin)}
        tails = {over.tail for over in ir.find(kernel.over, ir.Jammed)}
        self._accessed = [analysis.tensor_of(each) for each in ir.find(kernel, ir.Access) if not each.axes & tails]

    def define(self, symbol: Symbol, value: ir.Expr) -> None:
        """Takes note of an immutable variable, in case it is an index that slides."""
        self._definitions.pop(symbol, None)
        slides = sliding(self._plain(value, set())) and not ir.contains(value, ir.Load, ir.Reduce, ir.At)
        if slides and self._changing.isdisjoint(analysis.read(value)):
            self._definitions[symbol] = value

    def spelt_out(self, access: ir.Access, units: set[Symbol] | None = None) -> ir.Access:
        """The access as TMA makes it: with no variable for an index, and no factor such as a stride.

        `units` gathers those factors.
        """
        found = set() if units is None else units
        return ir.map_operands(access, lambda index: self._plain(index, found))

    def _plain(self, index: ir.Expr, units: set[Symbol]) -> ir.Expr:
        match index:
            case ir.Var(symbol) if symbol in self._definitions:
                return self._plain(self._definitions[symbol], units)
            case ir.Binary("+" | "-") if index.axes:
                return ir.map_operands(index, lambda term: self._plain(term, units))
            case ir.Binary("*", left, right) if index.axes and index.elem == USIZE.elem:
                term, factor = (left, right) if left.axes else (right, left)
                if unit := self._known_at_launch(factor):
                    units.add(unit)
                    return self._plain(term, units)
        return index

    def _known_at_launch(self, factor: ir.Expr) -> Symbol | None:
        symbol = factor.symbol if isinstance(factor, ir.Var) else isinstance(factor, ir.Size) and factor.size.symbol
        return symbol if symbol and self._interface.knows(dim(symbol)) else None

    def descriptor(
        self, access: ir.Access, order: Order, kind: Kind, is_guarded: bool, loops: Order
    ) -> Descriptor | None:
        units: set[Symbol] = set()
        access = self.spelt_out(access, units)
        tensor, subscripts = analysis.tensor_of(access), access.subscripts
        tiled = {sliding(s.value): at for at, s in enumerate(subscripts) if s.value.axes}
        sides = [(axis,) if axis in tiled else self._axes.parts(axis) for axis in order]
        moving = [axis for side in sides for axis in side]
        blocks = len(moving) == sum(bool(s.value.axes) for s in subscripts) and tiled.keys() == set(moving)
        name = f"`{tensor.name}`"
        obstacles = {
            f"an index of {name} is read from a tensor": ir.contains(access, ir.Load),
            f"the indices of {name} are not axes that move by ones, and scalars": not blocks,
            f"a tile of {name} is no matrix": len(order) > 2,
            f"{name} is written with a stride": kind == "write" and units,
            f"{name} is accessed under a condition on a tile": is_guarded,
            f"{name} has more than {_MOST_DIMENSIONS} dimensions": len(subscripts) > _MOST_DIMENSIONS,
        }
        if len(order) < 2 or notes.forbids("tma", access, obstacles):
            return None
        rows, columns = (tuple(tiled[axis] for axis in side) for side in sides)
        inside = all(self.fills(access, at) if s.value.axes else s.proven for at, s in enumerate(subscripts))
        is_distinct = _differs_in_each_turn(access, loops, self._twins)
        obstacles = {
            f"{name} is both read and written": kind == "read" and tensor in self._written,
            # Triton's pipeliner crashes on that.
            f"{name} steers another read": kind == "read" and tensor in self._steering,
            f"a tile's padding may lie inside {name}": kind == "write" and not inside,
            f"{name} is written, and has another access": kind == "write" and self._accessed.count(tensor) != 1,
            f"an element of {name} may be written twice": kind == "write" and not is_distinct,
        }
        if notes.forbids("tma", access, obstacles):
            return None
        return self._described(access, order, rows, columns, frozenset(units))

    def staged(self, access: ir.Access, order: Order, kind: Kind, loops: Order, adds: bool) -> Descriptor | None:
        """For a write or a sum that only a kernel with roles leaves to TMA, since it can test each tile first."""
        indices = [s.value for s in access.subscripts]
        bare = {index.axis: at for at, index in enumerate(indices) if isinstance(index, ir.Positions)}
        if len(order) != 2 or bare.keys() != set(order) or sum(bool(index.axes) for index in indices) != 2:
            return None
        rows, columns = bare[order[0]], bare[order[1]]
        is_only = self._accessed.count(analysis.tensor_of(access)) == (2 if adds else 1) and _differs_in_each_turn(
            access, loops, self._twins
        )
        suits = access.subscripts[rows].proven and self.fills(access, columns) and len(indices) <= _MOST_DIMENSIONS
        if suits and (kind == "add" or (kind == "write" and is_only)) and not ir.contains(access, ir.Load):
            return self._described(access, order, (rows,), (columns,), frozenset())
        return None

    def _described(
        self, access: ir.Access, order: Order, rows: Dimensions, columns: Dimensions, units: frozenset[Symbol]
    ) -> Descriptor:
        tensor, subscripts = analysis.tensor_of(access), access.subscripts
        key = (tensor, *(self._axes[axis] for axis in order), rows, columns, units)
        outer = (rows[:-1], columns[:-1])
        along = {at: axis for at in rows + columns if (axis := sliding(subscripts[at].value))}
        descriptor = self.descriptors.setdefault(key, Descriptor(tensor, rows[-1], columns[-1], outer, along, units))
        for at in rows + columns:
            index = subscripts[at].value
            if not isinstance(index, ir.Positions) or self._axes[index.axis].ranged:
                descriptor.shifted.add(at)
        return descriptor

    def fills(self, access: ir.Access, at: int) -> bool:
        """Whether all padding of the axis at this dimension lies past the tensor's end, where TMA gives zeros."""
        index = access.subscripts[at].value
        if not isinstance(index, ir.Positions):
            return False
        axis = self._axes[index.axis]
        return not axis.cut and axis.extent == self._interface.shape(access)[at].size


def reads_zeros(fill: ir.Expr | None) -> bool:
    """Whether a read with this `fill` gives what TMA does outside a tensor."""
    if isinstance(fill, ir.Cast | ir.Broadcast):
        return reads_zeros(fill.operand)
    return fill is None or fill == build.zero(fill.elem, fill.span)


def sums_in_place(kernel: ir.ParFor) -> list[ir.Store]:
    """The stores of each `x[..] += term` in what may be f16 or bf16. TMA rounds such a sum as a thread does."""
    bodies = (body for node in ir.walk(kernel) for body in ir.bodies(node).values())
    return [
        store
        for body in bodies
        for let, barrier, store in zip(body, body[1:], body[2:], strict=False)
        if isinstance(barrier, ir.Barrier) and isinstance(store, ir.Store) and _is_sum_for(let, store, kernel)
    ]


def _is_sum_for(let: ir.Stmt, store: ir.Store, kernel: ir.ParFor) -> bool:
    match let:
        case ir.Let(symbol, ir.Binary("+", ir.Load(read, fill=None))):
            types = possible(store.value.elem)
            return (
                analysis.tensor_of(read) is analysis.tensor_of(store.access)
                and read.subscripts == store.access.subscripts
                and [use for use in ir.find(kernel, ir.Var) if use.symbol is symbol] == [store.value]
                and bool(types & HALVES)
                and types <= REAL
            )
    return False


def _differs_in_each_turn(access: ir.Access, loops: Order, twins: dict[Symbol, Symbol]) -> bool:
    """TMA's stores end in any order."""
    indices = [s.value for s in access.subscripts]
    moving = {index.symbol if isinstance(index, ir.Var) else sliding(index) for index in indices}
    return set(loops) <= moving | {of for twin, of in twins.items() if twin in moving}


def sliding(index: ir.Expr) -> Symbol | None:
    """The axis, if `index` is that axis plus or minus scalars."""
    match index:
        case ir.Positions(axis):
            return axis
        case ir.Binary("+" | "-", left, right) if not right.axes:
            return sliding(left)
        case ir.Binary("+", left, right) if not left.axes:
            return sliding(right)
    return None


def at_start(index: ir.Expr) -> ir.Expr:
    """The first value of a sliding index. Its scalars stay as they are, though they may reduce over the same axis."""
    match index:
        case ir.Positions(axis):
            return ir.AxisQuery("start", axis, type=USIZE, span=index.span)
        case ir.Binary(_, left, right) if index.axes:
            return replace(index, left=at_start(left), right=at_start(right), type=Tile(index.elem))
    return index
