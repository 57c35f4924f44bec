"""The patterns of loops and accumulators that rewrites and lowering look for."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.prover import Claim, Facts
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor
from tgc.dsl.ir import analysis, build, effects


def reduced(root: ir.Node) -> set[Symbol]:
    """The variables that a reduction goes into, or decides. `at` is lowered as one."""
    found: set[Symbol] = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Let | ir.Assign | ir.If):
            value = node.condition if isinstance(node, ir.If) else node.value
            if ir.contains(value, ir.Reduce, ir.At) or analysis.used(value) & found:
                found |= {each.symbol for each in ir.walk(node) if isinstance(each, ir.Let | ir.Assign)}
    return found


def steering(root: ir.Node) -> set[Symbol]:
    """The tensors and variables whose values decide where a read goes, or whether it happens."""
    # Whether an `Option` holds a tensor is a constant, which none of its values decide.
    if ir.contains(root, ir.IsSome):
        root = ir.rewrite(root, lambda node: build.boolean(True, node.span) if isinstance(node, ir.IsSome) else node)
    deciding: list[object] = [(load.access.subscripts, load.fill) for load in ir.find(root, ir.Load)]
    for node in ir.walk(root):
        if isinstance(node, ir.If | ir.Select) and ir.contains((node.then, node.otherwise), ir.Load):
            deciding.append(node.condition)
    return analysis.dependencies(deciding, root)


def reads_indirectly(loop: ir.For) -> bool:
    """Whether each turn of an innermost loop reads an index, and then what lies there."""
    indices = [load.access.subscripts for load in ir.find(loop.body, ir.Load)]
    sources = analysis.dependencies(indices, loop.body)
    first = list(ir.find((indices, [let for let in ir.find(loop.body, ir.Let) if let.symbol in sources]), ir.Load))
    return loop.over.symbol in analysis.dependencies(first, loop.body) and not ir.contains(loop.body, ir.For)


def update(assign: ir.Assign) -> tuple[ir.Combine, ir.Expr] | None:
    """For `v = v + e`, `v = max(v, e)` or `v = min(v, e)`, either way round: the operation and `e`."""
    op: ir.Combine
    match assign.value:
        case ir.Binary("+", left, right):
            op = "sum"
        case ir.Apply("max" | "min" as name, (left, right)):
            op = "max" if name == "max" else "min"
        case _:
            return None
    for own, other in ((left, right), (right, left)):
        if isinstance(own, ir.Var) and own.symbol is assign.symbol and assign.symbol not in analysis.used(other):
            return op, other
    return None


def accumulation(loop: ir.For, variable: Symbol) -> ir.Combine | None:
    """The one operation by which `loop` updates `variable`, if it does not otherwise read it, in its header either."""
    updates = [update(assign) for assign in ir.find(loop.body, ir.Assign) if assign.symbol is variable]
    reads = sum(var.symbol is variable for var in ir.find(loop, ir.Var))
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


def part_of(over: ir.Range | ir.Tiles, part: Symbol, count: Symbol) -> ir.Range | ir.Tiles:
    """One of `count` shares of a loop. A counter must start at 0, and have no step."""
    if isinstance(over, ir.Tiles):
        return replace(over, part=ir.Part(part, count))
    return replace(over, start=build.usize(part, over.span), step=build.usize(count, over.span))


def wholes(body: ir.Body) -> dict[Symbol, Dim]:
    """The `whole` axes that the statements of `body` themselves bind."""
    return {statement.axis: statement.extent for statement in body if isinstance(statement, ir.Whole)}


def fits_everywhere(access: ir.Access, kernel: ir.ParFor) -> bool:
    """Whether the indices lie in range by the kernel's own extents, with no further fact."""
    extents = wholes(kernel.body) | {over.symbol: extent(over) for over in kernel.over}
    tensor = access.tensor.type
    assert isinstance(tensor, Tensor)

    def fits(index: ir.Expr, size: Dim) -> bool:
        match index:
            case ir.Positions(symbol) | ir.Var(symbol) if own := extents.get(symbol):
                return Facts().assume(Claim(own, ">=", dim(0))).proves(Claim(own, "<=", size))
            case ir.Const(int(number)):
                return 0 <= number < (size.constant or 0)
        return False

    return all(fits(each.value, entry.size) for each, entry in zip(access.subscripts, tensor.shape or (), strict=True))


def needed(statements: ir.Body, wanted: set[Symbol]) -> ir.Body:
    """Those of `statements`, which write no tensor, that the symbols in `wanted` depend on."""
    kept: list[ir.Stmt] = []
    for statement in reversed(statements):
        defined = analysis.defined(statement)
        if defined & wanted:
            kept.append(statement)
            wanted = wanted | analysis.used(statement) | defined
    return tuple(reversed(kept))


def is_silent(value: ir.Expr) -> bool:
    """Whether nothing can tell if it runs. A read whose index may stray has an error to report."""
    if any(
        not read.fill and not all(each.proven for each in read.access.subscripts) for read in ir.find(value, ir.Load)
    ):
        return False
    return all(isinstance(node, ir.Load | ir.Access) or effects.is_pure_itself(node) for node in ir.walk(value))
