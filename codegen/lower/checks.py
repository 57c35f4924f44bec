"""Lowering of the checks that a GPU reports, and of the NaN that a stray read gives. See Note [Strays]."""

from collections import defaultdict
from dataclasses import replace

from tgc.codegen.interface import Interface
from tgc.codegen.lower.axes import Axes
from tgc.codegen.lower.bounds import Bounds
from tgc.codegen.lower.marks import Mark, find_marks, mixed_axes
from tgc.codegen.lower.values import Order, Value
from tgc.codegen.text import Code, call, chain, infix, literal, place
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import FP8, REAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis

Stray = tuple[Value, Code]
"""The lanes that fail a check, and the check: a constant that is 0 where the launch need not make it."""


class Checks(Axes):
    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        super().__init__(kernel, interface)
        self.checks: dict[Code, Code] = {}
        """For each row of the kernel's table of checks, what the kernel calls it."""
        self._bounds = Bounds(kernel, interface)
        self._mixed = mixed_axes(kernel)
        self._homes: dict[int, list[Mark]] = defaultdict(list)
        for mark in find_marks(kernel):
            self._homes[id(mark.home)].append(mark)
        self._marks: dict[Mark, Value] = {}
        """Those that are in scope."""

    def body(self, statements: ir.Body) -> None:
        outer = dict(self._marks)
        # The copies that peeling makes of a read share a variable.
        made: dict[tuple[Code, Order], Value] = {}
        for mark in self._homes.get(id(statements), ()):
            access, order = mark.load.access, self.order(mark.axes)
            if (key := (self._index_row(access, mark.at), order)) not in made:
                clear = self.spread(self.literal(False, Prim.BOOL), order)
                made[key] = self.named(clear, f"{analysis.tensor_of(access).name}_strayed")
            self._marks[mark] = made[key]
        super().body(statements)
        self._marks = outer

    def _assign(self, symbol: Symbol, value: Value) -> None:
        self.lines.catch_up()  # A report may name the variable.
        super()._assign(symbol, value)

    def index_check(self, access: ir.Access, at: int) -> Code:
        return self._numbered(self._index_row(access, at))

    def other_check(self, kind: str, node: ir.Node, size: Dim) -> Code:
        return self._numbered(call("rt.Check", literal(kind), literal(place(node.span)), self._bounds.size(size)))

    def _index_row(self, access: ir.Access, at: int) -> Code:
        tensor = analysis.tensor_of(access)
        size = self._bounds.size((self.interface.tensors[tensor].shape or ())[at].size)
        where = literal(f"{place(access.span)}: dimension {at} of `{tensor.name}`")
        return call("rt.Check", literal("index"), where, size, self._bounds.of(access.subscripts[at].value))

    def _numbered(self, row: Code) -> Code:
        """Of several checks that fail, the error names the one that comes first."""
        return self.checks.setdefault(row, Code(f"CHECKS[{len(self.checks)}]"))

    def report(self, check: Code, failed: Value, index: Value, limit: Code, wish: str) -> Stray:
        """Checks the lanes where `failed` holds, which has all axes of `index`."""
        arguments = (index.aligned(failed.axes), limit, check)
        lanes = self.named(failed.spelt(call("tg.stray", failed.code, *arguments)), f"{wish}_stray")
        # ptxas moves no read above a write, so a report between two reads would make them take turns.
        self.lines.later(call("tg.report", lanes.code, *arguments, "STRAYS"))
        return lanes, check

    def outside(self, inside: Value, axes: frozenset[Symbol]) -> Value:
        """The lanes of an operation over `axes` that are real and chosen, and not `inside`."""
        order = self.common_order([inside, *self.guards])
        conditions = [*self.guards, *self.masks(order), *self.occupied(axes - set(order))]
        failed = self.conjunction([inside.spelt(Code(f"~{inside.code}")), *conditions], order)
        assert failed is not None
        return Value(failed, Prim.BOOL, order)

    def nan_where(self, stray: Stray, value: Value) -> Value:
        lanes, check = stray
        if not possible(value.elem) & (REAL | FP8):
            return value
        order = self.common_order([value, lanes])
        # Padding that turns to NaN lies beside real lanes that do, so no sum can tell that it is not 0.
        return replace(value, code=call("tg.nan_where", lanes.aligned(order), value.aligned(order), check), axes=order)

    def after_read(self, load: ir.Load, at: int, stray: Stray, value: Value) -> None:
        """Puts NaN into the variable `value`, or sets the read's mark. See Note [Marks]."""
        lanes, _ = stray
        for mark, held in self._marks.items():
            if mark.load is load and mark.at == at and mark.axes == set(lanes.axes):
                self.lines.add(f"{held.code} = {infix(held.code, '|', lanes.aligned(held.axes))}")
                return
        if (spoilt := self.nan_where(stray, value)) is not value:
            self.lines.add(f"{value.code} = {spoilt.code}")

    def written(self, node: ir.Store | ir.Atomic) -> Value:
        """The value to write, with NaN where a read that it depends on has left a mark."""
        value = self.exact(self.expression(node.value))
        reaching = {lanes: mark for mark, lanes in self._marks.items() if mark.reaches(node.value)}
        for order in dict.fromkeys(lanes.axes for lanes in reaching):
            alike = {lanes.code: mark for lanes, mark in reaching.items() if lanes.axes == order}
            lanes = Value(chain("|", alike), Prim.BOOL, order)
            for axis in order:
                if axis in self._mixed or axis not in node.access.axes:
                    rest = tuple(other for other in lanes.axes if other is not axis)
                    lanes = Value(call("tg.any", lanes.code, lanes.axes.index(axis)), Prim.BOOL, rest)
            checks = chain("or", (self.index_check(mark.load.access, mark.at) for mark in alike.values()))
            value = self.nan_where((lanes, checks), self.spread(value, self.common_order([value, lanes])))
        return value
