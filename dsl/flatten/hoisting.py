"""Moves the host's work out of a flat `ParFor`: the launch checks of its helpers, and reads of the host's tuples.

A check stays under those enclosing conditions that the host can evaluate, with the device's own result: so none that
rounds a float. It is about sizes, so it must hold whichever way the other conditions go.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.elements import REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option, Tensor, Tuple
from tgc.dsl.flatten import errors
from tgc.dsl.ir import analysis, build
from tgc.grammar.diagnostics import Diagnostic

_Path = tuple[object, ...]
"""A variable, and the positions that lead to one of its fields."""


def hoist(kernel: ir.ParFor, report: Callable[[Diagnostic], None]) -> ir.Body:
    hoisting = _Hoisting(kernel, report)
    over = tuple(map(hoisting.operands, kernel.over))
    body = hoisting.body(kernel.body, ())
    return (*hoisting.before, replace(kernel, over=over, body=body))


def inlined(value: ir.N, lets: Mapping[Symbol, ir.Let]) -> ir.N:
    """`value`, with the value of each of these variables in its place."""

    def inline(node: ir.Node) -> ir.Node:
        return inlined(lets[node.symbol].value, lets) if isinstance(node, ir.Var) and node.symbol in lets else node

    return ir.rewrite(value, inline)


class _Hoisting:
    def __init__(self, kernel: ir.ParFor, report: Callable[[Diagnostic], None]) -> None:
        self.report = report
        self.before: list[ir.Stmt] = []
        self.local = analysis.bound(kernel)
        self.known: dict[Symbol, ir.Let] = {}
        """The local variables that the host could compute too."""
        self.rounded: set[Symbol] = set()
        """Those of them for which it might get another value."""
        self.items: dict[_Path, Symbol] = {}
        self.tests = {_path(test.option): test for test in ir.find(kernel, ir.IsSome)}

    def body(self, body: ir.Body, conditions: tuple[ir.Expr, ...]) -> ir.Body:
        return tuple(kept for statement in body for kept in self._statement(statement, conditions))

    def operands(self, node: ir.N) -> ir.N:
        return ir.map_operands(node, self._expression)

    def _statement(self, node: ir.Stmt, conditions: tuple[ir.Expr, ...]) -> ir.Body:
        match node:
            case ir.Assert():
                self.before.append(inlined(_under(conditions, node), self.known))
                return ()
            case ir.Let(_, ir.Expr(type=type)) | ir.Declare(_, type) if isinstance(type, Tensor | Option):
                self.report(errors.chosen_on_device(node.span))
            case ir.Let(symbol, value, False) if self._is_known(value):
                self.known[symbol] = node
                if self._rounds(value):
                    self.rounded.add(symbol)
            case ir.If(condition, then, otherwise):
                known = self._is_known(condition) and not self._rounds(condition)
                first = self.body(then, (*conditions, condition) if known else conditions)
                second = self.body(otherwise, (*conditions, build.negated(condition)) if known else conditions)
                if known and not first + second:
                    return ()
                return (build.branch(self._expression(condition), first, second, node.span),)
            case ir.While(condition, body):
                return (replace(node, condition=self._expression(condition), body=self.body(body, conditions)),)
            case ir.For(over, body):
                return (replace(node, over=self.operands(over), body=self.body(body, conditions)),)
            case ir.Unsafe(body):
                return (replace(node, body=self.body(body, conditions)),)
        return (self.operands(node),)

    def _expression(self, value: ir.Expr) -> ir.Expr:
        if not isinstance(value, ir.Field) or not self._is_known(value):
            return self.operands(value)
        return ir.Var(self._item(value), type=value.type, span=value.span)

    def _item(self, field: ir.Field) -> Symbol:
        """The one host variable for this field, however the kernel borrows or unwraps it."""
        assert isinstance(field.of.type, Tuple)
        field, span = replace(field, type=field.of.type.items[field.position]), field.span
        path = _path(field)
        if path not in self.items:
            holder = next(ir.find(field, ir.Var)).symbol
            symbol = self.items[path] = holder.fresh(f"{holder.name}_{field.position}")
            if tests := [self.tests[path[:end]] for end in range(1, len(path)) if path[:end] in self.tests]:
                self.before.append(ir.Let(symbol, build.placeholder(field.type, span), True, span=span))
                self.before.append(_under(tests, ir.Assign(symbol, field, span=span)))
            else:
                self.before.append(ir.Let(symbol, field, span=span))
        return self.items[path]

    def _rounds(self, value: ir.Expr) -> bool:
        return any(
            (isinstance(node, ir.Var) and node.symbol in self.rounded)
            or (isinstance(node, ir.Binary | ir.Apply) and possible(node.elem) & REAL)
            for node in ir.walk(value)
        )

    def _is_known(self, value: ir.Expr) -> bool:
        """Whether the host can evaluate it."""
        return not any(
            (isinstance(node, ir.Var) and node.symbol in self.local and node.symbol not in self.known)
            or isinstance(node, ir.Access | ir.AxisQuery)
            or (isinstance(node, ir.Expr) and node.axes)
            for node in ir.walk(value)
        )


def _path(value: ir.Expr) -> _Path:
    if isinstance(value, ir.Field):
        return (*_path(value.of), value.position)
    return (value.symbol if isinstance(value, ir.Var) else value,)


def _under(conditions: Sequence[ir.Expr], statement: ir.Stmt) -> ir.Stmt:
    for condition in reversed(conditions):
        statement = ir.If(condition, (statement,), span=statement.span)
    return statement
