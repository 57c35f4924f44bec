"""Merges the axes that share a side of a product, so that each product is one of matrices, or a batch of them.

Note [Merged axes]
A merged axis has a lane for each combination of its parts' lanes, the last part running fastest. To reshape a tile in
registers costs a trip through shared memory, so values are merged from the start instead: a part's positions become a
digit of the lane's number, and reads, writes and element-wise work follow. A variable with all the parts is held
merged. One with only some is computed again in each form that its users want. What works along a single part, such as a
reduction, gets its operand reshaped, and so does a product whose sides overlap those of an earlier one.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from tgc.codegen.plan.nodes import Digit, Merge, Merged, Order, Unmerged
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

T = TypeVar("T")
_Axes = frozenset[Symbol]
_Form = frozenset[Symbol]
"""The merged axes that stand for their parts in a value. No two share a part."""
_NEVER_WIDENED = 32
"""The runtime widens a shorter `whole` axis that a product contracts."""


def merge_axes(kernel: ir.ParFor) -> ir.ParFor:
    groups = [side for dot in ir.find(kernel, ir.Dot) for side in sides(dot) if len(side) > 1]
    return _Merging(kernel, dict.fromkeys(groups)).run() if groups else kernel


def sides(dot: ir.Dot) -> tuple[_Axes, _Axes, _Axes, _Axes]:
    """The axes of its batch, its rows, its sum and its columns."""
    left, right, over = dot.left.axes, dot.right.axes, frozenset(dot.over)
    return (left & right) - over, left - right, over, right - left


class _Merging:
    def __init__(self, kernel: ir.ParFor, groups: Iterable[_Axes]) -> None:
        self._kernel = kernel
        self._wholes = {whole.axis: whole for whole in ir.find(kernel, ir.Whole)}
        self._twins = {twin.axis: twin.of for twin in ir.find(kernel, ir.Twin)}
        self._contracted = {self._original(dot.over[0]) for dot in ir.find(kernel, ir.Dot) if len(dot.over) == 1}
        self._by_group: dict[_Axes, Symbol] = {}
        self._parts: dict[Symbol, Order] = {}
        for group in groups:
            parts = self._in_order(group)
            axis = self._by_group[group] = parts[0].fresh("_".join(part.name for part in parts))
            self._parts[axis] = parts
        self._kept = self._disjoint(filter(self._survives_conditions, self._parts))
        """Those in which variables are held."""
        self._hoisted = {self._original(part) for parts in self._parts.values() for part in parts} & self._wholes.keys()
        self._lets = {let.symbol for let in ir.find(kernel, ir.Let) if not let.mutable}
        self._wanted: dict[Symbol, dict[_Form, Symbol]] = defaultdict(dict)
        """For each of `_lets`, the forms in which later statements use it, and its name in each."""
        self._scope: set[Symbol] = set()
        self._guard: _Form = frozenset()

    def run(self) -> ir.ParFor:
        parallel = {axis for over in self._kernel.over for axis in analysis.binders(over)}
        wholes = (self._wholes[axis] for axis in sorted(self._hoisted))
        return replace(self._kernel, body=(*wholes, *self._entered(self._kernel.body, parallel | self._hoisted)))

    # The merged axes

    def _original(self, axis: Symbol) -> Symbol:
        return self._original(self._twins[axis]) if axis in self._twins else axis

    def _in_order(self, group: _Axes) -> Order:
        """As a tensor has them. In one index, such as `32 * g + j`, a `whole` axis is taken to run fastest."""

        def ordered(axes: _Axes) -> list[Symbol]:
            return sorted(axes & group, key=lambda axis: (axis in self._wholes, axis))

        indices = (
            [each.value.axes for each in a.subscripts] for a in ir.find(self._kernel, ir.Access) if group <= a.axes
        )
        return tuple(dict.fromkeys(axis for axes in next(indices, [group]) for axis in ordered(axes)))

    def _survives_conditions(self, axis: Symbol) -> bool:
        """Whether each `if` on one of its parts changes only what has them all, so that one mask serves."""
        parts = set(self._parts[axis])
        for branch in ir.find(self._kernel, ir.If):
            if branch.condition.axes & parts:
                written = [write.access.axes for write in analysis.writes(branch)]
                assigned = [assign.value.axes for assign in ir.find(branch, ir.Assign)]
                if not all(parts <= axes for axes in written + assigned):
                    return False
        return True

    def _disjoint(self, axes: Iterable[Symbol]) -> _Form:
        """Each that shares no part with an earlier one."""
        chosen: list[Symbol] = []
        for axis in axes:
            if not self._touching(chosen, self._parts[axis]):
                chosen.append(axis)
        return frozenset(chosen)

    def _touching(self, form: Iterable[Symbol], axes: Iterable[Symbol]) -> _Form:
        return frozenset(axis for axis in form if not set(self._parts[axis]).isdisjoint(axes))

    def _natural(self, axes: _Axes) -> _Form:
        return frozenset(axis for axis in self._kept if axes.issuperset(self._parts[axis]))

    def _open(self) -> _Form:
        """Those whose parts all have positions here."""
        return frozenset(a for a, parts in self._parts.items() if self._scope.issuperset(map(self._original, parts)))

    def _type(self, tile: Tile, form: _Form) -> Tile:
        return Tile(tile.elem, tile.axes.difference(*(self._parts[axis] for axis in form)) | form)

    # Statements

    def _entered(self, body: ir.Body, axes: set[Symbol]) -> ir.Body:
        before, outer = self._open(), self._scope
        self._scope = outer | axes
        merges = [Merge(axis, self._parts[axis], span=self._kernel.span) for axis in sorted(self._open() - before)]
        entered = (*merges, *self._body(body))
        self._scope = outer
        return entered

    def _body(self, body: ir.Body) -> ir.Body:
        """It goes backwards, so that a `let` knows its uses."""
        return tuple(reversed([new for statement in reversed(body) for new in reversed(self._statement(statement))]))

    def _statement(self, node: ir.Stmt) -> list[ir.Stmt]:
        match node:
            case ir.Whole(axis) if axis in self._hoisted:
                return []
            case ir.Let(_, value, mutable=False) if value.axes:
                return self._let(node)
            case ir.Declare(_, Tile() as tile):
                return [replace(node, type=self._type(tile, self._natural(tile.axes)))]
            case ir.Store(access):
                return [self._with_operands(node, self._natural(access.axes))]
            case ir.If(condition, then, otherwise):
                outer, form = self._guard, self._touching(self._kept & self._open(), condition.axes)
                self._guard |= form
                node = replace(node, then=self._body(then), otherwise=self._body(otherwise))
                self._guard = outer
                return [replace(node, condition=self._value(condition, form))]
            case ir.For():
                return [self._loop(node)]
            case ir.Peeled(loop):
                inside = ir.map_bodies(node, lambda body: self._entered(body, {loop.over.symbol}))
                return [self._with_own_operands(inside)]
        return [self._with_own_operands(ir.map_bodies(node, self._body))]

    def _loop(self, loop: ir.For) -> ir.For:
        return self._with_own_operands(replace(loop, body=self._entered(loop.body, {loop.over.symbol})))

    def _with_own_operands(self, node: T) -> T:
        """Leaves its bodies as they are."""

        def change(part: ir.Node) -> ir.Node:
            if isinstance(part, ir.Expr):
                return self._whole_value(part, self._natural(part.axes))
            if isinstance(node, ir.Peeled) and part is node.loop:
                return self._loop(node.loop)
            return part if isinstance(part, ir.Stmt) else self._with_own_operands(part)

        return ir.map_children(node, change)

    def _let(self, let: ir.Let) -> list[ir.Stmt]:
        value = let.value
        assert isinstance(value.type, Tile)
        home = self._natural(value.axes) | self._touching(self._guard, value.axes)
        wanted = self._wanted.pop(let.symbol, {home: let.symbol})
        if len(wanted) == 1 or not (home or ir.contains(value, ir.Access, ir.Dot)):
            return [replace(let, symbol=name, value=self._whole_value(value, form)) for form, name in wanted.items()]
        lets: list[ir.Stmt] = []
        first = build.spill(wanted.pop(home, let.symbol.fresh()), self._whole_value(value, home), lets)
        for form, name in wanted.items():
            build.spill(name, self._converted(first, home, form), lets)
        return lets

    # Values

    def _whole_value(self, node: ir.Expr, form: _Form) -> ir.Expr:
        """That of a statement, which may stand where a part has lanes but no positions."""
        possible = form & self._open()
        return self._converted(self._value(node, possible), possible, form)

    def _with_operands(self, node: ir.N, form: _Form) -> ir.N:
        return ir.map_operands(node, lambda operand: self._value(operand, form))

    def _value(self, node: ir.Expr, wanted: _Form) -> ir.Expr:
        form = wanted = self._touching(wanted, node.axes)
        match node:
            case ir.Var(symbol, type=Tile() as tile) if tile.axes:
                if symbol in self._lets:
                    names = self._wanted[symbol]
                    symbol = names.setdefault(form, symbol.fresh() if names else symbol)
                else:
                    form = self._natural(tile.axes)
                return self._converted(replace(node, symbol=symbol, type=self._type(tile, form)), form, wanted)
            case ir.Positions(part, type=Tile() as tile) if form:
                return Digit(part, type=self._type(tile, form), span=node.span)
            case ir.Binary("+") if counted := self._counted(node, form):
                return counted
            case ir.Dot(left, right, over):
                form = frozenset(self._by_group[side] for side in sides(node) if len(side) > 1)
                inner = self._by_group.get(frozenset(over), over[0])
                new: ir.Expr = replace(
                    node, left=self._value(left, form), right=self._value(right, form), over=(inner,)
                )
                form -= {inner}
            case ir.Atomic(_, access):
                new = self._with_operands(node, self._natural(access.axes))
                form = self._natural(node.axes)
            case ir.Field():
                new, form = node, frozenset()
            case _:
                if named := analysis.references(node):
                    form = self._disjoint([*sorted(form), *sorted(self._natural(node.axes) & self._open())])
                    form -= self._touching(form, named)
                new = self._with_operands(node, form)
        if form and isinstance(node.type, Tile):
            new = replace(new, type=self._type(node.type, form))
        return self._converted(new, form, wanted)

    def _converted(self, value: ir.Expr, form: _Form, wanted: _Form) -> ir.Expr:
        for axis in sorted(form - wanted):
            tile = Tile(value.elem, value.axes - {axis} | set(self._parts[axis]))
            value = Unmerged(value, axis, type=tile, span=value.span)
        for axis in sorted(wanted - form):
            tile = self._type(Tile(value.elem, value.axes), frozenset({axis}))
            value = Merged(value, axis, type=tile, span=value.span)
        return value

    def _counted(self, total: ir.Expr, form: _Form) -> ir.Expr | None:
        """A sum such as `32 * g + j`, where `j` fills a tile of 32, counts up by ones along the merged axis."""
        for axis in sorted(form):
            first, *others = self._parts[axis]
            sizes = [size for part in others if (size := self._exact_size(part))]
            steps = {(part, math.prod(sizes[at:])) for at, part in enumerate((first, *others))}
            terms = [(term, _multiple(term)) for term in _terms(total)]
            rest = [term for term, multiple in terms if multiple not in steps]
            if len(sizes) == len(others) and steps <= {m for _, m in terms} and len(terms) == len(rest) + len(steps):
                counted = build.positions(axis, total.span)
                for term in rest:
                    counted = build.binary(counted, "+", self._value(term, form))
                return counted
        return None

    def _exact_size(self, axis: Symbol) -> int | None:
        """That of a `whole` axis which never has padding."""
        size = self._wholes[axis].extent.constant if axis in self._wholes else None
        is_exact = size and size.bit_count() == 1 and (size >= _NEVER_WIDENED or axis not in self._contracted)
        return size if is_exact else None


def _terms(total: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(total, ir.Binary) and total.op == "+":
        yield from (*_terms(total.left), *_terms(total.right))
    else:
        yield total


def _multiple(term: ir.Expr) -> tuple[Symbol, object] | None:
    """The axis and the number that `term` is the product of."""
    match term:
        case ir.Positions(axis):
            return axis, 1
        case ir.Binary("*", ir.Positions(axis), factor) | ir.Binary("*", factor, ir.Positions(axis)):
            return axis, literal(factor)
    return None
