"""Bundling: a program takes several iterations of `par for m in 0..M`, as if that were `tiles(M)`.

A GPU starts under two programs in a nanosecond, and holds few at once. So one for each short row leaves memory idle.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.ragged import in_step
from tgc.codegen.schedule.strategy import Strategy
from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build, effects

_Axes = frozenset[Symbol]
_NONE: _Axes = frozenset()


class _Scalar(Exception):
    """What needs the variable to be one number."""


def bundle_iterations(kernel: ir.ParFor) -> Strategy | None:
    """The last two counters become axes, since the last alone may be short.

    But first come those along which neighbouring iterations read the same elements, which a bundle finds in its cache.
    """
    counters = {over.symbol: size for over in kernel.over if type(over) is ir.Range and (size := facts.extent(over))}
    counters = {counter: size for counter, size in counters.items() if counter not in analysis.read(kernel.over)}
    if not counters or ir.contains(kernel, ir.Dot):
        return None
    shifted = _shifted(kernel)
    halo = frozenset([counter for counter in counters if counter in shifted][-2:])
    for chosen in dict.fromkeys(filter(None, (halo, *(frozenset(list(counters)[-count:]) for count in (2, 1))))):
        try:
            body = _Lifting(chosen).settled(kernel.body)
        except _Scalar as error:
            reason = str(error)
            continue
        names = " and ".join(f"`{symbol.name}`" for symbol in sorted(chosen))
        notes.applied("bundle", kernel, f"a program takes several values of {names}")
        over = [ir.Tiles(x.symbol, counters[x.symbol], span=x.span) if x.symbol in chosen else x for x in kernel.over]
        bundled = replace(kernel, over=tuple(over), body=body)
        return Strategy("bundle", {"bundle": bundled}, thickens=chosen != halo)
    notes.refused("bundle", kernel, reason)
    return None


def as_axes(body: ir.Body, counters: _Axes) -> ir.Body:
    """An element-wise `body`, each of whose writes has these counters, with axes in their place."""
    return _Lifting(counters).settled(body)


def _shifted(kernel: ir.ParFor) -> set[Symbol]:
    """The variables in a tile's indices such as `p + r - 1`."""
    indices = (each.value for read in ir.find(kernel, ir.Load) if read.axes for each in read.access.subscripts)
    return analysis.read([x for x in indices if isinstance(x, ir.Binary) and x.op in ("+", "-") and not x.axes])


class _Lifting:
    """Gives the new axes to each value that depends on their counters."""

    def __init__(self, axes: _Axes) -> None:
        self._axes = axes
        self._gained: dict[Symbol, _Axes] = {}
        self._loops: dict[tuple[int, _Axes], ir.Body] = {}

    def settled(self, body: ir.Body) -> ir.Body:
        """A variable may gain an axis after its first use, in a later assignment."""
        while True:
            before = dict(self._gained)
            lifted = self._body(body, _NONE)
            if self._gained == before:
                break
        if any(not self._axes <= write.access.axes for write in analysis.writes(lifted)):
            raise _Scalar("a write lacks the last parallel counter")
        return lifted

    def _body(self, body: ir.Body, guard: _Axes) -> ir.Body:
        return tuple(self._statement(step, guard) for statement in body for step in self._evened(statement))

    def _evened(self, loop: ir.Stmt) -> ir.Body:
        if not isinstance(loop, ir.For) or not (axes := self._varies(loop.over)):
            return (loop,)
        if (id(loop), axes) not in self._loops:
            if not (evened := in_step(loop, axes)):
                raise _Scalar("the ends of a loop depend on the last parallel counter")
            self._loops[id(loop), axes] = evened
        return self._loops[id(loop), axes]

    def _statement(self, node: ir.Stmt, guard: _Axes) -> ir.Stmt:
        match node:
            case ir.Let(symbol, value) | ir.Assign(symbol, value):
                value = self._value(value, guard)
                gained = self._gained.get(symbol, _NONE) | self._in(value.type)
                self._gained[symbol] = gained = gained | (guard if isinstance(node, ir.Assign) else _NONE)
                return replace(node, value=build.broadcast(value, gained))
            case ir.Declare(symbol, held):
                return replace(node, type=_widened(held, self._gained.get(symbol, _NONE)))
            case ir.If(condition, then, otherwise):
                test = self._value(condition, guard)
                inside = guard | self._guarding(test, (then, otherwise))
                return replace(
                    node, condition=test, then=self._body(then, inside), otherwise=self._body(otherwise, inside)
                )
            case ir.While(condition) if self._varies(condition):
                raise _Scalar("the condition of a `while` depends on the last parallel counter")
        lifted = ir.map_children(node, lambda part: part if isinstance(part, ir.Stmt) else self._part(part, guard))
        return ir.map_bodies(lifted, lambda body: self._body(body, guard))

    def _part(self, node: ir.Node, guard: _Axes) -> ir.Node:
        if isinstance(node, ir.Expr):
            return self._value(node, guard)
        return ir.map_operands(node, lambda operand: self._value(operand, guard))

    def _value(self, node: ir.Expr, guard: _Axes) -> ir.Expr:
        match node:
            case ir.Var(symbol) if symbol in self._axes:
                return build.positions(symbol, node.span)
            case ir.Var(symbol):
                return replace(node, type=_widened(node.type, self._gained.get(symbol, _NONE)))
            case ir.Select(condition, then, otherwise):
                test = self._value(condition, guard)
                inside = guard | self._guarding(test, (then, otherwise))
                node = ir.with_operands(node, (test, self._value(then, inside), self._value(otherwise, inside)))
            case ir.At(_, _, position) | ir.Offset(position) if self._varies(position):
                raise _Scalar("a position for `at`, or the offset of a run, depends on the last parallel counter")
            case ir.Reduce(_, operand, axis) if axis in self._axes:
                operand = self._value(operand, guard)
                return replace(node, operand=operand, type=Tile(node.elem, operand.axes - {axis}))
            case ir.Scan(operands):
                lifted = [self._value(operand, guard) for operand in operands]
                node = replace(node, operands=tuple(lifted))
            case _:
                node = ir.map_operands(node, lambda operand: self._value(operand, guard))
        gained = _NONE.union(*(self._in(operand.type) for operand in ir.operands(node)))
        return replace(node, type=_widened(node.type, gained | guard if isinstance(node, ir.Load) else gained))

    def _guarding(self, test: ir.Expr, arms: object) -> _Axes:
        gained = test.axes & self._axes
        if gained and (what := next((x for node in ir.walk(arms) if (x := effects.UNGUARDABLE.get(type(node)))), None)):
            raise _Scalar(f"{what} stands under a condition on the last parallel counter")
        return gained

    def _varies(self, root: ir.Node) -> _Axes:
        symbols = analysis.read(root)
        return (self._axes & symbols).union(*(self._gained.get(symbol, _NONE) for symbol in symbols))

    def _in(self, held: types.Type) -> _Axes:
        if isinstance(held, types.Tuple):
            return _NONE.union(*map(self._in, held.items))
        return held.axes & self._axes if isinstance(held, Tile) else _NONE


def _widened(held: types.Type, axes: _Axes) -> types.Type:
    if isinstance(held, types.Tuple):
        return types.Tuple(tuple(_widened(item, axes) for item in held.items))
    return Tile(held.elem, held.axes | axes) if isinstance(held, Tile) else held
