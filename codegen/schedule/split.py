"""Splitting a loop that only accumulates among programs: split-K and split attention, for any kernel of that form.

A first kernel runs a part of the loop and stores its results in workspaces. A second combines the parts in a fixed
order, and runs all else that the kernel did. Where that is further loops that only write, programs share those too.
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
from tgc.grammar.source import Span


def split_loop(kernel: ir.ParFor) -> Strategy | None:
    if (at := _first_loop(kernel)) is None:
        notes.refused("split", kernel, "there is no loop to split")
        return None
    return _split("split", kernel, at, kernel.body[at])


def split_inner_loop(kernel: ir.ParFor) -> Strategy | None:
    """The outer loop of a nest may be short. Each part then runs all its turns, and shares those of the inner one."""
    if (at := _first_loop(kernel)) is None or ir.contains(kernel, ir.Dot):
        return None
    inner = _inner_tiles(kernel.body[at])
    return _split("split_inner", kernel, at, inner) if inner else None


def _first_loop(kernel: ir.ParFor) -> int | None:
    return next((i for i, statement in enumerate(kernel.body) if ir.contains(statement, ir.For, ir.While)), None)


def _inner_tiles(nest: ir.Stmt) -> ir.For | None:
    """The innermost loop of a nest, if it is over tiles, and nothing else there writes or assigns what lies outside."""
    if not isinstance(nest, ir.For) or nest.any_tile_size:
        return None
    match [statement for statement in nest.body if not isinstance(statement, ir.Let | ir.Whole)]:
        case [ir.For() as inner] if analysis.carried(inner) == analysis.carried(nest):
            if any(analysis.writes([statement for statement in nest.body if statement is not inner])):
                return None
            if ir.contains(inner.body, ir.For):
                return _inner_tiles(inner)
            return inner if facts.plain_tiles(inner.over) and not inner.any_tile_size else None
    return None


def _split(name: str, kernel: ir.ParFor, at: int, shared: ir.Stmt) -> Strategy | None:
    before, loop, after = kernel.body[:at], kernel.body[at], kernel.body[at + 1 :]
    grid, carried = _grid(kernel), analysis.carried(loop)
    mixes = {made.symbol: made for made in ir.find(before, ir.NewSoftmax) if made.symbol in carried}
    obstacles = {
        "the `par for` is `#[any_tile_size]`": kernel.any_tile_size,
        "a parallel variable has a `range` or `segments`": grid is None,
        "a tensor is written before the first loop ends": any(analysis.writes((before, loop))),
    }
    if notes.forbids("split", loop, obstacles | _obstacles_in(loop, shared, set(mixes))):
        return None
    assert grid is not None and isinstance(loop, ir.For) and isinstance(shared, ir.For)
    types = {a.symbol: a.value.type for a in ir.find(loop.body, ir.Assign) if isinstance(a.value.type, Tile)}
    sums = {variable: types[variable] for variable in carried if variable not in mixes}
    held = [tile.axes for tile in sums.values()] + [made.type.axes for made in mixes.values()]
    tiled = {over.symbol for over in kernel.over if isinstance(over, ir.Tiles)}
    parts = _Parts(grid, facts.wholes(before), loop.span)
    needed = facts.needed(before, analysis.used((loop, *mixes.values())).union(*held) - set(carried))
    # A sum in a narrow type rounds or wraps at each step, which parts that are added in 32 bits would not.
    added = (tile for variable, tile in sums.items() if facts.accumulation(loop, variable) == "sum")
    narrow = any(prim.bits < 32 for tile in added for prim in possible(tile.elem))
    least = [tile.axes for tile in sums.values()] + [made.type.rows for made in mixes.values()]
    fitting = all(tiled <= axes for axes in least) and all(axes <= parts.extents.keys() for axes in held)
    obstacles = {
        "the loop sums in fewer than 32 bits": narrow,
        "an accumulator lacks a parallel axis, or has one that is neither parallel nor `whole`": not fitting,
        "the loop needs an accumulator's first value": not analysis.bound(needed).isdisjoint(carried),
    }
    if notes.forbids("split", loop, obstacles):
        return None
    effect = f"programs share the loop over `{shared.over.symbol.name}`, and a second kernel combines"
    notes.applied("split", shared, effect)
    for variable, tile in sums.items():
        op = facts.accumulation(loop, variable)
        assert op is not None
        parts.add_sum(variable, op, tile)
    for made in mixes.values():
        parts.add_softmax(made)

    over = (parts.header(), *kernel.over)
    first = replace(kernel, over=over, body=(*needed, *parts.resets, parts.cut(loop, shared), *parts.stores))
    # What the loop alone needs has run, and reported any error, in the first kernel.
    others = [each for each in before if not isinstance(each, ir.Let) or each not in needed]
    wanted = facts.needed(before, analysis.used((others, parts.combined(), after)))
    before = tuple(each for each in before if each in others or each in wanted)
    second = replace(kernel, body=(*before, parts.combined(), *after), tuning=())
    if _may_share_rest(before, after):
        notes.applied("split", after[0], "programs also share the loops that write the results")
        second = replace(second, over=over, body=(*before, parts.combined(), *map(parts.share, after)))
    kernels, by_tiles = {name: first, "finish": second}, isinstance(shared.over, ir.Tiles)
    return Strategy(name, kernels, parts.count, tuple(parts.workspaces), may_specialise=by_tiles)


class _Parts:
    """What the first kernel does before and after its part of the loop, and how the second combines the parts."""

    def __init__(self, grid: dict[Symbol, Dim], wholes: dict[Symbol, Dim], span: Span) -> None:
        self.grid, self.extents, self.span = grid, grid | wholes, span
        self.count, self._own, self._all = (Symbol(name, span) for name in ("PARTS", "part", "parts"))
        self.workspaces: list[Workspace] = []
        self.resets: list[ir.Stmt] = []
        self.stores: list[ir.Stmt] = []
        self._additions: list[ir.Stmt] = []

    def header(self) -> ir.Range:
        return ir.Range(self._own, build.usize(0, self.span), build.usize(self.count, self.span), span=self.span)

    def cut(self, nest: ir.Stmt, loop: ir.For) -> ir.Stmt:
        """`nest`, with only this part's turns of `loop`."""
        over = facts.part_of(loop.over, self._own, self.count)
        return ir.rewrite(nest, lambda node: over if node is loop.over else node)

    def share(self, statement: ir.Stmt) -> ir.Stmt:
        """What one part does of a statement: some tiles of a loop, and any other write if it is the first part."""
        if isinstance(statement, ir.For):
            return self.cut(statement, _shared_writes(statement) or statement)
        if not any(analysis.writes(statement)):
            return statement
        is_first = build.binary(build.usize(self._own, self.span), "==", build.usize(0, self.span))
        return ir.If(is_first, (statement,), span=statement.span)

    def combined(self) -> ir.For:
        return ir.For(ir.Tiles(self._all, dim(self.count), span=self.span), tuple(self._additions), span=self.span)

    def add_sum(self, variable: Symbol, op: ir.Combine, tile: Tile) -> None:
        own = ir.Var(variable, type=tile, span=self.span)
        total = build.reduce(op, self._passed(own, variable.fresh(f"{variable.name}_parts")), self._all)
        self.resets.append(build.accumulator(variable, op, tile, self.span))
        self._additions.append(ir.Assign(variable, build.combine(op, own, total), span=self.span))

    def add_softmax(self, made: ir.NewSoftmax) -> None:
        """A part weighs what its top score would, if that came `total` times with the part's mean for its value."""

        def passed(query: ir.SoftmaxQuery) -> ir.Expr:
            read = build.softmax_read(query, made.symbol, made.type, self.span)
            return self._passed(read, made.symbol.fresh(f"{made.symbol.name}_{query}_parts"))

        top, total, mean = passed("max"), passed("total"), None if made.type.values is None else passed("mean")
        self.resets.append(made)
        self._additions.append(ir.SoftmaxAdd(made.symbol, self._all, top, mean, count=total, span=self.span))

    def _passed(self, value: ir.Expr, name: Symbol) -> ir.Expr:
        """Stores `value` in a new workspace, and gives what the second kernel reads there."""
        span = self.span
        indices = [s for s in self.extents if s in value.axes or s in self.grid]
        shape = tuple(map(Extent, (dim(self.count), *(self.extents[symbol] for symbol in indices))))
        self.workspaces.append(Workspace(name, Tensor(shape, value.elem, Borrow.OWNED)))
        tensor = ir.Var(name, type=self.workspaces[-1].type, span=span)
        rest = [build.positions(s, span) if s in value.axes else build.usize(s, span) for s in indices]
        stored, read = (
            ir.Access(tensor, tuple(ir.Subscript(index, proven=True) for index in (part, *rest)), span=span)
            for part in (build.usize(self._own, span), build.positions(self._all, span))
        )
        self.stores.append(ir.Store(stored, value, span=span))
        return ir.Load(read, type=Tile(value.elem, read.axes), span=span)


def _obstacles_in(loop: ir.Stmt, shared: ir.Stmt, mixes: set[Symbol]) -> dict[str, bool]:
    if not isinstance(loop, ir.For) or not isinstance(shared, ir.For):
        return {"the first loop is a `while`, or lies in an `if`": True}
    variables = analysis.carried(loop)
    return {
        "the first loop is `#[any_tile_size]`, so its tiles must run in order": loop.any_tile_size and not mixes,
        "the first loop does not run over a dimension, in order": not _is_divisible(shared.over),
        "the first loop accumulates nothing": not variables,
        "the loop reads a `Softmax` that it adds to": not mixes.isdisjoint(analysis.read(loop)),
    } | {
        f"the loop uses `{variable.name}` other than to add to it, or to take a maximum or minimum": True
        for variable in variables
        if variable not in mixes and not facts.accumulation(loop, variable)
    }


def _is_divisible(over: ir.Header) -> bool:
    match over:
        case ir.Range(_, ir.Const(0), ir.Size(size), None, False, inclusive=False):
            return size.constant is None
    return isinstance(over, ir.Tiles) and not (over.parent or over.reverse)


def _shared_writes(nest: ir.For) -> ir.For | None:
    """The loop of `nest` whose tiles programs may share. By the rules on races, each free tile has its own elements."""
    if isinstance(nest.over, ir.Tiles):
        return nest if nest.over.size is None and not nest.any_tile_size and _is_divisible(nest.over) else None
    inner = _inner_tiles(nest)
    if not inner or not _shared_writes(inner):
        return None
    # They must be the same elements in each turn of the outer loops.
    own = build.positions(inner.over.symbol, inner.span)
    for tensor in {analysis.tensor_of(write.access) for write in analysis.writes(inner)}:
        columns = zip(*(access.subscripts for access in analysis.accesses(nest, tensor)), strict=True)
        if not any(all(each.value == own for each in column) for column in columns):
            return None
    return inner


def _may_share_rest(before: ir.Body, after: ir.Body) -> bool:
    """Whether `after` has loops, whose turns may run in any order, and no statement sees what another writes."""
    for statement in after:
        own = {analysis.tensor_of(write.access) for write in analysis.writes(statement)}
        others = [other for other in (*before, *after) if other is not statement]
        if not own.isdisjoint(analysis.read(others)) or ir.contains(statement, ir.Unsafe, ir.Atomic):
            return False
        if isinstance(statement, ir.For):
            if not _shared_writes(statement) or analysis.carried(statement) or own & analysis.read(statement.over):
                return False
        elif ir.contains(statement, ir.For, ir.While) or (own and analysis.carried(statement)):
            return False
    return ir.contains(after, ir.For)


def _grid(kernel: ir.ParFor) -> dict[Symbol, Dim] | None:
    """The extent of each parallel variable, if each covers its dimension."""
    extents = {over.symbol: extent for over in kernel.over if (extent := facts.extent(over))}
    return extents if len(extents) == len(kernel.over) else None
