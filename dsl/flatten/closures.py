"""Erases closures: each function that is given one is copied for that call. See Note [Closures].

The copy takes what the closure captures as ordinary parameters, and calls the closure's function, which is then inlined
like any helper. It has the caller's own element types and dimensions wherever the call passes those on, so its kernels
are what the author would have written in place.

A function that takes a closure also stays, with a closure of which nothing is known. That is the form in which the
safety checks judge it for all callers.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TypeVar

from tgc.dsl import ir
from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Extent, Fn, Plain, Tensor, Tile, Type
from tgc.dsl.flatten import limits
from tgc.dsl.flatten.instance import Instance
from tgc.dsl.ir import analysis, build
from tgc.grammar.diagnostics import Diagnostic

C = TypeVar("C", bound=ir.Call)
_Known = dict[Symbol, ir.Closure]
"""The closure in each variable. None of them captures another."""
_KINDS = (ir.GenericKind.DIMENSION, ir.GenericKind.CONST, ir.GenericKind.PACK)
"""Of a `usize` generic. Each tells the callee all that those before it do."""


def erase_closures(program: ir.Program) -> tuple[ir.Program, list[Diagnostic]]:
    eraser = _Eraser(program)
    try:
        for function in program.functions.values():
            eraser.add(function)
    except _Refused as refusal:
        return replace(program, functions={}), [refusal.args[0]]
    # As with any helper, one that is called is judged where it is inlined.
    idle = {symbol for symbol in eraser.copied if program.functions[symbol].placement in ir.INLINED}
    return replace(program, functions={s: f for s, f in eraser.functions.items() if s not in idle}), []


class _Refused(Exception):
    pass


class _Eraser:
    def __init__(self, program: ir.Program) -> None:
        self.functions: dict[Symbol, ir.Function] = {}
        """Those with no closure left, callees first."""
        self.copied: set[Symbol] = set()
        self._written = program.functions.values()
        self._sources = dict(program.functions)
        self._waiting: list[tuple[ir.Function, _Known]] = []
        self._operations = 0

    @cached_property
    def _allowance(self) -> int:
        return 2 * limits.MAX_OPERATIONS + limits.MAX_GROWTH * sum(1 for _ in ir.walk([*self._written]))

    def add(self, function: ir.Function) -> None:
        """Adds `function`, after the copies that it needs."""
        unknown = {p.symbol: _unknown(p) for p in function.params if isinstance(p.type, Fn)}
        if not unknown and not ir.contains(function.body, ir.Closure):
            self.functions[function.symbol] = function
            return
        self._waiting = [(function, unknown)]
        erased: dict[Symbol, ir.Function] = {}
        while self._waiting:
            each, known = self._waiting.pop()
            erased[each.symbol] = self._erased(each, known)
        calls = {s: [c.callee for c in ir.find(f.body, ir.Call) if c.callee in erased] for s, f in erased.items()}
        self.functions |= {symbol: erased[symbol] for symbol in TopologicalSorter(calls).static_order()}

    def _erased(self, function: ir.Function, known: _Known) -> ir.Function:
        assigned = analysis.assigned(function.body)

        def rule(node: ir.Node) -> ir.Node:
            match node:
                case ir.Var(symbol) if symbol in known:
                    return replace(known[symbol], span=node.span)
                case ir.Let(symbol, ir.Closure() as closure):
                    # A closure keeps the tensors that it captured, whatever their variables are assigned later.
                    lets: list[ir.Stmt] = []
                    kept = (
                        build.spill(arg.symbol.fresh(), arg, lets)
                        if isinstance(arg, ir.Var) and arg.symbol in assigned
                        else arg
                        for arg in closure.args
                    )
                    known[symbol] = replace(closure, args=tuple(kept))
                    return ir.Evaluate(build.statements(tuple(lets), node.span), span=node.span)
                case ir.Invoke(ir.Closure(callee, generics, captured), args):
                    if callee not in self._sources:
                        return _any_value(node.type, node)
                    return ir.Call(callee, generics, (*captured, *args), type=node.type, span=node.span)
                case ir.Call(args=args) if any(isinstance(arg, ir.Closure) for arg in args):
                    return self._specialised(node, function)
            return node

        return replace(function, body=ir.rewrite(function.body, rule))

    def _specialised(self, call: C, caller: ir.Function) -> C:
        callee = self._sources[call.callee]
        self._operations += sum(1 for _ in ir.walk(callee))
        if self._operations > self._allowance:
            raise _Refused(limits.too_many_copies(call))
        copy = _Copy(call, callee, caller, self._sources)
        self.copied |= {callee.symbol} & self.functions.keys()
        self._sources[copy.function.symbol] = copy.function
        self._waiting.append((copy.function, copy.known))
        return replace(call, callee=copy.function.symbol, generics=copy.generics, args=copy.args)


class _Copy:
    """The `function` that serves one call, the closures `known` in it, and the `generics` and `args` that it takes."""

    def __init__(
        self, call: ir.Call, callee: ir.Function, caller: ir.Function, functions: dict[Symbol, ir.Function]
    ) -> None:
        self._call, self._callee, self._functions = call, callee, functions
        self._callers = {generic.symbol: generic for generic in caller.generics}
        self._closures = [arg for arg in call.args if isinstance(arg, ir.Closure)]
        self._replaced = self._replaceable()
        self._moved = self._needed()
        self._own = {symbol: symbol.fresh() for symbol in self._moved}
        self._outside, self._inside = self._substitutions()
        self.known: _Known = {}

        generics = dict(self._generics())
        params: dict[ir.Param, ir.Expr] = dict(self._params())
        self.generics, self.args = tuple(generics.values()), tuple(params.values())
        # A closure's call lacks the last arguments.
        rest = (ir.rewrite(param, self._inside.node) for param in callee.params[len(call.args) :])
        origin = caller.caller or ir.Caller(caller.symbol.name, call.span)
        name = callee.symbol.name if callee.placement in ir.INLINED else f"{origin.name}_{callee.symbol.name}"
        self.function = replace(
            callee,
            symbol=callee.symbol.fresh(name),
            generics=tuple(generics),
            params=(*params, *rest),
            result=self._inside.type(callee.result),
            inferences=(),
            facts=ir.rewrite(callee.facts, self._inside.node),
            body=ir.rewrite(callee.body, self._inside.node),
            caller=origin,
        )

    def _replaceable(self) -> dict[Symbol, ir.Expr]:
        """The callee's symbols that give way to what the caller passes: element types, and the caller's generics."""
        found: dict[Symbol, ir.Expr] = {}
        declared: list[ir.Generic | ir.Param] = [*self._callee.generics, *self._callee.params]
        for each, value in zip(declared, (*self._call.generics, *self._call.args), strict=False):
            if isinstance(value, ir.PackShape) and isinstance(value.tensor.type, Tensor):
                extents = (value.tensor.type.shape or ())[value.first : value.first + value.count]
                # A pack of one plain dimension becomes that, unless a closure of the callee takes it as a pack.
                if len(extents) == 1 and (extents[0].pack or not ir.contains(self._callee.body, ir.Pack)):
                    value = (ir.Pack if extents[0].pack else ir.Size)(extents[0].size, type=USIZE, span=value.span)
            is_generic = isinstance(value, ir.Size) and value.size.symbol in self._callers
            if (is_generic and isinstance(each, ir.Generic)) or (isinstance(value, ir.TypeValue) and _is_type(each)):
                found[each.symbol] = value
        return found

    def _needed(self) -> dict[Symbol, ir.Generic]:
        """The caller's element types and dimensions that the copy names."""
        named = [*self._replaced.values(), *(part for each in self._closures for part in (*each.generics, *each.args))]
        found = ir.generics_for(named, self._call.span)
        kinds: list[tuple[Symbol, ir.GenericKind]]
        kinds = [(symbol, own.kind) for symbol, own in self._callers.items() if own.kind is ir.GenericKind.CONST]
        for generic in self._callee.generics:
            if isinstance(value := self._replaced.get(generic.symbol), ir.Size) and value.size.symbol:
                is_plain = generic.kind is ir.GenericKind.PACK and not isinstance(value, ir.Pack)
                kinds.append((value.size.symbol, ir.GenericKind.DIMENSION if is_plain else generic.kind))
        for symbol, kind in kinds:
            if symbol in found:
                found[symbol] = replace(found[symbol], kind=max(found[symbol].kind, kind, key=_KINDS.index))
        return found

    def _substitutions(self) -> tuple[Instance, Instance]:
        """From the caller's terms, and from the callee's, to the copy's."""
        outside, inside = Instance(()), Instance(())
        for symbol, generic in self._moved.items():
            if isinstance(generic.type, Tile) and isinstance(variable := generic.type.elem, elements.TypeVar):
                outside.elems[symbol] = replace(variable, symbol=self._own[symbol])
            else:
                outside.sizes[symbol] = dim(self._own[symbol])
        for symbol, value in self._replaced.items():
            if isinstance(value, ir.TypeValue):
                inside.elems[symbol] = outside.elem(value.of)
            elif isinstance(value, ir.Size):
                inside.sizes[symbol] = size = value.size.substitute(outside.sizes)
                inside.packs[symbol] = (Extent(size, pack=isinstance(value, ir.Pack)),)
        return outside, inside

    def _is_generic(self, moved: ir.Generic) -> bool:
        """Otherwise it is a variable that stands in a dimension."""
        return moved.kind is ir.GenericKind.ELEMENT or moved.symbol in self._callers

    def _generics(self) -> Iterator[tuple[ir.Generic, ir.Expr]]:
        for symbol, generic in self._moved.items():
            if self._is_generic(generic):
                yield replace(self._outside.node(generic), symbol=self._own[symbol]), ir.own_argument(generic)
        for generic, value in zip(self._callee.generics, self._call.generics, strict=True):
            if generic.symbol not in self._replaced:
                yield replace(self._inside.node(generic), default=None), value

    def _params(self) -> Iterator[tuple[ir.Param, ir.Expr]]:
        """What a closure captures stands in its place, so the arguments keep their order of evaluation."""
        held: dict[ir.Expr, ir.Param] = {}
        for symbol, generic in self._moved.items():
            if not self._is_generic(generic):
                value = build.usize(symbol, generic.span)
                held[value] = ir.Param(self._own[symbol], USIZE, span=generic.span)
                yield held[value], value
        for param, value in zip(self._callee.params, self._call.args, strict=False):
            if not isinstance(value, ir.Closure):
                if param.symbol not in self._replaced:
                    yield replace(self._inside.node(param), default=None), value
                continue
            declared = self._functions[value.callee].params if value.args else ()
            for capture, argument in zip(declared, value.args, strict=False):
                if argument not in held:
                    symbol = (argument.symbol if isinstance(argument, ir.Var) else capture.symbol).fresh()
                    type = Tile(argument.elem) if argument.axes else argument.type
                    held[argument] = replace(capture, symbol=symbol, type=self._outside.type(type))
                    yield held[argument], argument
            inner = ir.rewrite(replace(value, args=()), self._outside.node)
            args = (ir.Var(held[each].symbol, type=held[each].type, span=each.span) for each in value.args)
            self.known[param.symbol] = replace(inner, args=tuple(args))


def _is_type(declared: ir.Generic | ir.Param) -> bool:
    return isinstance(declared, ir.Generic) or declared.type is Plain.DTYPE


def _unknown(param: ir.Param) -> ir.Closure:
    """A closure that has no function."""
    return ir.Closure(param.symbol, (), (), type=param.type, span=param.span)


def _any_value(type: Type, call: ir.Invoke) -> ir.Expr:
    """A value that depends on each argument, in a way from which no check can learn anything."""
    if isinstance(type, types.Tuple):
        return build.tuple_of((_any_value(item, call) for item in type.items), call.span)
    assert isinstance(type, Tile)
    axes = frozenset().union(*(arg.axes for arg in call.args))
    return build.broadcast(ir.Apply("impl Fn", call.args, type=Tile(type.elem, axes), span=call.span), type.axes)
