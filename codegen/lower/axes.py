"""Axes in a kernel: their tile sizes, positions and masks, and the order in which a block holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tgc.codegen.interface import Interface, unwrapped
from tgc.codegen.lower.control import Control
from tgc.codegen.lower.elementwise import INDEX
from tgc.codegen.lower.values import Order, Sign, Value
from tgc.codegen.names import Names
from tgc.codegen.schedule import facts
from tgc.codegen.text import Code, call, infix, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile


@dataclass
class AxisState:
    """`name` holds the positions of the current tile, which starts at `start`. Those from `stop` on are padding."""

    name: str
    extent: Dim
    ranged: bool
    """Whether tiles may start anywhere, or end before the dimension does."""
    bounds: set[Symbol] | None
    """The axes whose tiles bound its range, if nothing else does.

    The launch can then tell whether all its tiles are full.
    """
    start: Code = field(default=Code("0"))
    stop: Code = field(default=Code("0"))
    mask: Value | None = None

    @property
    def block(self) -> Code:
        return Code(f"BLOCK_{self.name.upper()}")

    @property
    def even(self) -> Code:
        return Code(f"EVEN_{self.name.upper()}")


class Axes(Control):
    """Adds axes. Each set of axes has one order throughout the kernel, which `dot` has the first say in."""

    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        super().__init__(Names(interface.names), _parameters(interface))
        self.interface = interface
        self.axes: dict[Symbol, AxisState] = {}
        self.shapes: list[Order] = []
        """The axes of each block that the kernel holds."""
        self._orders = _orders(kernel)
        self._wholes = {whole.axis for whole in ir.find(kernel, ir.Whole)}
        self._renames = ir.contains(kernel, ir.Rename)
        for node in ir.walk(kernel):
            if isinstance(node, ir.Tiles | ir.Segments | ir.Whole):
                self._add_axis(node, kernel)
            if isinstance(node, ir.Jammed):
                self._add_axis(replace(node, symbol=node.tail), kernel)
            elif isinstance(node, ir.Segments):
                # A program looks at all runs at once, along an axis that the source does not see.
                self._add_axis(ir.Whole(node.run, node.runs, span=node.span), kernel)
            elif isinstance(node, ir.Twin):
                self.axes[node.axis] = self.axes[node.of]
                self._wholes |= {node.axis} if node.of in self._wholes else set()

    def order(self, axes: Iterable[Symbol]) -> Order:
        wanted = frozenset(axes)
        wider = (order for order in self._orders.values() if wanted <= set(order))
        return self._orders.get(wanted) or tuple(axis for axis in next(wider, sorted(wanted)) if axis in wanted)

    def masks(self, axes: Iterable[Symbol]) -> list[Value]:
        return [replace(mask, axes=(axis,)) for axis in axes if (mask := self.axes[axis].mask)]

    def occupied(self, axes: Iterable[Symbol]) -> list[Value]:
        wholes = (self.axes[axis] for axis in sorted(axes) if axis in self._wholes)
        return [Value(infix(state.stop, ">", literal(0)), Prim.BOOL) for state in wholes if not state.extent.constant]

    def vary_together(self, left: Value, right: Value) -> bool:
        return bool(set(left.axes) & set(right.axes))

    def shape(self, order: Order) -> Code:
        return tuple_of(self.axes[axis].block for axis in order)

    def spread(self, value: Value, order: Order) -> Value:
        if order and not value.axes:
            return Value(self._full(value, order), value.elem, order, magnitude=value.magnitude)
        code = self.tensor(value).aligned(order)
        if len(value.axes) < len(order):
            code = call("tl.broadcast_to", code, self.shape(order))
        return Value(code, value.elem, order, magnitude=value.magnitude, zero=value.zero)

    def size(self, size: Dim) -> Value:
        held = self.interface.size(size)
        return self.literal(held) if isinstance(held, int) else self.variables[held]

    def bound(self, extent: Dim) -> Dim:
        """The magnitude of the positions in a dimension. See Note [Index width]."""
        return dim(self.interface.size(extent))

    def expression(self, node: ir.Expr) -> Value:
        value = self._expression(node)
        if set(value.axes) < node.axes:
            value = self.spread(value, self.order(node.axes))
        self.note_shape(value.axes)
        return value

    def note_shape(self, order: Order) -> None:
        if order and not any(set(order) <= set(shape) for shape in self.shapes):
            self.shapes = [shape for shape in self.shapes if not set(shape) <= set(order)] + [order]

    def _expression(self, node: ir.Expr) -> Value:
        match node:
            case ir.Size(size):
                return self.size(size)
            case ir.Positions(axis):
                return self._position(Code(self.axes[axis].name), axis, (axis,))
            case ir.AxisQuery(query, axis):
                return self._query(query, axis)
            case ir.Broadcast(operand):
                return self.expression(operand)
            case ir.TileDivides(axis, number):
                rest = infix(literal(number), "%", self.axes[axis].block)
                return Value(infix(rest, "==", literal(0)), Prim.BOOL, constant=True)
        return super().expression(node)

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Whole(axis, extent):
                self.axes[axis].stop = self.size(extent).code
                self.enter_tile(axis, None, even=True)
            case ir.Twin():
                pass
            case ir.Assign(symbol) if self._may_be_transposed(self.variables[symbol]):
                super().statement(node)
                name = self.variables[symbol].code
                self.lines.add(f"{name} = {call('tg.anchored', name)}")
            case _:
                super().statement(node)

    def enter_tile(self, axis: Symbol, start: Code | None, even: bool = False, masked: bool = True) -> None:
        """Defines the positions and the mask of the tile at `start`.

        With `even`, the launch may find that none is needed.
        """
        state = self.axes[axis]
        lanes = call("tl.arange", 0, state.block)
        self.lines.add(f"{state.name} = {infix(start, '+', lanes) if start else lanes.method('to', INDEX)}")
        state.start, state.mask = start or Code("0"), None
        if masked:
            test = call("tg.below", state.name, state.stop, state.even) if even else f"{state.name} < {state.stop}"
            self.lines.add(f"{state.name}_ok = {test}")
            state.mask = Value(Code(f"{state.name}_ok"), Prim.BOOL, (axis,))

    def _add_axis(self, node: ir.Tiles | ir.Segments | ir.Whole, kernel: ir.ParFor) -> None:
        axis = node.axis if isinstance(node, ir.Whole) else node.symbol
        if axis not in self.axes:
            suffixes = ("ok", "start", "stop", "first", "tile", "tiles", "runs")
            name = self.names.bind(
                axis, lambda n: [f"BLOCK_{n.upper()}", f"EVEN_{n.upper()}", *(f"{n}_{suffix}" for suffix in suffixes)]
            )
            ranged = isinstance(node, ir.Segments) or (
                isinstance(node, ir.Tiles) and bool(node.lo or node.hi or node.parent)
            )
            bounds = facts.bounding_axes(node, kernel) if isinstance(node, ir.Tiles) else None
            self.axes[axis] = AxisState(name, node.extent, ranged, bounds)

    def _may_be_transposed(self, variable: Value) -> bool:
        """Each set of axes has one order, so only `rename` between two of its own can transpose a variable."""
        return self._renames and len({self.axes[axis].name for axis in variable.axes}) < len(variable.axes)

    def _position(self, code: Code, axis: Symbol, axes: Order = ()) -> Value:
        return Value(code, Prim.USIZE, axes, magnitude=self.bound(self.axes[axis].extent), sign=Sign.NATURAL)

    def _query(self, query: str, axis: Symbol) -> Value:
        state = self.axes[axis]
        start = call("tg.const", 0, INDEX) if state.start.text == "0" else state.start
        codes = {
            "start": start,
            "end": call("tl.minimum", infix(start, "+", state.block), state.stop),
            "tile": infix(start, "//", state.block),
        }
        return self._position(codes[query], axis)

    def _full(self, value: Value, order: Order) -> Code:
        shape, held = self.shape(order), self.held_type(value)
        if value.number == 0 and "-" not in value.code.text:
            return call("tl.zeros", shape, held)
        if value.constant and (value.elem == Prim.F32 or possible(value.elem) <= INTEGRAL) and value.number:
            return call("tl.full", shape, value.code, held)
        return call("tl.broadcast_to", self.tensor(value).code, shape)


def _parameters(interface: Interface) -> dict[Symbol, Value]:
    variables = {}
    for symbol in (*interface.tensors, *interface.sizes, *interface.constants, *interface.values):
        of = unwrapped(interface.constants.get(symbol) or interface.values.get(symbol) or USIZE)
        is_size = symbol in interface.sizes or interface.constants.get(symbol) == USIZE
        variables[symbol] = Value(
            Code(interface.names[symbol]),
            of.elem if isinstance(of, Tile) else Prim.BOOL,
            constant=symbol in interface.constants,
            magnitude=dim(symbol) if is_size else None,
        )
    return variables


def _orders(kernel: ir.ParFor) -> dict[frozenset[Symbol], Order]:
    results: list[Order] = []
    operands: list[Order] = []
    for dot in ir.find(kernel, ir.Dot):
        (row,), (column,) = dot.left.axes - {dot.axis}, dot.right.axes - {dot.axis}
        results.append((row, column))
        operands += [(row, dot.axis), (dot.axis, column)]
    accessed = [
        tuple(dict.fromkeys(axis for subscript in access.subscripts for axis in sorted(subscript.value.axes)))
        for access in ir.find(kernel, ir.Access)
    ]
    orders: dict[frozenset[Symbol], Order] = {}
    for order in (*results, *operands, *accessed):
        orders.setdefault(frozenset(order), order)
    return orders
