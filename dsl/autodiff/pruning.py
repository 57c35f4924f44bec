"""Drops the statements on which nothing that is wanted depends, in host code and in kernels."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff.hosts import Bind, is_tensor, tensor_type
from tgc.dsl.core import elements
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile, Tuple
from tgc.dsl.ir import analysis, build

Writes = Callable[[ir.Call], Iterable[Symbol]]


def pruned(body: ir.Body, live: set[Symbol], writes: Writes = lambda _: (), sealed: bool = False) -> ir.Body:
    """What computes the variables and fills the tensors in `live`, and all that returns or asserts.

    With `sealed`, the checks of indices matter too, so each call and each kernel stays as it is.
    """
    return _Pruner(writes, sealed).body(body, set(live))


def _needs(root: object) -> set[Symbol]:
    """What `root` names. A tensor that only lends its layout does not count."""
    found: set[Symbol] = set()
    for node in ir.walk(ir.rewrite(root, _without_layout)):
        found |= analysis.references(node)
        if isinstance(node, ir.Expr):
            found |= node.axes | (elements.symbols(node.elem) if isinstance(node.type, Tile) else set())
        if isinstance(node, ir.Expr) and is_tensor(node):
            found = found.union(*(extent.size.symbols() for extent in tensor_type(node).shape or ()))
            found |= elements.symbols(tensor_type(node).elem)
        if isinstance(node, ir.NewSoftmax):
            found |= node.type.axes
    return found


def _without_layout(node: ir.Node) -> ir.Node:
    return replace(node, like=None) if isinstance(node, ir.Allocate) and tensor_type(node).shape is not None else node


class _Pruner:
    def __init__(self, writes: Writes, sealed: bool) -> None:
        self._writes, self._sealed = writes, sealed

    def body(self, body: ir.Body, live: set[Symbol]) -> ir.Body:
        """Changes `live` to what is needed before it."""
        kept = [self._statement(statement, live) for statement in reversed(body)]
        return tuple(filter(None, reversed(kept)))

    def _statement(self, node: ir.Stmt, live: set[Symbol]) -> ir.Stmt | None:
        match node:
            case Bind(symbols, ir.IfValue() as branch):
                return self._choice(node, branch, [at for at, symbol in enumerate(symbols) if symbol in live], live)
            case ir.Let(symbol, ir.Block(body, value) as block) if symbol in live:
                inner = _needs(value)
                node = replace(node, value=replace(block, body=_Pruner(self._writes, False).body(body, inner)))
                live |= inner
                return node
            case ir.ParFor() if self._sealed:
                live |= _needs(node) - analysis.bound(node)
                return node
            case ir.If() | ir.For() | ir.While() | ir.ParFor() | ir.Unsafe():
                return self._nested(node, live)
        written = {analysis.tensor_of(write.access) for write in analysis.writes(node)}
        written |= {symbol for call in ir.find(node, ir.Call) for symbol in self._writes(call)}
        is_certain = isinstance(node, ir.Return | ir.Assert) or (self._sealed and ir.contains(node, ir.Call))
        if not is_certain and live.isdisjoint(analysis.defined(node) | written):
            return None
        live -= analysis.bound(node)
        live |= _needs(node) - analysis.bound(node)
        return node

    def _nested(self, node: ir.Stmt, live: set[Symbol]) -> ir.Stmt | None:
        heads = [part for part in ir.children(node) if not isinstance(part, ir.Stmt)]
        after = set(live)
        while True:
            before, starts = set(after), {name: set(after) for name in ir.bodies(node)}
            bodies = {name: self.body(body, starts[name]) for name, body in ir.bodies(node).items()}
            if all(isinstance(each, ir.Assert) for body in bodies.values() for each in body) and not self._sealed:
                return None
            after = after.union(_needs(heads), *starts.values()) - analysis.bound(heads)
            if after == before or isinstance(node, ir.If | ir.Unsafe):
                break
        live |= after
        return replace(node, **bodies)  # type: ignore[arg-type]

    def _choice(self, node: Bind, branch: ir.IfValue, wanted: list[int], live: set[Symbol]) -> ir.Stmt | None:
        arms, starts = [], []
        for arm in branch.then, branch.otherwise:
            assert isinstance(arm, ir.Block) and isinstance(arm.value, ir.Tuple)
            value = build.tuple_of((arm.value.items[at] for at in wanted), arm.span)
            starts.append(live - set(node.symbols) | _needs(value))
            arms.append(replace(arm, body=self.body(arm.body, starts[-1]), value=value))
        if not wanted and not self._sealed and all(isinstance(each, ir.Assert) for arm in arms for each in arm.body):
            return None
        live -= set(node.symbols)
        live.update(_needs(branch.condition), *starts)
        symbols, type = tuple(node.symbols[at] for at in wanted), Tuple(tuple(node.kinds[at] for at in wanted))
        return replace(node, symbols=symbols, value=replace(branch, then=arms[0], otherwise=arms[1], type=type))
