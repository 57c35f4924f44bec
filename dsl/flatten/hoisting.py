"""Moves the host's work out of a flat `ParFor`: launch checks, views and questions about tensors.

What moves stays under the enclosing conditions that the host can evaluate.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.flatten import errors
from tgc.dsl.flatten.effects import JUMPS
from tgc.dsl.flatten.values import N, branch, map_operands, negated, placeholder
from tgc.dsl.ir.walk import find, rewrite, walk
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Axis, Option, Tensor
from tgc.grammar.diagnostics import Diagnostic


def hoist(kernel: ir.ParFor, report: Callable[[Diagnostic], None]) -> ir.Body:
    hoisting = _Hoisting(kernel, report)
    over = tuple(hoisting.operands(header, _Path()) for header in kernel.over)
    body = hoisting.body(kernel.body, _Path())
    return (*hoisting.before, replace(kernel, over=over, body=body))


def inlined(value: N, lets: Mapping[Symbol, ir.Let]) -> N:
    """`value`, with the value of each of these variables in its place."""

    def inline(node: ir.Node) -> ir.Node:
        return inlined(lets[node.symbol].value, lets) if isinstance(node, ir.Var) and node.symbol in lets else node

    return rewrite(value, inline)


@dataclass(frozen=True, slots=True)
class _Path:
    """The conditions around a statement: those that the host can evaluate, and the first that it cannot."""

    known: tuple[ir.Expr, ...] = ()
    unknown: ir.Expr | None = None


class _Hoisting:
    def __init__(self, kernel: ir.ParFor, report: Callable[[Diagnostic], None]) -> None:
        self.report = report
        self.before: list[ir.Stmt] = []
        self.local = {node.symbol for node in walk(kernel) if isinstance(node, ir.Let | ir.Declare | ir.Range)}
        self.local |= {segments.run for segments in find(kernel, ir.Segments)}
        self.local |= {symbol for scan in find(kernel, ir.Scan) for symbol in scan.earlier + scan.later}
        self.known: dict[Symbol, ir.Let] = {}
        """The local variables that the host could compute too."""

    def body(self, body: ir.Body, path: _Path) -> ir.Body:
        return tuple(kept for statement in body for kept in self._statement(statement, path))

    def operands(self, node: N, path: _Path) -> N:
        return map_operands(node, lambda operand: self._expression(operand, path))

    def _statement(self, node: ir.Stmt, path: _Path) -> ir.Body:
        match node:
            case ir.Assert():
                self._assert(node, path)
                return ()
            case ir.Let(symbol, value, False) if self._unknown_part(value) is None:
                if isinstance(value.type, Tensor | Option):
                    self._compute(symbol, value, path)
                    return ()
                self.known[symbol] = node
            case ir.Let(_, ir.Expr(type=type)) | ir.Declare(_, type) if isinstance(type, Tensor | Option | Axis):
                self.report(errors.chosen_on_device(node.span))
            case ir.If(condition, then, otherwise):
                first = self.body(then, self._under(path, condition))
                second = self.body(otherwise, self._under(path, negated(condition)))
                if not first + second and self._unknown_part(condition) is None:
                    return ()
                return (branch(self._expression(condition, path), first, second, node.span),)
            case ir.While(condition, body):
                body = self.body(body, self._under(path, condition))
                return (replace(node, condition=self._expression(condition, path), body=body),)
            case ir.For(over, body):
                over = self.operands(over, path)
                return (replace(node, over=over, body=self.body(body, path)),)
            case ir.Unsafe(body):
                return (replace(node, body=self.body(body, path)),)
            case _ if isinstance(node, JUMPS):
                self.report(errors.leaves_par_for(node.span))
        return (self.operands(node, path),)

    def _under(self, path: _Path, condition: ir.Expr) -> _Path:
        if self._unknown_part(condition) is None:
            return replace(path, known=(*path.known, condition))
        return replace(path, unknown=path.unknown or condition)

    def _expression(self, value: ir.Expr, path: _Path) -> ir.Expr:
        match value:
            case ir.TensorQuery(query) if query != "needs_grad":
                name: str = query
            case ir.NumSms():
                name = "num_sms"
            case ir.Field() if self._unknown_part(value) is None:
                name = "item"
            case _:
                return self.operands(value, path)
        if culprit := self._unknown_part(value):
            self.report(errors.host_query(value.span, culprit.span))
        symbol = Symbol(name, value.span)
        self._compute(symbol, value, path)
        return ir.Var(symbol, type=value.type, span=value.span)

    def _compute(self, symbol: Symbol, value: ir.Expr, path: _Path) -> None:
        span = value.span
        self.local.discard(symbol)
        if path.known:
            self.before.append(ir.Let(symbol, placeholder(value.type, span), True, span=span))
            self._move(ir.Assign(symbol, value, span=span), path)
        else:
            self._move(ir.Let(symbol, value, span=span), path)

    def _assert(self, node: ir.Assert, path: _Path) -> None:
        # A check that the compiler left is about sizes, and must hold whether or not the device gets there.
        culprit = self._unknown_part(node) or (path.unknown if node.span.text.startswith("assert!") else None)
        if culprit:
            self.report(errors.device_assert(node.span, culprit.span))
        else:
            self._move(node, path)

    def _move(self, statement: ir.Stmt, path: _Path) -> None:
        for condition in reversed(path.known):
            statement = ir.If(condition, (statement,), span=statement.span)
        self.before.append(inlined(statement, self.known))

    def _unknown_part(self, root: ir.Node) -> ir.Node | None:
        """Something in `root` that only the device can evaluate."""
        for node in walk(root):
            if isinstance(node, ir.Var) and node.symbol in self.local and node.symbol not in self.known:
                return node
            if isinstance(node, ir.Access | ir.AxisQuery) or (isinstance(node, ir.Expr) and node.axes):
                return node
        return None
