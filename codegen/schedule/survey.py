"""Surveying a mask that only its values can tell, such as document ids, ahead of the loop that it masks.

A first kernel finds whether `only` is false, true or mixed on each tile. It runs once for the parallel variables that
the mask depends on, with the loop's own tile sizes. A second lists the tiles that are not false, with the true ones
first. The loop then walks its list, so that its reads can still be made ahead.
"""

from dataclasses import replace
from functools import reduce

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.skip import fields_of, needed_where
from tgc.codegen.schedule.strategy import Strategy, Tiling, Workspace
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Borrow, Extent, Tensor, Tile
from tgc.dsl.flatten.hoisting import inlined
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.bands import EVERYWHERE, Band
from tgc.dsl.ir.build import binary

_FALSE, _MIXED, _TRUE = range(3)


def survey_mask(kernel: ir.ParFor) -> Strategy | None:
    loops = ((at, each) for at, each in enumerate(kernel.body) if isinstance(each, ir.For) and needed_where(each))
    at, loop = next(loops, (0, None))
    if loop is None or not isinstance(loop.over, ir.Tiles) or not ir.contains(loop, ir.Dot):
        return None
    add, *others = ir.find(loop, ir.SoftmaxAdd)
    obstacles = {
        "the loop has several `add`s, or one that it does not always make": others or add not in loop.body,
        "the loop runs in reverse, or over the tiles of a tile": loop.over.reverse or bool(loop.over.parent),
    }
    if notes.forbids("survey", loop, obstacles) or not (only := add.only):
        return None
    band = Band(loop, kernel)
    runs = band.possibly(only)
    if band.understood and len(runs) <= 2:
        return None
    first, last = band.hull(runs)
    meets = None if runs == EVERYWHERE else band.meets_tile(runs)
    inner = facts.needed(loop.body[: loop.body.index(add)], analysis.used(only))
    own = (inner, only, meets, loop.over)
    outer = facts.needed((*kernel.body[:at], *band.before(meets)), analysis.used(own))
    mask = (outer, own)
    keys = [over for over in kernel.over if not analysis.used(mask).isdisjoint(analysis.binders(over))]
    written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
    obstacles = {
        "`only` depends on a product, or on a `Softmax`": ir.contains(mask, ir.Dot, ir.SoftmaxRead, ir.SoftmaxAdd),
        "`only` depends on a tensor that the kernel writes": not written.isdisjoint(analysis.read(mask)),
        "`only` depends on a parallel variable with a `range` or `segments`": not all(map(facts.extent, keys)),
    }
    if notes.forbids("survey", loop, obstacles):
        return None
    notes.applied("survey", loop, f"a first kernel may list the tiles of `{loop.over.symbol.name}` that `only` leaves")

    survey = _Survey(keys, loop.over)
    # Only the cost model reads these ends, so they get no statements.
    named = {let.symbol: let for let in ir.find(band.before((first, last)), ir.Let)}
    lets, over = survey.walk(first and inlined(first, named), last and inlined(last, named))
    marked = replace(add, only=ir.Surveyed(only, type=only.type, span=only.span))
    listed = replace(loop, over=over, body=tuple(marked if each is add else each for each in loop.body))
    kernels = {
        "listed": replace(kernel, body=(*kernel.body[:at], *lets, listed, *kernel.body[at + 1 :])),
        "survey": survey.classifying(outer, inner, only, meets),
        "list": survey.listing(),
    }
    return Strategy("survey", kernels, workspaces=survey.workspaces, tilings=tuple(survey.tilings.values()))


class _Survey:
    """Each workspace has a dimension for each of `keys`, the parallel variables of the mask."""

    def __init__(self, keys: list[ir.Header], over: ir.Tiles) -> None:
        self._keys, self._over, self._span = keys, over, over.span
        axes = [each.symbol for each in (*keys, over) if isinstance(each, ir.Tiles)]
        self.tilings = {
            axis: Tiling(axis, axis.fresh(f"{axis.name.upper()}_SIZE"), axis.fresh(f"{axis.name.upper()}_TILES"))
            for axis in axes
        }
        self._extents = [self._count(key) for key in keys]
        tiles = self._count(over)
        self._kinds, self._list = (self._workspace(name, tiles) for name in ("kinds", "list"))
        self._live, self._true = (self._workspace(name) for name in ("live", "true"))
        self.workspaces = (self._kinds, self._list, self._live, self._true)

    def classifying(self, outer: ir.Body, inner: ir.Body, only: ir.Expr, meets: ir.Expr | None) -> ir.ParFor:
        """A tile with padding along the loop counts as mixed, since a true one has no mask of any kind."""
        span, axis = self._span, self._over.symbol
        count, sizes = build.cast(only, Prim.I32), [build.usize(self.tilings[axis].size, span)]
        for other in sorted(only.axes - {axis}):
            count = build.reduce("sum", count, other)
            sizes.append(binary(self._query("end", other), "-", self._query("start", other)))
        body = list(inner)
        count = build.spill(Symbol("kept", span), build.reduce("sum", count, axis), body)
        is_true = binary(build.cast(count, Prim.USIZE), "==", reduce(lambda a, b: binary(a, "*", b), sizes))
        rest = self._select(is_true, self._number(_TRUE), self._number(_MIXED))
        kind = Symbol("kind", span)
        any_kept = binary(count, ">", self._number(0))
        body.append(ir.Assign(kind, self._select(any_kept, rest, self._number(_FALSE)), span=span))
        found = (ir.If(meets, tuple(body), span=span),) if meets else tuple(body)
        *keys, over = (
            replace(each, size=dim(self.tilings[each.symbol].size)) if isinstance(each, ir.Tiles) else each
            for each in (*self._keys, self._over)
        )
        number = self._query("tile", axis)
        if isinstance(over, ir.Tiles) and (over.lo or over.hi):
            # The header of a `par for` may not know the range, so a loop takes a part of it, of one tile at most.
            part = ir.Part(axis.fresh(f"{axis.name}_number"), self.tilings[axis].count)
            number, found = build.usize(part.index, span), (ir.For(replace(over, part=part), found, span=span),)
            over = ir.Range(part.index, build.usize(0, span), build.usize(dim(part.count), span), span=span)
        start, own = ir.Let(kind, self._number(_FALSE), True, span=span), ir.Var(kind, type=Tile(Prim.I32), span=span)
        store = ir.Store(self._access(self._kinds, [*self._own(), number]), own, span=span)
        return ir.ParFor((*keys, over), (*outer, start, *found, store), span=span)

    def listing(self) -> ir.ParFor:
        span, axis = self._span, Symbol("tiles", self._span)
        keys = [key.symbol.fresh() for key in self._keys]
        own, numbers = [build.usize(key, span) for key in keys], build.positions(axis, span)
        body: list[ir.Stmt] = [ir.Whole(axis, self._count(self._over), span=span)]

        def let(name: str, value: ir.Expr) -> ir.Expr:
            return build.spill(Symbol(name, span), value, body)

        kind = let("kind", self._read(self._kinds, [*own, numbers]))
        true, mixed = (build.cast(binary(kind, "==", self._number(each)), Prim.I32) for each in (_TRUE, _MIXED))
        trues = let("trues", build.reduce("sum", true, axis))
        ranks = [ir.Cumsum(each, axis, False, type=each.type, span=span) for each in (true, mixed)]
        first, second = let("true_rank", ranks[0]), let("mixed_rank", binary(trues, "+", ranks[1]))
        rank = self._select(binary(kind, "==", self._number(_TRUE)), first, second)
        place = self._access(self._list, [*own, binary(rank, "-", self._number(1))])
        listed = ir.Store(place, build.cast(numbers, Prim.I32), span=span)
        body.append(ir.If(binary(kind, "!=", self._number(_FALSE)), (listed,), span=span))
        for workspace, count in (self._true, trues), (self._live, binary(trues, "+", build.reduce("sum", mixed, axis))):
            body.append(ir.Store(self._access(workspace, own), count, span=span))
        ranges = zip(keys, self._extents, strict=True) if keys else [(Symbol("once", span), dim(1))]
        over = tuple(ir.Range(key, build.usize(0, span), build.usize(count, span), span=span) for key, count in ranges)
        return ir.ParFor(over, tuple(body), span=span)

    def walk(self, first: ir.Expr | None, last: ir.Expr | None) -> tuple[list[ir.Let], ir.Listed]:
        """What stands ahead of the loop, and its header."""
        lets: list[ir.Let] = []
        live, true = (
            build.spill(each.symbol.fresh(f"{each.symbol.name}_count"), self._read(each, self._own()), lets)
            for each in (self._live, self._true)
        )
        access = self._access(self._list, self._own())
        turn = ir.Subscript(ir.Turn(type=USIZE, span=self._span), proven=False)
        access = replace(access, subscripts=(*access.subscripts, turn))
        entry = ir.Load(access, self._number(0), type=Tile(Prim.I32), span=self._span)
        return lets, ir.Listed(**fields_of(self._over), first=first, last=last, count=live, whole=true, entry=entry)

    def _count(self, over: ir.Header) -> Dim:
        extent = dim(self.tilings[over.symbol].count) if over.symbol in self.tilings else facts.extent(over)
        assert extent is not None
        return extent

    def _own(self) -> list[ir.Expr]:
        symbols = (key.symbol for key in self._keys)
        return [
            self._query("tile", each) if each in self.tilings else build.usize(each, self._span) for each in symbols
        ]

    def _query(self, query: str, axis: Symbol) -> ir.Expr:
        return ir.AxisQuery(query, axis, type=USIZE, span=self._span)  # type: ignore[arg-type]

    def _number(self, value: int) -> ir.Expr:
        return ir.Const(value, type=Tile(Prim.I32), span=self._span)

    def _select(self, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        return ir.Select(condition, then, otherwise, type=Tile(Prim.I32, condition.axes), span=self._span)

    def _workspace(self, name: str, *more: Dim) -> Workspace:
        shape, axis = tuple(map(Extent, (*self._extents, *more))), self._over.symbol
        return Workspace(axis.fresh(f"{axis.name}_{name}"), Tensor(shape, Prim.I32, Borrow.OWNED))

    def _access(self, workspace: Workspace, indices: list[ir.Expr]) -> ir.Access:
        tensor = ir.Var(workspace.symbol, type=workspace.type, span=self._span)
        return ir.Access(tensor, tuple(ir.Subscript(index, proven=True) for index in indices), span=self._span)

    def _read(self, workspace: Workspace, indices: list[ir.Expr]) -> ir.Expr:
        access = self._access(workspace, indices)
        return ir.Load(access, type=Tile(Prim.I32, access.axes), span=self._span)
