"""Writes a group of stores as one `par for`, with a loop for each fold and recurrence that they need."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra, tidying
from tgc.dsl.autodiff.algebra import Mask
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.fusion import Kernel
from tgc.dsl.autodiff.graph import (
    Kind,
    Recurrence,
    Value,
    Variable,
    Variables,
    contains,
    counters_of,
    label,
    loops_of,
    make,
    ordered,
)
from tgc.dsl.autodiff.indices import Indices
from tgc.dsl.autodiff.rewriting import named_variables, replaced
from tgc.dsl.autodiff.scopes import Scope, Speller
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.autodiff.supports import assuming, exact_bounds, support
from tgc.dsl.autodiff.workspace import COSTLY, Output
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE
from tgc.dsl.ir import build


class _Sum(NamedTuple):
    """`term` is to be combined into the variable `total`."""

    total: ir.Var
    op: str
    term: Value


def emit(
    kernel: Kernel,
    indices: Indices,
    sizes: Sizes,
    wanted: Mapping[Symbol, ir.Expr | None],
    unsized: Variables,
    rows: Variable | None,
) -> ir.ParFor:
    """`wanted` has the constant conditions under which some of the tensors are written.

    The tuner may choose the tile sizes of the `unsized` loops. `rows` stands in the left operand of each product.
    """
    if runs := kernel.outputs[0].runs:
        outputs = [replace(each, value=assuming(each.value, runs.inside)) for each in kernel.outputs]
        kernel = Kernel(outputs)
    return _Emitter(kernel, indices, sizes, wanted, unsized).par_for(rows)


class _Emitter:
    def __init__(
        self,
        kernel: Kernel,
        indices: Indices,
        sizes: Sizes,
        wanted: Mapping[Symbol, ir.Expr | None],
        unsized: Variables,
    ) -> None:
        self.kernel, self.wanted, self.unsized, self.span = kernel, wanted, unsized, indices.span
        self.spell, self.nodes, self.root = Speller(indices, sizes, self._control), kernel.nodes, Scope()
        self.bands: dict[Symbol, ir.Expr] = {}
        """By its axis, where a loop has anything to add."""
        self.runs: dict[Variable, Symbol] = {}
        """By its counter, each `run` that the kernel's header binds."""
        self.is_promised = False
        self.unfinished: list[Value] = []
        """The folds whose loops are being written."""

    def par_for(self, rows: Variable | None) -> ir.ParFor:
        kernel, root, tall = self.kernel, self.root, self.kernel.tall
        tiled = self._pointwise_wholes()
        places = [variable for each in kernel.outputs[0].index for variable in sorted(each.variables)]
        variables = [each for each in dict.fromkeys([*places, *sorted(kernel.loops)]) if each in kernel.loops | tiled]
        self.spell.rows = rows
        outputs = [each for each in kernel.outputs if not each.sweep]
        has_rows = any(axis.kind is Kind.WHOLE and axis not in tiled for node in self.nodes for axis in node.axes)
        is_plain = not any(each.sweep or each.serial for each in kernel.outputs)
        walked = tall[0] if len(tall) == 1 and is_plain and (has_rows or tall[0].kind is Kind.COUNTER) else None
        headers = [header for each in variables if each.extent for header in self._headers(each, each is walked)]
        if walked:
            self._by_strips(walked, outputs)
        else:
            for sweep in dict.fromkeys(each.sweep for each in kernel.outputs if each.sweep):
                self.spell.value(sweep, root)
            self._stores(outputs, sorted(each for each in kernel.loops if not each.extent), root)
        once = ir.Range(Symbol("_", self.span), build.usize(0, self.span), build.usize(1, self.span), span=self.span)
        loop = ir.ParFor(tuple(headers) or (once,), tuple(root.body), self.is_promised, span=self.span)
        return tidying.tidied(tidying.with_bands(loop, self.bands), self.spell.named)

    def _pointwise_wholes(self) -> frozenset[Variable]:
        """The whole axes that may as well be cut into tiles."""
        if any(node.op in ("dot", "recur") for node in self.nodes):
            return frozenset()
        bare = [{each.detail for each in output.index if each.op == "index"} for output in self.kernel.outputs]
        needed = {variable for node in self.nodes for variable in named_variables(node)}
        wholes = {axis for node in self.nodes for axis in node.axes if axis.kind is Kind.WHOLE}
        return frozenset() if wholes & needed else frozenset(wholes.intersection(*bare))

    def _headers(self, variable: Variable, is_walked: bool) -> Iterator[ir.Header]:
        runs, span, bound = self.kernel.outputs[0].runs, self.span, self.root.bound
        if runs and variable in (runs.run, runs.axis):
            if variable not in bound:
                bound |= {each: each.symbol.fresh() for each in (runs.run, runs.axis)}
                assert runs.axis.extent and runs.run.extent
                yield ir.Segments(
                    bound[runs.axis], runs.axis.extent, bound[runs.run], runs.run.extent, runs.offsets, span=span
                )
            return
        in_runs = [each for node in self.nodes for each in sorted(node.loops) if each.within]
        if axis := next(
            (each for each in in_runs if variable in loops_of([each]) and each in self.kernel.loops), None
        ) or next((each for each in in_runs if variable in counters_of([each])), None):
            yield from self._run_header(axis)
            return
        strip = self.kernel.strips.get(variable)
        bound[variable] = variable.symbol.fresh("strip" if is_walked else variable.symbol.name)
        if strip and variable.extent:
            yield ir.Tiles(bound[variable], variable.extent, strip, span=span)
        else:
            yield self._header(variable, bound[variable], None, None, self.root)

    def _run_header(self, axis: Variable) -> Iterator[ir.Header]:
        """`segments` if the tiles of `axis` are parallel, and else `runs`."""
        assert axis.within and axis.extent and axis.within.counter.extent
        (counter, offsets), span, bound = axis.within, self.span, self.root.bound
        if counter in bound:
            return
        number, count = bound.setdefault(counter, counter.symbol.fresh()), axis.within.counter.extent
        if axis in self.kernel.loops:
            bound[axis] = axis.symbol.fresh()
            yield ir.Segments(bound[axis], axis.extent, number, count, offsets, size=axis.size, span=span)
        else:
            run, ends = (
                self.runs.setdefault(counter, Symbol("run", span)),
                (build.usize(end, span) for end in (dim(0), count)),
            )
            yield ir.Runs(number, next(ends), next(ends), run=run, extent=axis.extent, offsets=offsets, span=span)

    def _header(
        self, variable: Variable, symbol: Symbol, lo: Value | None, hi: Value | None, scope: Scope
    ) -> ir.Range | ir.Tiles:
        if variable.kind is not Kind.COUNTER:
            assert variable.extent
            run = variable.within and self.runs.get(variable.within.counter)
            if variable.within and not run:
                lo, hi = algebra.run_ends(variable.within.offsets, algebra.index(variable.within.counter))
            first, stop = (self.spell.value(end, scope) if end else None for end in (lo, hi))
            size = None if variable in self.unsized else variable.size
            return ir.Tiles(symbol, variable.extent, size, first, stop, parent=run, span=self.span)
        start, end = algebra.size(0), algebra.size(variable.extent) if variable.extent else hi or variable.turns
        assert end
        start = algebra.apply("max", lo, start) if lo else start
        end = algebra.apply("min", hi, end) if hi and hi is not end else end
        return ir.Range(symbol, self.spell.value(start, scope), self.spell.value(end, scope), span=self.span)

    # Stores

    def _by_strips(self, variable: Variable, outputs: list[Output]) -> None:
        """A program walks its strip of rows, and adds their shares in registers."""
        root, strip = self.root, self.root.bound[variable]
        shares = [each for each in outputs if variable in dict(each.strips)]
        sums = [
            _Sum(self._total(each.tensor.symbol.name.removesuffix("s"), "sum", each.value, root), "sum", each.value)
            for each in shares
        ]
        inside = Scope(root, {variable: variable.symbol.fresh()})
        header = self._along_strip(variable, strip, inside)
        self._stores([each for each in outputs if each not in shares], [], inside)
        self._accumulate(sums, inside)
        root.body.append(ir.For(header, tuple(inside.body), span=self.span))
        for output, each in zip(shares, sums, strict=True):
            root.known[output.value] = each.total
            self._store(output, root)

    def _along_strip(self, variable: Variable, strip: Symbol, inside: Scope) -> ir.Range | ir.Tiles:
        assert variable.extent
        span, symbol = self.span, inside.bound[variable]
        if variable.kind is not Kind.COUNTER:
            return ir.Tiles(symbol, variable.extent, parent=strip, span=span)
        start, turn = (
            ir.AxisQuery("start", strip, type=USIZE, span=span),
            ir.Var(Symbol("i", span), type=USIZE, span=span),
        )
        inside.body.append(ir.Let(symbol, build.binary(start, "+", turn), span=span))
        left = build.binary(build.usize(variable.extent, span), "-", start)
        turns = build.apply("min", left, build.usize(self.kernel.strips[variable], span))
        return ir.Range(turn.symbol, build.usize(0, span), turns, span=span)

    def _stores(self, outputs: list[Output], unbounded: list[Variable], scope: Scope) -> None:
        if unbounded:
            self._loop(unbounded[0], (), scope, lambda inside, _: self._stores(outputs, unbounded[1:], inside))
        for output in () if unbounded else outputs:
            self._serially(output, output.serial, scope)

    def _serially(self, output: Output, loops: tuple[Variable, ...], scope: Scope) -> None:
        def fill(inside: Scope, met: Mask) -> None:
            guard = tuple(each for each in output.guard if each not in met)
            self._serially(replace(output, guard=guard), loops[1:], inside)

        if loops:
            self._loop(loops[0], output.guard, scope, fill)
        else:
            self._store(output, scope)

    def _store(self, output: Output, scope: Scope) -> None:
        spell, span = self.spell, self.span
        value, access = spell.value(output.value, scope), spell.access(output.tensor, output.index, scope)
        statement: ir.Stmt = ir.Store(access, value, span=span)
        if output.atomic:
            statement = ir.Evaluate(ir.Atomic("add", access, value, type=build.unit(span).type, span=span), span=span)
        if output.unchecked:
            statement = ir.Unsafe((statement,), span=span)
        guard = spell.value(algebra.all_of(output.guard), scope) if output.guard else None
        for condition in filter(None, [guard, self.wanted.get(output.tensor.symbol)]):
            statement = ir.If(condition, (statement,), span=span)
        scope.body.append(statement)

    # Loops and branches

    def _control(self, node: Value, scope: Scope) -> ir.Expr | None:
        match node.op:
            case "fold":
                return self._folds(node, scope)
            case "recur" | "until":
                return self._recurrence(node, scope)
            case "final":
                states = self.spell.value(node.args[0], scope)
                assert isinstance(states, ir.Tuple)
                return states.items[node.detail]  # type: ignore[no-any-return]
            case "before" | "carry" | "pin":
                raise NoDerivative("loops that carry states in this way", node.span)
            case "select" if (
                not node.args[0].axes and algebra.is_zero(node.args[2]) and self._has_loop(node.args[1], scope)
            ):
                total = self._total(label(node), "sum", node, scope)
                self._accumulate([_Sum(total, "sum", node)], scope)
                return total
        return None

    def _has_loop(self, node: Value, scope: Scope) -> bool:
        return node.elem is not algebra.TRUE.elem and any(
            e.op == "fold" for e in ordered([node], lambda e: not scope.find(e))
        )

    def _total(self, name: str, op: str, like: Value, scope: Scope) -> ir.Var:
        start = self.spell.value(algebra.identity(op, like.elem), scope)
        return self.spell.let(
            name, build.broadcast(start, self.spell.tile(like.elem, like.axes, scope).axes), scope, True
        )

    def _folds(self, node: Value, scope: Scope) -> ir.Expr:
        """Computes with it each other fold that can share its loop."""
        group, where = [node], set(support(node.args[0], node.detail[0]))
        for other in self.nodes:
            if (
                other.op == "fold"
                and other.detail[1] is node.detail[1]
                and other not in group
                and not scope.find(other)
            ):
                is_alike = (other.loops, other.carries, other.args[1:]) == (node.loops, node.carries, node.args[1:])
                is_alike = is_alike and set(support(other.args[0], other.detail[0])) == where
                if is_alike and other not in ordered(group) and {*group, *self.unfinished}.isdisjoint(ordered([other])):
                    group.append(other)
        totals = [self._total(label(each), each.detail[0], each, scope) for each in group]
        self.unfinished += group
        self._sum_over([_Sum(total, each.detail[0], each) for total, each in zip(totals, group, strict=True)], scope)
        del self.unfinished[-len(group) :]
        scope.known.update(zip(group, totals, strict=True))
        return totals[0]

    def _sum_over(self, folds: list[_Sum], scope: Scope) -> None:
        first, *others = (support(each.term.args[0], each.op) for each in folds)
        mask = tuple(each for each in first if all(each in other for other in others))
        variable, turns = folds[0].term.detail[1], folds[0].term.args[1:]
        mask = algebra.conjuncts(
            *mask, *(algebra.binary("<", make("index", turns, variable, end.elem), end) for end in turns)
        )

        def fill(inside: Scope, met: Mask) -> None:
            self._accumulate([each._replace(term=assuming(each.term.args[0], met)) for each in folds], inside)

        self._loop(variable, mask, scope, fill)

    def _loop(
        self, variable: Variable, mask: Mask, scope: Scope, fill: Callable[[Scope, Mask], None], reverse: bool = False
    ) -> None:
        """It may skip the turns in which `mask` holds nowhere. `fill` is told which conditions hold in the others."""
        lo, hi, met = exact_bounds(variable, mask)
        symbol = variable.symbol.fresh()
        header = replace(self._header(variable, symbol, lo, hi, scope), reverse=reverse)
        inside = Scope(scope, {variable: symbol})
        banded = [each for each in mask if each not in met and variable in each.axes and _is_positional(each)]
        if banded and variable.kind is Kind.FREE:
            self.bands[symbol] = self.spell.value(algebra.all_of(banded), inside)
        fill(inside, met)
        scope.body.append(ir.For(header, tuple(inside.body), any_tile_size=variable in self.unsized, span=self.span))

    def _accumulate(self, sums: list[_Sum], scope: Scope) -> None:
        groups: dict[object, list[_Sum]] = {}
        for each in (part for whole in sums for part in _parts(whole)):
            term = each.term
            is_here = not scope.find(term) and scope.home(term) is scope
            if term.op == "fold" and term.detail[0] == each.op and is_here:
                groups.setdefault((term.detail[1], term.args[1:]), []).append(each)
            elif (
                term.op == "select"
                and term.args[2] is algebra.identity(each.op, term.elem)
                and self._may_skip(term, scope)
            ):
                groups.setdefault(term.args[0], []).append(each)
            else:
                groups[len(groups)] = [each]
        for key, group in groups.items():
            if isinstance(key, tuple):
                self._sum_over(group, scope)
            elif isinstance(key, Value):
                self._skippable(key, group, scope)
            else:
                self._update(group[0], scope)

    def _may_skip(self, select: Value, scope: Scope) -> bool:
        """Only the kernel's own tiles: a loop inside it may have taken one of their variables."""
        axes, parallel = select.args[0].axes, self.kernel.loops.difference(*(s.bound for s in scope.chain()[:-1]))
        return not axes or (axes <= parallel and self._has_loop(select.args[1], scope))

    def _skippable(self, condition: Value, sums: list[_Sum], scope: Scope) -> None:
        inside, test = Scope(scope, is_branch=True), condition
        for axis in sorted(condition.axes):
            test, self.is_promised = algebra.reduction("any", test, axis), True
        spelt = self.spell.value(test, scope)
        if condition.axes:
            for each in sums:
                self._update(each, inside)
        else:
            self._accumulate([each._replace(term=each.term.args[1]) for each in sums], inside)
        scope.body.append(ir.If(spelt, tuple(inside.body), span=self.span))

    def _update(self, each: _Sum, scope: Scope) -> None:
        is_negative = each.op == "sum" and each.term.op == "neg"
        term = self.spell.value(each.term.args[0] if is_negative else each.term, scope)
        operators: dict[str, ir.BinaryOp] = {"sum": "-" if is_negative else "+", "any": "|", "all": "&"}
        value = (
            build.binary(each.total, operators[each.op], term)
            if each.op in operators
            else build.apply(each.op, each.total, term)
        )
        scope.body.append(ir.Assign(each.total.symbol, value, span=self.span))

    def _recurrence(self, node: Value, scope: Scope) -> ir.Expr:
        parts, spell, span = Recurrence.of(node), self.spell, self.span
        states = []
        for held, start in zip(parts.carries, parts.starts, strict=True):
            first = build.broadcast(spell.value(start, scope), spell.tile(held.elem, held.axes, scope).axes)
            states.append(spell.let(held.detail.symbol.name, first, scope, mutable=True))

        def advance(inside: Scope, targets: list[ir.Var], steps: list[Value]) -> None:
            inside.bound |= {
                held.detail.symbol: state.symbol for held, state in zip(parts.carries, states, strict=True)
            }
            inside.known.update(zip(parts.carries, states, strict=True))
            values = [spell.value(step, inside) for step in steps]
            terms = (inside.find(arg) for step in steps if step.op == "+" for arg in step.args if arg.op == "dot")
            spell.named -= {value.symbol for value in (*values, *terms) if isinstance(value, ir.Var)}
            values = [spell.let("previous", value, inside) if value in states else value for value in values]
            inside.body += (
                ir.Assign(each.symbol, value, span=span) for each, value in zip(targets, values, strict=True)
            )

        def fill(inside: Scope, met: Mask) -> None:
            inside.known |= {
                make("before", (node,), at, each.elem): states[at] for at, each in enumerate(parts.carries)
            }
            self._stores([each for each in self.kernel.outputs if each.sweep is node], [], inside)
            advance(inside, states, [assuming(step, met) for step in parts.steps])

        if node.op == "recur":
            self._loop(parts.variable, algebra.conjuncts(parts.guard), scope, fill, parts.reverse)
            return build.tuple_of(states, span)
        tests = (dict(zip(parts.carries, values, strict=True)) for values in (parts.starts, parts.steps))
        at_first, again = (replaced(parts.guard, values) for values in tests)
        going = spell.let("going", spell.value(at_first, scope), scope, mutable=True)
        turns = spell.let("turns", build.usize(0, span), scope, mutable=True)
        inside = Scope(scope)
        advance(inside, [going, *states], [again, *parts.steps])
        inside.body.append(ir.Assign(turns.symbol, build.binary(turns, "+", build.usize(1, span)), span=span))
        scope.body.append(ir.While(going, tuple(inside.body), span=span))
        return turns


def _parts(whole: _Sum) -> list[_Sum]:
    """The terms of a sum, where each is better added on its own."""
    term = whole.term
    if whole.op != "sum" or term.op != "+" or not any(arg.op in ("+", "dot", "fold", "select") for arg in term.args):
        return [whole]
    return [part for arg in term.args for part in _parts(whole._replace(term=arg))]


def _is_positional(condition: Value) -> bool:
    return all(axis.is_loop for axis in condition.axes) and not contains(condition, *COSTLY, "carry")
