"""What evaluating a node can do besides giving a value. A kind of node that is not listed here may read and raise."""

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, possible
from tgc.dsl.core.types import Tile, Tuple
from tgc.dsl.ir.evaluate import literal

JUMPS = (ir.Return, ir.Break, ir.Continue)
UNGUARDABLE: dict[type, str] = {
    **dict.fromkeys((ir.For, ir.While, ir.ParFor), "a loop"),
    **dict.fromkeys(JUMPS, "a jump"),
    **dict.fromkeys((ir.Cumsum, ir.Scan), "a scan"),
    ir.Reduce: "a reduction",
    ir.Dot: "a `dot`",
    ir.SoftmaxAdd: "an `add` to a `Softmax`",
    ir.At: "`.at`",
    ir.Argsort: "a sort",
    ir.Gather: "`.gather`",
    ir.Rename: "`.rename`",
}
"""What cannot run for only some lanes, and so cannot stand under a condition on a tile."""

_ATOMS = (ir.Var, ir.Const, ir.Limit, ir.Size, ir.TypeValue, ir.Positions, ir.AxisQuery)
_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select, ir.Broadcast)
_TOTAL = (*_ATOMS, *_ELEMENTWISE, ir.Tuple, ir.Field, ir.IsSome, ir.Reduce, ir.Cumsum, ir.Dot, ir.Rename)
_PURE_STATEMENTS = (ir.Let, ir.Declare, ir.Assign, ir.If, ir.Whole, ir.Twin, ir.For, ir.Range, ir.Tiles)


def stands_alone(node: ir.Node) -> bool:
    """Whether the flat form has it only as the whole value of a `Let` or an `Evaluate`."""
    if isinstance(node, ir.Intrinsic):
        return node.role in ("store", "atomic", "effect") or isinstance(node.type, Tuple)
    return isinstance(node, ir.Call | ir.Fastest | ir.Scan | ir.Atomic | ir.Allocate)


def is_atom(value: ir.Expr) -> bool:
    """Whether repeating it costs nothing."""
    return isinstance(value, _ATOMS) and is_pure(value)


def is_pure(root: object) -> bool:
    """Whether it can neither raise, nor jump, nor touch memory."""
    return all(map(is_pure_itself, ir.walk(root)))


def is_pure_itself(node: ir.Node) -> bool:
    """Apart from the nodes inside it."""
    match node:
        case ir.Binary("/" | "%", _, divisor) | ir.Apply("cdiv", (_, divisor)):
            return bool(literal(divisor)) or (isinstance(node.type, Tile) and not possible(node.elem) & INTEGRAL)
        case ir.Binary("<<" | ">>", _, amount):
            return literal(amount) in range(min(prim.bits for prim in possible(node.elem)))
        case ir.Size(size):
            return not any(size.divisors())
        case ir.Intrinsic(role=role):
            return role not in ("load", "store", "atomic", "effect")
        case ir.Arg() | ir.Derive() | ir.Argsort() | ir.Gather(proven=True):
            return True
        case ir.TensorQuery(query):
            return query == "needs_grad"
    return isinstance(node, (*_TOTAL, ir.SoftmaxRead, ir.NewSoftmax, ir.SoftmaxAdd, *_PURE_STATEMENTS))
