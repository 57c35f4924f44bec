"""What printing a tile kernel keeps track of: its parameters, and the positions and masks of its axes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tgc.codegen.names import Names
from tgc.codegen.plan import Plan
from tgc.codegen.plan.interface import unwrapped
from tgc.codegen.plan.nodes import Descriptor, Digit, Mark, Order
from tgc.codegen.text import Code, call, infix, literal, tuple_of
from tgc.codegen.triton.control import Control
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile

_ZERO = literal(0)
_SUFFIXES = ("ok", "start", "stop", "first", "tile", "tiles", "runs")


class KernelNames(Names):
    """The names that a kernel and its table share."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.interface.names)
        self.axes = {symbol: self.bind(axis.symbol, _axis_family) for symbol, axis in plan.axes.items()}
        self.descriptors: dict[Descriptor, str] = {}
        for descriptor in plan.descriptors:
            earlier = sum(other.tensor is descriptor.tensor for other in self.descriptors)
            stem = plan.interface.names[descriptor.tensor] + (f"_{earlier + 1}" if earlier else "")
            self.descriptors[descriptor] = self.fresh(f"{stem}_desc", lambda name: [f"{name}_T"])


def _axis_family(name: str) -> list[str]:
    return [f"BLOCK_{name.upper()}", f"EVEN_{name.upper()}", *(f"{name}_{suffix}" for suffix in _SUFFIXES)]


@dataclass
class CurrentTile:
    """`name` holds its positions, from `start`. Those from `stop` on are padding."""

    name: str
    block: Code
    start: Code = _ZERO
    stop: Code = _ZERO
    mask: Value | None = None
    masked: bool = False
    even: bool = False
    """Whether the launch may find that it needs no mask."""
    digits: dict[Symbol, Code] = field(default_factory=dict)
    """For a merged axis, the positions of each part."""

    def part(self, suffix: str) -> Code:
        return Code(f"{self.name}_{suffix}")


class TilePrinter(Control):
    names: KernelNames
    arranges = True
    """Whether it makes the wide forms of accesses. See Note [Windows]."""
    infers_layouts = True
    """Whether Triton will search for the layouts of what is printed. Gluon states them."""

    def __init__(self, plan: Plan, names: KernelNames) -> None:
        interface = plan.interface
        parameters = {}
        for symbol in (*interface.tensors, *interface.sizes, *interface.constants, *interface.values):
            of = unwrapped(interface.constants.get(symbol) or interface.values.get(symbol) or USIZE)
            parameters[symbol] = Value(
                Code(interface.names[symbol]),
                of.elem if isinstance(of, Tile) else Prim.BOOL,
                constant=symbol in interface.constants,
                narrow=symbol in interface.sizes or interface.constants.get(symbol) == USIZE,
            )
        super().__init__(names, parameters)
        self.plan, self.interface = plan, interface
        by_name = {name: CurrentTile(name, Code(f"BLOCK_{name.upper()}")) for name in names.axes.values()}
        self.tiles = {axis: by_name[name] for axis, name in names.axes.items()}
        self.marks: dict[Mark, Value] = {}
        self.turns_of: dict[Symbol, Code] = {}
        """The constant that each unrolled loop's variable is."""
        self.interleaved: dict[tuple[int | None, int], Value] = {}
        """What earlier writes have left for the last write to a window, by its number and their place."""
        self.helpers: list[str] = []
        """The functions that the kernel's scans call."""
        self.taken = {INDEX.text}
        """The parameters that the printed code needs."""

    def parameter(self, name: str) -> Code:
        self.taken.add(name)
        return Code(name)

    def variable(self, symbol: Symbol) -> Value:
        value = self.variables[symbol]
        if symbol in self.interface.names:
            self.taken.add(value.code.text)
        return value

    def size(self, size: Dim) -> Value:
        held = self.interface.size(size)
        return self.literal(held) if isinstance(held, int) else self.variable(held)

    def order(self, axes: Iterable[Symbol]) -> Order:
        return self.plan.axes.order(axes)

    def common_order(self, values: Sequence[Value]) -> Order:
        return self.plan.axes.common_order(value.axes for value in values)

    def masks(self, axes: Iterable[Symbol]) -> list[Value]:
        return [replace(mask, axes=(axis,)) for axis in axes if (mask := self.tiles[axis].mask)]

    def occupied(self, axes: Iterable[Symbol]) -> list[Value]:
        parts = [part for axis in sorted(axes) for part in self.plan.axes.parts(axis)]
        wholes = (a for a in parts if self.plan.axes[a].is_whole and not self.plan.axes[a].extent.constant)
        return [Value(infix(self.tiles[axis].stop, ">", literal(0)), Prim.BOOL) for axis in wholes]

    def vary_together(self, left: Value, right: Value) -> bool:
        return bool(set(left.axes) & set(right.axes))

    def shape(self, order: Order) -> Code:
        return tuple_of(self.tiles[axis].block for axis in order)

    def spread(self, value: Value, order: Order) -> Value:
        if order and not value.axes:
            return Value(self.full(value, order), value.elem, order, narrow=value.narrow)
        code = self.tensor(value).aligned(order)
        if len(value.axes) < len(order):
            code = call("tl.broadcast_to", code, self.shape(order))
        return Value(code, value.elem, order, narrow=value.narrow)

    def full(self, scalar: Value, order: Order) -> Code:
        if scalar.number == 0 and "-" not in scalar.code.text:
            return call("tl.zeros", self.shape(order), self.held_type(scalar))
        if scalar.number and (scalar.elem == Prim.F32 or possible(scalar.elem) <= INTEGRAL):
            return call("tl.full", self.shape(order), scalar.code, self.held_type(scalar))
        return call("tl.broadcast_to", self.tensor(scalar).code, self.shape(order))

    def reduced(self, *scalars: object) -> None:
        """Notes that these variables hold sums over lanes, which will steer loops."""

    def lanes(self, axis: Symbol) -> Code:
        """The offsets of the lanes from the tile's start."""
        return call("tl.arange", 0, self.tiles[axis].block)

    def enter_tile(self, axis: Symbol, start: Code | None, even: bool = False, masked: bool = True) -> None:
        """Defines the positions and the mask of the tile at `start`. With `even`, the launch may find it needs none."""
        tile, lanes = self.tiles[axis], self.lanes(axis)
        tile.start, tile.mask, tile.masked, tile.even = start or literal(0), None, masked, even
        if not any(self.tiles[held] is tile for block in self.plan.blocks for held in block):
            return
        self.lines.add(f"{tile.name} = {infix(start, '+', lanes) if start else lanes.method('to', INDEX)}")
        if masked:
            self.lines.add(f"{tile.part('ok')} = {self.is_real(tile, Code(tile.name))}")
            tile.mask = Value(tile.part("ok"), Prim.BOOL, (axis,))

    def is_real(self, tile: CurrentTile, positions: Code) -> Code:
        if tile.even:
            return call("tg.below", positions, tile.stop, self.parameter(f"EVEN_{tile.name.upper()}"))
        return infix(positions, "<", tile.stop)

    def start(self, axis: Symbol) -> Code:
        start = self.tiles[axis].start
        return call("tg.const", 0, INDEX) if start == literal(0) else start

    def position(self, node: ir.Positions | ir.AxisQuery) -> Value:
        tile, start = self.tiles[node.axis], self.start(node.axis)
        match node:
            case Digit():
                [merged] = node.axes
                code = self.tiles[merged].digits[node.axis]
            case ir.AxisQuery("start"):
                code = start
            case ir.AxisQuery("end"):
                code = call("tl.minimum", infix(start, "+", tile.block), tile.stop)
            case ir.AxisQuery("tile"):
                code = infix(start, "//", tile.block)
            case _:
                code = Code(tile.name)
        return Value(code, Prim.USIZE, tuple(node.axes), narrow=True, natural=True, in_runs=isinstance(node, Digit))

    def assign(self, symbol: Symbol, value: Value) -> None:
        self.lines.catch_up()  # A report may name the variable.
        super().assign(symbol, value)
