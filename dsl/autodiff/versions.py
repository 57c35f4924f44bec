"""Puts flat host code into single-assignment form.

Note [Versions]
Each variable is bound once, and each view has a variable. A statement that writes a tensor gets a new version of it,
bound just before: a fresh allocation, or a clone of the old version, which so stays as it was for the backward pass. A
branch is a `Bind`, a loop is a `Repeat`, and no jump is left. `&mut` parameters have no versions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import hosts
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.hosts import Bind, Repeat, is_tensor, with_borrow
from tgc.dsl.core import types
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Borrow, Option, Tensor, Type
from tgc.dsl.flatten import jumps
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

_Values = dict[Symbol, ir.Expr]


@dataclass(frozen=True, slots=True)
class Versioned:
    body: ir.Body
    results: tuple[ir.Expr, ...]
    initial: dict[Symbol, ir.Expr | None]
    """For each version that is written, what it held before: a tensor, one number, or nothing."""


def versioned(function: ir.Function, program: ir.Program) -> Versioned:
    builder = _Builder(function, program)
    body, results = builder.block(function.body, {})
    assert results is not None
    return Versioned(body, results, builder.initial)


def written_by(statement: ir.Node, program: ir.Program) -> list[ir.Var]:
    """The tensor variables that the kernels and calls in `statement` write."""
    found = [write.access.tensor for write in analysis.writes(statement)]
    for call in ir.find(statement, ir.Call):
        pairs = zip(call.args, program.functions[call.callee].params, strict=True)
        found += [arg for arg, param in pairs if is_tensor(param) and hosts.tensor_type(param).borrow is Borrow.MUTABLE]
    return list({each.symbol: each for each in ir.find(found, ir.Var) if is_tensor(each)}.values())


class _Builder:
    def __init__(self, function: ir.Function, program: ir.Program) -> None:
        self.program, self.initial = program, dict[Symbol, ir.Expr | None]()
        self._params = {param.symbol for param in function.params if is_tensor(param)}
        self._declared = function.result.items if isinstance(function.result, types.Tuple) else (function.result,)
        self._body: list[ir.Stmt] = []
        self._allocations: dict[Symbol, ir.Allocate] = {}
        self._aliases: dict[Symbol, ir.Expr] = {}
        """The variables that write another's tensor, and the view or variable by which they do."""
        self._types: dict[Symbol, Type] = {}

    def block(self, body: ir.Body, values: _Values) -> tuple[ir.Body, tuple[ir.Expr, ...] | None]:
        """Also gives what it returns, if it does. Changes `values`."""
        outer, self._body = self._body, []
        results = self._statements(body, values)
        made, self._body = self._body, outer
        return tuple(made), results

    def _statements(self, body: ir.Body, values: _Values) -> tuple[ir.Expr, ...] | None:
        for at, statement in enumerate(body):
            match statement:
                case ir.Return(value):
                    result = self._value(value, values, "result")
                    return result.items if isinstance(result, ir.Tuple) else (result,)
                case ir.Unsafe(inner):
                    return self._statements((*inner, *body[at + 1 :]), values)
                case ir.If(condition, then, otherwise) if isinstance(
                    known := hosts.renamed(condition, values), ir.Const
                ):
                    return self._statements((*(then if known.value else otherwise), *body[at + 1 :]), values)
                case ir.If() if ir.contains(statement, ir.Return):
                    return self._last_branch(statement, body[at + 1 :], values)
            self._statement(statement, values)
        return None

    def _statement(self, node: ir.Stmt, values: _Values) -> None:
        match node:
            case ir.Declare(symbol, type):
                self._types[symbol] = type
            case ir.Let(symbol, value, False) if not is_tensor(value) and _is_plain(value):
                self._body.append(replace(node, value=hosts.renamed(value, values)))
            case ir.Let(symbol, value) | ir.Assign(symbol, value):
                self._types.setdefault(symbol, value.type)
                if _writes_through(value) and isinstance(node, ir.Let):
                    self._aliases[symbol] = value
                elif _writes_through(value):
                    raise NoDerivative("a `&mut` that is chosen at run time", node.span)
                else:
                    values[symbol] = self._value(value, values, symbol.name)
            case ir.Evaluate(value):
                self._value(value, values, "_")
            case ir.Assert():
                self._body.append(self._plain(node, values))
            case ir.ParFor():
                self._writing(node, values, lambda kernel: self._body.append(kernel))
            case ir.If():
                self._branch(node, values)
            case ir.For() | ir.While():
                self._loop(node, values)
            case _:
                raise NoDerivative("this statement", node.span)

    # Values

    def _plain(self, node: ir.N, values: _Values) -> ir.N:
        """`node` in terms of versions. A variable that writes another's tensor becomes a new view of it."""
        views = {
            s: self._value(self._aliases[s], values, s.name) for s in sorted(analysis.read(node)) if s in self._aliases
        }
        return hosts.renamed(node, {**values, **views})

    def _let(self, name: str, value: ir.Expr, mutable: bool = False) -> ir.Var:
        self._body.append(ir.Let(symbol := Symbol(name, value.span), value, mutable, span=value.span))
        return ir.Var(symbol, type=value.type, span=value.span)

    def _value(self, node: ir.Expr, values: _Values, name: str) -> ir.Expr:
        """A variable or a constant, or a tuple of them."""
        match node:
            case ir.Tuple(items):
                return build.tuple_of([self._value(item, values, name) for item in items], node.span)
            case ir.View(op, tensor):
                inner = self._value(tensor, values, name)
                stem = (
                    f"{inner.symbol.name}_view"
                    if isinstance(inner, ir.Var) and name in ("argument", "result")
                    else name
                )
                type = with_borrow(types.unwrapped(node.type), Borrow.OWNED if op == "clone" else Borrow.SHARED)
                start = self._plain(node.start, values) if node.start else None
                view = self._let(stem, replace(node, tensor=inner, start=start, type=type))
                if (
                    _writes_through(node)
                    and isinstance(inner, ir.Var)
                    and (made := self._allocations.get(inner.symbol))
                ):
                    self._allocations[view.symbol] = replace(made, like=view, type=with_borrow(type, Borrow.OWNED))
                return view
            case ir.Allocate(fill, like):
                made = replace(
                    node, fill=fill and self._value(fill, values, "fill"), like=like and self._value(like, values, name)
                )
                self._allocations[(variable := self._let(name, made)).symbol] = made
                return variable
            case ir.Fastest(arms):
                arm = min(arms, key=lambda arm: any(map(self._is_opaque, ir.find(arm, ir.Call))))
                self._statements(arm.body, values)
                return self._value(arm.value, values, name)
            case ir.Call():
                return self._call(node, values, name)
        plain = self._plain(node, values)
        is_atom = isinstance(plain, ir.Var | ir.Tuple) or (
            isinstance(plain, ir.Const) and (name == "fill" or plain.value is None)
        )
        return plain if is_atom else self._let(name, plain)

    def _is_opaque(self, call: ir.Call) -> bool:
        callee = self.program.functions[call.callee]
        return callee.placement is not ir.Placement.HOST and not callee.backward

    def _call(self, node: ir.Call, values: _Values, name: str) -> ir.Expr:
        kinds = node.type.items if isinstance(node.type, types.Tuple) else (node.type,)
        if any(isinstance(kind, types.Tuple) for kind in kinds):
            raise NoDerivative("a call that gives a tuple inside a tuple", node.span)
        results = [
            hosts.variable(name if len(kinds) == 1 else f"{name}{at}", kind, node.span) for at, kind in enumerate(kinds)
        ]
        args: list[ir.Expr] = []
        for arg in node.args:
            if isinstance(arg, ir.View) and _writes_through(arg):
                alias = hosts.variable("view", arg.type, arg.span)
                self._aliases[alias.symbol], arg = arg, alias
            args.append(self._value(arg, values, "argument") if isinstance(arg, ir.View) else arg)
        generics = tuple(
            replace(g, tensor=build.unit(g.span)) if isinstance(g, ir.PackShape) else g for g in node.generics
        )

        def emit(call: ir.Call) -> None:
            self._body.append(Bind(tuple(each.symbol for each in results), call, span=node.span))

        self._writing(replace(node, generics=generics, args=tuple(args)), values, emit)
        return build.tuple_of(results, node.span) if isinstance(node.type, types.Tuple) else results[0]

    # Writes

    def _writing(self, node: ir.N, values: _Values, emit: Callable[[ir.N], None]) -> None:
        targets = [each for each in written_by(node, self.program) if self._root(each).symbol not in self._params]
        versions = {each.symbol: self._version(self._value(each, values, each.symbol.name), each) for each in targets}
        emit(self._plain(hosts.renamed(node, versions), values))
        for each in targets:
            self._written(each, versions[each.symbol], values)

    def _root(self, tensor: ir.Expr) -> ir.Var:
        if isinstance(tensor, ir.View):
            return self._root(tensor.tensor)
        if not isinstance(tensor, ir.Var):
            raise NoDerivative("a write to a tensor inside a tuple", tensor.span)
        if (source := self._aliases.get(tensor.symbol)) is None:
            return tensor
        return self._root(source)

    def _version(self, old: ir.Expr, named: ir.Expr) -> ir.Var:
        assert isinstance(old, ir.Var)
        fresh = self._allocations.get(old.symbol)
        new = self._let(self._root(named).symbol.name, fresh or hosts.owned(old), mutable=True)
        self.initial[new.symbol] = fresh.fill if fresh else old
        return new

    def _written(self, place: ir.Expr, new: ir.Var, values: _Values) -> None:
        """Gives the tensor that `place` views a version in which that view is `new`."""
        if isinstance(place, ir.Var) and place.symbol in self._aliases:
            self._written(self._aliases[place.symbol], new, values)
        elif isinstance(place, ir.Var):
            values[place.symbol] = new
        elif isinstance(place, ir.View) and (undone := hosts.inverse(place, new)):
            self._written(place.tensor, self._let(new.symbol.name, undone), values)
        elif isinstance(place, ir.View) and place.start:
            view = replace(place, start=self._plain(place.start, values))
            whole = self._version(self._value(place.tensor, values, new.symbol.name), place)
            self._body.append(
                hosts.each_element(
                    hosts.shape_of(new),
                    place.span,
                    lambda at: hosts.store(whole, hosts.source_index(view, at), hosts.element(new, at)),
                )
            )
            self._written(place.tensor, whole, values)
        else:
            raise NoDerivative("a write through this view", place.span)

    # Branches and loops

    def _changed(self, node: ir.Stmt) -> list[Symbol]:
        """The outer variables that `node` gives new versions."""
        for let in ir.find(node, ir.Let):
            if _writes_through(let.value):
                self._aliases[let.symbol] = let.value
        written = {self._root(each).symbol for each in written_by(node, self.program)}
        inside = analysis.bound(node).union(*map(analysis.assigned, ir.find(node, ir.ParFor)))
        return sorted((analysis.assigned(node) | written) - inside - self._params)

    def _result(self, name: str, type: Type, node: ir.Node) -> ir.Var:
        if isinstance(type, Option | types.Tuple):
            raise NoDerivative("a branch or a loop that chooses an `Option`", node.span)
        return hosts.variable(name, with_borrow(type, Borrow.OWNED), node.span)

    def _branch(self, node: ir.If, values: _Values) -> None:
        changed, arms = self._changed(node), []
        for body in node.then, node.otherwise:
            made, _ = self.block(body, own := dict(values))
            missing = (build.placeholder(self._types[symbol], node.span) for symbol in changed)
            arms.append((made, [own.get(symbol, absent) for symbol, absent in zip(changed, missing, strict=True)]))
        for symbol, *ends in zip(changed, arms[0][1], arms[1][1], strict=True):
            ranks = {len(end.type.shape) for end in ends if isinstance(end.type, Tensor) and end.type.shape is not None}
            if len(ranks) > 1:
                self._types[symbol] = replace(hosts.tensor_type(ends[0]), shape=None)
        results = [self._result(symbol.name, self._types[symbol], node) for symbol in changed]
        self._body.append(hosts.choice(self._plain(node.condition, values), arms, results))
        values.update(zip(changed, results, strict=True))

    def _last_branch(self, node: ir.If, rest: ir.Body, values: _Values) -> tuple[ir.Expr, ...]:
        arms = []
        for body in node.then, node.otherwise:
            made, returned = self.block((*body, *rest), dict(values))
            assert returned is not None
            arms.append((made, returned))
        pairs = zip(arms[0][1], self._declared, strict=True)
        kinds = (kind if isinstance(kind, Tensor) and kind.shape is None else each.type for each, kind in pairs)
        results = tuple(self._result("result", kind, node) for kind in kinds)
        self._body.append(hosts.choice(self._plain(node.condition, values), arms, results))
        return results

    def _loop(self, node: ir.For | ir.While, values: _Values) -> None:
        span = node.span
        if jump := next(ir.find(node, ir.Return), None):
            raise NoDerivative("a `return` from a host loop", jump.span)
        if ir.contains(node, ir.Break, ir.Continue):
            self._statements(_without_jumps(node), values)
            return
        changed = self._changed(node)
        starts = tuple(self._value(ir.Var(s, type=self._types[s], span=span), values, s.name) for s in changed)
        starts = tuple(map(self._readable, starts))
        states = tuple(self._result(symbol.name, self._types[symbol], node) for symbol in changed)
        counter, turns, first = self._counter(node.over, values) if isinstance(node, ir.For) else (None, None, ())
        values.update(zip(changed, states, strict=True))
        body, _ = self.block((*first, *node.body), own := dict(values))
        steps = tuple(own[symbol] for symbol in changed)
        loop = Repeat(
            counter or Symbol("turn", span), turns or build.usize(0, span), states, starts, body, steps, span=span
        )
        if isinstance(node, ir.While):
            # A first run counts the turns. All but its scalars are pruned.
            count = hosts.variable("count", USIZE, span)
            more = ir.Assign(count.symbol, build.binary(count, "+", build.usize(1, span)), span=span)
            counting = ir.While(self._plain(node.condition, values), (*loop.turn(), more), span=span)
            before = (*loop.beginning(), ir.Let(count.symbol, build.usize(0, span), True, span=span), counting)
            loop = replace(loop, turns=self._let("turns", build.block(before, count, span)))
        self._body.append(loop)

    def _readable(self, start: ir.Expr) -> ir.Expr:
        """Zeros in place of an `empty` tensor, since the backward pass copies the state of each turn."""
        if isinstance(start, ir.Var) and (made := self._allocations.get(start.symbol)) and made.fill is None:
            return self._let(start.symbol.name, replace(made, fill=build.zero(start.elem, start.span)))
        return start

    def _counter(self, over: ir.Range | ir.Tiles, values: _Values) -> tuple[Symbol, ir.Expr, ir.Body]:
        """A variable that counts from 0, its end, and what binds the loop's own variable."""
        assert isinstance(over, ir.Range)
        span, zero, one = over.span, build.usize(0, over.span), build.usize(1, over.span)
        start, stop = (build.cast(self._plain(end, values), Prim.USIZE) for end in (over.start, over.stop))
        step = self._plain(over.step, values) if over.step else None
        if literal(start) == 0 and over.stop.type == USIZE and not (step or over.reverse or over.inclusive):
            return over.symbol, self._let("turns", build.apply("max", stop, zero)), ()
        length = build.binary(build.binary(stop, "+", one) if over.inclusive else stop, "-", start)
        turns = self._let("turns", build.apply("max", build.apply("cdiv", length, step) if step else length, zero))
        turn = hosts.variable("turn", USIZE, span)
        taken = build.binary(build.binary(turns, "-", one), "-", turn) if over.reverse else turn
        position = build.binary(start, "+", build.binary(taken, "*", step) if step else taken)
        return turn.symbol, turns, (ir.Let(over.symbol, build.cast(position, over.stop.elem), span=span),)


def _is_plain(value: ir.Expr) -> bool:
    return not isinstance(value, ir.Call | ir.Fastest) and not isinstance(value.type, types.Tuple | Option)


def _writes_through(value: ir.Expr) -> bool:
    return isinstance(type := types.unwrapped(value.type), Tensor) and type.borrow is Borrow.MUTABLE


def _without_jumps(loop: ir.For | ir.While) -> ir.Body:
    def rule(statement: ir.Stmt) -> ir.Body:
        if not isinstance(statement, ir.For | ir.While):
            return (statement,)
        return jumps.without_breaks(replace(statement, body=jumps.without_continues(statement.body, statement.span)))

    return rule(ir.splice(loop, rule))
