"""Gathering atomics in registers.

Where an atomic's indices lack a parallel variable, every value of that variable hits the same elements. A program then
walks a part of that variable's range, combines the operands as it goes, and runs the atomic once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Tile
from tgc.dsl.ir import analysis, build

_COMBINE: dict[ir.AtomicOp, ir.Combine] = {"add": "sum", "max": "max", "min": "min"}


@dataclass(frozen=True, slots=True)
class _Candidate:
    """An atomic, and the conditions around it that hold or fail for the whole launch."""

    statement: ir.Evaluate
    atomic: ir.Atomic
    conditions: tuple[tuple[ir.Expr, bool], ...]
    nested: bool
    """Whether it would leave a loop or a condition, on which the proof of an index may rest."""


def gather_atomics(kernel: ir.ParFor) -> Strategy | None:
    plain = all(isinstance(over, ir.Range) or facts.plain_tiles(over) for over in kernel.over)
    obstacles = {
        "there is no atomic to gather": not ir.contains(kernel, ir.Atomic),
        "a parallel variable has a `range` or `segments`": not plain,
    }
    if notes.forbids("gather", kernel, obstacles):
        return None
    local = analysis.bound(kernel)
    inner = analysis.bound(kernel.body) - facts.wholes(kernel.body).keys()
    candidates = [
        candidate for candidate in _candidates(kernel.body, local, ()) if _is_movable(candidate, kernel, inner)
    ]
    for walked in kernel.over:
        if chosen := [
            candidate for candidate in candidates if walked.symbol not in analysis.used(candidate.atomic.access)
        ]:
            assert not isinstance(walked, ir.Segments)
            effect = f"a program walks a part of `{walked.symbol.name}`, and runs the atomic once"
            notes.applied("gather", chosen[0].atomic, effect)
            return _gathered(kernel, walked, chosen)
    unmovable = (
        "each atomic has a computed or loop index, gives its old value, or shares its tensor with other accesses"
    )
    notes.refused("gather", kernel, "each atomic's indices have every parallel variable" if candidates else unmovable)
    return None


def _candidates(
    body: ir.Body, local: set[Symbol], conditions: tuple[tuple[ir.Expr, bool], ...], nested: bool = False
) -> Iterator[_Candidate]:
    for statement in body:
        match statement:
            case ir.Evaluate(ir.Atomic() as atomic) if atomic.type == UNIT:
                yield _Candidate(statement, atomic, conditions, nested)
            case ir.If(condition, then, otherwise):
                uniform = not analysis.used(condition) & local and not ir.contains(condition, ir.Load, ir.Binary)
                for arm, taken in ((then, True), (otherwise, False)):
                    kept = (*conditions, (condition, taken)) if uniform else conditions
                    yield from _candidates(arm, local, kept, nested or not uniform)
            case ir.For():
                yield from _candidates(statement.body, local, conditions, nested=True)


def _is_movable(candidate: _Candidate, kernel: ir.ParFor, inner: set[Symbol]) -> bool:
    """Whether its indices are known before the body and cannot stray, and nothing reads the tensor meanwhile."""
    atomic = candidate.atomic
    tensor = analysis.tensor_of(atomic.access)
    alike = [w for w in ir.find(kernel, ir.Atomic) if analysis.tensor_of(w.access) is tensor and w.type == UNIT]
    count = len(analysis.accesses(kernel, tensor))
    return (
        count == sum(other.op == atomic.op for other in alike)
        and all(subscript.proven for subscript in atomic.access.subscripts)
        and not analysis.used(atomic.access) & inner
        and (not candidate.nested or facts.fits_everywhere(atomic.access, kernel))
    )


def _gathered(kernel: ir.ParFor, walked: ir.Range | ir.Tiles, candidates: list[_Candidate]) -> Strategy:
    span = kernel.span
    parts, part = Symbol("PARTS", span), Symbol("part", span)
    starts: list[ir.Stmt] = []
    ends: list[ir.Stmt] = []
    updates: dict[int, ir.Stmt] = {}
    for candidate in candidates:
        atomic, op = candidate.atomic, _COMBINE[candidate.atomic.op]
        tile = Tile(atomic.value.elem, atomic.access.axes)
        total = ir.Var(Symbol(f"{analysis.tensor_of(atomic.access).name}_total", span), type=tile, span=atomic.span)
        starts.append(build.accumulator(total.symbol, op, tile, atomic.span))
        updates[id(candidate.statement)] = ir.Assign(
            total.symbol, build.combine(op, total, atomic.value), span=atomic.span
        )
        end: ir.Stmt = replace(candidate.statement, value=replace(atomic, value=total))
        for condition, taken in reversed(candidate.conditions):
            end = ir.If(condition, (end,) if taken else (), () if taken else (end,), span=atomic.span)
        ends.append(end)

    def updated(statement: ir.Stmt) -> list[ir.Stmt]:
        return [updates.get(id(statement), statement)]

    axes = tuple(statement for statement in kernel.body if isinstance(statement, ir.Whole))
    body = tuple(statement for statement in ir.splice(kernel, updated).body if not isinstance(statement, ir.Whole))
    each_part = ir.Range(part, build.usize(0, span), build.usize(parts, span), span=span)
    over = (each_part, *(other for other in kernel.over if other is not walked))
    loop = ir.For(facts.part_of(walked, part, parts), body, kernel.any_tile_size, span=span)
    return Strategy(
        "gather",
        {"gather": replace(kernel, over=over, body=(*axes, *starts, loop, *ends))},
        parts,
        may_specialise=False,
    )
