"""Removes jumps from flat statements.

What a jump would skip moves into the other arm of its `if` where that is possible, and otherwise under a flag.
Assumes that nothing follows a jump in its own body, and that loops inside a device loop are already free of jumps.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, Type
from tgc.dsl.flatten.folding import folded
from tgc.dsl.flatten.values import joined
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.effects import JUMPS, is_pure
from tgc.grammar.source import Span


class JumpState(Symbol):
    """A variable that records a jump, or the value that it returns. Each assignment has the span of the jump."""

    __slots__ = ()

    def fresh(self, name: str | None = None) -> Symbol:
        return JumpState(name or self.name, self.origin)


def without_returns(body: ir.Body, result: Type, span: Span) -> ir.Expr:
    """What a function's body computes, as an expression that has yet to be flattened."""
    for at, statement in enumerate(body):
        if not ir.contains(statement, ir.Return):
            continue
        value: ir.Expr
        if isinstance(statement, ir.Return):
            value = statement.value
        elif arms := _absorbing(statement, body[at + 1 :], ir.Return):
            then, otherwise = (without_returns(arm, result, span) for arm in (arms.then, arms.otherwise))
            value = ir.IfValue(arms.condition, then, otherwise, type=result, span=arms.span)
        else:
            value = _returned_by_flag(body[at:], span)
        return ir.Block(body[:at], value, type=result, span=span)
    return ir.Block(body, build.placeholder(result, span), type=result, span=span)


def without_continues(body: ir.Body, span: Span) -> ir.Body:
    """The body of a loop."""
    flag = ir.Var(JumpState("skipped", span), type=BOOL, span=span)
    unflagged = _skipping(body, ir.Continue, flag, lambda _: ())
    if flag.symbol not in analysis.read(unflagged):
        return unflagged
    return (_new_flag(flag), *_skipping(body, ir.Continue, flag, lambda jump: (_set_flag(flag, jump),)))


def without_breaks(loop: ir.For | ir.While) -> ir.Body:
    if not ir.contains(loop, ir.Break):
        return (loop,)
    flag = ir.Var(JumpState("stopped", loop.span), type=BOOL, span=loop.span)
    return (_new_flag(flag), *_skipping((loop,), ir.Break, flag, lambda jump: (_set_flag(flag, jump),)))


def unsafe_runs(body: ir.Body, span: Span) -> ir.Body:
    """`Unsafe(body)`, cut after each statement that may jump, so that a flag hides no variable from what follows."""
    runs: list[list[ir.Stmt]] = [[]]
    for statement in body:
        runs[-1].append(statement)
        if ir.contains(statement, *JUMPS):
            runs.append([])
    return tuple(ir.Unsafe(tuple(run), span=span) for run in runs if run)


def _returned_by_flag(body: ir.Body, span: Span) -> ir.Expr:
    type = reduce(joined, (jump.value.type for jump in ir.find(body, ir.Return)))
    flag, result = ir.Var(JumpState("returned", span), type=BOOL, span=span), JumpState("result", span)

    def leave(jump: ir.Stmt) -> ir.Body:
        assert isinstance(jump, ir.Return)
        return (ir.Assign(result, jump.value, span=jump.span), _set_flag(flag, jump))

    start = (ir.Let(result, build.placeholder(type, span), True, span=span), _new_flag(flag))
    statements = (*start, *_without_last(flag, _skipping(body, ir.Return, flag, leave)))
    return ir.Block(statements, ir.Var(result, type=type, span=span), type=type, span=span)


def _without_last(flag: ir.Var, body: ir.Body) -> ir.Body:
    """`body`, without the assignments to `flag` that end it, which nothing reads."""
    match body:
        case [*start, ir.Assign(flag.symbol)]:
            return tuple(start)
        case [*start, ir.If(condition, then, otherwise) as last]:
            return (
                *start,
                build.branch(condition, _without_last(flag, then), _without_last(flag, otherwise), last.span),
            )
    return body


def _skipping(body: ir.Body, kind: type[ir.Stmt], flag: ir.Var, leave: Callable[[ir.Stmt], ir.Body]) -> ir.Body:
    """`body`, with `leave` in place of each jump of this kind, and nothing done once that has set `flag`."""

    def inside(statements: ir.Body) -> ir.Body:
        return _skipping(statements, kind, flag, leave)

    def unless_flagged(statements: ir.Body) -> ir.Body:
        return (ir.If(build.negated(flag), inside(statements), span=statements[0].span),) if statements else ()

    for at, statement in enumerate(body):
        if not ir.contains(statement, kind):
            continue
        rest = body[at + 1 :]
        if arms := _absorbing(statement, rest, kind):
            statement, rest = arms, ()
        changed: ir.Body
        match statement:
            case ir.If(condition, then, otherwise):
                changed = (build.branch(condition, inside(then), inside(otherwise), statement.span),)
            case ir.Unsafe(statements):
                changed = (replace(statement, body=inside(statements)),)
            case ir.For(_, statements):
                changed = (replace(statement, body=unless_flagged(statements)),)
            case ir.While(_, statements):
                changed = _until(flag, replace(statement, body=inside(statements)))
            case _:
                changed, rest = leave(statement), ()
        return (*body[:at], *changed, *unless_flagged(rest))
    return body


def _absorbing(statement: ir.Stmt, rest: ir.Body, kind: type[ir.Stmt]) -> ir.If | None:
    """An `If` with `rest` moved into the only arm that can reach it."""
    if not isinstance(statement, ir.If):
        return None
    if analysis.ends_in(statement.then, kind):
        return replace(statement, otherwise=statement.otherwise + rest)
    if analysis.ends_in(statement.otherwise, kind):
        return replace(statement, then=statement.then + rest)
    return None if rest else statement


def _until(flag: ir.Var, loop: ir.While) -> ir.Body:
    """A loop that also ends at `flag`, and then does not evaluate its condition again."""
    span = loop.span
    if is_pure(loop.condition):
        return (
            replace(loop, condition=folded(ir.Binary("&", build.negated(flag), loop.condition, type=BOOL, span=span))),
        )
    ended = ir.Var(JumpState("ended", span), type=BOOL, span=span)
    turn = ir.If(loop.condition, loop.body, (_set_flag(ended, loop),), span=span)
    return (_new_flag(ended), *_until(flag, ir.While(build.negated(ended), (turn,), span=span)))


def _new_flag(flag: ir.Var) -> ir.Let:
    return ir.Let(flag.symbol, build.boolean(False, flag.span), True, span=flag.span)


def _set_flag(flag: ir.Var, jump: ir.Stmt) -> ir.Assign:
    return ir.Assign(flag.symbol, build.boolean(True, jump.span), span=jump.span)
