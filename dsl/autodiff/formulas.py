"""Reads the expressions of a flat kernel as graph values. `reading` supplies the statements around them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import TRUE, Mask, cast
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Carry, Kind, Recurrence, Value, Variable, Variables, make
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.core.elements import INTEGRAL, Elem, Prim, acc, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tensor, Tile, unwrapped
from tgc.dsl.ir import analysis

Held = Value | tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Axis:
    """What an axis of the source stands for. It has the positions of `variable` at which `valid` holds.

    If it is taken `at_once`, it is one tile of any length, so that what reduces it also folds its loop.
    """

    variable: Variable
    position: Value
    start: Value
    end: Value
    valid: Mask = ()
    at_once: bool = False


@dataclass(slots=True)
class Formulas:
    sizes: Sizes
    local: set[Symbol]
    """What the kernel binds."""
    read: Callable[[ir.Var, tuple[Value, ...], ir.Load], Value]
    special: Callable[[ir.Expr], Value]
    """Reads the nodes that need more than their operands."""
    values: dict[Symbol, Held] = field(default_factory=dict)
    axes: dict[Symbol, Axis] = field(default_factory=dict)
    counters: dict[Value, Value] = field(default_factory=dict)
    """The position of each counter that is an i32 or an i64. Its loop keeps it from wrapping."""

    def of(self, node: ir.Expr) -> Value:
        value = self._value(node)
        if value.args and not value.span:
            value.span = node.span
        return value

    def position(self, node: ir.Expr) -> Value:
        value = self.of(node)
        if value.op in ("+", "-") and value.args[0] in self.counters and value.args[1].op == "const":
            return algebra.binary(value.op, self.counters[value.args[0]], algebra.size(int(value.args[1].detail)))
        return self.counters.get(value) or cast(value, Prim.USIZE)

    def variables(self, axes: frozenset[Symbol]) -> Variables:
        return frozenset(self.axes[axis].variable for axis in axes)

    def _value(self, node: ir.Expr) -> Value:
        of = self.of
        match node:
            case ir.Const(bool() | int() | float() as number):
                return algebra.const(number, node.elem)
            case ir.Limit(which):
                return make("limit", (), which, node.elem)
            case ir.Size(size):
                return algebra.size(self.sizes.resolved(size))
            case ir.Var(symbol) if isinstance(held := self.values.get(symbol), Value):
                return held
            case ir.Var(symbol) if node.type == USIZE and (size := self.sizes.of(symbol)):
                return algebra.size(size)
            case ir.Field(ir.Var(symbol), position) if isinstance(held := self.values.get(symbol), tuple):
                return held[position]
            case ir.Var() | ir.IsSome() | ir.DeviceQuery() | ir.TensorQuery():
                return self._host(node)
            case ir.Binary(_, left) if not isinstance(left.type, Tile):
                return self._host(node)
            case ir.Unary(op, operand):
                return algebra.neg(of(operand)) if op == "-" else algebra.negation(of(operand))
            case ir.Binary("/" | "%" as op, left, right):
                return algebra.binary(op, of(left), _divisor(of(right)))
            case ir.Binary(op, left, right):
                return algebra.binary(op, of(left), of(right))
            case ir.Cast(operand):
                return self.position(operand) if node.elem is Prim.USIZE else cast(of(operand), node.elem)
            case ir.Bitcast(operand):
                return make("bitcast", (of(operand),), None, node.elem)
            case ir.Apply("cdiv", (left, right)):
                return algebra.apply("cdiv", of(left), _divisor(of(right)))
            case ir.Apply(name, args):
                return algebra.apply(name, *map(of, args), elem=node.elem)
            case ir.Select(condition, then, otherwise):
                return algebra.select(of(condition), of(then), of(otherwise))
            case ir.Broadcast(operand):
                return of(operand)
            case ir.Positions(axis):
                return self.axes[axis].position
            case ir.AxisQuery("tile", axis):
                return algebra.tile_number(self.axes[axis].variable.of or self.axes[axis].variable)
            case ir.AxisQuery(query, axis):
                return self.axes[axis].start if query == "start" else self.axes[axis].end
            case ir.Load():
                return self._load(node)
        return self._along_axes(node)

    def _host(self, node: ir.Expr) -> Value:
        if analysis.read(node) & self.local:
            raise NoDerivative("a kernel that chooses a type or a string", node.span)
        return make("host", (), node, node.elem)

    def _load(self, node: ir.Load) -> Value:
        tensor, of = node.access.tensor, unwrapped(node.access.tensor.type)
        assert isinstance(tensor, ir.Var) and isinstance(of, Tensor)
        index = tuple(self.position(subscript.value) for subscript in node.access.subscripts)
        value = self.read(replace(tensor, type=of), index, node)
        if node.fill is None or algebra.is_zero(fill := self.of(node.fill)):
            return value
        pairs = zip(index, self.sizes.shape(of), strict=True)
        unsure = ((at, extent) for at, extent in pairs if at.op != "index" or at.detail.extent != extent)
        inside = (each for pair in unsure for each in algebra.within(*pair))
        return algebra.select(algebra.all_of(inside), value, fill)

    def _along_axes(self, node: ir.Expr) -> Value:
        match node:
            case ir.Reduce("argmax" | "argmin" as op, operand, axis):
                own = self.axes[axis]
                found = algebra.reduction(op, self._valid(operand, own, op[3:]), own.variable)
                return found if own.position is algebra.index(own.variable) else algebra.add(found, own.start)
            case ir.Reduce(op, operand, axis):
                own = self.axes[axis]
                return self._folded(op, algebra.reduction(op, self._valid(operand, own, op), own.variable), [own])
            case ir.Dot(left, right):
                return self._dot(node, self.of(left), self.of(right))
            case ir.Cumsum(operand, axis, reverse):
                own = self.axes[axis]
                terms = algebra.broadcast(cast(self._valid(operand, own, "sum"), acc(operand.elem)), [own.variable])
                return make("cumsum", (terms,), (own.variable, reverse), node.elem)
            case ir.At(operand, axis, position):
                own, at = self.axes[axis], self.position(position)
                if own.position is not algebra.index(own.variable):
                    at = algebra.sub(at, own.start)
                return make("at", (algebra.broadcast(self.of(operand), [own.variable]), at), own.variable, node.elem)
            case ir.Rename(operand, old, new):
                return renamed(self.of(operand), self.axes[old].variable, self.axes[new].variable)
            case ir.Argsort(operand, axis, along, descending):
                pair = self.axes[axis].variable, self.axes[along].variable
                keys = algebra.broadcast(self.of(operand), pair[:1])
                return make("argsort", (keys,), (*pair, descending), Prim.USIZE)
            case ir.Gather(operand, axis, positions):
                variable = self.axes[axis].variable
                source = algebra.broadcast(self.of(operand), [variable])
                return make("gather", (source, self.position(positions)), variable, node.elem)
        return self.special(node)

    def _valid(self, operand: ir.Expr, axis: Axis, op: str) -> Value:
        return algebra.masked(axis.valid, self.of(operand), op) if axis.valid else self.of(operand)

    def _folded(self, op: str, value: Value, axes: list[Axis]) -> Value:
        for axis in axes:
            value = algebra.fold(op, value, axis.variable) if axis.at_once else value
        return value

    def _dot(self, node: ir.Dot, left: Value, right: Value) -> Value:
        """A condition on the contracted axis goes on each operand that has its axes, or else on the first."""
        over = [self.axes[axis] for axis in node.over]
        first, second = (self.variables(operand.axes) for operand in (node.left, node.right))
        valid = [condition for axis in over for condition in axis.valid]
        left = algebra.masked([each for each in valid if each.axes <= first or not each.axes <= second], left)
        right = algebra.masked([each for each in valid if each.axes <= second], right)
        return self._folded("sum", algebra.dot(left, right, (axis.variable for axis in over), node.precision), over)

    def scan(self, node: ir.Scan, run: Callable[[ir.Body], None]) -> tuple[Value, ...]:
        axis = self.axes[node.axis]
        if axis.valid:
            raise NoDerivative("a `scan` over a part of a dimension", node.span)
        operands = [self.of(operand) for operand in node.operands]
        axes = frozenset([axis.variable]).union(*(operand.axes for operand in operands))
        carries = []
        for symbol, operand in zip((*node.earlier, *node.later), operands * 2, strict=True):
            carries.append(carry(symbol, operand.elem))
            self.values[symbol] = carries[-1]
        run(node.combine.body)
        assert isinstance(node.combine.value, ir.Tuple)
        results = tuple(map(self.of, node.combine.value.items))
        spread = tuple(algebra.broadcast(operand, axes) for operand in operands)
        return items(Recurrence(axis.variable, node.reverse, tuple(carries), TRUE, spread, results))


def items(scan: Recurrence) -> tuple[Value, ...]:
    node = scan.node("scan")
    return tuple(make("item", (node,), at, step.elem) for at, step in enumerate(scan.steps))


def carry(symbol: Symbol, elem: Elem, axes: Variables = frozenset(), loops: Variables = frozenset()) -> Value:
    return make("carry", (), Carry(symbol.fresh(), axes, loops), elem)


def renamed(value: Value, old: Variable, new: Variable) -> Value:
    return make("rename", (value,), (old, new), value.elem) if old in value.axes else value


def _divisor(value: Value) -> Value:
    """One that is never 0, since a formula may be evaluated where the source did not."""
    if not possible(value.elem) <= INTEGRAL or value.op in ("const", "size") or _is_plain(value):
        return value
    zero, one = (algebra.const(number, value.elem) for number in (0, 1))
    return algebra.select(algebra.binary("==", value, zero), one, value)


def _is_plain(value: Value) -> bool:
    """Whether it is arithmetic on dimensions."""
    return value.op in ("const", "size") or (value.op in ("+", "-", "*", "/") and all(map(_is_plain, value.args)))


def whole(variable: Variable) -> Axis:
    assert variable.kind is Kind.WHOLE and variable.extent
    return Axis(variable, algebra.index(variable), algebra.size(0), algebra.size(variable.extent))
