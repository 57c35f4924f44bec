"""Interval arithmetic over tiles, as scalar code that may run ahead of a loop. See Note [Bands] in `bands.py`."""

from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, UNSIGNED, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Tensor, Tile
from tgc.dsl.ir import analysis, build, effects
from tgc.dsl.ir.definitions import Definitions
from tgc.dsl.ir.evaluate import literal

ANY, HUGE, MODERATE = 2**63, 2**61, 2**59
"""Bounds on a magnitude. A moderate value and a huge one have a sum that does not wrap."""
_POSITION, _FACTOR = 2**56, 2**29
_MOST_NODES = 96
_MOST_REPEATED = 5
"""A scalar of more nodes than this gets a variable, so that the code grows only as the condition does."""


class Unknown(Exception):
    """The value is not of a form that intervals can follow."""


@dataclass(frozen=True, slots=True)
class Interval:
    """`lo..=hi`, as `usize`. Neither is larger in magnitude than `bound`, and they are at most `spread` apart."""

    lo: ir.Expr
    hi: ir.Expr
    bound: int
    spread: int = 0

    def end(self, upper: bool) -> "Interval":
        value = self.hi if upper else self.lo
        return Interval(value, value, self.bound)


class Intervals:
    """Over all of the axis of `loop`, and the current tile of each axis around it. `within` is its kernel."""

    def __init__(self, loop: ir.For, within: ir.Node) -> None:
        assert isinstance(loop.over, ir.Tiles)
        self.axis, self.span = loop.over.symbol, loop.span
        self.extent = build.usize(loop.over.extent, loop.span)
        self.definitions = Definitions(within)
        self.checks: list[ir.Expr] = []
        """The conditions on which the results since it was last cleared rest."""
        self.lets: dict[ir.Expr, ir.Let] = {}
        self._varying = analysis.defined(loop)
        self._extents = {over.extent for over in ir.find(within, ir.Tiles)}
        self._options = {t.option.symbol: t for t in ir.find(within, ir.IsSome) if isinstance(t.option, ir.Var)}
        self._written = {analysis.tensor_of(write.access) for write in analysis.writes(within)}
        branches = [each for each in ir.find(within, ir.If) if not any(node is loop for node in ir.walk(each))]
        self._conditional = set(ir.find([(b.then, b.otherwise) for b in branches if not b.condition.axes], ir.Load))
        self._budget = 0

    # Scalar code

    def number(self, value: int) -> ir.Expr:
        return build.usize(value, self.span)

    def named(self, value: ir.Expr, name: str = "limit") -> ir.Expr:
        if effects.is_pure(value) and sum(1 for _ in ir.walk(value)) <= _MOST_REPEATED:
            return value
        let = self.lets.setdefault(value, ir.Let(Symbol(f"{self.axis.name}_{name}", self.span), value, span=self.span))
        return ir.Var(let.symbol, type=value.type, span=self.span)

    def choice(self, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        if then == otherwise:
            return then
        return self.named(ir.Select(condition, then, otherwise, type=then.type, span=self.span))

    def check(self, value: ir.Expr, op: ir.BinaryOp, limit: ir.Expr) -> None:
        a, b = literal(value), literal(limit)
        if a is None or b is None or not (a <= b if op == "<=" else a >= b):
            self.checks.append(build.binary(value, op, limit, self.span))

    def sum(self, left: ir.Expr, op: ir.BinaryOp, right: ir.Expr) -> ir.Expr:
        """`left + right` or `left - right`, with their literals gathered at the end."""
        (a, first), (b, second) = _without_literal(left), _without_literal(right)
        offset = Prim.USIZE.wrapped(first + second if op == "+" else first - second)
        if a is None and b is not None and op == "-":
            return build.binary(self.number(offset), "-", b)
        rest = self.named(build.binary(a, op, b)) if a and b else a or b
        if rest is None or not offset:
            return rest or self.number(offset)
        adds = offset > 0 or offset == -ANY
        return build.binary(rest, "+" if adds else "-", self.number(offset if adds else -offset))

    def clamped(self, value: ir.Expr, least: ir.Expr, most: ir.Expr) -> ir.Expr:
        return self.named(build.apply("min", build.apply("max", value, least), most))

    def positive(self, value: ir.Expr) -> ir.Expr:
        """A divisor that is never 0, and divides any moderate value as `value` does."""
        if 0 < (literal(value) or 0) <= HUGE:
            return value
        self.check(value, ">=", self.number(1))
        return self.clamped(value, self.number(1), self.number(HUGE // 2))

    # Plain trees

    def expanded(self, node: ir.Expr) -> ir.Expr:
        """`node`, made of positions and of scalars that cannot raise ahead of the loop. It has no idle axis."""
        self._budget = _MOST_NODES
        return self._expanded(node)

    def _expanded(self, node: ir.Expr) -> ir.Expr:
        self._budget -= 1
        if self._budget < 0:
            raise Unknown
        match node:
            case ir.Var(symbol):
                return self._variable(node, symbol)
            case ir.Broadcast(operand):
                return self._expanded(operand)
            case ir.Load():
                return self._read(node)
            case ir.Positions(axis) | ir.AxisQuery(_, axis):
                if axis not in self._varying or (axis is self.axis and node.axes):
                    return node
            case ir.Const() | ir.Limit() | ir.Size() | ir.TypeValue() | ir.IsSome():
                if effects.is_pure(node) and not analysis.used(node) & self._varying:
                    return node
            case ir.Unary() | ir.Binary() | ir.Cast() | ir.Apply() | ir.Select():
                node = ir.map_operands(node, self._expanded)
                axes = frozenset().union(*(operand.axes for operand in ir.operands(node)))
                node = replace(node, type=Tile(node.elem, axes))
                return _plainer(node) if axes else self._silent(node)
        raise Unknown

    def _variable(self, node: ir.Expr, symbol: Symbol) -> ir.Expr:
        is_outer = symbol not in self._varying and not self.definitions.is_made_up(symbol)
        if not node.axes and is_outer and self.definitions.is_settled(symbol):
            if symbol in self._options and isinstance(node.type, Tile):
                return self.choice(self._options[symbol], node, build.zero(node.elem, node.span))
            return node
        if value := self.definitions.of(symbol):
            return self._expanded(value)
        raise Unknown

    def _read(self, node: ir.Load) -> ir.Expr:
        """An index that is not proven is checked, so that the source's own read still reports it."""
        tensor, of = analysis.tensor_of(node.access), node.access.tensor.type
        if tensor in self._written or tensor in self._options or node in self._conditional or node.access.axes:
            raise Unknown
        assert isinstance(of, Tensor)
        subscripts = tuple(replace(each, value=self._expanded(each.value)) for each in node.access.subscripts)
        fill = node.fill and self._expanded(node.fill)
        if fill and fill.axes:
            raise Unknown
        for each, entry in zip(subscripts, of.shape or (), strict=True):
            if not each.proven and not node.fill:
                index, size = build.cast(each.value, Prim.USIZE), build.usize(entry.size, self.span)
                self.checks += [build.binary(index, ">=", self.number(0)), build.binary(index, "<", size)]
                fill = build.zero(node.elem, self.span)
        read = ir.Load(replace(node.access, subscripts=subscripts), fill, type=Tile(node.elem), span=node.span)
        return self.named(read, tensor.name)

    def _silent(self, scalar: ir.Expr) -> ir.Expr:
        match scalar:
            case _ if effects.is_pure(scalar):
                return scalar
            case ir.Binary("/" | "%", left, right) | ir.Apply("cdiv", (left, right)):
                one = ir.Const(1, type=right.type, span=self.span)
                self.checks.append(build.binary(right, ">=", one))
                return self.named(ir.with_operands(scalar, (left, build.apply("max", right, one))))
        raise Unknown

    # Intervals

    def of(self, node: ir.Expr) -> Interval:
        """That of an expanded integer."""
        kinds = possible(node.elem)
        if not kinds <= INTEGRAL:
            raise Unknown
        found = self._unwrapped(node) if node.axes else self._point(node)
        least = max(0 if prim in UNSIGNED else -(2 ** (prim.bits - 1)) for prim in kinds)
        most = min(2 ** (prim.bits - (prim not in UNSIGNED)) for prim in kinds) - 1
        if node.axes or Prim.U64 in kinds:
            if least > -found.bound:
                self.check(found.lo, ">=", self.number(least))
            if node.axes and most < min(found.bound, ANY - 1):
                self.check(found.hi, "<=", self.number(most))
        return found

    def _point(self, node: ir.Expr) -> Interval:
        if isinstance(node, ir.Const | ir.Size) and (number := literal(node)) is not None and abs(number) < ANY:
            return Interval(self.number(number), self.number(number), abs(number))
        value = self.named(build.cast(node, Prim.USIZE))
        return Interval(value, value, self._bound(node))

    def _bound(self, scalar: ir.Expr) -> int:
        match scalar:
            case ir.Size(size) if size in self._extents:
                return _POSITION
            case ir.Var(symbol) if any(size.symbol is symbol for size in self._extents):
                return _POSITION
            case ir.Cast(operand) if possible(operand.elem) <= INTEGRAL and scalar.elem in (Prim.USIZE, Prim.I64):
                return self._bound(operand)
        return min(2 ** max(prim.bits for prim in possible(scalar.elem)), ANY)

    def _unwrapped(self, node: ir.Expr) -> Interval:
        """As if its own type were wide enough."""
        match node:
            case ir.Positions(axis):
                start, end = (ir.AxisQuery(query, axis, type=USIZE, span=self.span) for query in ("start", "end"))
                lo, hi = (self.number(0), self.extent) if axis is self.axis else (start, end)
                return Interval(lo, self.sum(hi, "-", self.number(1)), _POSITION, _POSITION)
            case ir.Cast(operand):
                return self.of(operand)
            case ir.Binary("+" | "-" as op, left, right):
                a, b = self.of(left), self.of(right)
                # A sum of the other axes may wrap, if both its ends do so alike.
                if self.axis in node.axes or a.spread + b.spread >= ANY:
                    a, b = self.within(a, MODERATE), self.within(b, MODERATE)
                return self.add(a, op, b)
            case ir.Binary("*", left, right) if not right.axes:
                a, b = self.of(left), self.of(right)
                if a.bound * b.bound > MODERATE:
                    a, b = self.within(a, _FACTOR), self.within(b, _FACTOR)
                return self._mapped(node, a, self.positive(b.lo), a.bound * b.bound)
            case ir.Binary("/", left, right) | ir.Apply("cdiv", (left, right)) if not right.axes:
                a, divisor = self.within(self.of(left), MODERATE), self.positive(self.of(right).lo)
                return self._mapped(node, a, divisor, -(-a.bound // (literal(divisor) or 1)))
            case ir.Binary(">>", left, right) if 0 <= (shift := _shift(node)) <= 30:
                a = self.within(self.of(left), MODERATE)
                return self._mapped(node, a, self.number(shift), (a.bound >> shift) + 1)
            case ir.Apply("min" | "max" as name, (left, right)):
                a, b = self.of(left), self.of(right)
                lo, hi = self.named(build.apply(name, a.lo, b.lo)), self.named(build.apply(name, a.hi, b.hi))
                return Interval(lo, hi, max(a.bound, b.bound), max(a.spread, b.spread))
            case ir.Select(condition, left, right) if condition.type == BOOL:
                a, b = self.of(left), self.of(right)
                lo, hi = self.choice(condition, a.lo, b.lo), self.choice(condition, a.hi, b.hi)
                return Interval(lo, hi, max(a.bound, b.bound), max(a.spread, b.spread))
        raise Unknown

    def _mapped(self, node: ir.Expr, first: Interval, second: ir.Expr, bound: int) -> Interval:
        """For an operation that rises with its first operand."""
        ends = (replace(ir.with_operands(node, (end, second)), type=USIZE) for end in (first.lo, first.hi))
        lo, hi = map(self.named, ends)
        return Interval(lo, hi, bound, 2 * bound)

    def add(self, a: Interval, op: ir.BinaryOp, b: Interval) -> Interval:
        lo, hi = self.sum(a.lo, op, b.lo if op == "+" else b.hi), self.sum(a.hi, op, b.hi if op == "+" else b.lo)
        if a.bound + b.bound >= ANY and lo != hi:
            self.check(lo, "<=", hi)
        return Interval(lo, hi, min(a.bound + b.bound, ANY), a.spread + b.spread)

    def within(self, value: Interval, bound: int) -> Interval:
        if value.bound <= bound:
            return value
        self.check(value.lo, ">=", self.number(-bound))
        self.check(value.hi, "<=", self.number(bound))
        return replace(value, bound=bound, spread=min(value.spread, 2 * bound))

    def saturated(self, point: Interval) -> Interval:
        """A value that compares with any sum of two moderate ones as `point` does."""
        if point.bound <= HUGE + MODERATE:
            return point
        value = self.clamped(point.lo, self.number(-HUGE), self.number(HUGE))
        return Interval(value, value, HUGE)


def _without_literal(value: ir.Expr) -> tuple[ir.Expr | None, int]:
    match value:
        case ir.Const(int(number)):
            return None, number
        case ir.Binary("+" | "-" as op, rest, ir.Const(int(number))):
            return rest, number if op == "+" else -number
    return value, 0


def _shift(node: ir.Binary) -> int:
    """Its amount, or -1 unless that is a literal within the type's width."""
    amount = literal(node.right)
    return amount if amount is not None and effects.is_pure_itself(node) else -1


def _plainer(node: ir.Expr) -> ir.Expr:
    """The same tile in fewer kinds of operation, with a scalar factor on the right."""
    if not possible(node.elem) <= INTEGRAL:
        return node
    zero = build.zero(node.elem, node.span)
    match node:
        case ir.Unary("-", operand):
            return build.binary(zero, "-", operand)
        case ir.Apply("abs", (operand,)) if not possible(node.elem) & UNSIGNED:
            return build.apply("max", operand, build.binary(zero, "-", operand))
        case ir.Apply("clamp", (value, least, most)):
            return build.apply("min", build.apply("max", value, least), most)
        case ir.Binary("*", left, right) if not left.axes:
            return replace(node, left=right, right=left)
        case ir.Binary("<<", left, _) if 0 <= _shift(node) <= 30 and node.elem in (Prim.USIZE, Prim.I64, Prim.I32):
            return build.binary(left, "*", replace(zero, value=2 ** _shift(node)))
        case ir.Binary("-", left, ir.Binary("%", dividend, divisor)) if left == dividend:
            return build.binary(build.binary(left, "/", divisor), "*", divisor)
    return node
