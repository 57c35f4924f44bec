"""Gathering atomics in registers.

Where an atomic's indices lack a parallel variable, every value of that variable hits the same elements. A program then
walks a part of that variable's range, combines the operands as it goes, and runs the atomic once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tgc.codegen.schedule import facts, nodes, notes
from tgc.codegen.schedule.strategy import Strategy
from tgc.dsl import ir
from tgc.dsl.dims import Dim, dim
from tgc.dsl.prover import Claim, Facts
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import UNIT, Tensor, Tile

_COMBINE: dict[ir.AtomicOp, nodes.Combine] = {"add": "sum", "max": "max", "min": "min"}


@dataclass(frozen=True, slots=True)
class _Site:
    """An atomic, and the conditions around it that hold or fail for the whole launch."""

    statement: ir.Evaluate
    atomic: ir.Atomic
    conditions: tuple[tuple[ir.Expr, bool], ...]
    sheltered: bool
    """Whether it would leave a loop or a condition, on which the proof of an index may rest."""


def gather_atomics(kernel: ir.ParFor) -> Strategy | None:
    plain = all(isinstance(over, ir.Range) or facts.plain_tiles(over) for over in kernel.over)
    obstacles = {
        "there is no atomic to gather": not facts.holds(kernel, ir.Atomic),
        "a parallel variable has a `range` or `segments`": not plain,
    }
    if notes.forbids("gather", kernel, obstacles):
        return None
    local = facts.bound(kernel)
    inner = facts.bound(kernel.body) - facts.wholes(kernel.body).keys()
    sites = [site for site in _sites(kernel.body, local, ()) if _is_movable(site, kernel, inner)]
    for walked in kernel.over:
        if chosen := [site for site in sites if walked.symbol not in facts.used(site.atomic.access)]:
            assert not isinstance(walked, ir.Segments)
            effect = f"a program walks a part of `{walked.symbol.name}`, and runs the atomic once"
            notes.applied("gather", chosen[0].atomic, effect)
            return _gathered(kernel, walked, chosen)
    unmovable = (
        "each atomic has a computed or loop index, gives its old value, or shares its tensor with other accesses"
    )
    notes.refused("gather", kernel, "each atomic's indices have every parallel variable" if sites else unmovable)
    return None


def _sites(
    body: ir.Body, local: set[Symbol], conditions: tuple[tuple[ir.Expr, bool], ...], sheltered: bool = False
) -> Iterator[_Site]:
    for statement in body:
        match statement:
            case ir.Evaluate(ir.Atomic() as atomic) if atomic.type == UNIT:
                yield _Site(statement, atomic, conditions, sheltered)
            case ir.If(condition, then, otherwise):
                uniform = not facts.used(condition) & local and not facts.holds(condition, ir.Load, ir.Binary)
                for arm, taken in ((then, True), (otherwise, False)):
                    kept = (*conditions, (condition, taken)) if uniform else conditions
                    yield from _sites(arm, local, kept, sheltered or not uniform)
            case ir.For():
                yield from _sites(statement.body, local, conditions, sheltered=True)


def _is_movable(site: _Site, kernel: ir.ParFor, inner: set[Symbol]) -> bool:
    """Whether its indices are known before the body and cannot stray, and nothing reads the tensor meanwhile."""
    atomic = site.atomic
    tensor = facts.tensor_of(atomic.access)
    alike = [w for w in ir.find(kernel, ir.Atomic) if facts.tensor_of(w.access) is tensor and w.type == UNIT]
    count = sum(facts.tensor_of(access) is tensor for access in ir.find(kernel, ir.Access))
    return (
        count == sum(other.op == atomic.op for other in alike)
        and all(subscript.proven for subscript in atomic.access.subscripts)
        and not facts.used(atomic.access) & inner
        and (not site.sheltered or _fits_everywhere(atomic.access, kernel))
    )


def _fits_everywhere(access: ir.Access, kernel: ir.ParFor) -> bool:
    """Whether the indices lie in range by the kernel's own extents, with no further fact."""
    extents = facts.wholes(kernel.body) | {over.symbol: facts.extent(over) for over in kernel.over}
    tensor = access.tensor.type
    assert isinstance(tensor, Tensor)

    def fits(index: ir.Expr, size: Dim) -> bool:
        match index:
            case ir.Positions(symbol) | ir.Var(symbol) if extent := extents.get(symbol):
                return Facts().assume(Claim(extent, ">=", dim(0))).proves(Claim(extent, "<=", size))
            case ir.Const(int(number)):
                return 0 <= number < (size.constant or 0)
        return False

    return all(fits(each.value, entry.size) for each, entry in zip(access.subscripts, tensor.shape or (), strict=True))


def _gathered(kernel: ir.ParFor, walked: ir.Range | ir.Tiles, sites: list[_Site]) -> Strategy:
    span = kernel.span
    parts, part = Symbol("PARTS", span), Symbol("part", span)
    starts: list[ir.Stmt] = []
    ends: list[ir.Stmt] = []
    updates: dict[int, ir.Stmt] = {}
    for site in sites:
        atomic, op = site.atomic, _COMBINE[site.atomic.op]
        tile = Tile(atomic.value.elem, atomic.access.axes)
        total = ir.Var(Symbol(f"{facts.tensor_of(atomic.access).name}_total", span), type=tile, span=atomic.span)
        starts.append(nodes.accumulator(total.symbol, op, tile, atomic.span))
        updates[id(site.statement)] = ir.Assign(total.symbol, nodes.combine(op, total, atomic.value), span=atomic.span)
        end: ir.Stmt = replace(site.statement, value=replace(atomic, value=total))
        for condition, taken in reversed(site.conditions):
            end = ir.If(condition, (end,) if taken else (), () if taken else (end,), span=atomic.span)
        ends.append(end)

    def substitute(node: ir.Node) -> ir.Node:
        return updates.get(id(node)) or ir.map_children(node, substitute)

    axes = tuple(statement for statement in kernel.body if isinstance(statement, ir.Whole))
    body = ir.map_children(tuple(s for s in kernel.body if not isinstance(s, ir.Whole)), substitute)
    if isinstance(walked, ir.Tiles):
        walk: ir.Range | ir.Tiles = replace(walked, part=ir.Part(part, parts))
    else:
        walk = replace(walked, start=nodes.usize(part, span), step=nodes.usize(parts, span))
    each_part = ir.Range(part, nodes.usize(0, span), nodes.usize(parts, span), span=span)
    over = (each_part, *(other for other in kernel.over if other is not walked))
    loop = ir.For(walk, body, kernel.any_tile_size, span=span)
    return Strategy("gather", {"gather": replace(kernel, over=over, body=(*axes, *starts, loop, *ends))}, parts)
