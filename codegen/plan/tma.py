"""Which accesses TMA may make."""

from dataclasses import replace

from tgc.codegen.plan.axes import Axes
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.nodes import Descriptor, Kind, Order
from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import analysis

_MOST_DIMENSIONS = 5


class Tma:
    def __init__(self, kernel: ir.ParFor, interface: Interface, axes: Axes) -> None:
        self.descriptors: dict[object, Descriptor] = {}
        self._interface, self._axes = interface, axes
        self._written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
        self._steering = facts.steering(kernel)
        tails = {over.tail for over in ir.find(kernel.over, ir.Jammed)}
        self._accessed = [analysis.tensor_of(each) for each in ir.find(kernel, ir.Access) if not each.axes & tails]

    def descriptor(
        self, access: ir.Access, order: Order, kind: Kind, is_guarded: bool, loops: Order
    ) -> Descriptor | None:
        tensor, subscripts = analysis.tensor_of(access), access.subscripts
        tiled = {sliding(s.value): at for at, s in enumerate(subscripts) if s.value.axes}
        sides = [(axis,) if axis in tiled else self._axes.parts(axis) for axis in order]
        moving = [axis for side in sides for axis in side]
        blocks = len(moving) == sum(bool(s.value.axes) for s in subscripts) and tiled.keys() == set(moving)
        name = f"`{tensor.name}`"
        obstacles = {
            f"an index of {name} is read from a tensor": ir.contains(access, ir.Load),
            f"the indices of {name} are not axes that move by ones, and scalars": not blocks,
            f"a tile of {name} is no matrix with one side along one axis": len(order) > 2 or all(s[1:] for s in sides),
            f"{name} is accessed under a condition on a tile": is_guarded,
            f"{name} has more than {_MOST_DIMENSIONS} dimensions": len(subscripts) > _MOST_DIMENSIONS,
        }
        if len(order) < 2 or notes.forbids("tma", access, obstacles):
            return None
        rows, columns = (tuple(tiled[axis] for axis in side) for side in sides)
        inside = all(s.proven for s in subscripts) and all(self.fills(access, at) for at in rows + columns)
        obstacles = {
            f"{name} is both read and written": kind == "read" and tensor in self._written,
            # Triton's pipeliner crashes on that.
            f"{name} steers another read": kind == "read" and tensor in self._steering,
            f"a tile's padding may lie inside {name}": kind == "write" and not inside,
            f"{name} is written, and has another access": kind == "write" and self._accessed.count(tensor) != 1,
            f"an element of {name} may be written twice": kind == "write" and not _differs_in_each_turn(access, loops),
        }
        if notes.forbids("tma", access, obstacles):
            return None
        return self._described(access, order, rows, columns)

    def staged(self, access: ir.Access, order: Order, kind: Kind, loops: Order) -> Descriptor | None:
        """For a write or a sum that only a kernel with roles leaves to TMA, since it can test each tile first."""
        indices = [s.value for s in access.subscripts]
        bare = {index.axis: at for at, index in enumerate(indices) if isinstance(index, ir.Positions)}
        if len(order) != 2 or bare.keys() != set(order) or sum(bool(index.axes) for index in indices) != 2:
            return None
        rows, columns = bare[order[0]], bare[order[1]]
        is_only = self._accessed.count(analysis.tensor_of(access)) == 1 and _differs_in_each_turn(access, loops)
        suits = access.subscripts[rows].proven and self.fills(access, columns) and len(indices) <= _MOST_DIMENSIONS
        if suits and (kind == "add" or (kind == "write" and is_only)) and not ir.contains(access, ir.Load):
            return self._described(access, order, (rows,), (columns,))
        return None

    def _described(
        self, access: ir.Access, order: Order, rows: tuple[int, ...], columns: tuple[int, ...]
    ) -> Descriptor:
        tensor, subscripts = analysis.tensor_of(access), access.subscripts
        key = (tensor, *(self._axes[axis] for axis in order), rows, columns)
        outer = (rows[:-1], columns[:-1])
        descriptor = self.descriptors.setdefault(key, Descriptor(tensor, rows[-1], columns[-1], outer))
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


def _differs_in_each_turn(access: ir.Access, loops: Order) -> bool:
    """TMA's stores end in any order."""
    indices = [s.value for s in access.subscripts]
    return set(loops) <= {index.symbol if isinstance(index, ir.Var) else sliding(index) for index in indices}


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
