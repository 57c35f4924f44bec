"""Skipping: a loop that only adds to accumulators takes just the tiles on which some `only` may be true."""

from dataclasses import fields, replace
from functools import reduce
from typing import Any

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.bands import EVERYWHERE, Band
from tgc.dsl.ir.definitions import Definitions
from tgc.dsl.ir.evaluate import as_dim


def skip_tiles(kernel: ir.ParFor) -> ir.ParFor:
    def visit(body: ir.Body) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for statement in body:
            ahead, over = _skipping(statement, kernel) if isinstance(statement, ir.For) else ((), None)
            statement = ir.map_bodies(statement, visit)
            if isinstance(statement, ir.For) and over:
                statement = replace(statement, over=over)
            result += (*ahead, statement)
        return result

    return ir.map_bodies(kernel, visit) if ir.contains(kernel, ir.SoftmaxAdd) else kernel


def drop_idle_ranges(kernel: ir.ParFor) -> ir.ParFor:
    """A helper's `range = first..stop` may come to `0..L`, and its tiles are then known to be aligned."""
    definitions = Definitions(kernel)

    def variable(symbol: Symbol) -> Dim | None:
        value = definitions.of(symbol)
        return as_dim(value, variable) if isinstance(value, ir.Const | ir.Size) else dim(symbol)

    def rule(loop: ir.Stmt) -> list[ir.Stmt]:
        if not (isinstance(loop, ir.For) and type(over := loop.over) is ir.Tiles and (over.lo or over.hi)):
            return [loop]
        lo = None if over.lo and as_dim(over.lo, variable) == dim(0) else over.lo
        hi = None if over.hi and as_dim(over.hi, variable) == over.extent else over.hi
        return [replace(loop, over=replace(over, lo=lo, hi=hi))]

    return ir.splice(kernel, rule)


def needed_where(loop: ir.For) -> ir.Expr | None:
    """A condition without which a turn of `loop` changes nothing, if its only effects are those of `add`s."""
    adds, inner = list(ir.find(loop, ir.SoftmaxAdd)), analysis.bound(loop)
    outer = [add for add in adds if add.symbol not in inner]
    conditions = [add.only for add in outer if add.only and loop.over.symbol in add.only.axes]
    if type(loop.over) is not ir.Tiles or not conditions:
        return None
    others = set(analysis.carried(loop)) - {add.symbol for add in outer}
    obstacles = {
        "an `add` in the loop has no `only` along it": len(conditions) < len(outer),
        "the loop also writes a tensor, or assigns an outer variable": others or any(analysis.writes(loop)),
    }
    return None if notes.forbids("skip", loop, obstacles) else reduce(lambda a, b: build.binary(a, "|", b), conditions)


def fields_of(over: ir.Header) -> dict[str, Any]:
    return {field.name: getattr(over, field.name) for field in fields(ir.Tiles)}


def _skipping(loop: ir.For, kernel: ir.ParFor) -> tuple[ir.Body, ir.Skipping | None]:
    if not (condition := needed_where(loop)):
        return (), None
    band = Band(loop, kernel)
    runs = band.possibly(condition)
    if runs == EVERYWHERE:
        notes.refused("skip", loop, "`only` is not made of comparisons of positions that rise or fall along the loop")
        return (), None
    notes.applied("skip", loop, f"the tiles of `{loop.over.symbol.name}` on which `only` is false are never read")
    first, last = band.hull(runs)
    over = ir.Skipping(**fields_of(loop.over), first=first, last=last, gap=band.gap(runs) or ())
    return band.before(over), over
