"""Loops over tiles."""

from tgc.codegen.text import Code, call, citation, infix, literal, prefix
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE
from tgc.dsl.ir import build


def bounds(printer: TilePrinter, over: ir.Tiles) -> tuple[Code, Code]:
    """Where the first tile starts, and where no more do. Sets where the axis's padding begins."""
    tile, extent = printer.tiles[over.symbol], printer.size(over.extent)
    first, stop = tile.part("first"), tile.part("stop")
    tile.stop = extent.code
    lo, hi = over.lo, over.hi
    if over.parent:
        lo = ir.AxisQuery("start", over.parent, type=USIZE, span=over.span)
        hi = ir.AxisQuery("end", over.parent, type=USIZE, span=over.span)
    for end, name in ((lo, first), (hi, stop)):
        if end:
            value = printer.tensor(printer.expression(end)).code
            printer.lines.add(f"{name} = {value if over.parent else call('tg.clip', value, extent.code, INDEX)}")
    if hi:
        tile.stop = stop
    return first if lo else literal(0), stop if hi else printer.tensor(extent).code


def loop(printer: TilePrinter, node: ir.For | ir.Peeled) -> None:
    over = (node.loop if isinstance(node, ir.Peeled) else node).over
    assert isinstance(over, ir.Tiles)
    printer.lines.comment(citation(node.span))
    walk = Walk(printer, over)
    walk.run(node, walk.first)


class Walk:
    """The tiles that a loop takes. It counts from `first` to `last` by the tile size, as if they were adjacent."""

    def __init__(self, printer: TilePrinter, over: ir.Tiles) -> None:
        self._printer, self._over, self._tile = printer, over, printer.tiles[over.symbol]
        self._gap: tuple[Code, Code] | None = None
        """Where the count jumps, and how far."""
        self._next: Code | None = None
        """The number of a listed loop's next tile. It is read a turn ahead, so that no copy waits for it."""
        self.first, self.last = bounds(printer, over)
        if isinstance(over, ir.Listed):
            self._origin, self.first = self.first, literal(0)
            self.last = self._named("listed", self._in_positions(over.count))
            self._next = self._named("next", self._entry(over, literal(0)))
        elif isinstance(over, ir.Skipping):
            self._skip(over)
        if over.part:
            part = (printer.variable(symbol).code for symbol in (over.part.index, over.part.count))
            self.first, self.last = self._pair("from", "to", "tg.part", self.first, self.last, self._tile.block, *part)

    def run(self, node: ir.For | ir.Peeled, first: Code) -> None:
        """The turns from `first` on."""
        if isinstance(node, ir.For):
            self._turns(node, node.body, first, self.last, masked=True)
            return
        printer, over, tile = self._printer, self._over, self._tile
        limit = self.last
        if isinstance(over, ir.Listed):
            limit = self._in_positions(over.whole)
        if over.part:
            limit = call("tl.minimum", limit, infix(tile.stop, "-", self._gap[1]) if self._gap else tile.stop)
        for bound in node.limits:
            limit = call("tg.clip", self._value(bound), limit, INDEX)
            limit = infix(limit, "-", self._gap[1]) if self._gap else limit
        edge = self._named("edge", call("tg.last_full", first, limit, tile.block))
        resumed = None
        if isinstance(over, ir.Listed):
            # A pipelined loop runs its reads past its last turn, so the next loop does not take over from it.
            resumed = self._named("resumed", self._entry(over, infix(edge, "//", tile.block)))
        printer.lines.comment("These tiles have no padding, and lie inside each mask that is left out here.")
        self._turns(node.loop, node.interior, first, edge, masked=False)
        if resumed:
            printer.lines.add(f"{self._next} = {resumed}")
        if node.limits or resumed or printer.plan.axes[over.symbol].bounds is None:
            self._turns(node.loop, node.loop.body, edge, self.last, masked=True)
            return
        with printer.lines.block(f"if not {printer.parameter(f'EVEN_{tile.name.upper()}')}"):
            self._turns(node.loop, node.loop.body, edge, self.last, masked=True)

    def enter(self, count: Code, masked: bool = True) -> None:
        """Defines the tile at which the count stands."""
        printer, over, start = self._printer, self._over, self._tile.part("start")
        if self._next and isinstance(over, ir.Listed):
            offset = infix(self._next.method("to", INDEX), "*", self._tile.block)
            printer.lines.add(f"{start} = {infix(self._origin, '+', offset) if over.lo else offset}")
            following = infix(infix(count, "//", self._tile.block), "+", literal(1))
            printer.lines.add(f"{self._next} = {self._entry(over, following)}")
        elif self._gap:
            jump = call("tl.where", infix(count, "<", self._gap[0]), 0, self._gap[1])
            printer.lines.add(f"{start} = {infix(count, '+', jump)}")
        elif count != start:
            printer.lines.add(f"{start} = {call('tg.const', 0, INDEX) if count == literal(0) else count}")
        printer.enter_tile(over.symbol, start, even=printer.plan.axes[over.symbol].bounds is not None, masked=masked)

    def _turns(self, node: ir.For, body: ir.Body, first: Code, last: Code, masked: bool) -> None:
        printer, tile, options = self._printer, self._tile, self._printer.loop_options(node)
        count = Code(printer.names.fresh(f"{tile.name}_count")) if self._gap or self._next else tile.part("start")
        header = f"for {count} in {call('tl.range', first, last, tile.block, **options)}"
        number, turns = tile.part("tile"), tile.part("tiles")
        if node.over.reverse:
            printer.lines.add(f"{turns} = {call('tg.count', first, last, tile.block)}")
            header = f"for {number} in {call('tl.range', turns, **options)}"
        with printer.lines.block(header), printer.looping():
            if node.over.reverse:
                printer.lines.add(f"{count} = {first} + ({turns} - 1 - {number}) * {tile.block}")
            self.enter(count, masked)
            printer.body(body)
        tile.mask = None

    def _skip(self, over: ir.Skipping) -> None:
        block = self._tile.block
        if over.first or over.last:
            lo, hi = self._value(over.first) if over.first else 0, self._value(over.last) if over.last else self.last
            first, self.last = self._pair("live", "dead", "tg.live_tiles", self.first, self.last, lo, hi, block)
            self.first = first if over.first else self.first
        if over.gap:
            ends = map(self._value, over.gap)
            self._gap = self._pair("gap", "jump", "tg.gap_tiles", self.first, self.last, *ends, block)
            self.last = self._named("last", infix(self.last, "-", self._gap[1]))

    def _entry(self, over: ir.Listed, turn: Code) -> Code:
        printer, symbol = self._printer, Symbol("turn", over.span)
        printer.variables[symbol] = Value(turn, Prim.USIZE, constant=turn == literal(0), narrow=True)
        own = build.usize(symbol, over.span)
        return printer.expression(ir.rewrite(over.entry, lambda node: own if isinstance(node, ir.Turn) else node)).code

    def _value(self, scalar: ir.Expr) -> Code:
        return self._printer.tensor(self._printer.expression(scalar)).code

    def _in_positions(self, tiles: ir.Expr) -> Code:
        return infix(self._value(tiles).method("to", INDEX), "*", self._tile.block)

    def _named(self, suffix: str, value: Code) -> Code:
        name = self._printer.names.fresh(f"{self._tile.name}_{suffix}")
        self._printer.lines.add(f"{name} = {value}")
        return Code(name)

    def _pair(self, first: str, second: str, function: str, *args: object) -> tuple[Code, Code]:
        a, b = (Code(self._printer.names.fresh(f"{self._tile.name}_{suffix}")) for suffix in (first, second))
        self._printer.lines.add(f"{a}, {b} = {call(function, *args)}")
        return a, b


def limit_test(printer: TilePrinter, node: ir.Expr) -> Value | None:
    """`n < limit` or `n >= limit`, with a limit for each row of a product. Any other value gives None."""
    if not (isinstance(node, ir.Binary) and node.op in ("<", ">=") and type(node.left) is ir.Positions):
        return None
    axis, order = node.left.axis, printer.order(node.axes)
    if len(order) < 2 or order[-1] is not axis or axis in node.right.axes or not printer.plan.products:
        return None
    limit, lanes = printer.expression(node.right), Value(printer.lanes(axis), Prim.I32, (axis,))
    count = limit.spelt(call("tg.lanes_before", limit.code, printer.start(axis), printer.tiles[axis].block))
    test = call("tg.among_first", lanes.aligned(order), count.aligned(order))
    return Value(test if node.op == "<" else prefix("~", test), Prim.BOOL, order)
