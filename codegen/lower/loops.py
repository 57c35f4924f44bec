"""Lowering of loops over tiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from tgc.codegen.lower.elementwise import INDEX
from tgc.codegen.lower.tiles import Tiles
from tgc.codegen.text import Code, call, citation
from tgc.dsl import ir
from tgc.dsl.core.types import USIZE


class Loops(Tiles):
    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.For(ir.Tiles() as over, body):
                self.lines.comment(citation(node.span))
                first, last = self.bounds(over)
                with self._tiles(node, first, last):
                    self.body(body)
            case ir.For(ir.Range() as over, body):
                self.lines.comment(citation(node.span))
                with self.counting(over, num_stages=_stages(node)), self._inside(node):
                    self.body(body)
            case ir.Peeled():
                self._peeled(node)
            case _:
                super().statement(node)

    def bounds(self, over: ir.Tiles) -> tuple[Code, Code]:
        """Where the first tile starts, and where no more do. Sets where the axis's padding begins."""
        state, extent = self.axes[over.symbol], self.size(over.extent)
        first, last = Code("0"), self.tensor(extent).code
        state.stop = extent.code
        if over.part:
            part, parts = self.variables[over.part.index].code, self.variables[over.part.count].code
            self.lines.add(f"{state.name}_first, {state.name}_stop = {call('tg.part', last, state.block, part, parts)}")
            return Code(f"{state.name}_first"), Code(f"{state.name}_stop")
        lo, hi = over.lo, over.hi
        if over.parent:
            lo, hi = (ir.AxisQuery(query, over.parent, type=USIZE, span=over.span) for query in _ENDS)
        for bound, suffix in ((lo, "first"), (hi, "stop")):
            if bound:
                value = self.tensor(self.expression(bound)).code
                value = value if over.parent else call("tg.clip", value, extent.code, INDEX)
                self.lines.add(f"{state.name}_{suffix} = {value}")
        if hi:
            state.stop = last = Code(f"{state.name}_stop")
        return Code(f"{state.name}_first") if lo else first, last

    @contextmanager
    def _inside(self, loop: ir.For) -> Iterator[None]:
        self.loops.append(loop.over.symbol)
        yield
        self.loops.pop()

    @contextmanager
    def _tiles(self, loop: ir.For, first: Code, last: Code, masked: bool = True) -> Iterator[None]:
        over, state = loop.over, self.axes[loop.over.symbol]
        start, stages = Code(f"{state.name}_start"), _stages(loop)
        header = f"for {start} in {call('tl.range', first, last, state.block, num_stages=stages)}"
        if over.reverse:
            self.lines.add(f"{state.name}_tiles = {call('tg.count', first, last, state.block)}")
            header = f"for {state.name}_tile in {call('tl.range', f'{state.name}_tiles', num_stages=stages)}"
        with self.lines.block(header), self._inside(loop):
            if over.reverse:
                self.lines.add(f"{start} = {first} + ({state.name}_tiles - 1 - {state.name}_tile) * {state.block}")
            self.enter_tile(over.symbol, start, even=state.bounds is not None, masked=masked)
            yield
        # A deferred reduction still holds the lanes, all of which are filled.
        state.mask = None

    def _peeled(self, node: ir.Peeled) -> None:
        loop = node.loop
        assert isinstance(loop.over, ir.Tiles)
        state = self.axes[loop.over.symbol]
        self.lines.comment(citation(loop.span))
        first, last = self.bounds(loop.over)
        limit = call("tl.minimum", last, state.stop) if loop.over.part else last
        for bound in node.limits:
            limit = call("tg.clip", self.tensor(self.expression(bound)).code, limit, INDEX)
        edge = Code(self.names.fresh(f"{state.name}_edge"))
        self.lines.add(f"{edge} = {call('tg.last_full', first, limit, state.block)}")
        self.lines.comment("These tiles are full, and on one side of each test of their positions: they need no mask.")
        with self._tiles(loop, first, edge, masked=False):
            self.body(node.interior)
        touches, products = len(self.touches), len(self.products)
        with self._tiles(loop, edge, last):
            self.body(loop.body)
        # The two loops share the tiles, so the cost model counts one.
        del self.touches[touches:], self.products[products:]


_ENDS: tuple[Literal["start"], Literal["end"]] = ("start", "end")


def _stages(loop: ir.For) -> str | None:
    """Triton pipelines the reads that feed a `dot` by itself, and other reads only in a loop that asks for it."""
    innermost = not ir.contains(loop.body, ir.For, ir.While)
    others = any(len(load.axes) < 2 for load in ir.find(loop.body, ir.Load)) or not ir.contains(loop.body, ir.Dot)
    return "STAGES" if innermost and others and ir.contains(loop.body, ir.Load) else None
