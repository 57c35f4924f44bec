"""Prints what every role does: it walks its tiles, and counts the items of each ring. The producer does little else."""

from collections.abc import Iterator
from contextlib import contextmanager

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Ring, Roles
from tgc.codegen.plan.nodes import Route
from tgc.codegen.text import Code, call, chain, infix, literal
from tgc.codegen.triton import accesses, grid
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.kernel import KernelPrinter
from tgc.codegen.triton.tiles import KernelNames
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis


class RoleNames(KernelNames):
    """Also those of the rings and buffers, which each role spells alike."""

    def __init__(self, roles: Roles) -> None:
        super().__init__(roles.plan)
        self.rings: dict[Ring, str] = {}
        self.buffers: dict[Route, str] = {}
        for ring in roles.rings:
            stem = "_".join(dict.fromkeys(self._stem(route) for route in ring.routes))
            name = self.fresh(f"{stem}_ring", lambda name: [count_of(name).text, first_of(name).text])
            self.rings[ring] = name
            self.buffers |= {route: self.fresh(f"{self._stem(route)}_slots") for route in ring.routes}
        stores = [route for route in roles.plan.routes if route.kind != "read" and route.descriptor]
        self.staging = {route.descriptor: self.fresh(f"{self._stem(route)}_staging") for route in stores}
        self.squares = {route.descriptor for route in stores if roles.rows not in route.order}
        self.across = next(ir.find(roles.consumer, nodes.Across), None)
        self.exchange = self.fresh("exchange", lambda name: [count_of(name).text]) if self.across else None
        self.queue = self.fresh("queue") if roles.dealt else None
        self.turns = self.fresh("turns") if ir.contains(roles.consumer, nodes.TakeTurn) else None
        self.turn, self.rows, self.part, self.consumer = map(self.fresh, ("turn", "ROWS", "PART", "CONSUMER"))

    def _stem(self, route: Route) -> str:
        return analysis.tensor_of(route).name


def count_of(ring: str) -> Code:
    return Code(f"{ring}_item")


def first_of(ring: str) -> Code:
    return Code(f"{ring}_first")


class RolePrinter(KernelPrinter):
    names: RoleNames
    arranges = False
    infers_layouts = False

    def __init__(self, roles: Roles) -> None:
        super().__init__(roles.plan, RoleNames(roles))
        self.roles = roles

    def run(self, body: ir.Body) -> None:
        self.begin(body)
        counts = grid.counts(self)
        for ring in self.names.rings.values():
            self.lines.add(f"{count_of(ring)} = 0")
        with self._each_tile(chain("*", counts)) as tile:
            for ring in self.names.rings.values():
                self.lines.add(f"{count_of(ring)} = {call('ws.wrapped', ring, count_of(ring))}")
            grid.one_tile(self, tile, counts, body, lambda number, count: call("ws.longest_first", number, count))

    @contextmanager
    def _each_tile(self, count: Code) -> Iterator[Code]:
        turn, tile = self.names.turn, Code(self.names.fresh("tile"))
        if self.roles.dealt:
            self.lines.add(f"{turn}, {tile} = 0, tl.program_id(0).to({INDEX})")
            with self.lines.block(f"while {infix(tile, '<', count)}"):
                yield tile
                self.lines.add(f"{turn}, {tile} = {turn} + 1, {self.next_tile(self.roles.dealt)}")
        else:
            with self.lines.block(f"for {turn} in {self.turns(call('ws.turns', count))}"):
                self.lines.add(f"{tile} = {call('ws.tile_of', turn).method('to', INDEX)}")
                yield tile

    def next_tile(self, dealt: Symbol) -> Code:
        return call("ws.next_tile", self.names.queue, self.names.turn, INDEX)

    def turns(self, count: Code) -> Code:
        return call("tl.range", count)

    def shared(self) -> list[str]:
        """The shared memory that it takes."""
        return [*self.names.rings.values(), *self.names.buffers.values(), *filter(None, [self.names.queue])]

    def item(self, ring: Ring, age: int = 0) -> tuple[str, Code]:
        name = self.names.rings[ring]
        return name, infix(count_of(name), "-", literal(age)) if age else count_of(name)

    def reduced(self, *scalars: object) -> None:
        for scalar in scalars:
            self.lines.add(f"{scalar} = ws.uniform({scalar})")

    def loop_options(self, loop: ir.For) -> dict[str, object]:
        return {}

    def statement(self, node: ir.Stmt) -> None:
        if isinstance(node, nodes.Advance):
            self.lines.add(f"{self.item(node.ring)[1]} += 1")
        else:
            super().statement(node)


class Producer(RolePrinter):
    """It leaves the checks to the consumers, and copies zeros for an index out of range."""

    def __init__(self, roles: Roles) -> None:
        super().__init__(roles)
        self.checked = False

    def enter_tile(self, axis: Symbol, start: Code | None, even: bool = False, masked: bool = True) -> None:
        if any(route.order == (axis,) for ring in self.roles.rings for route in ring.vectors):
            super().enter_tile(axis, start, even, masked)
        else:
            self.tiles[axis].start = start or literal(0)

    def next_tile(self, dealt: Symbol) -> Code:
        return call("ws.ask_for_tile", self.names.queue, self.names.turn, self.variable(dealt).code, INDEX)

    def lanes(self, axis: Symbol) -> Code:
        return call("gl.arange", 0, self.tiles[axis].block, "ws.ONE_WARP")

    def statement(self, node: ir.Stmt) -> None:
        if not isinstance(node, nodes.Fill):
            super().statement(node)
            return
        self.lines.add(call("ws.wait_empty", *self.item(node.ring)))
        for route in node.ring.routes:
            slot = (*self.item(node.ring), self.names.buffers[route])
            if route.descriptor:
                self.lines.add(call("ws.fetch", *slot, *accesses.block(self, route)))
            else:
                pointers, mask = accesses.address(self, route, accesses.indices(self, route))
                self.lines.add(call("ws.fetch_vector", *slot, pointers, mask))
        if node.ring.vectors:
            self.lines.add(call("ws.end_vectors", *self.item(node.ring)))
