"""The loops of random kernels. Each gives its statements, and the values that it leaves.

`store(scope, term)` is a statement that writes a value of each turn to a new tensor.
"""

from dataclasses import replace

import torch

from tests.fuzz.gradients.expressions import (
    bounded,
    combined,
    condition,
    covering,
    expression,
    gathered,
    product,
    product_along,
    reduction,
    running_sum,
    scanned,
    selected,
)
from tests.fuzz.gradients.reads import read
from tests.fuzz.gradients.terms import (
    Size,
    Statement,
    Term,
    assigning,
    block,
    constant,
    listed,
    made,
    ordered,
    perform,
    reduced,
    spread,
    variable,
)


def folding(b, scope, store):
    """A sum, `max`, `min` or product over one or two loops."""
    op = b.pick({"sum": 4, "dot": 5, "max": 1.5, "min": 0.5})
    kinds = {"free": 5, "fixed": 1, "counter": 3 if op != "dot" else 0}
    axes = [_loop_axis(b, b.pick(kinds)) for _ in range(b.pick({1: 3, 2: 1}))]
    if op == "dot" and len(axes) == 2 and b.chance(0.6):
        axes[0] = _loop_axis(b, "counter")
    tiled = [axis for axis in axes if axis.kind != "counter"]
    b.features.add(f"a loop of {op}")
    inner, headers = scope.within(*axes), [_header(b, axis, scope, may_range=op in ("sum", "dot")) for axis in axes]
    if op == "dot":
        counters = [axis for axis in axes if axis.kind == "counter"]
        term = product_along(b, scope.within(*counters), tiled, 1)
        op, term = "sum", reduction("sum", term, *counters) if counters else term
    else:
        is_masked = op == "sum" and b.chance(0.2)
        term = covering(b, replace(inner, is_plain=is_masked), [*b.some(scope.tile_axes, 1, 3 - len(tiled)), *axes], 1)
        if is_masked:
            term = selected(condition(b, inner.over(ordered(term.axes))), term, constant(0.0))
        for axis in axes if op != "sum" else ():
            b.keep_filled(axis.size)
        term = reduction(op, term, *axes)
    start, acc = b.let(_filled(b, term.axes, {"sum": 0.0, "max": -torch.inf, "min": torch.inf}[op]), mutable=True)
    text = f"{acc} += {term};" if op == "sum" else f"{acc} = {op}({acc}, {term});"
    for header, _ in reversed(headers):
        text = f"{header} {block([text])}"

    def run(run):
        for axis, (_, positions) in zip(axes, headers, strict=True):
            axis.place(run, positions(run))
        run[acc.text] = term.value(run)

    return [start, Statement(text, run)], [acc]


def mixing(b, scope, store):
    """A `Softmax` over a free loop."""
    b.features.add("Softmax")
    columns = [axis for axis in scope.tile_axes if axis.kind == "whole"][: b.pick({1: 4, 0: 1})]
    rows = b.some([axis for axis in scope.tile_axes if axis not in columns], 1, b.pick({1: 4, 2: 1}))
    axis, name = b.axis("free"), b.name("mix")
    b.keep_filled(axis.size)
    inner = scope.over([*rows, axis])
    if rows and b.chance(0.6):
        scores = product(b, inner, rows, [axis], [b.whole()], 1)
        scores = b.random.choice([scores, bounded(b, scores), combined(b, scores, expression(b, inner, 0))])
    else:
        scores = covering(b, inner, [*rows, axis], 1)
    values = b.narrowed(covering(b, scope, [axis, *columns], b.pick({0: 3, 1: 1}))) if columns else None
    only = condition(b, inner) if b.chance(0.5) else None
    factor = covering(b, inner, [*rows, axis], 0) if values and b.chance(0.2) else None
    scale = b.pick({1.0: 3, 0.5: 1})
    queries = b.some(["max", "total"] if b.chance(0.15) else ["logsumexp"], 0 if values else 1)
    if only and queries:  # No row may then be empty.
        only = made("({} || {} == 0)", lambda holds, at: holds | (at == 0), only, axis.term)
    queries += ["mean"] if values else []

    def run(run):
        axis.place(run)
        held = only.value(run) if only else torch.tensor(True)
        masked = Term("", scores.axes, lambda run: torch.where(held, scores.along(run, axis), -torch.inf))
        top = reduction("max", masked, axis).value(run) if {"max", "total"} & {*queries} else None
        shift = reduced(run, "max", masked.value(run), axis).detach().nan_to_num(0, 0, 0) if top is None else top
        weights = ((masked.value(run) - shift) * scale).exp()
        weight = reduced(run, "sum", weights, axis)
        found = {"max": top, "total": weight, "logsumexp": shift * scale + weight.log()}
        if values:
            weights = weights * factor.value(run) if factor else weights
            found["mean"] = reduced(run, "sum", weights * values.value(run), axis) / torch.where(weight == 0, 1, weight)
        run[name] = found

    made_of = [f"[{listed(rows)}]", *([f"[{listed(columns)}]"] if values else [])]
    made_of += [f"scale = {scale}"] if scale != 1 else []
    added = [axis, scores, *([values] if values else [])]
    added += [f"{key} = {term}" for key, term in [("only", only), ("factor", factor)] if term]
    loop = f"for {axis} in tiles({axis.size}) {block([f'{name}.add({listed(added)});'])}"
    statements, results = [Statement(f"let mut {name} = Softmax::new({listed(made_of)});"), Statement(loop, run)], []
    for query in queries:
        axes = frozenset([*rows, *columns] if query == "mean" else rows)
        statement, value = b.let(Term(f"{name}.{query}()", axes, lambda run, query=query: run[name][query]))
        statements.append(statement)
        results.append(value)
    return statements, results


def stepping(b, scope, store):
    """One or two states that a counter carries."""
    b.features.add("a state in a counted loop")
    axis, rows = _loop_axis(b, "counter"), b.some(scope.tile_axes, 1, 2)
    starts = [_start(b, scope, rows) for _ in range(b.pick({1: 3, 2: 1}))]
    states = [state for _, state in starts]
    inner, body = scope.over([*rows, axis]).knowing(*states), []
    for state in states:
        mixed = combined(
            b, combined(b, b.random.choice(states), read(b, inner, [*rows, axis])), expression(b, inner, 1)
        )
        decayed = made("({} * 0.5 + {})", lambda old, new: old * 0.5 + new, state, bounded(b, mixed))
        body.append(_update(b, inner, state, decayed if b.chance(0.5) else bounded(b, combined(b, state, mixed))))
    if b.chance(0.5):
        body.insert(
            b.random.randint(0, len(body)), store(scope.within(axis), combined(b, *b.random.choices(states, k=2)))
        )
    header, positions = _header(b, axis, scope, may_range=False)
    loop = _turns(header, axis, lambda run: [[at] for at in positions(run)], body)
    return [*(start for start, _ in starts), loop], states


def chunking(b, scope, store):
    """A state that fixed tiles carry, as in linear attention."""
    b.features.add("a state in fixed tiles")
    axis, size, is_reversed = b.axis("fixed"), b.random.choice([2, 4, 4]), b.chance(0.25)
    b.keep_short(axis.size)
    rows, twin, hidden = b.some(scope.tile_axes, 1, 1), b.axis("fixed", axis.size), [b.whole()] if b.chance(0.5) else []
    start, state = _start(b, scope, [*hidden, *rows])
    inner = scope.over(rows)
    here = covering(b, inner, [axis, *hidden], 1)
    seen = made("({} * {})", torch.mul, here, state)
    seen = reduction("sum", seen, *hidden) if hidden else seen
    body = [Statement(f"let {twin} = {axis}.twin();", lambda run: twin.place(run, run[axis.name].flatten().tolist()))]
    if b.chance(0.6):
        pairs = product(b, inner, [axis], [twin], hidden, 0) if hidden else covering(b, inner, [axis, twin], 1)
        named, pairs = b.let(pairs)
        body.append(named)
        causal = selected(made("{} <= {}", torch.le, twin.term, axis.term), pairs, constant(0.0))
        within = made("({} * {})", torch.mul, causal, covering(b, inner, [twin, *rows], 0))
        seen = combined(b, seen, reduction("sum", within, twin))
    if hidden and rows:
        news = product(b, inner, hidden, rows, [axis], 1)
    else:
        news = reduction("sum", covering(b, inner, [axis, *hidden, *rows], 1), axis)
    old = b.random.choice([state, made("({} * 0.5)", lambda value: value * 0.5, state), bounded(b, state)])
    step = made("{} + {}", torch.add, old, news)
    body += [
        store(scope.over([*scope.tile_axes[:2], *rows, axis]), seen),
        assigning(f"{state} = {step};", state.text, step),
    ]
    header = f"for {axis} in tiles({axis.size}, size = {size}){'.rev()' if is_reversed else ''}"
    loop = _turns(header, axis, lambda run: _tiles(axis.size.of(run.sizes), size, is_reversed), body)
    if b.chance(0.5):
        return [start, loop], []
    last, value = b.let(reduction("sum", state, *hidden) if hidden else state)
    return [start, loop, last], [value]


def promising(b, scope, store):
    """A loop that is right for any tile size: a running sum, a linear recurrence, or online softmax."""
    b.features.add("#[any_tile_size]")
    axis, rows = b.axis("free"), b.some(scope.tile_axes, 1, 1)
    form = b.random.choice(["sum", "recurrence", "softmax"])
    is_reversed, inner = form == "sum" and b.chance(0.3), scope.over([*rows, axis])
    named, term = b.let(covering(b, inner, [*rows, axis], 1))
    start, state = _start(b, scope, rows)
    starts, results, stored = [start], [state], scope.over([*scope.tile_axes[:2], *rows, axis])
    if form == "sum":
        step = made("{} + {}", torch.add, state, reduction("sum", term, axis))
        body = [store(stored, made("({} + {})", torch.add, running_sum(term, axis, is_reversed), state))]
    elif form == "recurrence":
        gains, shifts = scanned(b, axis, False, bounded(b, covering(b, inner, [*rows, axis], 0)), term)
        computed, states = b.let(
            made("{} * {} + {}", lambda gain, old, shift: gain * old + shift, gains, state, shifts)
        )
        last = Term("", frozenset(), lambda run: torch.tensor(len(run[axis.name]) - 1))
        step = gathered(f"{states}.at({axis}, {axis}.end() - 1)", states, axis, last)
        body = [computed, store(stored, states)]
    else:
        b.keep_filled(axis.size)
        (first, top), (second, state) = (b.let(_filled(b, rows, value), mutable=True) for value in (-torch.inf, 0.0))
        greatest = Term(f"{term}.max({axis})", top.axes, lambda run: reduced(run, "max", term.value(run), axis))
        raised, new = b.let(made("max({}, {})", torch.maximum, top, greatest))
        weights = reduction("sum", made("exp({} - {})", lambda x, most: (x - most).exp(), term, new), axis)
        step = made(
            "{} * exp({} - {}) + {}", lambda s, old, most, w: s * (old - most).exp() + w, state, top, new, weights
        )
        starts, body = [first, second], [raised]
        results = [made("({} + log({}))", lambda most, weight: most + weight.log(), top, state)]
    body = [named, *body, assigning(f"{state} = {step};", state.text, step)]
    body += [assigning(f"{top} = {new};", top.text, new)] if form == "softmax" else []
    header = f"#[any_tile_size]\nfor {axis} in tiles({axis.size}){'.rev()' if is_reversed else ''}"
    return [*starts, _turns(header, axis, lambda run: _tiles(axis.size.of(run.sizes), 3, is_reversed), body)], results


def sweeping(b, scope, store):
    """A free loop that only writes, as the second pass over a row does."""
    b.features.add("a loop that writes")
    axis = b.axis("free")
    inner = scope.over([*scope.tile_axes[:2], axis])
    term = covering(b, inner, inner.tile_axes, 1)
    body = [store(inner, combined(b, term, inner.values[-1]) if inner.values else term)]
    return [_turns(f"for {axis} in tiles({axis.size})", axis, lambda run: [None], body)], []


def _loop_axis(b, kind):
    return b.axis(kind, Size.fixed(b.random.randint(2, 3)) if kind == "counter" and b.chance(0.4) else None)


def _header(b, axis, scope, may_range):
    """The text, and the positions that it goes through."""
    size, whole = axis.size, lambda run: range(axis.size.of(run.sizes))
    if axis.kind == "counter":
        forms = [(f"0..{size}", whole)] * 3 + [(f"(0..{size}).rev()", lambda run: whole(run)[::-1])]
        forms += [(f"(0..{size}).step_by(2)", lambda run: whole(run)[::2])] if may_range else []
    elif axis.kind == "fixed":
        b.keep_short(size)
        forms = [(f"tiles({size}, size = 4)", whole)]
    else:
        forms = [(f"tiles({size})", whole)] * 6 + [(f"tiles({size}).rev()", whole)]
        forms += [(f"tiles({size}, range = 1..count + 2)", lambda run: whole(run)[1 : run["count"] + 2])] * may_range
    text, positions = b.random.choice(forms)
    return f"for {axis} in {text}", positions


def _tiles(extent, size, is_reversed):
    tiles = [range(start, min(start + size, extent)) for start in range(0, extent, size)]
    return tiles[::-1] if is_reversed else tiles


def _turns(header, axis, turns, body):
    def run(run):
        for positions in turns(run):
            axis.place(run, positions)
            perform(body, run)

    return Statement(f"{header} {block(body)}", run)


def _filled(b, axes, value):
    text = {0.0: "0.0", torch.inf: f"{b.acc}::INFINITY", -torch.inf: f"{b.acc}::NEG_INFINITY"}[value]
    text = f"full([{listed(ordered(axes))}], {text} as {b.acc})" if axes else f"({text} as {b.acc})"
    return Term(text, frozenset(axes), lambda run: spread(run, constant(value).value(run), *axes))


def _start(b, scope, axes):
    return b.let(_filled(b, axes, 0.0) if b.chance(0.5) else covering(b, scope, axes, 0), mutable=True)


def _update(b, scope, state, term):
    if b.chance(0.8):
        return assigning(f"{state} = {term};", state.text, term)
    test = condition(b, scope)
    if test.axes:  # The arms of a condition on a tile hold only element-wise work.
        first, named = b.let(term)
        rest = _conditional(test, state, named)
        return Statement(f"{first}\n{rest}", lambda run: perform([first, rest], run))
    return _conditional(test, state, term)


def _conditional(test, state, term):
    return assigning(
        f"if {test} {block([f'{state} = {term};'])}", state.text, selected(test, term, variable(state.text))
    )
