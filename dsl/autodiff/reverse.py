"""Reverse-mode differentiation of graph values.

The gradient of a value is a formula in that value's own variables. On its way to an operand, it is summed over the
axes and loops that the operand lacks. Conditions travel beside it as a mask, and are applied as late as they can be,
so that an arm that was not taken adds 0 whatever its slope.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from tgc.dsl.autodiff import algebra, scans, slopes
from tgc.dsl.autodiff.activity import Activity, is_float
from tgc.dsl.autodiff.algebra import FALSE, Mask, add, binary, cast, masked
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.formulas import carry, renamed
from tgc.dsl.autodiff.graph import Recurrence, Value, Variables, label, make, ordered
from tgc.dsl.autodiff.rewriting import replaced, swapped
from tgc.dsl.core.elements import FP8, Prim, acc, possible


class Term(NamedTuple):
    """`value` where `mask` holds, and 0 elsewhere."""

    value: Value
    mask: Mask = ()

    def applied(self) -> Value:
        return masked(self.mask, self.value)


class Flow(NamedTuple):
    """A term for the gradient of `target`, at each position of these axes and each turn of these loops."""

    target: Value
    term: Term
    axes: Variables
    loops: Variables


def gradients(seeds: list[Flow], is_active: Activity) -> dict[Value, Term]:
    """The gradient of each active `load`."""
    sweep = _Sweep(is_active, lambda _: True)
    sweep.run(seeds)
    return sweep.leaves


class _Sweep:
    def __init__(self, is_active: Activity, is_inside: Callable[[Value], bool]) -> None:
        self.is_active, self.is_inside = is_active, is_inside
        self.leaves: dict[Value, Term] = {}
        self.escaped: list[Flow] = []
        """What has reached values that are not inside."""
        self._terms: dict[Value, list[Term]] = defaultdict(list)
        self._parts: dict[Value, dict[tuple[str, int], Value]] = defaultdict(dict)
        """For a recurrence or a scan, the gradients of what is taken from it."""

    def run(self, seeds: list[Flow]) -> None:
        for seed in seeds:
            self.send(seed)
        nodes = ordered((seed.target for seed in seeds), lambda node: self.is_active(node) and self.is_inside(node))
        for node in reversed(nodes):
            if node in self._parts:
                flows = self._recurrence(node) if node.op == "recur" else self._scan(node)
            elif node in self._terms:
                flows = self._operands(node, _merged(self._terms.pop(node), node))
            else:
                continue
            for flow in flows:
                self.send(flow)

    def send(self, flow: Flow) -> None:
        target, (value, mask), axes, loops = flow
        while value.op == "select" and any(map(algebra.is_zero, value.args[1:])):
            test, then, otherwise = value.args
            value, mask = (
                (otherwise, (*mask, algebra.negation(test))) if algebra.is_zero(then) else (then, (*mask, test))
            )
        mask = algebra.conjuncts(*mask)
        if not self.is_active(target) or algebra.is_zero(value) or FALSE in mask:
            return
        if not self.is_inside(target):
            self.escaped.append(flow)
            return
        self._terms[target].append(Term(*algebra.closed("sum", value, axes - target.axes, loops - target.loops, mask)))

    def _operands(self, node: Value, term: Term) -> Iterator[Flow]:
        gradient, mask = term

        def to(target: Value, value: Value, mask: Mask = mask) -> Flow:
            return Flow(target, Term(value, mask), node.axes | target.axes, node.loops)

        args = node.args
        if not is_float(node) or node.op == "bitcast":
            bits = next((each for each in reversed(ordered([node])) if each.op == "bitcast"), node)
            raise NoDerivative("a float that is computed from the bits of another", bits.span)
        match node.op:
            case "load" | "carry":
                self.leaves[node] = term
            case "before" | "final" | "item":
                self._parts[args[0]][node.op, node.detail] = term.applied()
            case "cast" | "broadcast" | "pin":
                yield to(args[0], cast(gradient, acc(args[0].elem)) if is_float(args[0]) else gradient)
            case "custom":
                yield to(args[1], gradient)
            case "select":
                yield to(args[1], gradient, (*mask, args[0]))
                yield to(args[2], gradient, (*mask, algebra.negation(args[0])))
            case "reduce" if node.detail[0] == "sum":
                yield to(args[0], gradient)
            case "reduce":
                yield to(args[0], algebra.mul(gradient, make("share", args, node.detail, gradient.elem)))
            case "fold" if node.detail[0] == "sum":
                yield Flow(args[0], term, node.axes, node.loops | {node.detail[1]} | args[0].loops)
            case "fold":
                yield from _extreme(node, term)
            case "dot":
                for own, other in args, args[::-1]:
                    if self.is_active(own):
                        yield Flow(own, _product(node, own, other, term), own.axes, node.loops)
            case _ if slopes.is_elementwise(node):
                yield from (
                    to(arg, slopes.slope(node, at, gradient)) for at, arg in enumerate(args) if self.is_active(arg)
                )
            case _:
                yield Flow(args[0], _moved(node, term), args[0].axes, node.loops)

    def _inner(self, parts: Recurrence, seeds: list[Flow]) -> "_Sweep":
        symbols = {each.detail.symbol for each in parts.carries}
        inner = _Sweep(self.is_active, lambda node: not symbols.isdisjoint(node.carries))
        inner.run(seeds)
        return inner

    def _recurrence(self, node: Value) -> Iterator[Flow]:
        """The gradients of the states are a recurrence too, which runs the other way."""
        parts, given = Recurrence.of(node), self._parts.pop(node)
        if any(
            not is_float(each) and self.is_active(step) for each, step in zip(parts.carries, parts.steps, strict=True)
        ):
            raise NoDerivative("a loop that carries the bits of a float", node.span)
        floats = [at for at, each in enumerate(parts.carries) if is_float(each)]
        states = [parts.carries[at] for at in floats]
        held = [carry(s.detail.symbol.fresh(f"d_{s.detail.symbol.name}"), acc(s.elem), s.axes, s.loops) for s in states]
        inner = self._inner(
            parts, [Flow(parts.steps[at], Term(h), h.axes, h.loops) for at, h in zip(floats, held, strict=True)]
        )
        known = {each: make("before", (node,), at, each.elem) for at, each in enumerate(parts.carries)}
        starts, steps = [], []
        for at, state, own in zip(floats, states, held, strict=True):
            zero = algebra.const(0, own.elem)
            through = replaced(inner.leaves[state].applied(), known) if state in inner.leaves else zero
            starts.append(given.get(("final", at), zero))
            steps.append(add(through, given.get(("before", at), zero)))
        back = Recurrence(parts.variable, not parts.reverse, tuple(held), parts.guard, tuple(starts), tuple(steps))
        for at, own in enumerate(held):
            name = own.detail.symbol.name
            known[own], first = (
                make(op, (back.node("recur"),), at, own.elem).called(name) for op in ("before", "final")
            )
            known[own].span = known[parts.carries[floats[at]]].span
            yield Flow(parts.starts[floats[at]], Term(first), own.axes, own.loops - {parts.variable})
        reads = [Flow(load, term, load.axes, load.loops) for load, term in inner.leaves.items() if load.op == "load"]
        for target, (value, mask), axes, loops in (*inner.escaped, *reads):
            term = Term(replaced(value, known), tuple(replaced(each, known) for each in mask))
            if target.op == "load" and inner.is_inside(target):
                self._read_at_a_state(Flow(replaced(target, known), term, axes, loops))
            else:
                yield Flow(target, term, axes, loops)

    def _read_at_a_state(self, flow: Flow) -> None:
        """Its index depends on the recurrence, so the sweep has passed it already."""
        value, mask = algebra.closed(
            "sum", flow.term.value, frozenset(), flow.loops - flow.target.loops, flow.term.mask
        )
        earlier = [self.leaves[flow.target]] if flow.target in self.leaves else []
        self.leaves[flow.target] = _merged([*earlier, Term(value, mask)], flow.target)

    def _scan(self, node: Value) -> Iterator[Flow]:
        parts = Recurrence.of(node)

        def slopes_of(step: Value) -> dict[Value, Value]:
            inner = self._inner(parts, [Flow(step, Term(algebra.const(1, acc(step.elem))), frozenset(), frozenset())])
            return {argument: term.applied() for argument, term in inner.leaves.items()}

        given = {at: gradient for (_, at), gradient in self._parts.pop(node).items()}
        for operand, gradient in scans.operand_gradients(parts, given, slopes_of):
            yield Flow(operand, Term(gradient), operand.axes, node.loops)


def _merged(terms: list[Term], node: Value) -> Term:
    """The sum. Conditions that all its terms have stay a mask, as does the union of the others."""
    common = tuple(each for each in terms[0].mask if all(each in term.mask for term in terms))
    groups: dict[Mask, Value] = {}
    for value, mask in terms:
        rest = tuple(each for each in mask if each not in common)
        groups[rest] = add(groups[rest], value) if rest in groups else value
    if len(groups) == 2 and algebra.are_opposite(*(tests := [algebra.all_of(rest) for rest in groups])):
        groups = {(): algebra.select(tests[0], *groups.values())}
    total = reduce(add, (masked(rest, value) if rest else value for rest, value in groups.items()))
    if () not in groups and node.op != "load":
        common += algebra.conjuncts(reduce(lambda a, b: binary("|", a, b), map(algebra.all_of, groups)))
    if total.op not in ("load", "cast") and total.args:
        total.hint = total.hint or f"d_{label(node)}"
        total.called(node.name and f"d_{node.name}")
    return Term(total, common)


def _product(node: Value, own: Value, other: Value, term: Term) -> Term:
    """The gradient of one operand of a `dot`, from operands of the type that the forward one has."""
    over = other.axes - own.axes
    elem = algebra.FP8_HOLDER if possible(other.elem) & FP8 else other.elem
    inside = [each for each in term.mask if each.axes & over]
    rest, factor = algebra.factored(term.value)
    shared = [each for each in inside if each.axes <= other.axes]
    left, right = cast(masked(inside, rest), elem), masked(shared, cast(other, elem))
    if not over:
        left, right = masked(inside, rest), cast(other, rest.elem)
    product = algebra.dot(left, right, over, node.detail[1])
    return Term(algebra.mul(product, factor), tuple(each for each in term.mask if each not in inside))


def _extreme(node: Value, term: Term) -> Iterator[Flow]:
    """The elements that tie for the `max` or `min` of a loop share its gradient, wherever the tiles are cut."""
    op = node.detail[0]
    found = [
        (target, target if _is_exact(target) else make("pin", (target,), None, target.elem), axes, loops, mask)
        for target, axes, loops, mask in _candidates(op, node, frozenset(), frozenset(), ())
    ]

    def over_all(how: str, value: Callable[[Value], Value]) -> Value:
        totals = (algebra.closed(how, value(same), axes, loops, mask) for _, same, axes, loops, mask in found)
        return reduce(lambda a, b: algebra.join(how, a, b), (masked(rest, total, how) for total, rest in totals))

    top = over_all(op, lambda same: same).called(node.name)
    ties = over_all("sum", lambda same: cast(binary("==", same, top), term.value.elem)).called("ties")
    for target, same, axes, loops, mask in found:
        share = Term(binary("/", term.value, ties), (*term.mask, *mask, binary("==", same, top)))
        yield Flow(target, share, node.axes | axes, node.loops | loops)


def _candidates(
    op: str, node: Value, axes: Variables, loops: Variables, mask: Mask
) -> Iterator[tuple[Value, Variables, Variables, Mask]]:
    if node.op == "fold" and node.detail[0] == op and node.detail[1] not in loops:
        yield from _candidates(op, node.args[0], axes, loops | {node.detail[1]}, mask)
    elif node.op == "reduce" and node.detail[0] == op and node.detail[1] not in axes:
        yield from _candidates(op, node.args[0], axes | {node.detail[1]}, loops, mask)
    elif node.op == "select" and node.args[2] is algebra.identity(op, node.elem):
        yield from _candidates(op, node.args[1], axes, loops, algebra.conjuncts(*mask, node.args[0]))
    elif not algebra.axes_among(node.loops & loops) <= node.axes:
        if node.op != "apply" or node.detail != op:
            raise NoDerivative(f"this way of taking a `{op}` in a loop", node.span)
        for arg in node.args:
            yield from _candidates(op, arg, axes, loops, mask)
    else:
        yield node, axes, loops, mask


def _is_exact(value: Value) -> bool:
    """Whether each kernel that computes it gets the same bits."""
    moves = value.op in ("cast", "neg", "broadcast") or (value.op == "apply" and value.detail in ("abs", "max", "min"))
    if value.op == "select":
        tested = ordered(value.args[:1], lambda each: each.op != "load")
        return all(map(_is_exact, value.args[1:])) and all(_is_exact(each) for each in tested if is_float(each))
    if value.op in ("+", "-", "*"):
        return all(_is_exact(arg) and arg.op not in ("+", "-", "*") for arg in value.args)
    return value.op in ("load", "const", "host", "limit") or (moves and all(map(_is_exact, value.args)))


def _moved(node: Value, term: Term) -> Term:
    """For the operations that only add up or rearrange their first operand."""
    gradient = algebra.broadcast(term.applied(), node.axes)
    match node.op:
        case "cumsum":
            return Term(make("cumsum", (gradient,), (node.detail[0], not node.detail[1]), gradient.elem))
        case "rename":
            return Term(renamed(gradient, node.detail[1], node.detail[0]))
        case "at":
            return Term(term.value, (*term.mask, binary("==", algebra.index(node.detail), node.args[1])))
        case "gather":
            return Term(_scattered(node, gradient))
    raise NoDerivative("this operation", node.span)


def _scattered(node: Value, gradient: Value) -> Value:
    (source, positions), axis = node.args, node.detail
    if positions.op == "argsort" and positions.detail[:2] == (axis, axis):
        # The inverse of a permutation is its `argsort`.
        inverse = make("argsort", (positions,), (positions.detail[1], axis, None), Prim.USIZE)
        if node.axes - {positions.detail[1]} <= source.axes:
            return make("gather", (gradient, inverse), positions.detail[1], gradient.elem)
    summed = positions.axes - (source.axes - {axis})
    if axis in positions.axes:
        other = axis.copy()
        # The state of a loop has its own axes alone.
        gradient, positions = ((renamed if v.carries else swapped)(v, axis, other) for v in (gradient, positions))
        summed = summed - {axis} | {other}
    hits = masked([binary("==", positions, algebra.index(axis))], gradient)
    return algebra.closed("sum", hits, summed, frozenset())[0]
