"""Questions about flat device code that several rewrites ask."""

from collections.abc import Iterator

from tgc.codegen.schedule.nodes import Combine, Jammed
from tgc.dsl import ir
from tgc.dsl.dims import Dim, dim
from tgc.dsl.symbols import Symbol


def tensor_of(access: ir.Access) -> Symbol:
    assert isinstance(access.tensor, ir.Var)
    return access.tensor.symbol


def writes(root: object) -> Iterator[ir.Store | ir.Atomic]:
    return (node for node in ir.walk(root) if isinstance(node, ir.Store | ir.Atomic))


def holds(root: object, *kinds: type[ir.Node]) -> bool:
    return any(isinstance(node, kinds) for node in ir.walk(root))


def bound(root: object) -> set[Symbol]:
    """The variables and axes that `root` binds."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        match node:
            case Jammed():
                found |= {node.symbol, node.tail}
            case ir.Let() | ir.Declare() | ir.Range() | ir.Tiles():
                found.add(node.symbol)
            case ir.Segments():
                found |= {node.symbol, node.run}
            case ir.Whole() | ir.Twin():
                found.add(node.axis)
            case ir.Scan():
                found |= {*node.earlier, *node.later}
    return found


def used(root: object) -> set[Symbol]:
    """The variables that `root` reads, and the axes that its values have or ask about."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Expr):
            found |= node.axes
        match node:
            case ir.Var():
                found.add(node.symbol)
            case ir.Size():
                found |= node.size.symbols()
            case ir.AxisQuery():
                found.add(node.axis)
            case ir.Twin():
                found.add(node.of)
    return found


def reduced(root: ir.Node) -> set[Symbol]:
    """The variables that a reduction goes into, or decides. `at` is lowered as one."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Let | ir.Assign | ir.If):
            value = node.condition if isinstance(node, ir.If) else node.value
            if holds(value, ir.Reduce, ir.At) or used(value) & found:
                found |= {each.symbol for each in ir.walk(node) if isinstance(each, ir.Let | ir.Assign)}
    return found


def steering(root: ir.Node) -> set[Symbol]:
    """The tensors and variables whose values decide where a read goes, or whether it happens."""
    deciding: list[object] = [(load.access.subscripts, load.fill) for load in ir.find(root, ir.Load)]
    definitions: dict[Symbol, list[ir.Expr]] = {}
    for node in ir.walk(root):
        if isinstance(node, ir.Let | ir.Assign):
            definitions.setdefault(node.symbol, []).append(node.value)
        elif isinstance(node, ir.If | ir.Select) and holds((node.then, node.otherwise), ir.Load):
            deciding.append(node.condition)
    found: set[Symbol] = set()
    while deciding:
        new = {var.symbol for var in ir.find(deciding.pop(), ir.Var)} - found
        found |= new
        deciding += (definitions.get(symbol) for symbol in new)
    return found


def carried(loop: ir.For) -> list[Symbol]:
    """The outer variables that `loop` assigns."""
    return sorted({assign.symbol for assign in ir.find(loop.body, ir.Assign)} - bound(loop.body))


def update(assign: ir.Assign) -> tuple[Combine, ir.Expr] | None:
    """For `v = v + e`, `v = max(v, e)` or `v = min(v, e)`, either way round: the operation and `e`."""
    op: Combine
    match assign.value:
        case ir.Binary("+", left, right):
            op = "sum"
        case ir.Apply("max" | "min" as name, (left, right)):
            op = "max" if name == "max" else "min"
        case _:
            return None
    for own, other in ((left, right), (right, left)):
        if isinstance(own, ir.Var) and own.symbol is assign.symbol and assign.symbol not in used(other):
            return op, other
    return None


def accumulation(loop: ir.For, variable: Symbol) -> Combine | None:
    """The one operation by which `loop` updates `variable`, if it does not otherwise read it."""
    updates = [update(assign) for assign in ir.find(loop.body, ir.Assign) if assign.symbol is variable]
    reads = sum(var.symbol is variable for var in ir.find(loop.body, ir.Var))
    ops = {found and found[0] for found in updates}
    return ops.pop() if len(ops) == 1 and reads == len(updates) else None


def plain_tiles(over: ir.Node) -> bool:
    """Whether `over` visits a whole dimension, in order, in tiles that start at multiples of their size."""
    return type(over) is ir.Tiles and not (over.lo or over.hi or over.parent or over.reverse)


def extent(over: ir.Header) -> Dim | None:
    """The dimension that a parallel variable covers from end to end, if it does."""
    if isinstance(over, ir.Range):
        return over.stop.size if isinstance(over.stop, ir.Size) else None
    return over.extent if plain_tiles(over) else None


def wholes(body: ir.Body) -> dict[Symbol, Dim]:
    """The `whole` axes that the statements of `body` themselves bind."""
    return {statement.axis: statement.extent for statement in body if isinstance(statement, ir.Whole)}


def bounding_axes(over: ir.Tiles, kernel: ir.ParFor) -> set[Symbol] | None:
    """If each end of a range is an end of the dimension, or of the tile of a parallel axis: those axes."""
    parallel = {other.symbol for other in kernel.over if plain_tiles(other)}

    def axes(bound: ir.Expr | None) -> set[Symbol] | None:
        match bound:
            case None | ir.Const(0):
                return set()
            case ir.Size(size) if size in (over.extent, dim(0)):
                return set()
            case ir.AxisQuery("start" | "end", axis) if axis in parallel:
                return {axis}
            case ir.Select(_, then, otherwise):
                return both(then, otherwise)
        return None

    def both(first: ir.Expr | None, second: ir.Expr | None) -> set[Symbol] | None:
        left, right = axes(first), axes(second)
        return None if left is None or right is None else left | right

    return None if over.parent else both(over.lo, over.hi)


def bounding_flag(over: ir.Tiles) -> Symbol | None:
    """The variable, such as `causal`, without which no end of the range depends on a tile."""
    match [bound for bound in (over.lo, over.hi) if bound and holds(bound, ir.AxisQuery)]:
        case [ir.Select(ir.Var(flag), _, otherwise)] if not holds(otherwise, ir.AxisQuery):
            return flag
    return None
