"""Runs a flat kernel symbolically, so that each of its writes becomes a formula. See Note [Graph form]."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra, carries
from tgc.dsl.autodiff.algebra import TRUE, Mask
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.formulas import Formulas, Held, carry, whole
from tgc.dsl.autodiff.graph import Kind, Recurrence, Value, Variable, loops_of
from tgc.dsl.autodiff.indices import Indices
from tgc.dsl.autodiff.loops import Headers
from tgc.dsl.autodiff.memory import Access, Index, Loop, Memory, added_term
from tgc.dsl.autodiff.mixes import Batch, Mix
from tgc.dsl.autodiff.rewriting import replaced
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Softmax, Tensor, Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

_MOST_UNROLLED = 4
"""A loop of so few turns is written out."""


@dataclass(frozen=True, slots=True)
class Keepable:
    """A costly `value` that the forward kernel has as `source`, just after a statement or just before it."""

    value: Value
    source: ir.Expr
    statement: ir.Stmt
    is_before: bool
    positions: dict[Variable, ir.Expr] | None
    """Where the source has each of the value's variables. None if no store can stand there."""
    is_guarded: bool


class Reader:
    """`initial` gives what a written tensor held before: another tensor, one number, or None if nothing.

    A read of one of the `parts`, which `narrow` made, counts as a read of its tensor.
    """

    def __init__(
        self, kernel: ir.ParFor, sizes: Sizes, initial: dict[Symbol, ir.Expr | None], parts: dict[Symbol, ir.View]
    ) -> None:
        self.indices = Indices(sizes.facts, kernel.span)
        self.memory = Memory(self.indices)
        self.formulas = Formulas(sizes, analysis.bound(kernel), self._load, self._special)
        self.headers = Headers(self.formulas, self.indices)
        self.keepable: list[Keepable] = []
        self._initial, self._parts = initial, parts
        self._mixes: dict[Symbol, Mix] = {}
        self._types: dict[Symbol, Tile] = {}
        self._guard: Mask = ()
        self._sequential: list[ir.Stmt] = []
        self._current: ir.Stmt = kernel
        self._is_unsafe = self._is_unrolled = False
        self._counters = {h.run if isinstance(h, ir.Segments) else h.symbol for h in kernel.over}
        for header in kernel.over:
            self._guard += self.headers.enter(header, kernel)
        self._body(kernel.body)

    def _body(self, body: ir.Body) -> None:
        for statement in body:
            self._current = statement
            try:
                self._statement(statement)
            except NoDerivative as error:
                raise error.at(statement.span) from None

    def _statement(self, node: ir.Stmt) -> None:
        formulas = self.formulas
        match node:
            case ir.Let(symbol, ir.Scan() as scan):
                formulas.values[symbol] = formulas.scan(scan, self._body)
            case ir.Let(_, ir.Atomic() as atomic):
                raise NoDerivative("a kernel that uses the result of `fetch_add`", atomic.span)
            case ir.Let(symbol, value) | ir.Assign(symbol, value):
                if isinstance(value.type, Tile):
                    self._types.setdefault(symbol, value.type)
                formulas.values[symbol] = formulas.of(value).called(symbol.name)
            case ir.Declare(symbol, Tile() as type):
                self._types[symbol], formulas.values[symbol] = type, algebra.const(0, type.elem)
            case ir.Store(access, value):
                op, term = added_term(node) or (None, value)
                self._write(access, algebra.neg(formulas.of(term)) if op == "-" else formulas.of(term), bool(op), None)
            case ir.Evaluate(ir.Atomic(op, access, value)):
                self._write(access, formulas.of(value), op == "add", None if op == "add" else f"`atomic_{op}`")
            case ir.Evaluate():
                pass
            case ir.If():
                self._branch(node)
            case ir.Unsafe(body):
                outer, self._is_unsafe = self._is_unsafe, True
                self._body(body)
                self._is_unsafe = outer
            case ir.Whole(axis, extent):
                formulas.axes[axis] = whole(Variable(axis.fresh(), Kind.WHOLE, formulas.sizes.resolved(extent)))
            case ir.Twin(axis, of):
                self._twin(axis, of)
            case ir.For() | ir.While():
                self._loop(node)
            case ir.NewSoftmax(symbol, type, scale):
                rate = formulas.of(scale) if scale else algebra.const(1, type.elem)
                self._mixes[symbol] = Mix(type.elem, formulas.variables(type.rows), len(self.headers.around), rate)
            case ir.SoftmaxAdd():
                self._take_in(node)
            case _:
                raise NoDerivative("this statement", node.span)

    def _twin(self, symbol: Symbol, of: Symbol) -> None:
        axis = self.formulas.axes[of]
        old = axis.variable
        if old.kind is Kind.FREE:
            raise NoDerivative("a twin of a free axis")
        if old.kind is Kind.WHOLE:
            new = Variable(symbol.fresh(), Kind.WHOLE, old.extent)
        else:
            root = old.of or old
            taken = {each.variable for each in self.formulas.axes.values()}
            new = next(twin for at in range(len(taken) + 1) if (twin := root.twin(at, symbol)) not in taken)
        moved = {algebra.index(old): algebra.index(new)}
        position, *valid = (replaced(each, moved) for each in (axis.position, *axis.valid))
        self.formulas.axes[symbol] = replace(axis, variable=new, position=position, valid=tuple(valid))

    def _branch(self, node: ir.If) -> None:
        formulas, guard = self.formulas, self._guard
        condition, before, ends = formulas.of(node.condition), formulas.values, []
        for body, holds in (node.then, condition), (node.otherwise, algebra.negation(condition)):
            formulas.values, self._guard = dict(before), algebra.conjuncts(*guard, holds)
            self._body(body)
            ends.append(formulas.values)
        formulas.values, self._guard = before, guard
        for symbol in analysis.carried(node):
            if isinstance(then := ends[0].get(symbol), Value) and isinstance(otherwise := ends[1][symbol], Value):
                before[symbol] = algebra.select(condition, then, otherwise).called(symbol.name)

    # Memory

    def _load(self, tensor: ir.Var, index: Index, node: ir.Load) -> Value:
        if (part := self._parts.get(tensor.symbol)) and node.fill is None:
            assert isinstance(part.tensor, ir.Var) and part.start
            start = self.formulas.position(part.start)
            index = tuple(algebra.add(each, start) if at in part.dims else each for at, each in enumerate(index))
            return self._load(part.tensor, index, node)
        if tensor.symbol not in self._initial:
            return algebra.load(tensor, index)
        access = Access(tensor.symbol, index, tuple(self.headers.around), node.span)
        value = self.memory.read(access, self.initial(tensor, index))
        if node.fill is None:
            return value
        pairs = zip(index, self.formulas.sizes.shape(tensor.type), strict=True)
        return algebra.masked(self.indices.unproven(each for pair in pairs for each in algebra.within(*pair)), value)

    def initial(self, tensor: ir.Var, index: Index) -> Value:
        match self._initial[tensor.symbol]:
            case ir.Var(type=Tensor()) as old:
                return algebra.load(old, index)
            case ir.Expr() as fill:
                return self.formulas.of(fill)
        return algebra.const(0, tensor.elem)

    def _write(self, place: ir.Access, value: Value, adds: bool, flaw: str | None) -> None:
        index = tuple(self.formulas.position(subscript.value) for subscript in place.subscripts)
        valid = (each for axis in sorted(place.axes) for each in self.formulas.axes[axis].valid)
        in_runs = (each for axis in sorted(self.formulas.variables(place.axes)) for each in algebra.in_run(axis))
        guard = algebra.conjuncts(*self._guard, *valid, *in_runs)
        write = Access(analysis.tensor_of(place), index, tuple(self.headers.around), place.span, value, guard, adds)
        if self._is_unsafe:
            flaw = "an `unsafe` write"
        elif any(not each.axes <= write.axes for each in (value, *guard)):
            flaw = "a write that depends on where a free tile lies"
        self.memory.accesses.append(replace(write, flaw=flaw))

    # Softmax

    def _take_in(self, node: ir.SoftmaxAdd) -> None:
        formulas, mix = self.formulas, self._mixes[node.symbol]
        axis = formulas.axes[node.axis]
        scores = formulas.of(node.scores)
        values, only, factor = (formulas.of(each) if each else None for each in (node.values, node.only, node.factor))
        inner = self.headers.around[mix.depth :]
        loops = frozenset(loop.variable for loop in inner if not loop.at_once or loop.variable is axis.variable)
        mask = algebra.conjuncts(*self._guard, *axis.valid, only or TRUE)
        self._mixes[node.symbol] = mix.with_batch(Batch(axis.variable, loops, mask, scores, values, factor))

    def _special(self, node: ir.Expr) -> Value:
        if not isinstance(node, ir.SoftmaxRead) or not isinstance(node.of, ir.Var):
            raise NoDerivative("this expression", node.span)
        symbol = node.of.symbol
        if any(symbol in analysis.carried(loop) for loop in self._sequential):
            raise NoDerivative("a `Softmax` that is read in a loop that adds to it", node.span)
        if not self._sequential:
            self._offer_statistics(node, self._current)
        return self._mixes[symbol].read(node.query)

    def _offer_statistics(self, node: ir.SoftmaxRead, statement: ir.Stmt) -> None:
        assert isinstance(node.of, ir.Var) and isinstance(node.of.type, Softmax)
        symbol, type, span = node.of.symbol, node.of.type, node.span
        mix = self._mixes[symbol]
        queries: tuple[ir.SoftmaxQuery, ...] = "max", "total", "logsumexp"
        top, total, lse = (build.softmax_read(query, symbol, type, span) for query in queries)
        zero = build.zero(mix.elem, span)
        logarithm = ir.Apply("log2", (total,), type=total.type, span=span)
        log_total = ir.Select(build.binary(total, ">", zero), logarithm, zero, type=total.type, span=span)
        sources = {mix.top(): top, mix.log_total(): log_total, mix.logsumexp(): lse, mix.read("total"): total}
        if node.query == "mean":
            sources[mix.mean()] = node
        for value, source in sources.items():
            self._offer(value, source, statement, is_before=True)

    # Loops

    def _loop(self, node: ir.For | ir.While) -> None:
        formulas, around, guard = self.formulas, self.headers.around, self._guard
        symbols = [symbol for symbol in analysis.carried(node) if symbol in formulas.values]
        depth, axes, nest = len(around), dict(formulas.axes), (*self._sequential[-1:], node)
        if isinstance(node, ir.For) and _literal_turns(node) is not None and all(map(_is_short, nest)):
            return self._unrolled(node)
        for read in () if self._sequential else ir.find(node, ir.SoftmaxRead):
            if isinstance(read.of, ir.Var) and read.of.symbol in self._mixes.keys() - analysis.carried(node):
                self._offer_statistics(read, node)
        turn = self._enter_while(node, symbols) if isinstance(node, ir.While) else self.headers.enter(node.over, node)
        self._guard = algebra.conjuncts(*guard, *turn)
        self._sequential.append(node)
        if len(around) == depth or around[-1].at_once:
            self._body(node.body)
        else:
            self._turns(node, symbols, algebra.all_of(turn))
        self._sequential.pop()
        del around[depth:]
        self._guard, formulas.axes = guard, axes
        for symbol in symbols:
            source = ir.Var(symbol, type=self._types[symbol], span=node.span)
            self._offer(self._value(symbol), source, node, is_before=False)

    def _value(self, symbol: Symbol) -> Value:
        value = self.formulas.values[symbol]
        assert isinstance(value, Value)
        return value

    def _unrolled(self, node: ir.For) -> None:
        over, outer = node.over, self._is_unrolled
        assert isinstance(over, ir.Range)
        numbers, self._is_unrolled = range(literal(over.start) or 0, literal(over.stop) or 0), True
        for number in reversed(numbers) if over.reverse else numbers:
            self.formulas.values[over.symbol] = algebra.const(number, over.stop.elem)
            self._body(node.body)
        self._is_unrolled = outer

    def _states(self, symbols: list[Symbol], run: Callable[[], None]) -> list[carries.State]:
        """What one turn does to these variables."""
        starts = [self._value(symbol) for symbol in symbols]
        loops = frozenset(loop.variable for loop in self.headers.around if loop.variable.kind is not Kind.FREE)
        held = []
        for symbol in symbols:
            axes = self.formulas.variables(self._types[symbol].axes)
            held.append(carry(symbol, self._types[symbol].elem, axes, loops | loops_of(axes)))
        self.formulas.values.update(zip(symbols, held, strict=True))
        run()
        return [carries.State(*parts) for parts in zip(held, starts, map(self._value, symbols), strict=True)]

    def _turns(self, node: ir.For | ir.While, symbols: list[Symbol], turn: Value) -> None:
        loop = self.headers.around[-1]
        states = self._states(symbols, lambda: self._body(node.body))
        states = [state._replace(step=algebra.select(turn, state.step, state.carry)) for state in states]
        reverse = isinstance(node, ir.For) and node.over.reverse
        before, after = carries.settle(states, loop.variable, reverse, turn)
        for value in (*before.values(), *after.values()):
            value.span = value.span or node.span
        self.formulas.values.update((symbol, after[state.carry]) for symbol, state in zip(symbols, states, strict=True))
        self._change(lambda value: replaced(value, before) if value.carries else value)
        self.memory.check_turns(loop)

    def _change(self, function: Callable[[Value], Value]) -> None:
        self.memory.change(function)
        for symbol, mix in self._mixes.items():
            self._mixes[symbol] = mix.changed(function)

    def _enter_while(self, node: ir.While, symbols: list[Symbol]) -> Mask:
        """One run counts the turns, and the loop is then a range."""
        formulas, accesses, mixes = self.formulas, len(self.memory.accesses), dict(self._mixes)
        values: dict[Symbol, Held] = dict(formulas.values)
        tests: list[Value] = []

        def run() -> None:
            tests.append(algebra.all_of([*self._guard, formulas.of(node.condition)]))
            self._body(node.body)

        self._sequential.append(node)
        states = carries.needed(self._states(symbols, run), tests[0])
        self._sequential.pop()
        if any(each.value is None for each in self.memory.accesses[accesses:]) or not states:
            raise NoDerivative("a `while` that reads what the kernel writes")
        formulas.values, self._mixes = values, mixes
        del self.memory.accesses[accesses:]
        held, starts, steps = (tuple(part) for part in zip(*states, strict=True))
        counter = Variable(Symbol("turn", node.span), Kind.COUNTER, None)
        until = Recurrence(counter, False, held, tests[0], starts, steps).node("until")
        counter = Variable(counter.symbol.fresh(), Kind.COUNTER, None, turns=until)
        self.headers.around.append(Loop(counter))
        return (algebra.binary("<", algebra.index(counter), until),)

    def _offer(self, value: Value, source: ir.Expr, statement: ir.Stmt, is_before: bool) -> None:
        formulas, span = self.formulas, statement.span
        places: dict[Variable, ir.Expr] = {}
        for symbol, axis in formulas.axes.items():
            if axis.position is algebra.index(axis.variable) and symbol in source.axes:
                places[axis.variable] = build.positions(symbol, span)
        fits = value.axes == formulas.variables(source.axes) and not self._is_unrolled and not self._sequential
        for symbol, held in formulas.values.items():
            if isinstance(held, Value) and held.op == "index" and symbol in self._counters and not held.axes:
                places[held.detail] = ir.Var(symbol, type=USIZE, span=span)
        fits &= {loop.variable for loop in self.headers.around} <= value.loops and value.variables <= places.keys()
        is_guarded = bool(self._guard) or any(axis.valid for axis in formulas.axes.values())
        self.keepable.append(Keepable(value, source, statement, is_before, places if fits else None, is_guarded))


def _is_short(loop: ir.Stmt) -> bool:
    """A window of 3 by 3 is not: each of its reads would be inverted apart from the others."""
    inner = [_literal_turns(each) or 1 for each in ir.find(loop, ir.For) if each is not loop]
    return (_literal_turns(loop) or 0) * max(inner, default=1) <= _MOST_UNROLLED


def _literal_turns(loop: ir.Stmt) -> int | None:
    if not isinstance(loop, ir.For) or not isinstance(over := loop.over, ir.Range) or over.step or over.inclusive:
        return None
    start, stop = literal(over.start), literal(over.stop)
    return None if start is None or stop is None else stop - start
