"""Splitting a loop of sums, maxima or minima among programs: split-K, for any kernel of that form.

A first kernel runs a part of the loop and stores its results in a workspace. A second combines the parts in a fixed
order, and runs all else that the kernel did, once.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy, Workspace
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Tensor, Tile
from tgc.dsl.ir import analysis, build


def split_loop(kernel: ir.ParFor) -> Strategy | None:
    at = next((i for i, statement in enumerate(kernel.body) if ir.contains(statement, ir.For, ir.While)), None)
    if at is None:
        notes.refused("split", kernel, "there is no loop to split")
        return None
    before, loop, after = kernel.body[:at], kernel.body[at], kernel.body[at + 1 :]
    grid = _grid(kernel)
    obstacles = {
        "the `par for` is `#[any_tile_size]`": kernel.any_tile_size,
        "a parallel variable has a `range` or `segments`": grid is None,
        "a tensor is written before the first loop ends": any(analysis.writes((before, loop))),
    }
    if notes.forbids("split", loop, obstacles | _obstacles_in(loop)):
        return None
    assert grid is not None and isinstance(loop, ir.For) and isinstance(loop.over, ir.Tiles)
    types = {a.symbol: a.value.type for a in ir.find(loop.body, ir.Assign) if isinstance(a.value.type, Tile)}
    sums = {variable: types[variable] for variable in analysis.carried(loop)}
    tiled = {over.symbol for over in kernel.over if isinstance(over, ir.Tiles)}
    extents = grid | facts.wholes(before)
    # A sum in a narrow type rounds or wraps at each step, which parts that are added in 32 bits would not.
    narrow = any(prim.bits < 32 for tile in sums.values() for prim in possible(tile.elem))
    fitting = all(tiled <= tile.axes <= extents.keys() for tile in sums.values())
    obstacles = {
        "the loop accumulates in fewer than 32 bits": narrow,
        "an accumulator lacks a parallel axis, or has one that is neither parallel nor `whole`": not fitting,
    }
    if notes.forbids("split", loop, obstacles):
        return None

    span = loop.span
    parts, part, summed = (Symbol(name, span) for name in ("PARTS", "part", "parts"))
    workspaces, resets, stores, additions = [], [], [], []
    for variable, tile in sums.items():
        op = facts.accumulation(loop, variable)
        assert op is not None
        indices = [symbol for symbol in extents if symbol in grid or symbol in tile.axes]
        shape = tuple(map(Extent, (dim(parts), *(extents[symbol] for symbol in indices))))
        workspace = Workspace(variable.fresh(f"{variable.name}_parts"), Tensor(shape, tile.elem, Borrow.OWNED))
        rest = [build.positions(s, span) if s in tile.axes else build.usize(s, span) for s in indices]
        own = ir.Var(variable, type=tile, span=span)
        stored = _access(workspace, [build.positions(summed, span), *rest])
        total = build.reduce(op, ir.Load(stored, type=Tile(tile.elem, stored.axes), span=span), summed)
        workspaces.append(workspace)
        resets.append(build.accumulator(variable, op, tile, span))
        stores.append(ir.Store(_access(workspace, [build.usize(part, span), *rest]), own, span=span))
        additions.append(ir.Assign(variable, build.combine(op, own, total), span=span))

    partial_loop = replace(loop, over=replace(loop.over, part=ir.Part(part, parts)))
    needed = _needed(before, (analysis.used(loop) - sums.keys()) | {a for tile in sums.values() for a in tile.axes})
    if notes.forbids(
        "split", loop, {"the loop needs an accumulator's first value": analysis.bound(needed) & sums.keys()}
    ):
        return None
    notes.applied(
        "split", loop, f"programs share the loop over `{loop.over.symbol.name}`, and a second kernel combines"
    )
    each_part = ir.Range(part, build.usize(0, span), build.usize(parts, span), span=span)
    first = replace(kernel, over=(each_part, *kernel.over), body=(*needed, *resets, partial_loop, *stores))
    add_parts = ir.For(ir.Tiles(summed, dim(parts), span=span), tuple(additions), span=span)
    second = replace(kernel, body=(*before, add_parts, *after), tuning=())
    return Strategy("split", {"split": first, "finish": second}, parts, tuple(workspaces))


def _obstacles_in(loop: ir.Stmt) -> dict[str, bool]:
    if not isinstance(loop, ir.For):
        return {"the first loop is a `while`, or lies in an `if`": True}
    variables = analysis.carried(loop)
    return {
        "the first loop is `#[any_tile_size]`, so its tiles must run in order": loop.any_tile_size,
        "the first loop is not over all tiles of a dimension, in order": not facts.plain_tiles(loop.over),
        "the first loop accumulates nothing": not variables,
    } | {
        f"the loop uses `{variable.name}` other than to add to it, or to take a maximum or minimum": True
        for variable in variables
        if not facts.accumulation(loop, variable)
    }


def _grid(kernel: ir.ParFor) -> dict[Symbol, Dim] | None:
    """The extent of each parallel variable, if each covers its dimension."""
    extents = {over.symbol: extent for over in kernel.over if (extent := facts.extent(over))}
    return extents if len(extents) == len(kernel.over) else None


def _needed(statements: ir.Body, wanted: set[Symbol]) -> ir.Body:
    """Those of `statements`, which write no tensor, that the symbols in `wanted` depend on."""
    kept: list[ir.Stmt] = []
    for statement in reversed(statements):
        defined = analysis.defined(statement)
        if defined & wanted:
            kept.append(statement)
            wanted = wanted | analysis.used(statement) | defined
    return tuple(reversed(kept))


def _access(workspace: Workspace, indices: list[ir.Expr]) -> ir.Access:
    span = indices[0].span
    tensor = ir.Var(workspace.symbol, type=workspace.type, span=span)
    return ir.Access(tensor, tuple(ir.Subscript(index, proven=True) for index in indices), span=span)
