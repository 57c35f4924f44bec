"""The values that each digit of a kernel may take, as far as the whole launch knows them."""

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Axis
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.digits import Values
from tgc.dsl.safety.indices import Digit, Indices


class Ranges:
    def __init__(self, function: ir.Function, kernel: ir.ParFor, axes: Axes, indices: Indices) -> None:
        self._axes, self._indices = axes, indices
        self._parallel = {header.symbol for header in kernel.over}
        self._lets = {let.symbol: let.value for let in ir.find(kernel, ir.Let) if not let.mutable}
        self._headers: dict[Symbol, ir.Range | ir.Tiles] = {}
        given: tuple[ir.Generic | ir.Param, ...] = (*function.generics, *function.params)
        self._extents = {each.symbol: each.type.extent for each in given if isinstance(each.type, Axis)}
        for node in ir.walk(kernel):
            match node:
                case ir.Range(symbol):
                    self._headers[symbol] = node
                case ir.Tiles(symbol, extent):
                    self._headers[symbol], self._extents[symbol] = node, extent
                case ir.Whole(axis, extent):
                    self._extents[axis] = extent
                case ir.Segments(axis, extent, run, runs):
                    self._extents |= {axis: extent, run: runs}

    def of(self, digit: Digit, from_lo: bool, to_hi: bool) -> Values:
        """An axis with a `range` has two lower bounds and two upper ones. The flags choose those of the `range`."""
        ancestry, uniform = self._axes.ancestry(digit.variable), self._indices.uniform
        own, root = self._headers.get(ancestry[0]), self._headers.get(ancestry[-1])
        if isinstance(own, ir.Range):
            return self._of_counter(own)
        if ancestry[0] not in self._extents:
            return Values(ancestry[-1], dim(0), None)
        extent = self._indices.resolved(self._extents[ancestry[0]])
        if digit.of_tile:
            assert own is not None and own.size is not None
            return Values(ancestry[0], dim(0), operate("cdiv", extent, self._indices.resolved(own.size)) - 1)
        lo, hi = (uniform(root.lo), uniform(root.hi)) if isinstance(root, ir.Tiles) else (None, None)
        return Values(ancestry[-1], lo if from_lo and lo else dim(0), (hi if to_hi and hi else extent) - 1)

    def _of_counter(self, header: ir.Range) -> Values:
        first, step = map(self._indices.uniform, (header.start, header.step))
        stop = self._ceiling(header.stop)
        last: Dim | None = stop and stop - int(not header.inclusive)
        if first is None or step is None:
            return Values(header.symbol, first, last, scattered=first is None and header.symbol not in self._parallel)
        facts = (Claim(step, ">", dim(0)), Claim(first, "<=", last or first))
        return Values(header.symbol, first, last and first + operate("/", last - first, step) * step, step, facts=facts)

    def _ceiling(self, value: ir.Expr) -> Dim | None:
        """What `value` never exceeds, in the whole launch."""
        while isinstance(value, ir.Var) and value.symbol in self._lets:
            value = self._lets[value.symbol]
        limits = [value]
        if isinstance(value, ir.Apply) and value.name == "min":
            limits += value.args
        return next(filter(None, map(self._indices.uniform, limits)), None)
