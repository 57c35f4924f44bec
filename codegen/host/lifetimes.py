"""When host code lets go of a tensor, so that a later one can have its memory."""

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, unwrapped

_COPIES = ("clone", "to", "contiguous")


def finished_tensors(body: ir.Body) -> list[list[Symbol]]:
    """For each statement, the tensors of this block that it is the last to name, if the block allocates again."""
    nodes = [(at, node) for at, statement in enumerate(body) for node in ir.walk(statement)]
    last = {node.symbol: at for at, node in nodes if isinstance(node, ir.Var | ir.Assign)}
    end = max((at for at, node in nodes if _allocates(node)), default=0)
    found: list[list[Symbol]] = [[] for _ in body]
    for at, let in enumerate(body):
        if isinstance(let, ir.Let) and isinstance(unwrapped(let.value.type), Tensor) and last.get(let.symbol, at) < end:
            found[last.get(let.symbol, at)].append(let.symbol)
    return found


def _allocates(node: ir.Node) -> bool:
    return isinstance(node, ir.Allocate | ir.Call) or (isinstance(node, ir.View) and node.op in _COPIES)
