"""Settles who owns each tensor in derived host code: a clone of what nothing reads again becomes a move."""

from collections import Counter
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff.hosts import Bind, is_tensor, with_borrow
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow

_REARRANGING = ("permute", "reshape", "narrow")
"""The views that a function may return in place of the tensor that it owns."""


def with_moves(body: ir.Body, params: frozenset[Symbol]) -> ir.Body:
    """An allocation also loses the layout of a tensor that is no longer there."""
    return _Block(body, params, is_outermost=True).settled()


class _Block:
    def __init__(self, body: ir.Body, visible: frozenset[Symbol], is_outermost: bool = False) -> None:
        self._body, self._visible, self._is_outermost = body, visible, is_outermost
        self._owned: set[Symbol] = set()
        self._returnable: set[Symbol] = set()
        self._bases: dict[Symbol, Symbol] = {}
        self._uses = _uses(body)
        """In the current statement and those after it."""

    def settled(self) -> ir.Body:
        done = []
        for statement in self._body:
            settled = self._statement(statement)
            done.append(settled)
            self._uses -= _uses(statement)
            self._record(settled)
        return tuple(done)

    def _statement(self, node: ir.Stmt) -> ir.Stmt:
        if ir.bodies(node):
            return (
                node
                if isinstance(node, ir.ParFor)
                else ir.map_bodies(node, lambda body: _Block(body, self._visible).settled())
            )
        return ir.map_operands(node, lambda value: self._expression(value, isinstance(node, ir.Return)))

    def _record(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, ir.View(op, ir.Var(source) as operand)) if op != "clone":
                if op in ("to", "contiguous") and operand.type == with_borrow(operand.type, Borrow.OWNED):
                    self._owned.add(symbol)
                else:
                    self._bases[symbol] = self._bases.get(source, source)
                if op in _REARRANGING and source in self._owned | self._returnable:
                    self._returnable.add(symbol)
            case ir.Let(symbol, value) if is_tensor(value):
                self._owned.add(symbol)
            case Bind(symbols):
                self._owned.update(symbols)
        self._visible |= {node.symbol} if isinstance(node, ir.Let) else set(getattr(node, "symbols", ()))

    def _is_last(self, symbol: Symbol) -> bool:
        base = self._bases.get(symbol, symbol)
        return sum(count for each, count in self._uses.items() if self._bases.get(each, each) is base) == 1

    def _expression(self, node: ir.Expr, is_returned: bool) -> ir.Expr:
        match node:
            case ir.View("clone", ir.Var(symbol) as source):
                may_move = symbol in self._owned or (symbol in self._returnable and is_returned and self._is_outermost)
                return source if may_move and self._is_last(symbol) else node
            case ir.View("clone", ir.Allocate() as fresh):
                return fresh
            case ir.View("to" | "contiguous", ir.Var(symbol) as source):
                borrow = Borrow.OWNED if symbol in self._owned and self._is_last(symbol) else Borrow.SHARED
                return replace(node, tensor=replace(source, type=with_borrow(source.type, borrow)))
            case ir.Allocate(like=ir.Var(symbol)) if symbol not in self._visible:
                return replace(node, like=None)
            case ir.Block(body, value):
                *inner, end = _Block((*body, ir.Return(value, span=node.span)), self._visible).settled()
                return replace(node, body=tuple(inner), value=ir.operands(end)[0])
        return ir.map_operands(node, lambda operand: self._expression(operand, is_returned))


def _uses(root: object) -> Counter[Symbol]:
    return Counter(node.symbol for node in ir.find(root, ir.Var) if is_tensor(node))
