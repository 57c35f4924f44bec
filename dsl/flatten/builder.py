"""Collects flat statements, and decides which values need a variable.

Note [Pending values]
Flattening an expression emits some statements and gives a value with no effect, which is evaluated where it is finally
used. Whoever emits a statement while holding such a value must first give it a variable, if the statement could change
it or if both could raise. `in_order` does so.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Option, Tile, Type, with_axes
from tgc.dsl.flatten.instance import Name
from tgc.dsl.flatten.values import broadcast_to, is_deeper, joined, leaves, map_leaves, taken_apart
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.effects import JUMPS, is_atom, is_pure
from tgc.grammar.source import Span

_MAX_DEPTH = 32
"""Flattening joins no deeper expression to another: Python refuses too many nested parentheses."""
_MAX_ARMS = 160
"""Arms inside arms. Each level costs a walk of all below it, so this stops what is bound to be refused as too deep."""


class Diverged(Exception):
    """The statements emitted so far always jump away, so what follows them is dead."""


@dataclass(frozen=True, slots=True)
class Arm:
    """Statements and the value after them, which is None if they always jump away."""

    body: ir.Body
    value: ir.Expr | None


class Builder:
    def __init__(self) -> None:
        self.mutable: set[Symbol] = set()
        self.guard: frozenset[Symbol] = frozenset()
        """The axes of the tile conditions around what is being emitted."""
        self._body: list[ir.Stmt] = []
        self._temporaries: set[Symbol] = set()
        self._unclaimed: Symbol | None = None
        self._arms = 0

    def emit(self, *statements: ir.Stmt) -> None:
        self._body += statements

    def collect(self, flatten: Callable[[], ir.Expr]) -> Arm:
        """What `flatten` emits and gives, kept apart."""
        if self._arms == _MAX_ARMS:
            raise RecursionError
        outer, self._body = self._body, []
        self._arms += 1
        try:
            value: ir.Expr | None = flatten()
        except Diverged:
            value = None
        self._arms -= 1
        body, self._body = self._body, outer
        return Arm(tuple(body), value)

    def resume(self, arm: Arm) -> ir.Expr:
        self.emit(*arm.body)
        if arm.value is None:
            raise Diverged
        return arm.value

    def in_order(self, operands: Iterable[Callable[[], ir.Expr]]) -> list[ir.Expr]:
        """The values of operands, as if each were evaluated in its turn. See Note [Pending values]."""
        values: list[ir.Expr] = []
        ends: list[int] = []
        try:
            for flatten in operands:
                values.append(flatten())
                ends.append(len(self._body))
        finally:
            for at, end in reversed(list(enumerate(ends))):
                later = tuple(self._body[end:])
                if _disturbs(later, values[at]):
                    del self._body[end:]
                    values[at] = self.materialised(values[at])
                    self.emit(*later)
        return values

    def materialised(self, value: ir.Expr) -> ir.Expr:
        """`value`, evaluated now, in a form that nothing later changes."""
        return map_leaves(value, lambda leaf: leaf if self.is_stable(leaf) else self._temporary(leaf, _name_for(leaf)))

    def shallow(self, value: ir.Expr) -> ir.Expr:
        return self.materialised(value) if is_deeper(value, _MAX_DEPTH) else value

    def is_stable(self, value: ir.Expr) -> bool:
        while isinstance(value, ir.Field):
            value = value.of
        return is_atom(value) and not (isinstance(value, ir.Var) and value.symbol in self.mutable)

    def alone(self, value: ir.Expr, name: Name | None) -> ir.Expr:
        """Gives `value` a statement of its own."""
        if value.type == UNIT:
            self.emit(ir.Evaluate(value, span=value.span))
            return build.unit(value.span)
        held = self._temporary(value, name if isinstance(name, str) else _name_for(value))
        self._unclaimed = held.symbol
        return taken_apart(held)

    def share(self) -> None:
        """From now on the variable that `alone` made last may have several readers."""
        self._unclaimed = None

    def discard(self, value: ir.Expr) -> None:
        self.emit(*(ir.Evaluate(leaf, span=leaf.span) for leaf in leaves(self._claimed(value)) if not is_pure(leaf)))

    def variable(self, symbol: Symbol, value: ir.Expr, name: Name, span: Span, mutable: bool = False) -> ir.Expr:
        """New variables that hold `value`: one for each leaf, except for a leaf of a tuple that is stable."""
        value = self._claimed(value)
        if isinstance(value, ir.Tuple) and isinstance(value.type, types.Tuple):
            items = [
                item if self.is_stable(item) and not mutable else self.variable(symbol, item, part, span, mutable)
                for item, part in zip(value.items, _parts(name, len(value.items)), strict=True)
            ]
            return build.tuple_of(items, span)
        fresh = symbol.fresh(name if isinstance(name, str) else None)
        if mutable:
            self.mutable.add(fresh)
        elif isinstance(value, ir.Var) and value.symbol in self._temporaries and value.symbol.name == fresh.name:
            return value
        elif fresh.name != symbol.name:
            self._temporaries.add(fresh)
        self.emit(ir.Let(fresh, value, mutable, span=span))
        return ir.Var(fresh, type=value.type, span=span)

    def declare(self, origin: Symbol, type: Type, name: Name, span: Span) -> ir.Expr:
        """Variables, with no value yet, for the leaves of a type."""
        if isinstance(type, types.Tuple):
            parts = zip(type.items, _parts(name, len(type.items)), strict=True)
            return build.tuple_of([self.declare(origin, item, part, span) for item, part in parts], span)
        symbol = origin.fresh(name if isinstance(name, str) else None)
        self._temporaries.add(symbol)
        self.emit(ir.Declare(symbol, type, span=span))
        return ir.Var(symbol, type=type, span=span)

    def assign(self, target: ir.Expr, value: ir.Expr, span: Span) -> None:
        """Assigns all the leaves at once."""
        symbols = [leaf.symbol for leaf in leaves(target) if isinstance(leaf, ir.Var)]
        values = list(leaves(self.converted(value, target.type)))
        if any(analysis.read(leaf).intersection(symbols[:at]) for at, leaf in enumerate(values)):
            values = [self.materialised(leaf) for leaf in values]
        self.emit(*(ir.Assign(symbol, leaf, span=span) for symbol, leaf in zip(symbols, values, strict=True)))

    def converted(self, value: ir.Expr, type: Type) -> ir.Expr:
        """`value` as a variable of this type holds it."""
        if isinstance(type, Option) and not isinstance(value.type, Option):
            return replace(self.materialised(value), type=type)
        if isinstance(value, ir.Tuple) and isinstance(type, types.Tuple):
            return build.tuple_of(map(self.converted, value.items, type.items), value.span)
        return broadcast_to(value, type)

    def choose(self, condition: ir.Expr, then: Arm, otherwise: Arm, name: Name | None, span: Span) -> ir.Expr:
        """The value of an `if` whose condition is not known."""
        if then.value is None or otherwise.value is None:
            if then.value is not None:
                condition, then, otherwise = build.negated(condition), otherwise, then
            if otherwise.value is None:
                self.emit(ir.If(condition, then.body, otherwise.body, span=span))
                raise Diverged
            self.emit(ir.If(condition, then.body, span=span))
            return self.resume(otherwise)
        type = with_axes(joined(then.value.type, otherwise.value.type), condition.axes)
        if not then.body + otherwise.body and _selects(condition, type, then.value, otherwise.value):
            return ir.Select(condition, then.value, otherwise.value, type=type, span=span)
        origin, type = Symbol("chosen", span), with_axes(type, self.guard)
        if ir.contains(then.body + otherwise.body, *JUMPS):
            # Once the jump is a flag, a path through the arm leaves the variable unassigned.
            target = self.variable(origin, build.placeholder(type, span), name or origin.name, span, mutable=True)
        else:
            target = self.declare(origin, type, name or origin.name, span)
        first, second = (self._assigning(arm, target, span) for arm in (then, otherwise))
        if first or second:
            self.emit(build.branch(condition, first, second, span))
        else:
            self.discard(condition)
        return target

    def _assigning(self, arm: Arm, target: ir.Expr, span: Span) -> ir.Body:
        def finish() -> ir.Expr:
            self.assign(target, self.resume(arm), span)
            return target

        return self.collect(finish).body

    def _temporary(self, value: ir.Expr, name: str) -> ir.Var:
        symbol = Symbol(name, value.span)
        self._temporaries.add(symbol)
        return build.spill(symbol, value, self._body)

    def _claimed(self, value: ir.Expr) -> ir.Expr:
        """Takes back the variable that `alone` has just made for `value`, if it did: the caller makes a statement."""
        unclaimed, self._unclaimed = self._unclaimed, None
        match value, self._body[-1:]:
            case ir.Var(symbol), [ir.Let() as last] if symbol is last.symbol is unclaimed:
                if value.type == last.value.type:
                    self._body.pop()
                    return last.value
        return value


def _disturbs(statements: ir.Body, value: ir.Expr) -> bool:
    """Whether evaluating `value` after `statements` could be told from evaluating it before them."""
    if not statements:
        return False
    return bool(analysis.read(value) & analysis.assigned(statements)) or not (is_pure(value) or is_pure(statements))


def _selects(condition: ir.Expr, type: Type, then: ir.Expr, otherwise: ir.Expr) -> bool:
    """Whether a `Select` can stand for the `if`. On a scalar condition, real work keeps its real branch."""
    if not isinstance(type, Tile) or is_deeper(then, _MAX_DEPTH) or is_deeper(otherwise, _MAX_DEPTH):
        return False
    if condition.axes:
        return True
    nodes = ir.walk((condition, then, otherwise))
    cheap = not any(isinstance(node, ir.IsSome) or (isinstance(node, ir.Expr) and node.axes) for node in nodes)
    return cheap and is_pure((then, otherwise))


def _parts(name: Name, count: int) -> tuple[Name, ...]:
    return name if isinstance(name, tuple) else tuple(f"{name}_{at}" for at in range(count))


def _name_for(value: ir.Expr) -> str:
    match value:
        case ir.Var(symbol):
            return f"old_{symbol.name}"
        case ir.Load(ir.Access(ir.Var(symbol))) | ir.Atomic(_, ir.Access(ir.Var(symbol))):
            return f"{symbol.name}_{'tile' if value.axes else 'value'}"
        case ir.Call(callee):
            return f"{callee.name}_result"
        case ir.Cast(operand) | ir.Broadcast(operand) if isinstance(operand, ir.Load):
            return _name_for(operand)
        case ir.Allocate():
            return "tensor"
        case ir.Scan():
            return "scanned"
    return "value"
