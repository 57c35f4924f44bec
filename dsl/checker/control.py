"""Blocks, `if`, `&&`, `||` and `unsafe`, and the rules for the arms of an `if` on a tile."""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import literals, operators, ownership, patterns, sizes
from tgc.dsl.checker.coercion import join
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import Rejected, flow, names, values
from tgc.dsl.checker.literals import Flex
from tgc.dsl.checker.loans import merged
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.structure import borrowed, borrows, is_harmless, is_numeric, is_safe, is_trivial, parts, symbols_in
from tgc.dsl.core.builtins import REDUCTIONS
from tgc.dsl.core.elements import Elem, Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Block, Borrow, Option, Plain, Tile, Tuple, Type, with_axes
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import UNGUARDABLE
from tgc.grammar import Span, syntax


def statements(cx: Context, nodes: tuple[syntax.Statement, ...]) -> bool:
    """Emits the statements that can be reached. True if their end cannot be, or if a mistake leaves that unknown."""
    failures, end = cx.failures, None
    for node in nodes:
        if cx.attempt(cx.statement, node) and end is None:
            end = len(cx.pending)
    if end is not None:
        del cx.pending[end:]
    return end is not None or cx.failures > failures


def block(cx: Context, node: syntax.Block, hint: Type | None) -> ir.Block:
    first, failures = len(cx.declared), cx.failures
    with cx.block() as body:
        leaves = statements(cx, node.statements)
        end = len(body)
        value = cx.infer(node.tail, hint) if node.tail else build.unit(node.span)
        if leaves and (node.tail is None or cx.failures == failures):
            return ir.Block(tuple(body[:end]), build.unit(node.span), type=Plain.NEVER, span=node.span)
        ownership.transfer(cx, [(value, value.type)])
    require_contained(cx, value, first)
    return ir.Block(tuple(body), value, type=value.type, span=node.span)


def require_contained(cx: Context, value: ir.Expr, first: int) -> None:
    """The type of a block's value names nothing that the block binds. `first` is the number of its first symbol."""
    for symbol in sorted(symbols_in(value.type)):
        if cx.declared.get(symbol, -1) >= first:
            raise flow.escapes(symbol, value)


def unsafe(cx: Context, node: syntax.Unsafe, hint: Type | None) -> ir.Expr:
    inner = block(cx, node.body, hint)
    if inner.type in (UNIT, Plain.NEVER):
        return replace(inner, body=(ir.Unsafe(effects(inner), span=node.span),), value=build.unit(node.span))
    with cx.block():
        value = ownership.temporary(cx, inner.value) if not borrows(inner.type) else inner.value
        body = (*inner.body, *cx.pending)
    return replace(inner, body=(ir.Unsafe(body, span=node.span),), value=value)


def effects(value: ir.Expr) -> ir.Body:
    """Statements that evaluate `value` and drop it."""
    match value:
        case ir.Block(body, inner):
            return body + effects(inner)
        case ir.IfValue(condition, then, otherwise):
            return (ir.If(condition, effects(then), effects(otherwise), span=value.span),)
        case ir.Tuple(()):
            return ()
    return () if is_trivial(value) else (ir.Evaluate(value, span=value.span),)


def conditional(cx: Context, node: syntax.If, hint: Type | None) -> ir.Expr:
    test = cx.attempt(test_of, cx, node.condition)
    start = cx.loans.invalid
    exits = []

    def arm(body: syntax.Block | syntax.If, hint: Type | None) -> ir.Expr | None:
        cx.loans.invalid = dict(start)
        with cx.guarded(test), cx.block() as opening:
            if body is node.then and isinstance(node.condition, syntax.LetCondition):
                _unwrap(cx, node.condition.pattern, test)
            elif test:
                sizes.assume(cx, test, body is node.then)
            value = cx.attempt(cx.infer, body, hint)
        if value is None or value.type is not Plain.NEVER:
            exits.append(cx.loans.invalid)
        return value and compact(opening, value)

    if node.otherwise:
        then, otherwise = check_arms(cx, node.then, node.otherwise, hint, arm)
    else:
        then, otherwise = arm(node.then, None), build.unit(node.span)
        exits.append(start)
    cx.loans.invalid = merged(exits or [start])
    if test is None or then is None or otherwise is None:
        raise Rejected
    if node.otherwise is None and then.type not in (UNIT, Plain.NEVER):
        raise flow.missing_else(then, node.span)
    return _choice(cx, test, then, otherwise, hint, node)


def check_arms(
    cx: Context,
    then: syntax.Block,
    otherwise: syntax.Block | syntax.If,
    hint: Type | None,
    arm: Callable[[syntax.Block | syntax.If, Type | None], ir.Expr | None],
) -> tuple[ir.Expr | None, ir.Expr | None]:
    """The arm with the firmer type goes first, and lends it to the other. Tuples may lend both ways."""
    flexes = {node: literals.flexibility(cx, node) for node in (then, otherwise)}
    first, second = sorted(flexes, key=flexes.__getitem__)
    if flexes[first] is Flex.FLOAT and hint is None:
        hint = Tile(Prim.F32)
    failures, value = cx.failures, arm(first, hint)
    if value and value.type is not Plain.NEVER and not (flexes[first] is Flex.INTEGER and hint is None):
        hint = value.type
    other = arm(second, hint) if value or flexes[second] is not Flex.ANY else None
    clash = value and other and isinstance(other.type, Tuple) and _elements(value.type) != _elements(other.type)
    if clash and other and flexes[first] is Flex.ANY and cx.failures == failures:
        value = arm(first, other.type)
    return (value, other) if first is then else (other, value)


def _elements(type: Type) -> list[Elem]:
    return [part.elem for part in parts(type) if isinstance(part, Tile | Block)]


def compact(opening: list[ir.Stmt], value: ir.Expr) -> ir.Expr:
    inner, result = (value.body, value.value) if isinstance(value, ir.Block) else ((), value)
    body = (*opening, *inner)
    return ir.Block(body, result, type=value.type, span=value.span) if body else result


def test_of(cx: Context, node: syntax.Expr | syntax.LetCondition) -> ir.Expr:
    if not isinstance(node, syntax.LetCondition):
        return operators.condition(cx, node)
    if node.constructor.text != "Some":
        raise names.unknown_name(node.constructor, "pattern", ["Some"])
    option = cx.infer(node.value)
    return operators.is_some(cx, option if ownership.place_of(option) else ownership.temporary(cx, option), node.span)


def _unwrap(cx: Context, pattern: syntax.Pattern, test: ir.Expr | None) -> None:
    if not isinstance(test, ir.IsSome) or not isinstance(test.option.type, Option):
        patterns.poison(cx, pattern)
        return
    type = test.option.type.of
    if cx.kernel and Borrow.OWNED in borrows(type):
        type = borrowed(type, Borrow.SHARED)
    cx.attempt(patterns.bind, cx, pattern, replace(test.option, type=type))


def _choice(
    cx: Context, test: ir.Expr, then: ir.Expr, otherwise: ir.Expr, hint: Type | None, node: syntax.If
) -> ir.Expr:
    if test.axes:
        require_guardable(test, (then, otherwise))
    type = join(cx, then.type, otherwise.type)
    if type is None:
        if hint is None or not borrows(hint):
            raise values.arms_differ(result_of(then), result_of(otherwise))
        then, otherwise, type = cx.coerce(then, hint), cx.coerce(otherwise, hint), hint
    if not is_numeric(type) and type is not Plain.NEVER:
        if test.axes:
            raise flow.chosen_per_element(type, node.span, test)
        cx.on_host(f"choosing a `{type}`", node.span)
    return ir.IfValue(test, then, otherwise, type=with_axes(type, test.axes), span=node.span)


def result_of(value: ir.Expr) -> ir.Expr:
    return result_of(value.value) if isinstance(value, ir.Block) else value


def require_guardable(test: ir.Expr, arms: tuple[ir.Expr, ...]) -> None:
    for node in ir.walk(arms):
        if what := UNGUARDABLE.get(type(node)):
            raise flow.under_tile_condition(what, node.span, test.span, test.axes)


def require_guard_axes(cx: Context, axes: frozenset[Symbol], what: str, target: Span, since: int = 0) -> None:
    """What changes under a tile condition has the condition's axes."""
    for guard in cx.guards[since:]:
        if not guard.axes <= axes:
            raise flow.lacks_guard_axes(what, guard.axes - axes, target, guard.span)


def logical(cx: Context, node: syntax.Binary) -> ir.Expr:
    """The left side guards the right. A reduction cannot be guarded, so it runs in any case if that cannot show."""
    both, reduces = node.op == "&&", _reduces(cx, node.right)
    left = operators.condition(cx, node.left)
    skipped = dict(cx.loans.invalid)
    with cx.guarded(None if reduces else left), cx.block() as opening:
        facts = cx.facts
        sizes.assume(cx, left, both)
        eager = reduces and cx.facts is facts
        right = compact(opening, operators.condition(cx, node.right))
    cx.loans.invalid = merged([skipped, cx.loans.invalid])
    type = cx.elementwise(Prim.BOOL, (left, right))
    if is_harmless(right) or (eager and is_safe(right)):
        return ir.Binary("&" if both else "|", left, right, type=type, span=node.span)
    if left.axes:
        require_guardable(left, (right,))
    settled = build.boolean(not both, node.span)
    return ir.IfValue(left, right if both else settled, settled if both else right, type=type, span=node.span)


def _reduces(cx: Context, node: syntax.Expr) -> bool:
    callees = (part.callee for part in syntax.walk(node) if isinstance(part, syntax.Call))
    return any(
        callee.name.text in (*REDUCTIONS, "cumsum")
        if isinstance(callee, syntax.Member)
        else plain_name(callee) == "dot" and not cx.scopes.items.lookup("dot")
        for callee in callees
    )


def require_unit(value: ir.Expr) -> None:
    if value.type not in (UNIT, Plain.NEVER):
        raise values.mismatch(result_of(value), UNIT, None)
