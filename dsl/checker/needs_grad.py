"""Checks that `needs_grad` is only asked of a differentiable function's own arguments, through any chain of calls.

The answer is the tensor's own flag. A copy loses it, and strides decide whether `.contiguous()` or `.reshape` copies.
"""

from collections.abc import Iterable

from tgc.dsl import ir
from tgc.dsl.checker.errors import items
from tgc.dsl.checker.scope import Callee
from tgc.dsl.core.symbols import Symbol
from tgc.grammar import Span

Asked = dict[int, Span]
"""The positions of the parameters of which a function asks `needs_grad`, each with one place that does."""


def asked_by(forward: ir.Function, callees: Iterable[Callee]) -> dict[Symbol, Asked]:
    """What `callees` and all that they call ask. Raises if one of them, or `forward`, asks of any other tensor."""
    found: dict[Symbol, Asked] = {}
    waiting: list[tuple[Callee, list[ir.Node] | None]] = [(callee, None) for callee in callees]
    while waiting:
        callee, nodes = waiting.pop()
        if callee.symbol in found or callee.function is None:
            continue
        if nodes is not None:
            found[callee.symbol] = _asked(callee.function, nodes, found)
            continue
        nodes = list(ir.walk(callee.function.body))
        # A function's usage also lists its backward function, which may lead back to it.
        called = {node.callee for node in nodes if isinstance(node, ir.Call)}
        waiting += [(callee, nodes), *((each, None) for each in callee.usage.callees if each.symbol in called)]
    _asked(forward, list(ir.walk(forward.body)), found)
    return found


def _asked(function: ir.Function, nodes: list[ir.Node], callees: dict[Symbol, Asked]) -> Asked:
    questions: list[tuple[ir.Expr, Span]] = []
    for node in nodes:
        if isinstance(node, ir.TensorQuery) and node.query == "needs_grad":
            questions.append((node.tensor, node.span))
        elif isinstance(node, ir.Call):
            questions += [(node.args[at], span) for at, span in callees.get(node.callee, {}).items()]
    assigned = {node.symbol for node in nodes if isinstance(node, ir.Assign)}
    aliases = {node.symbol: node.value for node in nodes if isinstance(node, ir.Let) and node.symbol not in assigned}
    positions = {param.symbol: at for at, param in enumerate(function.params)}
    asked: Asked = {}
    for given, question in questions:
        tensor = _source(given, aliases)
        if isinstance(tensor, ir.Var) and tensor.symbol in positions:
            asked.setdefault(positions[tensor.symbol], question)
        elif not isinstance(tensor, ir.Const) and not (isinstance(tensor, ir.View) and tensor.op == "with_grad"):
            raise items.needs_grad_of_derived(given.span, question)
    return asked


def _source(tensor: ir.Expr, aliases: dict[Symbol, ir.Expr]) -> ir.Expr:
    """`tensor`, less other names for it and broadcasts of it, which keep the answer."""
    while True:
        match tensor:
            case ir.Var(symbol) if symbol in aliases:
                tensor = aliases[symbol]
            case ir.View("expand", inner):
                tensor = inner
            case _:
                return tensor
