"""A nest of loops around a product runs as one loop, so that its pipeline fills once and never drains."""

from tgc.codegen.plan.nodes import Merge, Nest, Product
from tgc.codegen.plan.values import LARGEST_LITERAL
from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.types import USIZE
from tgc.dsl.ir import analysis, effects


def join_nests(kernel: ir.ParFor) -> ir.ParFor:
    return ir.splice(kernel, lambda node: [_joined(node) if isinstance(node, ir.For) else node])


def extent(over: ir.Range | ir.Tiles) -> Dim | None:
    """That of a loop which runs alike each time: from 0, in order, to the end of a dimension."""
    match over:
        case ir.Range(_, ir.Const(0), stop, None, False, inclusive=False) if stop.type == USIZE:
            if isinstance(stop, ir.Const) and isinstance(stop.value, int) and 0 <= stop.value < LARGEST_LITERAL:
                return dim(stop.value)
            return stop.size if isinstance(stop, ir.Size) else None
        case ir.Tiles() if facts.plain_tiles(over) and not over.part:
            return over.extent
    return None


def _joined(loop: ir.For) -> ir.For:
    inner = loop.body[-1] if loop.body else None
    if not isinstance(inner, ir.For) or not ir.contains(inner, Product):
        return loop
    before, changing = loop.body[:-1], analysis.assigned(inner)
    obstacles = {
        "a loop of the nest has a range, a step or a computed end": None in (extent(loop.over), extent(inner.over)),
        "the inner loop holds another": ir.contains(inner.body, ir.For, ir.While),
        # Such a loop overlaps its own products, and does not gain.
        "its products contract different axes": len({product.axis for product in ir.find(inner, Product)}) > 1,
        "a statement before the inner loop cannot be repeated in each of its turns": not all(map(_is_light, before))
        or changing & analysis.used(before),
    }
    if notes.forbids("nest", loop, obstacles):
        return loop
    notes.applied("nest", loop, f"the loop over `{loop.over.symbol.name}` and the one inside it are pipelined as one")
    outer = (loop.over, *(inner.outer if isinstance(inner, Nest) else ()))
    return Nest(inner.over, (*before, *inner.body), outer=outer, span=loop.span)


def _is_light(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.Let):
        is_heavy = ir.contains(statement, ir.Access, ir.Dot, ir.Reduce)
        return not statement.mutable and not is_heavy and effects.is_pure(statement.value)
    return isinstance(statement, ir.Whole | Merge)
