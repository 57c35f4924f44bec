"""Follows tensors through host code. Reports aliases of a written tensor, and reads of an `empty` one.

Assumes that a function's arguments share no memory if it writes either, which this checks at each call and the launch
checks for Python's, and that the result of an `extern` shares none with its arguments. The type checker's borrow rules
stop most aliases earlier, but code generation relies on this check alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.elements import possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Option, Tensor, Type
from tgc.dsl.safety import errors
from tgc.dsl.safety.accesses import Scope, header_reads, uses
from tgc.dsl.safety.aliases import AccessPath, Aliases, joined
from tgc.dsl.safety.recurrences import may_follow_a_write
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

_ARGUMENT, _RESULT = "argument", "result"


def check_memory(program: ir.Program) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    summaries: dict[Symbol, _Summary] = {}
    for function in program.functions.values():
        if function.placement is not ir.Placement.DEVICE:
            summaries[function.symbol] = _Check(summaries, found).summarise(function)
    return found


@dataclass
class _Summary:
    """What a call does. Its arguments and results are the holders that start with `_ARGUMENT` and `_RESULT`."""

    reads: set[AccessPath] = field(default_factory=set)
    """The arguments that it reads before it writes them."""
    writes: set[AccessPath] = field(default_factory=set)
    end: Aliases = field(default_factory=Aliases)


class _Check:
    def __init__(self, summaries: dict[Symbol, _Summary], found: list[Diagnostic]) -> None:
        self.summaries, self.found = summaries, found
        self.summary = _Summary()
        self.jumps: list[Aliases] = []
        """What is known at each `break` and `continue` of the current loop."""

    def summarise(self, function: ir.Function) -> _Summary:
        state, opaque = Aliases(), function.placement in (ir.Placement.EXTERN, ir.Placement.POINTERS)
        for at, param in enumerate(function.params):
            for path, tensor in _tensors(param.type):
                argument = (_ARGUMENT, at, *path)
                state.assign((param.symbol, *path), [argument], argument)
                if tensor.borrow is Borrow.MUTABLE:
                    self.summary.writes.add(argument)
                elif opaque:
                    self.summary.reads.add(argument)
        if not opaque:
            self._body(function.body, state, ())
        return self.summary

    def _body(self, body: ir.Body, state: Aliases | None, scopes: tuple[Scope, ...]) -> Aliases | None:
        for statement in body:
            state = state and self._statement(statement, state, scopes)
        return state

    def _statement(self, node: ir.Stmt, state: Aliases, scopes: tuple[Scope, ...]) -> Aliases | None:
        match node:
            case ir.Let(symbol, value) | ir.Assign(symbol, value):
                return self._assign((symbol,), value, state, scopes)
            case ir.Evaluate(value):
                return self._assign((None,), value, state, scopes)
            case ir.Return(value):
                self.summary.end = joined([self.summary.end, self._assign((_RESULT,), value, state, scopes)]) or state
                return None
            case ir.Break() | ir.Continue():
                self.jumps.append(state)
                return None
            case ir.If(_, then, otherwise):
                return joined(self._body(arm, state.copy(), (*scopes, node)) for arm in (then, otherwise))
            case ir.Unsafe(body):
                return self._body(body, state, scopes)
            case ir.For(_, body) | ir.While(_, body):
                return self._loop(body, state, (*scopes, node))
            case ir.ParFor():
                self._kernel(node, state, scopes)
        return state

    def _loop(self, body: ir.Body, state: Aliases, scopes: tuple[Scope, ...]) -> Aliases:
        outer, before = self.jumps, None
        while state != before:
            before, self.jumps = state, []
            end = self._body(body, state.copy(), scopes)
            state = joined([state, end, *self.jumps]) or state
        self.jumps = outer
        return state

    def _assign(self, target: AccessPath, value: ir.Expr, state: Aliases, scopes: tuple[Scope, ...]) -> Aliases | None:
        for clone in (view for view in ir.find(value, ir.View) if view.op == "clone"):
            for _, holder in _holders(clone.tensor):
                self._read(holder, clone.span, None, state, scopes)
        match value:
            case ir.Call():
                self._call(target, value, state, scopes)
            case ir.Fastest(arms):
                ends = ((self._body(arm.body, state.copy(), scopes), arm.value) for arm in arms)
                return joined(end and self._assign(target, result, end, scopes) for end, result in ends)
            case ir.Allocate(fill):
                state.assign(target, [], value.span if fill is None else None)
            case _:
                sources = dict(_holders(value))
                for path, _ in _tensors(value.type):
                    source = sources.get(path)
                    state.assign(target + path, [source] if source else [], source and state.unwritten.get(source))
        return state

    def _call(self, target: AccessPath, call: ir.Call, state: Aliases, scopes: tuple[Scope, ...]) -> None:
        summary = self.summaries[call.callee]
        arguments = {
            (_ARGUMENT, at, *path): (holder, argument.span)
            for at, argument in enumerate(call.args)
            for path, holder in _holders(argument)
        }
        for (param, (holder, span)), (_, (other, other_span)) in permutations(arguments.items(), 2):
            if param in summary.writes and other in state.shared_with(holder):
                self.found.append(errors.aliased_arguments(call.callee, span, other_span))
        for param, (holder, span) in arguments.items():
            if param in summary.reads:
                self._read(holder, span, None, state, scopes)
        for param, (holder, _) in arguments.items():
            if param in summary.writes:
                self._write(holder, state)
        outside = {param: holder for param, (holder, _) in arguments.items()}
        for path, _ in _tensors(call.type):
            shared = summary.end.shared_with((_RESULT, *path))
            state.assign(target + path, [outside[holder] for holder in shared & outside.keys()])
            outside[(_RESULT, *path)] = target + path

    def _kernel(self, kernel: ir.ParFor, state: Aliases, scopes: tuple[Scope, ...]) -> None:
        all_uses = [*header_reads(kernel), *uses(kernel.body, scopes)]
        firsts = {use.tensor: use for use in reversed(all_uses)}
        writes = {use.tensor: use for use in reversed(all_uses) if use.writes}
        for tensor, write in writes.items():
            for other, use in firsts.items():
                aliased = other is not tensor and (other,) in state.shared_with((tensor,))
                if aliased and (other not in writes or tensor < other):
                    self.found.append(errors.alias_of_written(write, use))
        for use in all_uses:
            if use.action != "write":
                self._read((use.tensor,), use.access.span, use.access, state, use.scopes)
            if use.writes:
                self._write((use.tensor,), state)

    def _read(
        self, holder: AccessPath, span: Span, access: ir.Access | None, state: Aliases, scopes: tuple[Scope, ...]
    ) -> None:
        origin = state.unwritten.get(holder)
        variables = {alias[0] for alias in state.shared_with(holder)}
        if origin is None or may_follow_a_write(access, scopes, lambda loop: self._writes_in(loop, variables)):
            return
        if isinstance(origin, Span):
            self.found.append(errors.reads_empty(span, origin))
            state.write(holder)
        else:
            self.summary.reads.add(origin)

    def _writes_in(self, loop: ir.Stmt, variables: set[object]) -> Iterator[ir.Access | None]:
        """The stores of a loop to these variables, and None for each other way in which it may fill them."""
        for store in ir.find(loop, ir.Store):
            if any(holder[0] in variables for _, holder in _holders(store.access.tensor)):
                yield store.access
        yield from (None for assignment in ir.find(loop, ir.Assign) if assignment.symbol in variables)
        for call in ir.find(loop, ir.Call):
            for at, argument in enumerate(call.args):
                for path, holder in _holders(argument):
                    if holder[0] in variables and (_ARGUMENT, at, *path) in self.summaries[call.callee].writes:
                        yield None

    def _write(self, holder: AccessPath, state: Aliases) -> None:
        self.summary.writes |= {alias for alias in state.shared_with(holder) if alias[0] == _ARGUMENT}
        state.write(holder)


def _tensors(type: Type, path: AccessPath = ()) -> Iterator[tuple[AccessPath, Tensor]]:
    """The tensors in a value of this type, each with the positions that lead to it."""
    match type:
        case Tensor():
            yield path, type
        case Option(content):
            yield from _tensors(content, path)
        case types.Tuple(items):
            for at, item in enumerate(items):
                yield from _tensors(item, (*path, at))


def _holders(value: ir.Expr) -> Iterator[tuple[AccessPath, AccessPath]]:
    """For the path to each tensor in `value` that may be an existing one or a view of it, what holds that."""
    match value:
        case ir.Var(symbol):
            yield from ((path, (symbol, *path)) for path, _ in _tensors(value.type))
        case ir.Field(of, position):
            yield from ((path[1:], holder) for path, holder in _holders(of) if path[:1] == (position,))
        case ir.Tuple(items):
            yield from (((at, *path), holder) for at, item in enumerate(items) for path, holder in _holders(item))
        case ir.View("clone"):
            return
        case ir.View(op, tensor) if op != "to" or possible(value.elem) & possible(tensor.elem):
            yield from _holders(tensor)
