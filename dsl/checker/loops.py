"""`for`, `par for` and `while`: their bodies and attributes, and what a further turn must still find."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tgc.dsl import ir
from tgc.dsl.checker import attributes, control, headers, operators, patterns
from tgc.dsl.checker.context import Context, Loop
from tgc.dsl.checker.errors import Rejected, borrows, flow
from tgc.dsl.checker.loans import merged
from tgc.grammar import syntax


def for_loop(cx: Context, node: syntax.For) -> None:
    head = (
        node.span.before().to(node.iterable.span) if not node.attributes else node.pattern.span.to(node.iterable.span)
    )
    if node.parallel:
        cx.on_host("a `par for`", head)
    leaves = list(patterns.leaves(node.pattern))
    free_axes, failures = cx.usage.free_axes, cx.failures
    if node.parallel:
        cx.usage.free_axes = set()
    with turns(cx, Loop(head, node.parallel, len(leaves))), cx.block():
        parts = cx.attempt(_header, cx, node, leaves)
        if parts is None:
            patterns.poison(cx, node.pattern)
        body = body_of(cx, node.body)
    tunable, cx.usage.free_axes = cx.usage.free_axes, free_axes
    if parts is None:
        raise Rejected
    allowed = ["any_tile_size", "autotune"] if node.parallel else ["any_tile_size"]
    found = attributes.by_name(node.attributes, allowed, "this loop")
    promised = attributes.flag(found.get("any_tile_size"))
    if node.parallel:
        cx.pending += (check for checks, _ in parts for check in checks)
        tuning = (
            attributes.tuning(cx, found["autotune"], tunable) if "autotune" in found and cx.failures == failures else ()
        )
        cx.emit(ir.ParFor(tuple(part for _, part in parts), body, promised, tuning, span=node.span))
        return
    for checks, part in reversed(parts):
        assert not isinstance(part, ir.Segments)
        body = (*checks, ir.For(part, body, promised, span=node.span))
    cx.pending += body


def _header(cx: Context, node: syntax.For, leaves: list[syntax.NamePattern]) -> list[tuple[ir.Body, ir.Header]]:
    """Each part of the header, after the statements that it needs."""
    patterns.require_distinct(node.pattern)
    for leaf in leaves:
        if leaf.mutable:
            raise flow.mutable_axis(leaf.span)
    iterables = list(_flattened(node.iterable))
    counts = [headers.variable_count(iterable) for iterable in iterables]
    if sum(counts) != len(leaves):
        raise flow.variable_count(node.pattern, len(leaves), node.iterable, sum(counts))
    names = [leaf.name for leaf in leaves]
    found: list[tuple[ir.Body, ir.Header]] = []
    for iterable, count in zip(iterables, counts, strict=True):
        first, *others = headers.over(cx, iterable, names[:count], node.parallel)
        found += [(tuple(cx.pending), first), *(((), part) for part in others)]
        cx.pending.clear()
        del names[:count]
    return found


def _flattened(node: syntax.Expr) -> Iterator[syntax.Expr]:
    if isinstance(node, syntax.Tuple) and node.items:
        for item in node.items:
            yield from _flattened(item)
    else:
        yield node


def while_loop(cx: Context, node: syntax.While, narrow: Callable[[], None] = lambda: None) -> ir.Expr:
    """Emits the loop, and gives its condition. `narrow` binds what the condition teaches, for the body."""
    with turns(cx, Loop(node.condition.span)):
        with cx.block() as before:
            test = cx.attempt(operators.condition, cx, node.condition)
        with cx.block():
            narrow()
            body = body_of(cx, node.body)
    attributes.by_name(node.attributes, [], "a `while`")
    if test is None:
        raise Rejected
    if test.axes:
        raise flow.while_on_tile(test)
    for part in ir.walk((*before, test)):
        if isinstance(part, ir.Break | ir.Continue):
            raise flow.outside_loop("break" if isinstance(part, ir.Break) else "continue", part.span)
    cx.emit(ir.While(control.compact(before, test), body, span=node.span))
    return test


def body_of(cx: Context, node: syntax.Block) -> ir.Body:
    def checked() -> ir.Body:
        block = control.block(cx, node, None)
        control.require_unit(block)
        return control.effects(block)

    return cx.attempt(checked) or ()


@contextmanager
def turns(cx: Context, loop: Loop) -> Iterator[None]:
    """Checks the inside of a loop. What it uses from outside must still be there for the next turn."""
    before, first_use, first_symbol, launch = dict(cx.loans.invalid), len(cx.loans.uses), len(cx.declared), cx.launch
    cx.usage.loops = True
    cx.loops.append(loop)
    if loop.parallel:
        cx.launch = cx.pending
    try:
        yield
    finally:
        cx.loops.pop()
        cx.launch = launch
    cx.loans.invalid = merged([cx.loans.invalid, *loop.continues])
    for place in cx.loans.uses[first_use:] if cx.loans.invalid else ():
        if cx.declared[place.symbol] < first_symbol and (reason := cx.loans.invalidation(place)):
            cx.report(borrows.invalidated(place, reason, in_loop=True))
    cx.loans.invalid = merged([before, cx.loans.invalid, *loop.breaks])
