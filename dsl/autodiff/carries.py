"""What a loop does to the variables that it carries: each becomes a fold if it can, and else a recurrence."""

from typing import NamedTuple

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Kind, Recurrence, Value, Variable, make
from tgc.dsl.autodiff.rewriting import replaced
from tgc.dsl.core.elements import Prim

_FOLDS = ("sum", "max", "min", "any", "all")


class State(NamedTuple):
    """A variable that is `start` before the loop, and goes from `carry` to `step` in each turn."""

    carry: Value
    start: Value
    step: Value


def settle(
    states: list[State], variable: Variable, reverse: bool, guard: Value
) -> tuple[dict[Value, Value], dict[Value, Value]]:
    """For each carry, its value at the start of a turn, and after the loop."""
    before: dict[Value, Value] = {}
    after: dict[Value, Value] = {}
    for group in _cycles(states):
        carries, starts = tuple(state.carry for state in group), tuple(state.start for state in group)
        steps = tuple(replaced(state.step, before) for state in group)
        if any(not step.axes <= carry.axes for carry, step in zip(carries, steps, strict=True)):
            raise NoDerivative("a loop that carries the bounds of a free tile", steps[0].span)
        node = Recurrence(variable, reverse, carries, guard, starts, steps).node("recur")
        for at, carry in enumerate(carries):
            name = carry.detail.symbol.name
            before[carry], after[carry] = (make(op, (node,), at, carry.elem).called(name) for op in ("before", "final"))
        if len(group) == 1 and (found := _as_fold(carries[0], steps[0])):
            op, term = found
            total = algebra.fold(op, term, variable).called(name)
            after[carries[0]] = algebra.join(op, starts[0], total).called(name)
            if (
                op == "sum"
                and term.elem is Prim.USIZE
                and variable not in term.loops
                and not (reverse or variable.within)
            ):
                turn = algebra.index(variable) if variable.kind is Kind.COUNTER else algebra.tile_number(variable)
                before[carries[0]] = algebra.add(starts[0], algebra.mul(term, turn))
    return before, after


def needed(states: list[State], root: Value) -> list[State]:
    """Those on which `root` depends, in any turn."""
    symbols = set(root.carries)
    for _ in states:
        symbols = symbols.union(*(state.step.carries for state in states if state.carry.detail.symbol in symbols))
    return [state for state in states if state.carry.detail.symbol in symbols]


def _cycles(states: list[State]) -> list[list[State]]:
    """The states in groups that depend on each other. A group comes after those that it depends on."""
    by_symbol = {state.carry.detail.symbol: state for state in states}
    reach = {symbol: {symbol} | (state.step.carries & by_symbol.keys()) for symbol, state in by_symbol.items()}
    for middle in by_symbol:
        for found in reach.values():
            if middle in found:
                found |= reach[middle]
    groups: dict[frozenset[object], list[State]] = {}
    for symbol in sorted(by_symbol, key=lambda symbol: len(reach[symbol])):
        groups.setdefault(frozenset(reach[symbol]), []).append(by_symbol[symbol])
    return list(groups.values())


def _as_fold(carry: Value, step: Value) -> tuple[str, Value] | None:
    return next(((op, term) for op in _FOLDS if (term := _term(op, carry, step)) is not None), None)


def _term(op: str, carry: Value, step: Value) -> Value | None:
    """The `t` of `step = op(carry, t)`, if there is one that does not depend on the carry."""
    symbol = carry.detail.symbol
    if (op in ("any", "all")) != (carry.elem is Prim.BOOL):
        return None
    if step is carry:
        return algebra.identity(op, carry.elem)
    if step.op == "select" and symbol not in step.args[0].carries:
        then, otherwise = (_term(op, carry, arm) for arm in step.args[1:])
        if then is algebra.identity(op, carry.elem):
            return otherwise and algebra.select(algebra.negation(step.args[0]), otherwise, then)
        return then and otherwise and algebra.select(step.args[0], then, otherwise)
    name = step.detail if step.op == "apply" else step.op
    if op == "sum" and name in ("-", "fma"):
        first, second, *addend = step.args
        pair = (addend[0], algebra.mul(first, second)) if addend else (first, algebra.neg(second))
    elif {"+": "sum", "|": "any", "&": "all"}.get(name, name) == op and len(step.args) == 2:
        pair = (step.args[0], step.args[1])
    else:
        return None
    for inner, term in pair, pair[::-1]:
        if symbol not in term.carries and (rest := _term(op, carry, inner)) is not None:
            return algebra.join(op, rest, term)
    return None
