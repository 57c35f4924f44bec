"""What evaluating a node can do besides giving a value. A kind of node that is not listed here may read and raise."""

from tgc.dsl import ir
from tgc.dsl.dims import Dim, Opaque
from tgc.dsl.elements import INTEGRAL, possible
from tgc.dsl.ir.walk import find, walk
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Tile, Tuple

JUMPS = (ir.Return, ir.Break, ir.Continue)

_ATOMS = (ir.Var, ir.Const, ir.Limit, ir.Size, ir.TypeValue, ir.Positions, ir.AxisQuery)
_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select, ir.Broadcast)
_TOTAL = (*_ATOMS, *_ELEMENTWISE, ir.Tuple, ir.Field, ir.IsSome, ir.Reduce, ir.Cumsum, ir.Dot, ir.Rename)
_QUIET_STATEMENTS = (ir.Let, ir.Declare, ir.Assign, ir.If, ir.Whole, ir.Twin, ir.For, ir.Range, ir.Tiles)


def stands_alone(node: ir.Node) -> bool:
    """Whether the flat form has it only as the whole value of a `Let` or an `Evaluate`."""
    if isinstance(node, ir.Intrinsic):
        return node.role in ("store", "atomic", "effect") or isinstance(node.type, Tuple)
    return isinstance(node, ir.Call | ir.Fastest | ir.Scan | ir.Atomic | ir.Allocate)


def is_atom(value: ir.Expr) -> bool:
    """Whether repeating it costs nothing."""
    return isinstance(value, _ATOMS) and is_quiet(value)


def is_quiet(root: object) -> bool:
    """Whether it can neither raise, nor jump, nor touch memory."""
    return all(map(_is_quiet, walk(root)))


def assigned_in(root: object) -> set[Symbol]:
    return {assignment.symbol for assignment in find(root, ir.Assign)}


def read_in(root: object) -> set[Symbol]:
    """The variables and dimension symbols whose values it uses."""
    symbols = {variable.symbol for variable in find(root, ir.Var)}
    return symbols.union(*(size.size.symbols() for size in find(root, ir.Size)))


def disturbs(statements: ir.Body, value: ir.Expr) -> bool:
    """Whether evaluating `value` after `statements` could be told from evaluating it before them."""
    if not statements:
        return False
    return bool(read_in(value) & assigned_in(statements)) or not (is_quiet(value) or is_quiet(statements))


def _is_quiet(node: ir.Node) -> bool:
    match node:
        case ir.Binary("/" | "%", _, divisor) | ir.Apply("cdiv", (_, divisor)):
            return bool(_literal(divisor)) or (isinstance(node.type, Tile) and not possible(node.elem) & INTEGRAL)
        case ir.Binary("<<" | ">>", _, amount):
            return _literal(amount) in range(min(prim.bits for prim in possible(node.elem)))
        case ir.Size(size):
            return not _may_divide_by_zero(size)
        case ir.Intrinsic(role=role):
            return role not in ("load", "store", "atomic", "effect")
        case ir.Arg() | ir.Derive():
            return True
        case ir.TensorQuery(query):
            return query == "needs_grad"
    return isinstance(node, (*_TOTAL, *_QUIET_STATEMENTS))


def _literal(value: ir.Expr) -> object:
    match value:
        case ir.Const(literal):
            return literal
        case ir.Size(size):
            return size.constant
    return None


def _may_divide_by_zero(size: Dim) -> bool:
    return any(
        (atom.operation not in ("min", "max") and not atom.right.constant)
        or _may_divide_by_zero(atom.left)
        or _may_divide_by_zero(atom.right)
        for monomial, _ in size.terms
        for atom in monomial
        if isinstance(atom, Opaque)
    )
