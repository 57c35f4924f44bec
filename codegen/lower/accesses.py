"""Lowering of reads, writes and atomics. One function builds every address and mask."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tgc.codegen.interface import Interface, stride_name
from tgc.codegen.lower import numbers
from tgc.codegen.lower.checks import Checks, Stray
from tgc.codegen.lower.values import Order, Value
from tgc.codegen.schedule import facts, notes
from tgc.codegen.text import Code, call, citation, infix, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, USIZE, Extent, Tile
from tgc.dsl.ir import analysis

_MOST_TMA_DIMENSIONS = 5


@dataclass
class Descriptor:
    """A pair of kernel parameters, `name` and `{name}_T`, for blocks of one tensor with these rows and columns."""

    name: str
    rows: int
    columns: int
    shifted: set[int] = field(default_factory=set)
    """The dimensions in which a block may start anywhere. TMA needs 16-byte alignment along the contiguous one."""


@dataclass(frozen=True, slots=True)
class Touch:
    """An access, for the cost model.

    `along` has, for each dimension, the axis or counter that moves along it by ones.
    """

    tensor: Symbol
    kind: str
    axes: Order
    along: tuple[Symbol | None, ...]
    loops: Order
    descriptor: Descriptor | None


class _Index(NamedTuple):
    value: Value
    inside: Value | None = None
    """Which lanes are in range, unless all are proven to be."""
    stray: Stray | None = None


class Accesses(Checks):
    """Adds memory.

    Where TMA is legal an access gets both forms, and the launch chooses by passing a descriptor or `None`.
    """

    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        super().__init__(kernel, interface)
        self.touches: list[Touch] = []
        self.loops: list[Symbol] = []
        """The variables of the loops around the code at hand."""
        self.descriptors: dict[tuple[Symbol, tuple[str, ...], int, int], Descriptor] = {}
        self._written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
        tails = {over.tail for over in ir.find(kernel.over, ir.Jammed)}
        self._steering = facts.steering(kernel)
        self._accessed = [
            analysis.tensor_of(access) for access in ir.find(kernel, ir.Access) if not access.axes & tails
        ]

    def _expression(self, node: ir.Expr) -> Value:
        match node:
            case ir.Load():
                return self.load(node, self.order(node.axes))
            case ir.Atomic():
                return self._atomic(node)
        return super()._expression(node)

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, ir.Load() as load, mutable=False):
                self.variables[symbol] = self.load(load, self.order(load.axes), self.names[symbol])
            case ir.Store():
                self.lines.comment(citation(node.span))
                self._store(node)
                self.lines.catch_up()
            case ir.Barrier():
                self.lines.add("tl.debug_barrier()")
            case _:
                super().statement(node)

    def parts_arms(self, node: ir.If) -> bool:
        """Triton runs what steers a read some turns ahead. Past the loop's end it skips a branch by its `else`."""
        reads = ir.contains(node.otherwise, ir.Access, ir.At)
        return reads and any(assign.symbol in self._steering for assign in ir.find(node, ir.Assign))

    def load(self, node: ir.Load, order: Order, name: str | None = None) -> Value:
        """Reads into a variable. Without a `fill`, what is masked reads as 0."""
        access = node.access
        fill = self.expression(node.fill) if node.fill else None
        indices = self._indices(access, checked=fill is None)
        axes = {*order, *(axis for guard in self.guards for axis in guard.axes)}
        order = order if len(axes) == len(order) else self.order(axes)
        pointer, mask = self._address(access, indices, order)
        zero = literal(0.0 if possible(node.elem) & FP8 or not possible(node.elem) & INTEGRAL else 0)
        other = self.exact(fill).aligned(order) if fill else zero
        name = name or self.names.fresh(f"{analysis.tensor_of(access).name}_{'tile' if order else 'value'}")
        read = call("tl.load", pointer, mask=mask, other=mask and other)
        if fill and mask and not numbers.is_sound_other(fill):
            mask = self.named(Value(mask, Prim.BOOL, order), "inside").code
            read = call("tl.where", mask, call("tl.load", pointer, mask=mask, other=zero), other)
        by_pointer = f"{name} = {read}"
        descriptor = None if fill else self._descriptor(access, order, "read")
        self._record(access, "read", order, descriptor)
        if descriptor is None:
            self.lines.add(by_pointer)
            edges = frozenset(() if fill else order)
        else:
            by_tma = call("tg.load_tile", *self._block(access, descriptor))
            self._either(descriptor, by_pointer, f"{name} = {by_tma}")
            # TMA fills with zeros past the tensor, and not past a range.
            tiled = zip(order, (descriptor.rows, descriptor.columns), strict=True)
            edges = frozenset(axis for axis, at in tiled if self._fills(access, at))
        value = Value(Code(name), node.elem, order, zero=edges)
        for at, index in enumerate(indices):
            if index.stray:
                self.after_read(node, at, index.stray, value)
        return value

    def _store(self, node: ir.Store) -> None:
        access = node.access
        value = self.written(node)
        order = value.axes if len(value.axes) == len(access.axes) else self.order(access.axes)
        pointer, mask = self._address(access, self._indices(access), order)
        descriptor = self._descriptor(access, order, "write")
        self._record(access, "write", order, descriptor)
        if descriptor is None:
            self.lines.add(call("tl.store", pointer, value.aligned(order), mask=mask))
            return
        value = self.named(self.spread(value, order), f"{analysis.tensor_of(access).name}_tile")
        by_tma = call("tg.store_tile", *self._block(access, descriptor), value.code)
        self._either(descriptor, call("tl.store", pointer, value.code, mask=mask), by_tma)

    def _atomic(self, node: ir.Atomic) -> Value:
        self.lines.comment(citation(node.span))
        order = self.order(node.access.axes | {axis for guard in self.guards for axis in guard.axes})
        value = self.spread(self.written(node), order)
        pointer, mask = self._address(node.access, self._indices(node.access), order)
        self._record(node.access, node.op, order, None)
        old = Value(call(f"tg.atomic_{node.op}", pointer, value.code, mask), value.elem, order)
        if node.type != UNIT:
            return self.named(old, "old")
        self.lines.add(old.code)
        return Value(literal(None), Prim.BOOL, constant=True)

    def _shape(self, access: ir.Access) -> tuple[Extent, ...]:
        return self.interface.tensors[analysis.tensor_of(access)].shape or ()

    def _indices(self, access: ir.Access, checked: bool = True) -> list[_Index]:
        tensor, indices = analysis.tensor_of(access), []
        for at, (subscript, entry) in enumerate(zip(access.subscripts, self._shape(access), strict=True)):
            index = self.expression(subscript.value)
            if index.elem not in (Prim.USIZE, Prim.I64, Prim.I32):
                index = self.cast(index, Prim.I64)
            if subscript.proven:
                indices.append(_Index(index))
                continue
            index, size = self.named(self.tensor(index), f"{tensor.name}_index"), self.size(entry.size).code
            check = [self.index_check(access, at)] if checked else []
            inside = Value(call("tg.within", index.code, size, *check), Prim.BOOL, index.axes)
            stray = (
                self.report(check[0], self.outside(inside, access.axes), index, size, tensor.name) if check else None
            )
            indices.append(_Index(index, inside, stray))
        return indices

    def _address(self, access: ir.Access, indices: list[_Index], order: Order) -> tuple[Code, Code | None]:
        """Pointers over all of `order`, and which of them may be used."""
        base = self.interface.names[analysis.tensor_of(access)]
        pointer, conditions = Code(base), [*self.guards, *self.masks(order)]
        for at, (entry, (index, inside, _)) in enumerate(zip(self._shape(access), indices, strict=True)):
            stride = Code(stride_name(base, at))
            if entry.pack:
                pointer = infix(pointer, "+", call("tg.pack_offset", self.tensor(index).aligned(order), stride))
            elif index.number != 0:
                pointer = infix(pointer, "+", infix(index.aligned(order), "*", stride))
            if inside:
                conditions.append(inside)
        if access.axes != set(order):
            pointer = call("tl.broadcast_to", pointer, self.shape(order))
        return pointer, self.conjunction(conditions, order)

    def _record(self, access: ir.Access, kind: str, order: Order, descriptor: Descriptor | None) -> None:
        def mover(index: ir.Expr) -> Symbol | None:
            return index.symbol if isinstance(index, ir.Var) and not index.axes else _sliding(index)

        self.note_shape(order)
        along = tuple(mover(subscript.value) for subscript in access.subscripts)
        self.touches.append(Touch(analysis.tensor_of(access), kind, order, along, tuple(self.loops), descriptor))

    # TMA

    def _descriptor(self, access: ir.Access, order: Order, kind: str) -> Descriptor | None:
        tensor, subscripts = analysis.tensor_of(access), access.subscripts
        tiled = {_sliding(s.value): at for at, s in enumerate(subscripts) if s.value.axes}
        blocks = len(order) == 2 == sum(bool(s.value.axes) for s in subscripts) and tiled.keys() == set(order)
        name = f"`{tensor.name}`"
        obstacles = {
            f"an index of {name} is read from a tensor": ir.contains(access, ir.Load),
            f"the indices of {name} are not two axes that move by ones, and scalars": not blocks,
            f"{name} is accessed under a condition on a tile": self.guards,
            f"{name} has more than {_MOST_TMA_DIMENSIONS} dimensions": len(subscripts) > _MOST_TMA_DIMENSIONS,
        }
        if len(order) < 2 or notes.forbids("tma", access, obstacles):
            return None
        rows, columns = tiled[order[0]], tiled[order[1]]
        inside = all(s.proven for s in subscripts) and self._fills(access, rows) and self._fills(access, columns)
        obstacles = {
            f"{name} is both read and written": kind == "read" and tensor in self._written,
            # Triton's pipeliner crashes on that.
            f"{name} steers another read": kind == "read" and tensor in self._steering,
            f"a tile's padding may lie inside {name}": kind == "write" and not inside,
            f"{name} is written, and has another access": kind == "write" and self._accessed.count(tensor) != 1,
        }
        if notes.forbids("tma", access, obstacles):
            return None
        key = (tensor, tuple(self.axes[axis].name for axis in order), rows, columns)
        if key not in self.descriptors:
            taken = sum(other[0] is tensor for other in self.descriptors)
            stem = self.interface.names[tensor] + (f"_{taken + 1}" if taken else "")
            name = self.names.fresh(f"{stem}_desc", lambda name: [f"{name}_T"])
            self.descriptors[key] = Descriptor(name, rows, columns)
        for axis, at in tiled.items():
            if not isinstance(subscripts[at].value, ir.Positions) or (axis and self.axes[axis].ranged):
                self.descriptors[key].shifted.add(at)
        return self.descriptors[key]

    def _fills(self, access: ir.Access, at: int) -> bool:
        """Whether all padding of the axis at this dimension lies past the tensor's end."""
        index = access.subscripts[at].value
        if not isinstance(index, ir.Positions):
            return False
        state = self.axes[index.axis]
        return not state.ranged and state.extent == self._shape(access)[at].size

    def _block(self, access: ir.Access, descriptor: Descriptor) -> list[object]:
        """The arguments that say where a block starts: the scalar indices first, then its row and its column."""
        checked, self.checked = self.checked, False
        starts = []
        for subscript in access.subscripts:
            start = self.expression(_at_start(subscript.value))
            starts.append(start.code if subscript.proven else call("tg.coordinate", self.tensor(start).code))
        self.checked = checked
        tiled = (descriptor.rows, descriptor.columns)
        ordered = [start for at, start in enumerate(starts) if at not in tiled] + [starts[at] for at in tiled]
        return [descriptor.name, tuple_of(ordered), f"{descriptor.name}_T"]

    def _either(self, descriptor: Descriptor, by_pointer: object, by_tma: object) -> None:
        with self.lines.block(f"if {descriptor.name} is None"):
            self.lines.add(by_pointer)
        with self.lines.block("else"):
            self.lines.add(by_tma)


def _sliding(index: ir.Expr) -> Symbol | None:
    """The axis, if `index` is that axis plus or minus scalars."""
    match index:
        case ir.Positions(axis):
            return axis
        case ir.Binary("+" | "-", left, right) if not right.axes:
            return _sliding(left)
        case ir.Binary("+", left, right) if not left.axes:
            return _sliding(right)
    return None


def _at_start(index: ir.Expr) -> ir.Expr:
    """The first value of a sliding index. Its scalars stay as they are, though they may reduce over the same axis."""
    match index:
        case ir.Positions(axis):
            return ir.AxisQuery("start", axis, type=USIZE, span=index.span)
        case ir.Binary(_, left, right) if index.axes:
            return replace(index, left=_at_start(left), right=_at_start(right), type=Tile(index.elem))
    return index
