"""Brings each product and each of its operands to a statement of its own, and finds which tiles go through rings."""

from dataclasses import replace
from typing import TypeVar

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Across, ClearPadding, Exchanged, FromShared, InRegisters, Ring, Shared, Started
from tgc.codegen.plan.nodes import Product, Route, route_of
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build

N = TypeVar("N", bound=ir.Node)


class Unsuited(Exception):
    """Why a kernel cannot be given roles."""


class Operands:
    def __init__(self, kernel: ir.ParFor, rows: Symbol) -> None:
        self.rings: dict[Route, Ring] = {}
        self._rows, self._kernel = rows, kernel
        self._reads = {let.symbol: let.value for let in ir.find(kernel, ir.Let) if not let.mutable}
        self._tiles: set[Symbol] = set()
        """The variables that stand for tiles in shared memory."""
        products = list(ir.find(kernel, Product))
        operands = set(self._operands(kernel))
        self.is_chained = any(not self._route(product.left) for product in products)
        if not all(self._route(product.right) for product in products if product.axis is not rows):
            raise Unsuited("the right operand of a product is not a tile that TMA can copy as it is")
        # Triton cannot hold registers of 8 bits until a wait.
        if any(possible(p.left.elem) & FP8 and not self._route(p.left) for p in products):
            raise Unsuited("an operand of fp8 is computed")
        self._add_rings(kernel.body, operands, [])
        if not operands <= self.rings.keys():
            raise Unsuited("an operand is read under a condition")

    def _route(self, operand: ir.Expr) -> Route | None:
        """That of the read which an operand is, but for zeros in its padding."""
        operand = operand.operand if isinstance(operand, ir.Filled) else operand
        read = self._reads.get(operand.symbol) if isinstance(operand, ir.Var) else operand
        return route_of(read) if isinstance(read, ir.Load) and route_of(read).descriptor else None

    def _operands(self, root: object) -> list[Route]:
        return [route for p in ir.find(root, Product) for side in (p.left, p.right) if (route := self._route(side))]

    def _add_rings(self, body: ir.Body, operands: set[Route], vectors: list[Route]) -> None:
        """A loop's other large reads go through rings too, for the sake of reading ahead."""
        routes = [
            route
            for read in _certain_reads(body)
            if (route := route_of(read)) in operands
            or (
                route.descriptor
                and route.loops
                and route.order[0] is self._rows
                and not any(c is not None for c in route.checks)
            )
        ]
        new = [route for route in dict.fromkeys(routes) if route not in self.rings]
        groups = [new]
        if self.is_chained and new and new[0].loops:
            # The tiles of chained products are wanted at different times, but for those that are held all turn long.
            lasting = [route for route in new if self._operands(body).count(route) > 1]
            groups = [*([route] for route in new if route not in lasting), lasting + vectors]
        for group in groups:
            self.rings |= dict.fromkeys(group, Ring(tuple(group)))
        for statement in body:
            if isinstance(statement, ir.For | ir.Peeled) and ir.contains(statement, Product):
                for turn in nodes.turns_of(statement):
                    self._add_rings(turn, operands, self._vectors(statement))

    def _vectors(self, loop: ir.For | ir.Peeled) -> list[Route]:
        """The reads along the loop's own axis that every turn makes, and whose addresses the producer can work out."""
        axis, changing = nodes.header_of(loop).over.symbol, analysis.assigned(self._kernel)
        written = {analysis.tensor_of(write.access) for write in analysis.writes(self._kernel)}

        def is_plain(read: ir.Load) -> bool:
            tiled = [each.value for each in read.access.subscripts if each.value.axes]
            scalars = [each.value for each in read.access.subscripts if not each.value.axes]
            sources = analysis.dependencies(scalars, self._kernel.body)
            return (
                [type(index) for index in tiled] == [ir.Positions]
                and route_of(read).order == (axis,)
                and not read.fill
                and all(prim.bits >= 32 for prim in possible(read.elem))  # The least that a thread can copy ahead.
                and analysis.tensor_of(read.access) not in written
                and not ir.contains(scalars, ir.Load, ir.Reduce)
                and not sources & changing
                and not any(ir.contains(self._reads.get(symbol), ir.Load, ir.Reduce) for symbol in sources)
            )

        first, *others = ([route_of(r) for r in _certain_reads(turn) if is_plain(r)] for turn in nodes.turns_of(loop))
        return [route for route in dict.fromkeys(first) if all(route in other for other in others)]

    def flattened(self, body: ir.Body) -> ir.Body:
        steps: list[ir.Stmt] = []
        for statement in body:
            match statement:
                case ir.For() | ir.Peeled() if ir.contains(statement, Product):
                    steps.append(nodes.with_turns(statement, list(map(self.flattened, nodes.turns_of(statement)))))
                case ir.Let(symbol, ir.Load() as read, mutable=False) if self._route(read) in self.rings:
                    self._tile(read, symbol, steps)
                case ir.Assign(symbol, Product() as product):
                    started = self._started(product, steps)
                    own = ir.Var(symbol, type=product.type, span=product.span)
                    # The sum stays in the variable's own registers.
                    if started.total not in (None, own) and symbol in analysis.read(started.total):
                        steps.append(ir.Assign(symbol, started.total or own, span=statement.span))
                        started = replace(started, total=own)
                    steps.append(replace(statement, value=started))
                case ir.Let(_, Product() as product):
                    steps.append(replace(statement, value=self._started(product, steps)))
                case ir.Let() | ir.Assign() | ir.Store() | ir.Evaluate():
                    steps.append(ir.map_operands(statement, lambda value: self._extracted(value, steps)))
                case _:
                    steps.append(self._in_place(statement))
        return tuple(steps)

    def _extracted(self, node: ir.Expr, steps: list[ir.Stmt]) -> ir.Expr:
        match node:
            case Product():
                return build.spill(Symbol("product", node.span), self._started(node, steps), steps)
            case ir.Load() if route_of(node) in self.rings and len(node.axes) == 1:
                copy = FromShared(self._tile(node, None, steps), type=node.type, span=node.span)
                return build.spill(Symbol(f"{analysis.tensor_of(node.access).name}_row", node.span), copy, steps)
            case ir.Load() if route_of(node) in self.rings:
                return FromShared(self._tile(node, None, steps), type=node.type, span=node.span)
            case ir.Load() | ir.Select() if len(node.axes) < 2 and (reads := list(ir.find(node, ir.Load))):
                # On its own, a small read can run while a product does.
                name = f"{analysis.tensor_of(reads[0].access).name}_{'tile' if node.axes else 'value'}"
                return build.spill(Symbol(name, node.span), self._in_place(node), steps)
            case ir.Var() | ir.Select():
                return self._in_place(node)
        return ir.map_operands(node, lambda value: self._extracted(value, steps))

    def _in_place(self, root: N) -> N:
        def rule(node: ir.Node) -> ir.Node:
            if isinstance(node, Product):
                raise Unsuited("a product stands under a condition")
            if isinstance(node, ir.Var) and node.symbol in self._tiles:
                return FromShared(node.symbol, type=node.type, span=node.span)
            return node

        return ir.rewrite(root, rule)

    def _tile(self, read: ir.Load, symbol: Symbol | None, steps: list[ir.Stmt]) -> Symbol:
        symbol = symbol or Symbol(f"{analysis.tensor_of(read.access).name}_tile", read.span)
        self._tiles.add(symbol)
        build.spill(symbol, Shared(read, self.rings[route_of(read)], type=read.type, span=read.span), steps)
        return symbol

    def _started(self, node: Product, steps: list[ir.Stmt]) -> Started:
        if node.axis is self._rows:
            return self._across(node, steps)
        if self._route(node.left):
            left, right = self._shared(node.left, steps), self._shared(node.right, steps)
        else:
            value, right = self._extracted(node.left, steps), self._shared(node.right, steps)
            operand = InRegisters(value, type=value.type, span=value.span)
            left = build.spill(Symbol("operand", node.span), operand, steps).symbol
        total = node.total and self._extracted(node.total, steps)
        return Started(
            left, right, node.rows, node.columns, node.axis, total, node.fast_accum, type=node.type, span=node.span
        )

    def _across(self, node: Product, steps: list[ir.Stmt]) -> Across:
        computed, read = (node.right, node.left) if self._route(node.left) else (node.left, node.right)
        if self._route(computed) or not self._route(read) or isinstance(read, ir.Filled) or node.total:
            raise Unsuited(f"a product over `{node.axis.name}` is not that of a computed tile and one that TMA copies")
        value = self._extracted(computed, steps)
        left = build.spill(Symbol("exchanged", node.span), Exchanged(value, type=value.type, span=value.span), steps)
        (rows,), (columns,) = computed.axes - {node.axis}, read.axes - {node.axis}
        where = (rows, columns, node.axis)
        return Across(
            left.symbol, self._shared(read, steps), *where, None, node.fast_accum, type=node.type, span=node.span
        )

    def _shared(self, operand: ir.Expr, steps: list[ir.Stmt]) -> Symbol:
        if isinstance(operand, ir.Filled):
            tile = self._shared(operand.operand, steps)
            steps.append(ClearPadding(tile, operand.axis, span=operand.span))
            return tile
        if isinstance(operand, ir.Load):
            return self._tile(operand, None, steps)
        assert isinstance(operand, ir.Var)
        return operand.symbol


def _certain_reads(root: ir.Node | ir.Body) -> list[ir.Load]:
    """Those that run whenever `root` does, and once."""
    if isinstance(root, ir.Node) and not isinstance(root, ir.Let | ir.Assign | ir.Store | ir.Evaluate | ir.Expr):
        return []
    if isinstance(root, ir.Select):
        return []
    found = [read for part in ir.children(root) for read in _certain_reads(part)]
    return [*found, root] if isinstance(root, ir.Load) else found
