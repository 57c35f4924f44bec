"""Plans the values that touch no memory: their order of axes, their padding, and the width of their indices.

Note [Index width]
A `usize` behaves as 64 bits. One with a bound is held in the kernel's `INDEX` type instead, which is 32 bits wide when
the launch finds that all such bounds allow it. The bound is a polynomial in the absolute values of the kernel's sizes.
It does not cover padding, whose values nothing can observe. Any other `usize` is held in 64 bits.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tgc.codegen.plan.axes import Axes, Axis
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.nodes import Merged, Narrow, Order, ShiftedRead, Unmerged
from tgc.codegen.schedule.roundings import OPAQUE
from tgc.dsl import ir
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import INTEGRAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import build

NO_LARGER = frozenset({"/", "%", "cdiv", "abs", "min", "max", "clamp"})
"""The operations whose result is no larger than an operand."""
LARGEST_LITERAL = 2**30
_MOST_TERMS = 8


@dataclass(frozen=True, slots=True)
class Known:
    """A planned expression, and what is known of its value."""

    node: ir.Expr
    order: Order = ()
    bound: Dim | None = None
    zero: frozenset[Symbol] = frozenset()
    """The axes whose padding holds 0."""
    constant: bool = False
    """Whether it is known when the kernel is compiled."""


class Values:
    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        self.interface, self.axes = interface, Axes(kernel)
        self.blocks: list[Order] = []
        self.reach: dict[Dim, None] = {}
        self.variables: dict[Symbol, Known] = {}
        """The immutable ones that the kernel binds."""
        self.masked: set[Axis] = set()
        """The axes whose current tiles may have padding."""
        self.guards: list[Order] = []
        """The axes of the conditions around the code at hand, where both arms run."""

    def value(self, node: ir.Expr) -> Known:
        known = self.own(node)
        if set(known.order) < node.axes:
            known = replace(known, order=self.axes.order(node.axes), constant=False)
        self.hold(known.order)
        return known

    def hold(self, order: Order) -> None:
        if order and not any(set(order) <= set(block) for block in self.blocks):
            self.blocks = [*(block for block in self.blocks if not set(block) <= set(order)), order]

    def bound(self, extent: Dim) -> Dim:
        """That of the positions in a dimension."""
        return dim(self.interface.size(extent))

    def resolved(self, constant: ir.Expr) -> ir.Expr:
        while isinstance(constant, ir.Var) and constant.symbol in self.variables:
            constant = self.variables[constant.symbol].node
        return constant

    @contextmanager
    def guarded(self, condition: Known, runs_both: bool) -> Iterator[None]:
        outer = self.guards
        if runs_both:
            self.guards = [*outer, condition.order]
        yield
        self.guards = outer

    def own(self, node: ir.Expr) -> Known:
        """The value, before it is repeated along any further axes of its type."""
        match node:
            case ir.Const(int(number)) if node.type == USIZE and abs(number) < LARGEST_LITERAL:
                return Known(node, bound=dim(abs(number)), constant=True)
            case ir.Const() | ir.TypeValue() | ir.IsSome() | ir.TileDivides() | ir.Identity():
                return Known(node, constant=True)
            case ir.Var(symbol) | ir.Field(ir.Var(symbol)) if symbol in self.variables:
                return replace(self.variables[symbol], node=node)
            case ir.Var(symbol):
                is_size = symbol in self.interface.sizes or self.interface.constants.get(symbol) == USIZE
                is_constant = symbol in self.interface.constants
                return Known(node, self.axes.order(node.axes), dim(symbol) if is_size else None, constant=is_constant)
            case ir.Size(size):
                return replace(self.own(build.usize(self.interface.size(size), node.span)), node=node)
            case ir.Positions(axis) | ir.AxisQuery(_, axis) if parts := self.axes[axis].parts:
                bound = math.prod((self.bound(self.axes[part].extent) for part in parts), start=dim(1))
                self.reach[bound] = None
                return Known(node, tuple(node.axes), bound)
            case ir.Positions(axis) | ir.AxisQuery(_, axis):
                return Known(node, tuple(node.axes), self.bound(self.axes[axis].extent))
            case ir.Cast(operand):
                return self.cast(self.value(operand), node.elem)
            case ir.Select():
                return self._select(node)
            case ir.Reduce() | ir.Cumsum():
                return self._along_axis(node)
            case ir.KnownFilled(operand, axis, op):
                full = self.value(operand)
                return replace(full, zero=full.zero | {axis}) if op == "sum" else full
            case ir.Filled(operand, axis, op):
                return self.filled(self.value(operand), axis, op)
            case ir.Scan(operands):
                planned = tuple(self.value(operand).node for operand in operands)
                return Known(replace(node, operands=planned), self.axes.order(a for x in operands for a in x.axes))
            case ir.Argsort(operand, axis, along, descending):
                unsorted = self.value(operand)
                order = tuple(along if each is axis else each for each in unsorted.order)
                node = replace(node, operand=unsorted.node, descending=self.value(descending).node)
                return Known(node, order, self.bound(self.axes[axis].extent))
            case ir.Gather():
                return Known(ir.map_operands(node, lambda each: self.value(each).node), self.axes.order(node.axes))
        known = list(map(self.value, ir.operands(node)))
        return self._elementwise(ir.with_operands(node, (each.node for each in known)), known)

    def _elementwise(self, node: ir.Expr, operands: list[Known]) -> Known:
        order = self.axes.common_order(each.order for each in operands)
        match node, operands:
            case ir.Broadcast(), [operand]:
                return replace(operand, node=node)
            case ir.Unary("-"), [operand]:
                return replace(operand, node=node, constant=False)
            case ir.Apply(name), [operand] if name == OPAQUE:
                return replace(operand, node=node, constant=False)
            case ir.Unary(), [operand]:
                return Known(node, order, constant=operand.constant and node.elem == Prim.BOOL)
            case Merged(), [operand]:
                return Known(node, self.axes.order(node.axes), operand.bound)
            case Unmerged(_, axis), [operand]:
                return Known(node, self.axes.unmerged(operand.order, axis), operand.bound)
            case ir.Rename(_, old, new), [operand]:
                order = tuple(new if axis is old else axis for axis in operand.order)
                return Known(node, order, operand.bound, frozenset(new if a is old else a for a in operand.zero))
            case ir.Binary(op) as binary, [left, right]:
                exact = INTEGRAL | {Prim.BOOL} if op in ir.COMPARISONS else {Prim.BOOL}
                of = binary.left.type
                constant = left.constant and right.constant and (not isinstance(of, Tile) or possible(of.elem) <= exact)
                bound, zero = self._bound(op, operands), left.zero & right.zero if op in ("+", "*") else frozenset()
                if bound is not None and op not in NO_LARGER:
                    self.reach[bound] = None
                    node = Narrow(op, left.node, right.node, type=node.type, span=node.span)
                elif op == ">>" and left.order and left.zero >= set(left.order):
                    node = ShiftedRead(op, left.node, right.node, type=node.type, span=node.span)
                return Known(node, order, bound, zero, constant)
            case ir.Apply(name), _:
                zero = operands[0].zero if ELEMENTWISE[name].keeps_zero else frozenset()
                return Known(node, order, self._bound(name, operands), zero)
        return Known(node, order)

    def cast(self, known: Known, elem: Elem) -> Known:
        if known.node.elem == elem:
            return known
        return Known(build.cast(known.node, elem), known.order, zero=known.zero)

    def filled(self, known: Known, axis: Symbol, op: ir.ReduceOp) -> Known:
        """With the identity of `op` in the padding, unless that is there already."""
        if self.axes[axis] not in self.masked or (op in ("sum", "any") and axis in known.zero):
            return known
        node = ir.Filled(known.node, axis, op, type=known.node.type, span=known.node.span)
        return Known(node, known.order, zero=known.zero - {axis} if op == "sum" else frozenset())

    def _select(self, node: ir.Select) -> Known:
        condition = self.value(node.condition)
        with self.guarded(condition, not condition.constant):
            arms = [self.value(node.then), self.value(node.otherwise)]
        planned = replace(node, condition=condition.node, then=arms[0].node, otherwise=arms[1].node)
        if condition.constant:
            return Known(planned, self.axes.order(node.axes))
        order = self.axes.common_order(each.order for each in (condition, *arms))
        return Known(planned, order, self._bound("max", arms))

    def _along_axis(self, node: ir.Reduce | ir.Cumsum) -> Known:
        known, axis = self.value(node.operand), node.axis
        if isinstance(node, ir.Cumsum):
            known = self.cast(known, node.elem)
            # Going forwards, the padding comes after all that is real.
            operand = self.filled(known, axis, "sum") if node.reverse else known
            return Known(replace(node, operand=operand.node), known.order)
        rest = tuple(other for other in known.order if other is not axis)
        if node.op in ("argmax", "argmin"):
            # Over nothing it is -1.
            return Known(replace(node, operand=known.node), rest, self.bound(self.axes[axis].extent) + dim(1))
        if isinstance(node.operand, ir.KnownFilled) and (node.operand.axis, node.operand.op) == (axis, node.op):
            return Known(replace(node, operand=self.cast(known, node.elem).node), rest)
        return Known(replace(node, operand=self.filled(self.cast(known, node.elem), axis, node.op).node), rest)

    def _bound(self, op: str, operands: Sequence[Known]) -> Dim | None:
        bounds = [each.bound for each in operands if each.bound is not None]
        if len(bounds) < len(operands) or op not in NO_LARGER | {"+", "-", "*"}:
            return None
        if op in ("/", "cdiv", "%"):
            return bounds[1] if op == "%" else bounds[0]
        bound = bounds[0] * bounds[1] if op == "*" else sum(bounds[1:], bounds[0])
        is_huge = any(len(factors) > _MOST_TERMS or times >= LARGEST_LITERAL for factors, times in bound.terms)
        return None if is_huge or len(bound.terms) > _MOST_TERMS else bound
