"""Uses and definitions: which symbols some code binds, assigns, reads and depends on.

A `root` is a node or a sequence of nodes. Each question costs one walk of it, so ask about as little as will do.
"""

from collections.abc import Iterator, Sequence

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir.walk import Fields

_BINDERS = Fields(lambda type: type in (ir.Binder, tuple[ir.Binder, ...]))
_REFERENCES = Fields(lambda type: type in (Symbol, Symbol | None, tuple[Symbol, ...], Dim, Dim | None, ir.Part | None))


def binders(node: ir.Node) -> list[Symbol]:
    """The symbols that `node` itself binds."""
    found: list[Symbol] = []
    for name in _BINDERS[type(node)]:
        value = getattr(node, name)
        found += value if isinstance(value, tuple) else [value]
    return found


def references(node: ir.Node) -> set[Symbol]:
    """The other symbols that `node` itself names, alone or in a dimension."""
    found: set[Symbol] = set()
    for name in _REFERENCES[type(node)]:
        match getattr(node, name):
            case Symbol() as symbol:
                found.add(symbol)
            case tuple() as symbols:
                found.update(symbols)
            case Dim() as size:
                found |= size.symbols()
            case ir.Part(index, count):
                found |= {index, count}
    return found


def bound(root: object) -> set[Symbol]:
    """The variables and axes that `root` binds."""
    return {symbol for node in ir.walk(root) if _BINDERS[type(node)] for symbol in binders(node)}


def assigned(root: object) -> set[Symbol]:
    return {node.symbol for node in ir.walk(root) if isinstance(node, ir.Assign | ir.SoftmaxAdd)}


def defined(root: object) -> set[Symbol]:
    """The symbols that `root` binds or assigns."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        found.update([node.symbol] if isinstance(node, ir.Assign | ir.SoftmaxAdd) else binders(node))
    return found


def carried(root: object) -> list[Symbol]:
    """The outer variables that `root` assigns, in the order of their binding."""
    return sorted(assigned(root) - bound(root))


def read(root: object) -> set[Symbol]:
    """The variables and dimension symbols whose values `root` uses."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Var):
            found.add(node.symbol)
        elif isinstance(node, ir.Size):
            found |= node.size.symbols()
    return found


def used(root: object) -> set[Symbol]:
    """What `root` reads, and the axes that its values have or ask about."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Expr):
            found |= node.axes
        elif isinstance(node, ir.NewSoftmax):
            found |= node.type.axes
        if isinstance(node, ir.Var | ir.Size | ir.AxisQuery | ir.Twin):
            found |= references(node)
    return found


def mentioned(root: object) -> set[Symbol]:
    """Each variable, axis and dimension symbol that `root` names in any way."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        found.update(binders(node), references(node), node.axes if isinstance(node, ir.Expr) else ())
    return found


def dependencies(root: object, within: object) -> set[Symbol]:
    """What `root` uses, and all that flows into that through the variables of `within`."""
    values: dict[Symbol, list[ir.Expr]] = {}
    for node in ir.walk(within):
        if isinstance(node, ir.Let | ir.Assign):
            values.setdefault(node.symbol, []).append(node.value)
        elif isinstance(node, ir.NewSoftmax | ir.SoftmaxAdd):
            values.setdefault(node.symbol, []).extend(ir.operands(node))
    found: set[Symbol] = set()
    while new := used(root) - found:
        found |= new
        root = [values.get(symbol) for symbol in new]
    return found


def tensor_of(access: ir.Access) -> Symbol:
    """Assumes flat code."""
    assert isinstance(access.tensor, ir.Var)
    return access.tensor.symbol


def accesses(root: object, tensor: Symbol) -> list[ir.Access]:
    return [access for access in ir.find(root, ir.Access) if tensor_of(access) is tensor]


def writes(root: object) -> Iterator[ir.Store | ir.Atomic]:
    return (node for node in ir.walk(root) if isinstance(node, ir.Store | ir.Atomic))


def ends_in(body: ir.Body, jump: type[ir.Stmt]) -> bool:
    """Whether each path through `body` ends in this kind of jump."""
    match body[-1:]:
        case [ir.If(_, then, otherwise)]:
            return ends_in(then, jump) and ends_in(otherwise, jump)
        case [ir.Unsafe(inner)]:
            return ends_in(inner, jump)
    return bool(body) and isinstance(body[-1], jump)


def reached(roots: Sequence[ir.Function], program: ir.Program) -> list[ir.Function]:
    """`roots` and all that they call, callees first."""
    wanted, waiting = set(), [root.symbol for root in roots]
    while waiting:
        if (symbol := waiting.pop()) not in wanted:
            wanted.add(symbol)
            waiting += [each.callee for each in ir.find(program.functions[symbol].body, ir.Call)]
    return [function for symbol, function in program.functions.items() if symbol in wanted]
