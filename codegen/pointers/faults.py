"""Where the flat body of a pointer kernel would meet one of Triton's faults."""

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Block, Pointers
from tgc.dsl.ir import analysis


class Faults:
    """What Triton believes of a sum of two vectors misleads it only once that gains a dimension.

    See Note [Sums of positions].
    """

    def __init__(self, body: ir.Body) -> None:
        matrices = [node for node in ir.find(body, ir.Expr) if _rank(node) > 1]
        self._has_matrices = bool(matrices)
        raised = (operand for matrix in matrices for operand in ir.operands(matrix) if _is_vector(operand))
        moves = (node for node in ir.find(body, ir.Intrinsic) if node.function == "offset")
        self.in_offsets = any(isinstance(vector.type, Pointers) for vector in raised) and any(
            all(map(_is_vector, move.operands)) for move in moves
        )
        """Whether such a sum may be one of pointers. Then no vector of them may be seen to count up by ones."""
        self.circling = {symbol for loop in ir.walk(body) for symbol in _circling(loop)}
        """The variables that a loop transposes and carries. See `tg.stop_layout_search`."""

    def in_sum(self, node: ir.Binary) -> bool:
        """A function over scalars keeps its types when it is applied to blocks, so a scalar may be a vector."""
        return self._has_matrices and all(_is_vector(side) or not _rank(side) for side in (node.left, node.right))


def _circling(loop: ir.Node) -> set[Symbol]:
    if not isinstance(loop, ir.For | ir.While) or not any(map(_transposes, ir.walk(loop.body))):
        return set()
    definitions = [node for node in ir.walk(loop.body) if isinstance(node, ir.Let | ir.Assign)]
    carried = {node.symbol for node in definitions} - analysis.bound(loop.body)
    # For each variable, the carried ones that its value may come from, and whether a transposition lies on the way.
    sources: dict[Symbol, set[tuple[Symbol, bool]]] = {symbol: {(symbol, False)} for symbol in carried}

    def of(node: ir.Expr) -> set[tuple[Symbol, bool]]:
        if isinstance(node, ir.Var):
            return sources.get(node.symbol, set())
        # A product gives its factors a layout of their own.
        operands = node.operands[2:] if isinstance(node, ir.Intrinsic) and node.role == "dot" else ir.operands(node)
        return {(symbol, turned or _transposes(node)) for operand in operands for symbol, turned in of(operand)}

    before = None
    while sources != before:
        before = dict(sources)
        for node in definitions:
            sources[node.symbol] = sources.get(node.symbol, set()) | of(node.value)
    return {symbol for symbol in carried if (symbol, True) in sources[symbol]}


def _transposes(node: ir.Node) -> bool:
    return isinstance(node, ir.Intrinsic) and node.function == "permute"


def _rank(value: ir.Expr) -> int:
    return len(value.type.shape) if isinstance(value.type, Block | Pointers) else 0


def _is_vector(value: ir.Expr) -> bool:
    return isinstance(value.type, Block | Pointers) and _rank(value) == 1 and value.type.shape[0].constant != 1
