"""Reads the header of a loop as a variable, and the conditions under which its turns run.

Note [Promises]
`#[any_tile_size]` promises one result for every tile size, so the most convenient may be taken. A loop that only
reduces its axis, as online softmax does, runs once, over one tile of the whole dimension: no state is left to save. One
that scans or pairs positions gets a fixed size, which its backward loop drops again if nothing else depends on it.
The tiles of any other free axis, whose bounds such a loop may ask for,
have one position each.
"""

from dataclasses import dataclass, field, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import TRUE, Mask, add, apply, binary, cast, index, mul, size, sub
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.formulas import Axis, Formulas
from tgc.dsl.autodiff.graph import Kind, Run, Value, Variable, make
from tgc.dsl.autodiff.indices import Indices
from tgc.dsl.autodiff.memory import Loop
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.elements import Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor
from tgc.dsl.ir import analysis

_CHUNK, _LONG_CHUNK = 64, 512
"""Sizes for a promised loop: one that pairs positions, and one that only scans them."""


@dataclass(frozen=True, slots=True)
class Runs:
    """A position of the free `axis` lies in one `run` at most, which is the one for which `inside` holds."""

    run: Variable
    axis: Variable
    offsets: ir.Var
    inside: Mask


@dataclass(slots=True)
class Headers:
    formulas: Formulas
    indices: Indices
    around: list[Loop] = field(default_factory=list)
    runs: list[Runs] = field(default_factory=list)
    _variables: list[Variable] = field(default_factory=list)
    _walks: dict[Symbol, Runs] = field(default_factory=dict)
    """What each `run` of the source is, with the axis of the free tiles that walk it."""

    def enter(self, header: ir.Header, loop: ir.For | ir.ParFor) -> Mask:
        """Binds the header's symbols, and adds its loops to `around`. Gives the conditions on a turn."""
        parallel = isinstance(loop, ir.ParFor)
        match header:
            case ir.Range():
                return self._range(header, loop.body, parallel)
            case ir.Segments():
                return self._segments(header)
        return self._tiles(header, loop, parallel)

    def _counter(self, symbol: Symbol, turns: Value) -> tuple[Variable, Mask]:
        """A variable for `0..turns`, and the condition on it that its extent does not state."""
        form = self.indices.form(turns)
        if self.indices.is_uniform(form):
            is_natural = self.indices.proves(form, ">=", 0)
            return self._variable(symbol, Kind.COUNTER, form if is_natural else operate("max", form, dim(0))), ()
        variable = Variable(symbol.fresh(), Kind.COUNTER, None, turns=turns)
        return variable, (binary("<", index(variable), turns),)

    def _variable(
        self,
        symbol: Symbol,
        kind: Kind,
        extent: Dim,
        tile: Dim | None = None,
        is_promised: bool = False,
        within: Run | None = None,
    ) -> Variable:
        """That of an earlier loop over the same range, if there is one, so that both have the same formulas."""
        wanted, taken = (kind, extent, tile, is_promised, within), [loop.variable for loop in self.around]
        for each in self._variables:
            if (each.kind, each.extent, each.size, each.is_promised, each.within) == wanted and each not in taken:
                return each
        self._variables.append(Variable(symbol.fresh(), kind, extent, tile, is_promised=is_promised, within=within))
        return self._variables[-1]

    def _range(self, header: ir.Range, body: ir.Body, parallel: bool) -> Mask:
        start, stop = map(self.formulas.position, (header.start, header.stop))
        stop = add(stop, size(1)) if header.inclusive else stop
        step = self.formulas.position(header.step) if header.step else size(1)
        length = sub(stop, start)
        is_known = self.indices.is_uniform(self.indices.form(length))
        limit = None if is_known or header.step else self._limit(header.symbol, body)
        if limit:
            variable, guard = self._counter(header.symbol, size(limit))
            position = index(variable)
            guard = self.indices.unproven([binary(">=", position, start), binary("<", position, stop)])
        else:
            variable, guard = self._counter(header.symbol, apply("cdiv", length, step) if header.step else length)
            position = add(start, mul(index(variable), step))
        counter = self.formulas.values[header.symbol] = cast(position, header.stop.elem)
        if possible(counter.elem) <= {Prim.I32, Prim.I64}:
            self.formulas.counters[counter] = position
        self.around.append(Loop(variable, parallel))
        if isinstance(header, ir.Runs):
            self._walks[header.run] = self._runs(variable, header, Symbol("i", header.span))
        return guard

    def _limit(self, counter: Symbol, body: ir.Body) -> Dim | None:
        """A dimension that the counter indexes in each turn, and so cannot leave."""
        for statement in body:
            is_certain = not ir.bodies(statement) and not ir.contains(statement, ir.Select)
            straying = [load.access for load in ir.find(statement, ir.Load) if load.fill]
            for access in ir.find(statement, ir.Access) if is_certain else ():
                assert isinstance(access.tensor.type, Tensor)
                for subscript, extent in zip(access.subscripts, access.tensor.type.shape or (), strict=True):
                    is_bare = isinstance(subscript.value, ir.Var) and subscript.value.symbol is counter
                    if is_bare and access not in straying:
                        return self.formulas.sizes.resolved(extent.size)
        return None

    def _segments(self, header: ir.Segments) -> Mask:
        resolved = self.formulas.sizes.resolved
        run = Variable(header.run.fresh(), Kind.COUNTER, resolved(header.runs))
        self.formulas.values[header.run] = index(run)
        self.around.append(Loop(run, parallel=True))
        runs = self._runs(run, header, header.symbol.fresh())
        if header.size:
            return self._within(header.symbol, runs, resolved(header.size), parallel=True)
        self.runs.append(runs)
        position = index(runs.axis)
        self.formulas.axes[header.symbol] = Axis(runs.axis, position, position, add(position, size(1)), runs.inside)
        self.around.append(Loop(runs.axis, parallel=True))
        return ()

    def _runs(self, run: Variable, header: ir.Runs | ir.Segments, symbol: Symbol) -> Runs:
        assert isinstance(header.offsets, ir.Var)
        axis = Variable(symbol, Kind.FREE, self.formulas.sizes.resolved(header.extent))
        first, stop = algebra.run_ends(header.offsets, index(run))
        return Runs(run, axis, header.offsets, (binary(">=", index(axis), first), binary("<", index(axis), stop)))

    def _within(self, symbol: Symbol, runs: Runs, tile: Dim, parallel: bool, is_promised: bool = False) -> Mask:
        assert runs.axis.extent
        variable = self._variable(symbol, Kind.FIXED, runs.axis.extent, tile, is_promised, Run(runs.run, runs.offsets))
        start, (_, stop) = make("start", (), variable, Prim.USIZE), algebra.run_ends(runs.offsets, index(runs.run))
        self.formulas.axes[symbol] = Axis(variable, index(variable), start, apply("min", add(start, size(tile)), stop))
        self.around.append(Loop(variable, parallel))
        return ()

    def _tiles(self, header: ir.Tiles, loop: ir.For | ir.ParFor, parallel: bool) -> Mask:
        formulas, symbol = self.formulas, header.symbol
        extent = formulas.sizes.resolved(header.extent)
        tile = formulas.sizes.resolved(header.size) if header.size else None
        lo, hi = (formulas.position(end) if end else None for end in (header.lo, header.hi))
        if walk := header.parent and self._walks.get(header.parent):
            lo, hi = algebra.run_ends(walk.offsets, index(walk.run))
        elif header.parent:
            return self._subdivided(header, formulas.axes[header.parent])
        lo = None if lo and algebra.is_zero(lo) else lo
        is_promised = tile is None and loop.any_tile_size
        if is_promised and (chunk := _chunk(loop.body, symbol, parallel)):
            tile = dim(chunk)
        if any(end.axes for end in (lo, hi) if end and tile):
            raise NoDerivative("fixed tiles whose range depends on where a free tile lies", header.span)
        if tile and walk:
            return self._within(symbol, walk, tile, parallel, is_promised)
        if tile and lo:
            return self._counted_from(symbol, extent, tile, lo, hi or size(extent), parallel)
        variable = self._variable(symbol, Kind.FIXED if tile else Kind.FREE, extent, tile, is_promised and bool(tile))
        if walk and not any(each.variable is walk.axis for each in self.around):
            variable = walk.axis
            if walk not in self.runs:
                self.runs.append(walk)
        position, last = index(variable), size(extent) if hi is None else apply("min", hi, size(extent))
        valid = self.indices.unproven(
            [binary(">=", position, lo) if lo else TRUE, binary("<", position, hi) if hi else TRUE]
        )
        at_once = is_promised and not tile and not parallel
        if tile:
            start = mul(algebra.tile_number(variable), size(tile))
            end = apply("min", add(start, size(tile)), last)
        elif at_once:
            start, end = apply("max", lo, size(0)) if lo else size(0), last
        else:
            start, end = position, add(position, size(1))
        formulas.axes[symbol] = Axis(variable, position, start, end, valid, at_once)
        self.around.append(Loop(variable, parallel, at_once))
        return (binary("<", start, hi),) if tile and hi else ()

    def _subdivided(self, header: ir.Tiles, parent: Axis) -> Mask:
        """Where the compiler picks either size, the inner loop may as well have one turn."""
        if header.size and parent.variable.kind is not Kind.FREE:
            extent = self.formulas.sizes.resolved(header.extent)
            return self._counted_from(header.symbol, extent, header.size, parent.start, parent.end, False)
        self.formulas.axes[header.symbol] = replace(parent)
        return ()

    def _counted_from(self, symbol: Symbol, extent: Dim, tile: Dim, lo: Value, hi: Value, parallel: bool) -> Mask:
        """Fixed tiles that start anywhere are a counter, and a whole axis over one tile."""
        first, stop = apply("max", lo, size(0)), apply("min", hi, size(extent))
        turn = Variable(symbol.fresh(f"{symbol.name}_tile"), Kind.COUNTER, operate("cdiv", extent, tile))
        lane = Variable(symbol.fresh(), Kind.WHOLE, tile)
        start = add(first, mul(index(turn), size(tile)))
        position, end = add(start, index(lane)), apply("min", add(start, size(tile)), stop)
        self.formulas.axes[symbol] = Axis(lane, position, start, end, (binary("<", position, stop),))
        self.around.append(Loop(turn, parallel))
        return (binary("<", start, stop),)


def _chunk(body: ir.Body, axis: Symbol, parallel: bool) -> int | None:
    """The size for a promised loop that cannot run as one tile. See Note [Promises]."""
    nodes = [node for node in ir.walk(body) if axis in analysis.references(node)]
    if any(isinstance(node, ir.Twin) for node in nodes):
        return _CHUNK
    ordered = (ir.Cumsum, ir.Scan, ir.At)
    reductions = [node.op for node in nodes if isinstance(node, ir.Reduce)]
    contracts = any(axis in node.over for node in ir.find(body, ir.Dot))
    is_positional = any(isinstance(node, ordered) for node in nodes) or any(op.startswith("arg") for op in reductions)
    if is_positional or (parallel and (reductions or contracts)):
        return _CHUNK if ir.contains(body, ir.Dot) else _LONG_CHUNK
    return None
