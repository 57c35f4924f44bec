"""Prints a consumer: its layouts, products, waits and stores."""

from contextlib import nullcontext
from dataclasses import replace

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Ring, Roles
from tgc.codegen.gluon.role_printer import RolePrinter, count_of, first_of
from tgc.codegen.plan.nodes import Order, Route, route_of
from tgc.codegen.text import Code, call, chain, citation, infix, literal, tuple_of
from tgc.codegen.triton import accesses, checks, loops, nests, reductions
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis


class Consumer(RolePrinter):
    def __init__(self, roles: Roles) -> None:
        super().__init__(roles)
        self._runs = {over.run for over in ir.find(roles.plan.grid, ir.Segments)}
        self._held: set[Symbol] = set()
        """The variables that hold a tile in shared memory, or in the tensor cores' form."""
        self._sources: dict[Symbol, nodes.Shared] = {}
        self._strays: dict[Symbol, dict[int, Value]] = {}
        self._latest: Ring | None = None
        """The ring of a loop that was last waited for."""
        self.exchanged_type: Code | None = None

    def run(self, body: ir.Body) -> None:
        names, sharers = self.names, self.parameter("SHARERS")
        self.lines.add(f"{names.rows}: tl.constexpr = {self.tiles[self.roles.rows].block} // {sharers}")
        self.lines.add(f"{names.part}: tl.constexpr = {names.consumer} % {sharers}")
        if names.exchange:
            self.lines.add(f"{count_of(names.exchange)} = 0")
        super().run(body)
        if self.names.staging:
            self.lines.add("ws.end_stores()")

    def turns(self, count: Code) -> Code:
        if not self.names.turns:
            return call("tl.range", count)
        return call("tl.range", f"{self.names.consumer} // SHARERS", count, f"{self.parameter('CONSUMERS')} // SHARERS")

    def shared(self) -> list[str]:
        return [*super().shared(), *self.names.staging.values(), *filter(None, [self.names.turns, self.names.exchange])]

    # Layouts

    def _layout(self, order: Order) -> str:
        if len(order) == 2:
            return "ws.TILE"
        return "ws.ROWS" if order[0] is self.roles.rows else "ws.FOUR_WARPS" if order[0] in self._runs else "ws.COLUMNS"

    def shape(self, order: Order) -> Code:
        return tuple_of(self.names.rows if axis is self.roles.rows else self.tiles[axis].block for axis in order)

    def lanes(self, axis: Symbol) -> Code:
        if axis is self.roles.rows:
            rows = self.names.rows
            return infix(Code(f"{self.names.part} * {rows}"), "+", call("gl.arange", 0, rows, "ws.ROWS"))
        return call("gl.arange", 0, self.tiles[axis].block, self._layout((axis,)))

    def full(self, scalar: Value, order: Order) -> Code:
        if scalar.number == 0 and "-" not in scalar.code.text:
            return call("gl.zeros", self.shape(order), self.held_type(scalar), self._layout(order))
        return call("ws.splat", self.tensor(scalar).code, self.shape(order), self._layout(order))

    # The protocol

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case nodes.Acquire(ring, again, age):
                if again:
                    self.lines.comment("This passes at once, but keeps ptxas from lifting the next wait.")
                self._latest = ring if ring.routes[0].loops else None
                self.lines.add(call("ws.wait_full", *self.item(ring, age)))
            case nodes.Release(ring, age, if_counted):
                name, item = self.item(ring, age)
                held = [infix(count_of(name), ">", first_of(name))] if if_counted else []
                self.lines.add(call("ws.release", name, item, *held))
            case nodes.Fence():
                self.lines.add("ws.fence()")
            case nodes.CountFrom(ring):
                self.lines.add(f"{first_of(self.names.rings[ring])} = {self.item(ring)[1]}")
            case nodes.TakeTurn(ring, levels):
                name, item = self.item(ring)
                each = chain("*", nests.turns(self, levels))
                with self.lines.block("if SHARERS < CONSUMERS"):
                    self.lines.add(call("ws.take_turn", self.names.turns, self.names.consumer, self.names.turn))
                    self.lines.add(f"{item} = {call('ws.first_item', name, self.names.turn, each)}")
            case nodes.PassTurn():
                with self.lines.block("if SHARERS < CONSUMERS"):
                    self.lines.add(call("ws.pass_turn", self.names.turns, self.names.consumer))
            case nodes.Finish(pending, values):
                codes = [self.variables[symbol].code for symbol in values]
                self.lines.add(f"{', '.join(map(str, codes))} = {call('ws.finish', pending, *codes)}")
            case nodes.ClearPadding(symbol, axis):
                tile, view = self.tiles[axis], self.variables[symbol]
                real, rows = infix(tile.stop, "-", tile.start), self._turned(view, (axis, *view.without(axis)))
                self.lines.add(call("ws.clear_rows", rows, real, self._even(axis) or False))
            case nodes.Rotated():
                self._rotated(node)
            case nodes.InStrips():
                self._in_strips(node)
            case ir.Store() if route_of(node).descriptor and route_of(node).adds:
                self._add_in_place(node)
            case ir.Let(symbol, value) | ir.Assign(symbol, value) if self._is_operand(value):
                self._held.add(symbol)
                self._hold(symbol, value)
            case (ir.Store() as write) | ir.Evaluate(ir.Atomic() as write) if route_of(write).descriptor:
                self._write(write)
            case ir.Let(symbol, nodes.FromShared(vector)) if vector in self._strays:
                super().statement(node)
                checks.after_read(
                    self, route_of(self._sources[vector].load), self._strays[vector], self.variables[symbol]
                )
            case ir.Let(_, nodes.Across()):
                super().statement(node)
                self.lines.add(f"{count_of(str(self.names.exchange))} ^= 1")
            case ir.Let(symbol, ir.Filled() as value, mutable=False):
                self.bind(symbol, self._seldom_filled(value))
            case ir.Barrier():
                self.lines.add("ws.sync()")
            case _:
                super().statement(node)

    def expression(self, node: ir.Expr) -> Value:
        match node:
            case nodes.FromShared(symbol):
                order = self.order(node.axes)
                view = self._turned(self.variables[symbol], order)
                return Value(view.method("load", self._layout(order)), node.elem, order)
            case nodes.Across():
                return self._across(node)
            case nodes.Started():
                return self._started(node)
        return super().expression(node)

    def _even(self, axis: Symbol) -> Code | None:
        """The constant that says that all tiles of the axis are full, if a launch can tell."""
        planned = self.plan.axes[axis]
        is_known = planned.is_whole or planned.bounds is not None
        return self.parameter(f"EVEN_{self.tiles[axis].name.upper()}") if is_known else None

    def _seldom_filled(self, node: ir.Expr) -> Value:
        """Only a partial tile pays for a fill. That suits a value with no other use, or both would take registers."""
        if not isinstance(node, ir.Filled) or len(node.axes) < 2 or self.plan.axes[node.axis].is_whole or self.guards:
            return self.expression(node)
        tile, order = self.tiles[node.axis], self.order(node.axes)
        value = self.spread(self.exact(self.expression(node.operand)), order)
        name, even = Code(self.names.fresh("filled")), self._even(node.axis)
        self.lines.add(f"{name} = {value.code}")
        is_partial = infix(infix(tile.start, "+", tile.block), ">", tile.stop)
        with self.lines.block(f"if not {even} and {is_partial}" if even else f"if {is_partial}"):
            self.lines.add(f"{name} = {reductions.filled(self, node, value.spelt(name)).code}")
        return value.spelt(name)

    def _is_operand(self, value: ir.Expr) -> bool:
        is_copy = isinstance(value, ir.Var) and value.symbol in self._held
        return is_copy or isinstance(value, nodes.Shared | nodes.InRegisters | nodes.Exchanged)

    def _hold(self, symbol: Symbol, node: ir.Expr) -> None:
        if isinstance(node, nodes.Shared):
            route = route_of(node.load)
            strays = accesses.indices(self, route).strays
            slot = (*self.item(node.ring), self.names.buffers[route])
            self._sources[symbol] = node
            if not route.descriptor:
                self.bind(symbol, Value(call("ws.vector", *slot), node.elem, route.order))
                self._strays[symbol] = strays
                return
            self.bind(symbol, self._view(node))
            checks.after_read(self, route, strays, self.variables[symbol])
        elif isinstance(node, nodes.Exchanged):
            assert self.names.exchange
            value = self.spread(self.exact(self._seldom_filled(node.operand)), self.order(node.axes))
            self.exchanged_type = self.type(value.elem)
            self.lines.add(
                call("ws.exchange", self.names.exchange, count_of(self.names.exchange), self.names.part, value.code)
            )
        elif isinstance(node, nodes.InRegisters):
            value = self.spread(self.exact(self._seldom_filled(node.operand)), self.order(node.axes))
            self.bind(symbol, value.spelt(call("ws.in_registers", value.code)))
        else:
            self.bind(symbol, self.expression(node))

    def _view(self, node: nodes.Shared, **more: object) -> Value:
        route = route_of(node.load)
        assert route.descriptor is not None
        flipped = self.parameter(f"{self.names.descriptors[route.descriptor]}_T")
        part = [self.names.part] if self.roles.rows in route.order else []
        view = call("ws.tile", *self.item(node.ring), self.names.buffers[route], flipped, *part, **more)
        return Value(view, node.elem, route.order)

    def _operand(self, symbol: Symbol) -> Value:
        """LLVM lifts the many addresses of a tile out of a loop. For several tiles, the registers have no room."""
        outer = [each for each, source in self._sources.items() if not route_of(source.load).loops]
        if symbol in outer and len(outer) > 1 and self.depth and self._latest:
            return self._view(self._sources[symbol], anchor=self.item(self._latest)[1])
        return self.variables[symbol]

    def _turned(self, view: Value, order: Order) -> Code:
        return view.code if view.axes == order else view.code.method("permute", (1, 0))

    def _started(self, node: nodes.Started) -> Value:
        order, right = (node.rows, node.columns), self.variables[node.right]
        operands = (
            self._turned(self._operand(node.left), (node.rows, node.inner)),
            self._turned(right, (node.inner, node.columns)),
        )
        if node.total is None:
            return Value(call("ws.start_product", *operands), node.elem, order)
        total = self.spread(self.expression(node.total), order).code
        if not possible(right.elem) & FP8:
            return Value(call("ws.start_product", *operands, total), node.elem, order)
        fast, item = self.expression(node.fast_accum).code, self.item(self._sources[node.right].ring)
        return Value(call("ws.add_product", *operands, total, fast, *item), node.elem, order)

    def _across(self, node: nodes.Across) -> Value:
        source, exchange = self._sources[node.right], str(self.names.exchange)
        slot = (*self.item(source.ring), self.names.buffers[route_of(source.load)])
        return Value(
            call("ws.start_across", exchange, count_of(exchange), self.names.part, *slot),
            node.elem,
            self.order(node.axes),
        )

    def _write(self, node: ir.Store | ir.Atomic) -> None:
        """By TMA, if the launch passes a descriptor and no padding or stray index would be written."""
        self.lines.comment(citation(node.span))
        names, route = self.names, route_of(node)
        assert route.descriptor is not None
        value, found = checks.written(self, node), accesses.indices(self, route)
        tile = self.named(self.spread(value, route.order), f"{analysis.tensor_of(route).name}_tile").code
        if names.across and route.descriptor in names.squares:
            tests = [inside.code for inside in found.inside]
            is_tall = infix(self.tiles[route.order[0]].block, ">", literal(64))
            with self.lines.block(f"if {chain('&', tests)}") if tests else nullcontext():
                self.lines.add(
                    call("ws.add_square", *self._staged(route), tile, is_tall, route.order[0] is names.across.rows)
                )
        else:
            pointer, mask = accesses.address(self, route, found)
            with self.lines.block(self._if_by_tma(route, found)):
                self.lines.add(call("ws.store_tile", *self._staged(route), tile, ADDS=route.kind == "add" or None))
            with self.lines.block("else"):
                self.lines.add(call("tg.atomic_add" if route.kind == "add" else "tl.store", pointer, tile, mask))
        self.lines.catch_up()

    def _add_in_place(self, node: ir.Store) -> None:
        """What TMA adds to need not be read."""
        self.lines.comment(citation(node.span))
        route, total = route_of(node), node.value
        assert isinstance(total, ir.Binary)
        term = ir.Var(Symbol("term", node.span), type=total.right.type, span=node.span)
        self.statement(ir.Let(term.symbol, total.right, span=node.span))
        found = accesses.indices(self, route)
        self.lines.catch_up()
        with self.lines.block(self._if_by_tma(route, found)):
            tile = self.spread(self.exact(self.expression(term)), route.order).code
            self.lines.add(call("ws.store_tile", *self._staged(route), tile, ADDS=True))
        with self.lines.block("else"):
            pointer, mask = accesses.address(self, route, found)
            value = self.exact(self.expression(replace(total, right=term)))
            self.lines.add("ws.sync()")
            self.lines.add(call("tl.store", pointer, value.aligned(route.order), mask))
            self.lines.catch_up()

    def _staged(self, route: Route) -> list[object]:
        assert route.descriptor is not None
        return [
            self.names.staging[route.descriptor],
            self.names.consumer,
            self.names.part,
            *accesses.block(self, route),
        ]

    def _if_by_tma(self, route: Route, found: accesses.Indices) -> str:
        assert route.descriptor is not None
        names, descriptor = self.names, self.names.descriptors[route.descriptor]
        tests: list[object] = [f"if {descriptor} is not None"]
        if route.adds:
            tests.append(f"{descriptor}.dtype.primitive_bitwidth == 16")  # A sum in f32 may lose its subnormals.
        if inside := [each.code for each in found.inside]:  # The launch may have settled them.
            tests.append(call("tg.hide_dead_code", chain("&", inside), next(self._numbers_of_tests)))
        planned, size = self.plan.axes[self.roles.rows], self.interface.shape(route)[route.descriptor.rows].size
        if route.staged and (planned.cut or planned.extent != size):
            rows = self.tiles[self.roles.rows]
            tests.append(infix(infix(rows.start, "+", Code(f"({names.part} + 1) * {names.rows}")), "<=", rows.stop))
        return " and ".join(map(str, tests))

    def _in_strips(self, node: nodes.InStrips) -> None:
        tile, outer = self.tiles[node.axis], dict(self.variables)
        matrices = {symbol: self.spread(outer[symbol], (self.roles.rows, node.axis)) for symbol in node.matrices}
        width, count = (Code(self.names.fresh(name)) for name in ("STRIP", "strip"))
        self.lines.add(f"{width}: tl.constexpr = min({tile.block}, {node.width})")
        with self.lines.block(f"for {count} in tl.static_range({tile.block} // {width})"):
            strip = replace(tile, name=self.names.fresh(f"{tile.name}_strip", lambda name: [f"{name}_ok"]), block=width)
            self.tiles[node.axis] = strip
            self.enter_tile(node.axis, infix(tile.start, "+", infix(count, "*", width)), masked=tile.masked)
            for symbol, matrix in matrices.items():
                name = Code(self.names.fresh(f"{symbol.name}_strip"))
                self.lines.add(f"{name} = {call('ws.strip_of', matrix.code, width, count)}")
                self.variables[symbol] = matrix.spelt(name)
            self.body(node.body)
        self.tiles[node.axis] = tile
        self.variables.update(outer)

    def _rotated(self, node: nodes.Rotated) -> None:
        over = nodes.header_of(node.loop).over
        assert isinstance(over, ir.Tiles)
        tile = self.tiles[over.symbol]
        self.lines.comment(citation(node.span))
        walk = loops.Walk(self, over)
        with self.lines.block(f"if {infix(walk.first, '<', walk.last)}"), self.looping():
            self.lines.comment("Each tile's last product starts with the next tile, and runs under its other work.")
            walk.enter(walk.first)
            self.body(node.first)
            walk.run(node.loop, tile.block if walk.first == literal(0) else infix(walk.first, "+", tile.block))
            self.body(node.last)
