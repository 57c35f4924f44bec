"""Follows partial values through one kernel, and reports where a tile size would show. See Note [Partial values].

Each axis is reported once, since one change mends all that it causes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.flatten.jumps import JumpState
from tgc.dsl.ir import analysis
from tgc.dsl.safety import errors, softmax
from tgc.dsl.safety.accesses import Use, uses
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.partials import (
    Complete,
    Escapes,
    Merge,
    Partial,
    Running,
    Value,
    axes_of,
    joined,
    merged,
    reduced,
    require_complete,
    scaled,
)
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

_MERGES = {merge.value: merge for merge in Merge} | {"add": Merge.SUM, "+": Merge.SUM, "|": Merge.ANY, "&": Merge.ALL}


def check_tile_size(kernel: ir.ParFor, axes: Axes) -> list[Diagnostic]:
    check = _Check(kernel, axes)
    check.repeated_updates(kernel)
    return check.found


def partial_sums(kernel: ir.ParFor) -> dict[int, Partial | Running]:
    """By its `id`, each expression that is a partial sum over a free axis, or a running total of such sums."""
    return _Promised(kernel, Axes(kernel, promises=False)).sums | _Check(kernel, Axes(kernel)).sums


class _Check:
    def __init__(self, kernel: ir.ParFor, axes: Axes) -> None:
        self.axes = axes
        self.promises = [loop.span for loop in ir.find(kernel.body, ir.For) if loop.any_tile_size]
        """Where the promised loops are written. Flattening may move a part of a header before its loop."""
        self.found: list[Diagnostic] = []
        # A helper that is checked alone may add to a `Softmax` that it does not make.
        self.variables: dict[Symbol, Value] = {add.symbol: Complete.ZERO for add in ir.find(kernel, ir.SoftmaxAdd)}
        self.enclosing: list[Symbol] = []
        self._depths: dict[Symbol, int] = {}
        """For each `Softmax`, how many of `enclosing` lie around where it is made."""
        self.in_promise = False
        self.sums: dict[int, Partial | Running] = {}
        with self.loop(kernel.over, kernel.any_tile_size):
            self.body(kernel.body)

    @contextmanager
    def loop(self, headers: Iterable[ir.Header], promised: bool) -> Iterator[None]:
        outer = self.enclosing, self.in_promise
        self.in_promise |= promised
        for header in headers:
            self.enclosing = [*self.enclosing, header.symbol]
            for bound in ir.operands(header):
                self._complete(bound, "the bound of a loop")
        yield
        self.enclosing, self.in_promise = outer

    def body(self, body: ir.Body) -> None:
        for statement in body:
            with self._reporting(statement.span):
                self._statement(statement)

    def repeated_updates(self, kernel: ir.ParFor) -> None:
        """An `unsafe` write whose indices lack a free axis runs once for each tile, which a read there would show."""
        every = list(uses(kernel.body))
        for write in every:
            if write.action != "write" or not any(isinstance(scope, ir.Unsafe) for scope in write.scopes):
                continue
            for axis in sorted(self._around(kernel, write) - self.axes.checked(write.access.axes)):
                same = (use for use in every if use.tensor is write.tensor and use.action == "read")
                if any(axis in self._around(kernel, read) for read in same):
                    self._report({axis}, errors.updates_once_for_each_tile(write.access.span, axis))

    def _around(self, kernel: ir.ParFor, use: Use) -> frozenset[Symbol]:
        headers = [*kernel.over, *(scope.over for scope in use.scopes if isinstance(scope, ir.For))]
        return self.axes.checked(header.symbol for header in headers)

    def _statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, value, mutable):
                self.variables[symbol] = self._value(value)
                if not mutable and self.variables[symbol] is Complete.VALUE:
                    # That is the default, and each branch copies all that is listed.
                    del self.variables[symbol]
            case ir.Declare(symbol):
                self.variables[symbol] = Complete.ZERO
            case ir.Assign(symbol, value):
                self._assign(symbol, self._value(value), node.span)
            case ir.NewSoftmax(symbol):
                self.variables[symbol], self._depths[symbol] = Complete.ZERO, len(self.enclosing)
                for scale in ir.operands(node):
                    self._complete(scale, "the scale of a `Softmax`")
            case ir.SoftmaxAdd():
                self._add_to_softmax(node)
            case ir.Store(access, value):
                stored = self._value(value)
                self._written(access)
                require_complete(stored, "stored")
            case ir.Evaluate(value):
                self._value(value)
            case ir.Twin(_, of):
                self._asks_about_tile(of, "twin", node.span)
            case ir.Unsafe(body):
                self.body(body)
            case ir.If(condition, then, otherwise):
                self._complete(condition, "a condition")
                before = dict(self.variables)
                self.body(then)
                before, self.variables = self.variables, before
                self.body(otherwise)
                self._join(before)
            case ir.While(condition, body):
                self._repeat((ir.If(condition, body, span=node.span),))
            case ir.For(over, body):
                with self.loop([over], node.any_tile_size):
                    if self.axes.is_checked(over.symbol):
                        self._free_loop(over.symbol, body)
                    else:
                        self._repeat(body)

    def _add_to_softmax(self, node: ir.SoftmaxAdd) -> None:
        """It follows the rules of `mix += scores.sum(n)`."""
        for value in self._values(*ir.operands(node)):
            require_complete(value, "added to a `Softmax`")
        held, step = self._held(node.symbol), reduced(Complete.VALUE, Merge.SUM, self._alone(node.axis), node.span)
        around = self.axes.checked(self.enclosing[self._depths.get(node.symbol, 0) :])
        if isinstance(held, Running) and (repeating := around - self.axes.checked(axes_of(step))):
            self._report(repeating, softmax.added_for_each_tile(node, max(repeating)))
        else:
            self._assign(node.symbol, merged(Merge.SUM, held, step, node.span), node.span)

    def _join(self, other: dict[Symbol, Value]) -> None:
        shared = self.variables.keys() & other.keys()
        self.variables = {symbol: joined(self._held(symbol), self._unless_reported(other[symbol])) for symbol in shared}

    def _repeat(self, body: ir.Body) -> None:
        while True:
            before = dict(self.variables)
            self.body(body)
            self._join(before)
            if self.variables == before:
                return

    def _free_loop(self, axis: Symbol, body: ir.Body) -> None:
        before = {symbol: self._held(symbol) for symbol in sorted(analysis.assigned(body) & self.variables.keys())}
        for jump in ir.find(body, ir.Assign):
            if jump.symbol in before and isinstance(jump.symbol, JumpState):
                self._report({axis}, errors.jump_out_of_free_loop(jump.span, axis))
        self.variables |= {symbol: Running(symbol, axis, symbol.origin) for symbol in before}
        self.body(body)
        for symbol, start in before.items():
            end, self.variables[symbol] = self._held(symbol), start
            if isinstance(end, Running) and end.merge:
                with self._reporting(end.origin):
                    total = merged(end.merge, start, self._over_all_tiles(end.step, axis), end.origin)
                    self._assign(symbol, total, end.origin)
            elif isinstance(end, Partial):
                escape = Escapes(Running(symbol, axis, end.origin), "updated in two ways")
                self._report({axis}, errors.escapes(escape, end.origin))

    def _over_all_tiles(self, step: Complete | Partial, axis: Symbol) -> Complete | Partial:
        """What the turns of the loop over `axis` contribute together."""
        if isinstance(step, Complete):
            return step
        parent = self.axes.parent(axis)
        rest = step.axes - {axis} | ({parent} if parent and self.axes.is_checked(parent) else set())
        return replace(step, axes=rest) if rest else Complete.VALUE

    def _assign(self, symbol: Symbol, value: Value, span: Span) -> None:
        held = self._held(symbol)
        is_update = isinstance(value, Running) and isinstance(held, Running) and value.axis is held.axis
        if isinstance(held, Running) and held.variable is symbol:
            if not (is_update and isinstance(value, Running) and value.variable is symbol):
                raise Escapes(held, "overwritten")
            value = replace(value, origin=span)
        self.variables[symbol] = value

    def _held(self, symbol: Symbol) -> Value:
        return self._unless_reported(self.variables.get(symbol, Complete.VALUE))

    def _unless_reported(self, value: Value) -> Value:
        return Complete.VALUE if axes_of(value) & self.axes.reported else value

    def _complete(self, node: ir.Expr, role: str) -> None:
        with self._reporting(node.span):
            require_complete(self._value(node), role)

    def _value(self, node: ir.Expr) -> Value:
        with self._reporting(node.span):
            value = self._unless_reported(self._computed(node))
            partial = value.step if isinstance(value, Running) else value
            if isinstance(partial, Partial) and partial.merge is not Merge.NONE:
                self._require_constant_along(partial, node.axes, "combined with a value that varies")
            if not isinstance(value, Complete) and value.merge in (Merge.SUM, None):
                self.sums[id(node)] = value
            return value
        return Complete.VALUE

    def _require_constant_along(self, partial: Partial, axes: frozenset[Symbol], how: str) -> None:
        for axis in sorted(self.axes.checked(partial.axes) & self.axes.checked(axes)):
            raise Escapes(partial, f"{how} along `{axis.name}`")

    def _computed(self, node: ir.Expr) -> Value:
        match node:
            case ir.Const(0):
                return Complete.ZERO
            case ir.Var(symbol):
                return self._held(symbol)
            case ir.Broadcast(operand) | ir.Field(operand):
                return self._value(operand)
            case ir.Rename(operand):
                if isinstance(value := self._value(operand), Running):
                    raise Escapes(value, "renamed")
                return value
            case ir.Select(condition, then, otherwise):
                self._complete(condition, "a condition")
                return joined(*self._values(then, otherwise))
            case ir.Cast(operand):
                return _cast(self._value(operand), node)
            case ir.Unary("-", operand):
                return scaled(self._value(operand), Complete.VALUE)
            case ir.Binary(op, left, right) | ir.Apply(op, (left, right)):
                return _binary(op, node, *self._values(left, right))
            case ir.Apply("fma", args):
                first, second, addend = self._values(*args)
                return merged(Merge.SUM, _binary("*", node, first, second), addend, node.span)
            case ir.Reduce(op, operand, axis):
                return reduced(self._value(operand), _MERGES.get(op, Merge.NONE), self._alone(axis), node.span)
            case ir.Dot(left, right, over):
                contracted = frozenset().union(*map(self._alone, over))
                return reduced(_binary("*", node, *self._values(left, right)), Merge.SUM, contracted, node.span)
            case ir.Cumsum(operand, axis):
                return reduced(self._value(operand), Merge.NONE, self._alone(axis), node.span)
            case ir.Scan(operands, axis):
                for value in self._values(*operands):
                    require_complete(value, "scanned")
                return reduced(Complete.VALUE, Merge.NONE, self._alone(axis), node.span)
            case ir.SoftmaxRead(_, ir.Var(symbol)):
                if axes := self.axes.checked(axes_of(self._held(symbol))):
                    self._report(axes, softmax.read_too_early(node.span, symbol, max(axes)))
                return Complete.VALUE
            case ir.Atomic():
                return self._atomic(node)
            case ir.AxisQuery(query, axis):
                self._asks_about_tile(axis, query, node.span)
            case ir.At(_, axis):
                self._asks_about_tile(axis, "at", node.span)
        for value in self._values(*ir.operands(node)):
            require_complete(value, "part of a read" if isinstance(node, ir.Load) else "used in this operation")
        return Complete.VALUE

    def _values(self, *nodes: ir.Expr) -> list[Value]:
        return list(map(self._unless_reported, [self._value(node) for node in nodes]))

    def _alone(self, axis: Symbol) -> frozenset[Symbol]:
        return frozenset({self.axes.original(axis)} if self.axes.is_checked(axis) else ())

    def _written(self, access: ir.Access) -> None:
        for subscript in access.subscripts:
            self._complete(subscript.value, "an index")
        for first, second in combinations(sorted(access.axes), 2):
            if shared := self.axes.checked([first]) & self.axes.checked([second]):
                self._report(shared, errors.pairs_within_tile(access.span, first, second, min(shared)))

    def _atomic(self, node: ir.Atomic) -> Value:
        self._written(node.access)
        value, merge = self._value(node.value), _MERGES[node.op]
        if isinstance(value, Running) or (isinstance(value, Partial) and value.merge is not merge):
            raise Escapes(value, f"the operand of `atomic_{node.op}`")
        if isinstance(value, Partial):
            self._require_constant_along(value, node.access.axes, "sent to elements that vary")
        lacking = self.axes.checked(self.enclosing) - self.axes.checked(node.access.axes)
        counted = lacking - self.axes.checked(axes_of(value))
        if counted and merge is Merge.SUM and value is not Complete.ZERO:
            self._report(counted, errors.counts_tiles(node.span, max(counted)))
        # The old value of `fetch_add` is one for each tile.
        return Partial(Merge.NONE, lacking, node.span) if lacking else Complete.VALUE

    def _asks_about_tile(self, axis: Symbol, query: str, span: Span) -> None:
        axis = self.axes.original(axis)
        promised = self.in_promise or any(
            loop.source is span.source and loop.start <= span.start < loop.end for loop in self.promises
        )
        # The attribute that mends an earlier error would allow this too.
        if axis in self.axes.free and not promised and not self.axes.reported & {axis, *self.enclosing}:
            self.found.append(errors.asks_about_free_tile(span, query, axis))
            self.axes.reported |= {axis, *self.axes.checked(self.enclosing[-1:])}

    def _report(self, axes: Iterable[Symbol], diagnostic: Diagnostic) -> None:
        if culprits := self.axes.checked(axes):
            self.found.append(diagnostic)
            self.axes.reported |= culprits

    @contextmanager
    def _reporting(self, span: Span) -> Iterator[None]:
        try:
            yield
        except Escapes as escape:
            self._report(axes_of(escape.value), errors.escapes(escape, span))


class _Promised(_Check):
    """Follows partial sums where a promise waives the rules. Whatever breaks one is, by that promise, complete."""

    def _computed(self, node: ir.Expr) -> Value:
        if isinstance(node, ir.Cumsum):
            return reduced(self._value(node.operand), Merge.SUM, self._alone(node.axis), node.span)
        return super()._computed(node)

    def _require_constant_along(self, partial: Partial, axes: frozenset[Symbol], how: str) -> None:
        pass

    def _asks_about_tile(self, axis: Symbol, query: str, span: Span) -> None:
        pass

    def _report(self, axes: Iterable[Symbol], diagnostic: Diagnostic) -> None:
        pass


def _binary(op: str, node: ir.Expr, left: Value, right: Value) -> Value:
    match op:
        case "+" | "max" | "min":
            return merged(_MERGES[op], left, right, node.span)
        case "|" | "&" if node.elem is Prim.BOOL:
            return merged(_MERGES[op], left, right, node.span)
        case "-":
            negative = right if isinstance(right, Complete) else scaled(right, Complete.VALUE)
            return merged(Merge.SUM, left, negative, node.span)
        case "*":
            return scaled(right, left) if isinstance(left, Complete) else scaled(left, right)
        case "/" if not possible(node.elem) & INTEGRAL:
            require_complete(right, "a divisor")
            return scaled(left, right)
    for value in left, right:
        require_complete(value, f"an operand of `{op}`")
    return Complete.VALUE


def _cast(value: Value, node: ir.Cast) -> Value:
    if isinstance(value, Complete):
        return value
    sources, targets = possible(node.operand.elem), possible(node.elem)
    widens = sources | targets <= INTEGRAL and max(p.bits for p in sources) <= min(p.bits for p in targets)
    merge = value.merge if isinstance(value, Partial) else Merge.NONE
    # A cast to a float keeps order too. One between integers may not: the sign can change. See Note [Widened sums].
    if (targets <= {Prim.F32, Prim.F64} and merge in (Merge.SUM, Merge.MAX, Merge.MIN)) or (
        widens and merge is Merge.SUM
    ):
        return value
    raise Escapes(value, f"cast to `{node.elem}`", of_integers=merge is Merge.SUM and bool(sources & INTEGRAL))
