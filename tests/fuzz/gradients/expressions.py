"""Random float expressions: element-wise maths, conditions, helpers, closures, and the work along `whole` axes."""

from dataclasses import replace
from functools import partial

import torch

from tests.fuzz.gradients.builder import Scope
from tests.fuzz.gradients.reads import looked_up, read, read_of
from tests.fuzz.gradients.terms import Size, Term, block, constant, listed, made, reduced, variable

MOST_AXES = 3
_ANYWHERE = {
    **{name: getattr(torch, name) for name in ("sin", "cos", "tanh", "erf", "sigmoid")},
    "-": torch.neg,
}
_GROWING = {name: getattr(torch, name) for name in ("exp", "exp2", "expm1")}
_OF_POSITIVE = {name: getattr(torch, name) for name in ("log", "log2", "log1p", "sqrt", "rsqrt")}
_STEPS = {"floor": (torch.floor, 0), "ceil": (torch.ceil, 0), "round": (torch.round, 0.5)}
_OPERATORS = {"+": torch.add, "-": torch.sub, "*": torch.mul}
_COMPARISONS = {"<": torch.lt, "<=": torch.le, ">": torch.gt, ">=": torch.ge}


def expression(b, scope, depth):
    """A value whose axes are among those of the scope."""
    if depth <= 0 or b.chance(0.1):
        return leaf(b, scope)
    forms = {_unary: 6, _binary: 7, _kink: 3, _choice: 3, _several: 2, _helper: 1, _rounding: 0.5}
    if not scope.is_plain:
        forms |= {_reduction: 2, _product: 1, _running: 1.5, _arranged: 2, _device_helper: 0.5}
    return b.pick(forms)(b, scope, depth - 1)


def covering(b, scope, axes, depth):
    """A value with all these axes, and no other but counters."""
    scope = scope.over(axes)
    term = expression(b, scope, depth)
    if any(axis.kind == "counter" or axis not in term.axes for axis in axes):
        whole = read(b, scope, axes)
        return whole if depth <= 0 else combined(b, whole, term)
    return term


def combined(b, left, right):
    op = b.random.choice("+-**")
    return made(f"({{}} {op} {{}})", _OPERATORS[op], left, right)


def bounded(b, term):
    name = b.random.choice(["tanh", "sin"])
    return made(f"{name}({{}})", _ANYWHERE[name], term)


def leaf(b, scope):
    if scope.values and b.chance(0.5):
        return b.random.choice(scope.values)
    if scope.tensors and scope.axes and b.chance(0.3):
        return read_of(b, scope, b.random.choice(scope.tensors))
    if b.chance(0.03):
        return variable("gain")
    if scope.axes and b.chance(0.03):
        return made(f"({{}} as {b.acc} * 0.125)", lambda at: at.double() * 0.125, b.random.choice(scope.axes).term)
    return read(b, scope, b.some(scope.axes, 1 if b.chance(0.95) else 0, MOST_AXES))


def condition(b, scope):
    """Of positions, of values or of the host."""
    op, scope = b.random.choice(list(_COMPARISONS)), replace(scope, is_plain=True)
    match b.pick({"positions": 3 * bool(scope.axes), "values": 3, "host": 1, "both": 1}):
        case "positions":
            first, *rest = b.some(scope.axes, 2, 2)
            shift = b.random.randint(0, 2)
            if not rest:
                return made(f"{{}} {op} {shift + 1}", lambda i: _COMPARISONS[op](i, shift + 1), first.term)
            compare = _COMPARISONS[op]
            return made(f"{{}} {op} {{}} + {shift}", lambda i, j: compare(i, j + shift), first.term, rest[0].term)
        case "values":
            sides = leaf(b, scope), constant(0.0) if b.chance(0.6) else leaf(b, scope)
            return _kinked(f"{{}} {op} {{}}", _COMPARISONS[op], torch.sub, *sides)
        case "host":
            return Term("flag", frozenset(), lambda run: torch.tensor(run["flag"]))
    form, join = b.random.choice([("({} && {})", torch.logical_and), ("({} || {})", torch.logical_or)])
    return made(form, join, condition(b, scope), condition(b, scope))


def selected(test, then, otherwise):
    def value(run):
        holds = test.value(run)
        return torch.where(holds, run.arm(holds, then), run.arm(~holds, otherwise))

    text = f"(if {test} {{ {then} }} else {{ {otherwise} }})"
    return Term(text, test.axes | then.axes | otherwise.axes, value, then.is_exact and otherwise.is_exact)


def reduction(op, term, *axes):
    def value(run):
        values = term.along(run, *axes)
        result = reduced(run, op, values, *axes)
        if op != "sum":
            gaps = (values - result).detach()
            is_tied = reduced(run, "sum", gaps == 0, *axes) > 1
            run.passes_kink(gaps[(gaps != 0) | is_tied], term.is_exact)
        return result

    text = term.text + "".join(f".{op}({axis})" for axis in axes if axis.kind != "counter")
    return Term(text, term.axes - set(axes), value, term.is_exact and op != "sum")


def product(b, scope, left, right, over, depth):
    """A `dot` whose operands have these axes besides those that it contracts."""
    x, y = (b.narrowed(covering(b, scope, [*axes, *over], b.random.randint(0, depth))) for axes in (left, right))
    is_plain = len(left) == len(right) == len(over) == 1 and left != right
    b.features.add("a dot" if is_plain else "a dot of any rank")
    named = "" if is_plain else f", over = [{listed(over)}]"
    term = reduction("sum", made("", torch.mul, x, y), *over)
    return replace(term, text=f"dot({x}, {y}{named})")


def product_along(b, scope, over, depth):
    """With each tile axis of the scope in one operand, or as a batch in both."""
    axes = b.some(scope.tile_axes, 2, 3 if b.chance(0.3) else 2)
    left, right = axes[:1], axes[1:2]
    for sides in b.random.choices([[left], [right], [left, right]], k=len(axes[2:])):
        for side in sides:
            side.append(axes[2])
    return product(b, scope, left, right, over, depth)


def scanned(b, axis, is_reversed, first, second=None):
    """A running product or `logaddexp`; or, as a pair, the linear recurrence of these gains and terms."""
    b.features.add("a scan")
    if second:
        function, compute = "|a, x, c, y| (a * c, x * c + y)", lambda a, x, c, y: (a * c, x * c + y)
    elif b.chance(0.5):
        function, compute = "|a, c| a * c", lambda a, c: (a * c,)
    else:
        function, compute = "|a, c| log(exp(a) + exp(c))", lambda a, c: (torch.logaddexp(a, c),)
    operands = [first, second] if second else [first]

    def value(at, run):
        values = torch.broadcast_tensors(*(each.along(run, axis) for each in operands))
        turns, states = list(zip(*(each.split(1, axis.dim) for each in values), strict=True)), []
        for turn in reversed(turns) if is_reversed else turns:
            states.append(compute(*states[-1], *turn) if states else turn)
        return torch.cat([state[at] for state in (states[::-1] if is_reversed else states)], axis.dim)

    text = f"scan({f'({first}, {second})' if second else first}, {axis}, {function}{', reverse = true' * is_reversed})"
    return [Term(f"{text}.{at}" if second else text, first.axes, partial(value, at)) for at in range(len(operands))]


def running_sum(term, axis, is_reversed):
    def value(run):
        values = term.along(run, axis)
        return values.flip(axis.dim).cumsum(axis.dim).flip(axis.dim) if is_reversed else values.cumsum(axis.dim)

    return Term(f"{term}.cumsum({axis}{', reverse = true' if is_reversed else ''})", term.axes, value)


def gathered(text, term, axis, positions):
    def value(run):
        values, at = term.along(run, axis), positions.value(run)
        rank = max(values.ndim, at.ndim)
        values, at = (each.reshape(*[1] * (rank - each.ndim), *each.shape) for each in (values, at))
        return values.take_along_dim(at, axis.dim)

    return Term(text, term.axes - {axis} | positions.axes, value, term.is_exact)


def closure(b, scope, index):
    """The text of one that takes a float and this counter, and how to apply it to a value and an axis."""
    b.features.add("a closure")
    name = b.name("z")
    inner = Scope((index,), (variable(name),), scope.tensors, is_plain=True)
    body = combined(b, bounded(b, combined(b, variable(name), read(b, inner, [index]))), expression(b, inner, 1))

    def applied(function, argument, axis):
        def value(run):
            run[name], run[index.name] = argument.value(run), run[axis.name]
            return body.value(run)

        return Term(f"{function}({argument}, {axis})", argument.axes | axis.term.axes, value)

    return f"|{name}: {b.acc}, {index}: Index<{index.size}>| -> {b.acc} {{ {body} }}", applied


def _kinked(form, compute, distance, *parts):
    """An operation that is not smooth where `distance` of its operands is 0."""
    term = made(form, None, *parts, is_exact=True)

    def value(run):
        values = torch.broadcast_tensors(*(part.value(run) for part in parts))
        run.passes_kink(distance(*values), term.is_exact)
        return compute(*values)

    return replace(term, value=value)


def _positive(term):
    return made("(0.25 + sigmoid({}))", lambda x: 0.25 + x.sigmoid(), term)


def _unary(b, scope, depth):
    name = b.random.choice([*_ANYWHERE, *_GROWING, *_OF_POSITIVE])
    b.features.add(name)
    term = expression(b, scope, depth)
    if name in _GROWING and not term.is_exact:
        term = bounded(b, term)
    term = _positive(term) if name in _OF_POSITIVE else term
    is_rough = name == "tanh" and b.prim != "f32" and b.chance(0.3)
    form = "(-{})" if name == "-" else "tanh({}, approx = true)" if is_rough else f"{name}({{}})"
    return made(form, (_ANYWHERE | _GROWING | _OF_POSITIVE)[name], term)


def _binary(b, scope, depth):
    right = constant(b.random.choice([0.5, 1.5, 2.0])) if b.chance(0.15) else expression(b, scope, depth)
    return combined(b, expression(b, scope, depth), right)


def _several(b, scope, depth):
    name = b.random.choice(["/", "/", "powf", "fma", "%"])
    b.features.add(name)
    x, y = expression(b, scope, depth), expression(b, scope, depth)
    match name:
        case "/":
            return made("({} / {})", torch.div, x, _positive(y))
        case "powf":
            return made("powf({}, {})", torch.pow, _positive(x), bounded(b, y) if b.chance(0.7) else constant(3.0))
        case "fma":
            return made("fma({}, {}, {})", lambda p, q, r: p * q + r, x, y, leaf(b, scope))
    return _kinked("({} % {})", torch.fmod, lambda p, q: p / q - (p / q).round(), x, _positive(y))


def _kink(b, scope, depth):
    name = b.random.choice(["abs", "max", "min", "clamp", "max", "min", "clamp", *_STEPS])
    b.features.add(name)
    x = expression(b, scope, depth)
    y = constant(b.random.choice([0.0, 0.5])) if b.chance(0.4) else leaf(b, scope)
    match name:
        case "abs":
            return _kinked("abs({})", torch.abs, torch.clone, x)
        case "max" | "min":
            return _kinked(f"{name}({{}}, {{}})", getattr(torch, f"{name}imum"), torch.sub, x, y)
        case "clamp":
            bounds = b.random.choice([(y, constant(1.0)), (constant(-1.0), y), (y, leaf(b, scope))])
            return _kinked("clamp({}, {}, {})", torch.clamp, _to_bounds, x, *bounds)
    compute, edge = _STEPS[name]
    return _kinked(f"{name}({{}})", compute, lambda v: v + edge - (v + edge).round(), x)


def _to_bounds(x, low, high):
    return (x - low).abs().minimum((x - high).abs()).minimum((high - low).abs())


def _rounding(b, scope, depth):
    """Of an input alone, so that both sides round it the same way."""
    b.features.add("a cast")
    term, (name, dtype) = read(b, scope, b.some(scope.axes, 1, 2)), ("f32", torch.float32)
    if b.prim == "f64" or b.chance(0.5):
        whole = _kinked(f"({{}} as i32 as {b.acc})", lambda v: v.detach().trunc(), lambda v: v - v.round(), term)
        return combined(b, whole, term)
    return Term(f"({term} as {name} as {b.acc})", term.axes, lambda run: run.rounded(term.value(run), dtype))


def _choice(b, scope, depth):
    b.features.add("an if")
    plain = replace(scope, is_plain=True)
    if b.chance(0.3):  # The arm that is not taken has no finite slope.
        x, name = leaf(b, plain), b.random.choice(["sqrt", "log", "rsqrt"])
        test = _kinked("{} > {}", torch.gt, torch.sub, x, constant(0.25))
        return selected(test, made(f"{name}({{}})", _OF_POSITIVE[name], x), expression(b, plain, depth))
    otherwise = constant(0.0) if b.chance(0.3) else expression(b, plain, depth)
    return selected(condition(b, scope), expression(b, plain, depth), otherwise)


def _helper(b, scope, depth):
    """A function of scalars, which returns early."""
    b.features.add("a helper")
    name, (first, second) = b.name("helper"), (variable(b.name("p")) for _ in range(2))
    test = _kinked("{} > {}", torch.gt, torch.sub, first, constant(0.375))
    early, late = bounded(b, combined(b, first, second)), combined(b, second, bounded(b, first))
    body, args = selected(test, early, late), [expression(b, scope, depth), leaf(b, scope)]
    generics, of = ("<F: f32 | f64>", "F") if b.is_generic else ("", b.acc)
    lines = [f"if {test} {{ return {early}; }}", late]
    b.items.append(f"fn {name}{generics}({first}: {of}, {second}: {of}) -> {of} {block(lines)}")

    def value(run):
        run[first.text], run[second.text] = (arg.value(run) for arg in args)
        return body.value(run)

    return Term(f"{name}({listed(args)})", args[0].axes | args[1].axes, value)


def _device_helper(b, scope, depth):
    b.features.add("a helper with axes")
    term = expression(b, scope, depth)
    words = sorted(map(str, term.axes))
    words += [axis.name for value in scope.values if value.text in term.text for axis in sorted(value.axes, key=str)]
    return replace(term, text=b.outlined(block([term]), b.tile(term.axes), also=words))


def _rows(b, scope, most=MOST_AXES - 1):
    return b.some(scope.tile_axes, 1, most)


def _whole_in(b, scope):
    wholes = [axis for axis in scope.axes if axis.kind == "whole"]
    return b.random.choice(wholes) if wholes else None


def _reduction(b, scope, depth):
    op = b.pick({"sum": 2, "max": 1, "min": 1})
    b.features.add(f"a whole {op}")
    axis = (b.chance(0.6) and _whole_in(b, scope)) or b.whole()
    if op != "sum":
        b.keep_filled(axis.size)
    return reduction(op, covering(b, scope, list(dict.fromkeys([*_rows(b, scope), axis])), depth), axis)


def _product(b, scope, depth):
    return product_along(b, scope, [b.whole() for _ in range(b.pick({1: 5, 2: 1}))], depth)


def _running(b, scope, depth):
    if not (axis := _whole_in(b, scope)):
        return _unary(b, scope, depth)
    axes, is_reversed = list(dict.fromkeys([*_rows(b, scope, 1), axis])), b.chance(0.3)
    term = covering(b, scope, axes, depth)
    b.keep_filled(axis.size)
    if b.chance(0.4):
        b.features.add("cumsum")
        return running_sum(term, axis, is_reversed)
    second = covering(b, scope, axes, 0) if b.chance(0.5) else None
    return scanned(b, axis, is_reversed, bounded(b, term), second)[-1]


def _arranged(b, scope, depth):
    """Sorts, `topk`, gathers and `at`. The result is reduced where its axis is none of the scope's."""
    axis = _whole_in(b, scope) or b.whole()
    b.keep_filled(axis.size)
    rows = [each for each in _rows(b, scope, 1) if each is not axis]
    term = covering(b, scope, [*rows, axis], depth)
    form, is_descending = b.random.choice(["sort", "argsort", "topk", "gather", "at", "argmax"]), b.chance(0.5)
    b.features.add(form)
    keys = covering(b, scope, [*rows, axis], 0) if form in ("argsort", "argmax") else term

    def order(run):
        values = keys.along(run, axis).detach()
        run.passes_order(values, axis.dim, keys.is_exact)
        return values.argsort(dim=axis.dim, descending=is_descending or form in ("topk", "argmax"), stable=True)

    named = f"{axis}, descending = true" if is_descending else axis
    match form:
        case "sort":
            result = gathered(f"{term}.sort({named})", term, axis, Term("", term.axes, order))
        case "argsort":
            result = gathered(f"{term}.gather({axis}, {keys}.argsort({named}))", term, axis, Term("", keys.axes, order))
        case "argmax":
            first = Term("", keys.axes - {axis}, lambda run: order(run).narrow(axis.dim, 0, 1))
            result = gathered(f"{term}.gather({axis}, {keys}.argmax({axis}))", term, axis, first)
        case "at":
            last = Term("", frozenset(), lambda run: torch.tensor(axis.size.of(run.sizes) - 1))
            result = gathered(f"{term}.at({axis}, {axis.size} - 1)", term, axis, last)
        case "gather":
            other = b.random.choice([axis, b.whole()])
            positions = looked_up(b, [*b.some(rows), other], axis.size).term
            result = gathered(f"{term}.gather({axis}, {positions} as usize)", term, axis, positions)
        case _:
            best = b.whole(Size(f"min({axis.size}, 2)", lambda at: min(axis.size.of(at), 2)))

            def greatest(run):
                ranks = Term("", frozenset(), lambda run: run[best.name])
                return gathered("", Term("", frozenset(), order), axis, ranks).value(run)

            result = gathered(f"{term}.topk({axis}, {best}).0", term, axis, Term("", frozenset([best]), greatest))
    for extra in sorted(result.axes - set(scope.axes), key=str):
        weighted = made("({} * {})", torch.mul, result, read(b, scope, [extra]))
        result = reduction("sum", weighted, extra)
    return result
