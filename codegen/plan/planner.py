"""Plans a kernel's statements and accesses, in the order in which they run."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal, TypeVar

from tgc.codegen.plan.adjacency import Adjacency
from tgc.codegen.plan.checks import Bounds, Check
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.marks import MarkedRead, marked_reads
from tgc.codegen.plan.nodes import (
    CheckedAt,
    CheckedGather,
    CheckedOffset,
    CheckedSegments,
    ClearMark,
    Kind,
    Mark,
    Merge,
    Order,
    Product,
    Route,
)
from tgc.codegen.plan.tma import Tma, at_start, reads_zeros, sums_in_place
from tgc.codegen.plan.values import Known, Values
from tgc.codegen.plan.windows import Windows
from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT
from tgc.dsl.ir import analysis, build

Header = TypeVar("Header", bound=ir.Node)


class Planner(Values):
    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        super().__init__(kernel, interface)
        self.tma = Tma(kernel, interface, self.axes)
        self.windows = Windows(kernel, interface, self.axes, lambda value: self.value(value).node)
        self.routes: list[Route] = []
        self.products: list[Product] = []
        self.checks: dict[Check, int] = {}
        self._has_products = ir.contains(kernel, ir.Dot)
        self._adjacency = None if self._has_products else Adjacency(kernel)
        self._bounds = Bounds(kernel, interface, self.axes.parts)
        self._homes: dict[int, list[MarkedRead]] = defaultdict(list)
        for read in marked_reads(kernel):
            self._homes[id(read.home)].append(read)
        self._marks: dict[MarkedRead, Mark] = {}
        """Those that are in scope."""
        self._sums = sums_in_place(kernel)
        self._loops: list[Symbol] = []
        self._is_counted = True

    def kernel(self, kernel: ir.ParFor) -> ir.ParFor:
        over: list[ir.Header] = []
        for header in kernel.over:
            over.append(self._segments(header) if isinstance(header, ir.Segments) else self._header(header))
            self.masked |= {self.axes[axis] for axis in analysis.binders(header) if axis in self.axes}
        return replace(kernel, over=tuple(over), body=self._body(kernel.body))

    # Statements

    def _body(self, body: ir.Body) -> ir.Body:
        outer = dict(self._marks)
        if not self.guards:
            self.windows.find_writes(body)
        # The copies that peeling makes of a read share a mark.
        made: dict[tuple[Check, Order], Mark] = {}
        for read in self._homes.get(id(body), ()):
            key = (self._index_check(read.load.access, read.at), self.axes.order(read.axes))
            self._marks[read] = made.setdefault(key, Mark(analysis.tensor_of(read.load.access), *key))
        planned = (*(ClearMark(mark, span=body[0].span) for mark in made.values()), *map(self._statement, body))
        self._marks = outer
        return planned

    def _statement(self, node: ir.Stmt) -> ir.Stmt:
        match node:
            case ir.Let(symbol, value, mutable=False):
                self.variables[symbol] = known = self.value(value)
                self.tma.define(symbol, value)
                return replace(node, value=known.node)
            case ir.Store(access, value):
                known = self.value(value)
                order = known.order if len(known.order) == len(access.axes) else self.axes.order(access.axes)
                marks, adds = self._spoiling(value), any(node is each for each in self._sums)
                route = self._route(access, "write", order, marks, adds=adds and not marks)
                return replace(node, value=known.node, access=route)
            case ir.If(condition, then, otherwise):
                known = self.value(condition)
                with self.guarded(known, bool(known.order)):
                    return replace(node, condition=known.node, then=self._body(then), otherwise=self._body(otherwise))
            case ir.For(over, body):
                planned = replace(node, over=self._header(over), body=self._turn(over.symbol, body, masked=True))
                return self.windows.loop(node, planned)
            case ir.Peeled(loop, interior, limits):
                over, limits = self._header(loop.over), tuple(self.value(limit).node for limit in limits)
                interior = self._turn(over.symbol, interior, masked=False)
                outer, self._is_counted = self._is_counted, False
                loop = replace(loop, over=over, body=self._turn(over.symbol, loop.body, masked=True))
                self._is_counted = outer
                return replace(node, loop=loop, interior=interior, limits=limits)
            case ir.While(condition, body):
                return replace(node, condition=self.value(condition).node, body=self._body(body))
            case ir.Unsafe(body):
                return replace(node, body=self._body(body))
            case ir.Whole(axis):
                self.masked.add(self.axes[axis])
            case Merge(axis, parts):
                self.masked.discard(self.axes[axis])
                if any(self.axes[part] in self.masked for part in parts):
                    self.masked.add(self.axes[axis])
        return self._with_planned_operands(node)

    def _with_planned_operands(self, node: Header) -> Header:
        return ir.map_operands(node, lambda operand: self.value(operand).node)

    def _header(self, over: Header) -> Header:
        match over:
            case ir.Range(symbol, start, stop, step):
                first, last, stride = map(self.value, (start, stop, step or build.usize(1, over.span)))
                bound = None
                if first.bound is not None and last.bound is not None and stride.bound is not None:
                    bound = first.bound + last.bound
                self.variables[symbol] = Known(build.usize(symbol, over.span), bound=bound)
                return replace(over, start=first.node, stop=last.node, step=step and stride.node)
        return self._with_planned_operands(over)

    def _segments(self, over: ir.Segments) -> CheckedSegments:
        self.variables[over.run] = Known(build.usize(over.run, over.span), bound=self.bound(over.runs))
        check = self._numbered(self._check("offset", over, over.extent))
        return CheckedSegments(
            over.symbol, over.extent, over.run, over.runs, over.offsets, check, size=over.size, span=over.span
        )

    def _turn(self, variable: Symbol, body: ir.Body, masked: bool) -> ir.Body:
        own = {self.axes[variable]} if masked and variable in self.axes else set()
        self._loops.append(variable)
        self.masked |= own
        planned = self._body(body)
        self.masked -= own
        self._loops.pop()
        return planned

    # Accesses and products

    def own(self, node: ir.Expr) -> Known:
        match node:
            case ir.Load():
                return self._read(node, self.axes.order(node.axes))
            case ir.Atomic(op, access, value):
                order, planned = self.axes.order(access.axes.union(*self.guards)), self.value(value).node
                route = self._route(access, op, order, self._spoiling(value), counts=self._counts(node))
                return Known(replace(node, value=planned, access=route), order if node.axes else ())
            case ir.Dot():
                return self._product(node, None)
            case ir.Binary("+", total, ir.Dot() as dot) | ir.Binary("+", ir.Dot() as dot, total) if (
                total.axes == dot.axes
            ):
                return self._product(dot, self.value(total).node)
            case ir.Offset(value, least, most):
                check = self._numbered(self._check("offset", node, most.size))
                return Known(CheckedOffset(self.value(value).node, least, most, check, type=node.type, span=node.span))
            case ir.At(operand, axis, position):
                known, at = self.value(operand), self.value(position).node
                planned = replace(node, operand=known.node, position=at)
                if not self._lies_inside(node):
                    check = self._numbered(self._check("position", node, self.axes[axis].extent))
                    planned = CheckedAt(known.node, axis, at, check, type=node.type, span=node.span)
                return Known(planned, tuple(other for other in known.order if other is not axis))
            case ir.Gather(operand, axis, positions, proven=False):
                fields = (self.value(operand).node, axis, self.value(positions).node)
                test = self._check("index", node, self.axes[axis].extent, index=self._bounds.of(positions))
                gather = CheckedGather(*fields, check=self._numbered(test), type=node.type, span=node.span)
                return Known(gather, self.axes.order(node.axes))
        return super().own(node)

    def _counts(self, node: ir.Atomic) -> bool:
        """See Note [Counting]. A kernel with a `dot` may turn single lanes of what it writes to NaN."""
        addend = node.value.operand if isinstance(node.value, ir.Broadcast) else node.value
        scatters = any(each.value.axes and not each.proven for each in node.access.subscripts)
        is_count = node.op == "add" and node.type == UNIT and scatters and not addend.axes
        if not is_count or self._has_products or not self._is_counted:
            return False
        notes.applied("count", node, "where the table is small, a tile is counted first, and adds once to each element")
        return True

    def _lies_inside(self, node: ir.At) -> bool:
        match node.position:
            case ir.Binary("-", ir.AxisQuery("end", axis), ir.Const(1)) | ir.AxisQuery("start", axis):
                return axis is node.axis and not self.axes[axis].is_whole
        return False

    def _read(self, node: ir.Load, order: Order) -> Known:
        """Without another `fill`, what is masked reads as 0. TMA gives 0 past the tensor, and not past a range."""
        fill = node.fill and self.value(node.fill).node
        axes = set(order).union(*self.guards)
        order = order if len(axes) == len(order) else self.axes.order(axes)
        marks = [mark for read, mark in self._marks.items() if read.load is node]
        route = self._route(node.access, "read", order, marks, node.fill)
        zero = order if reads_zeros(node.fill) else ()
        if block := route.descriptor:
            spans, access = zip(order, block.sides, strict=True), self.tma.spelt_out(node.access)
            zero = tuple(axis for axis, side in spans if all(self.tma.fills(access, at) for at in side))
        # Where each lane has a load of its own, that is cheaper than to choose NaN afterwards.
        is_checked = any(check is not None for check in route.checks)
        if route.steps == () and is_checked and not route.window and possible(node.elem) <= REAL:
            route, zero = replace(route, masks_to_nan=True), ()
        if route.window:
            zero = tuple(axis for axis in zero if axis is not route.window.axis)
        return Known(replace(node, access=route, fill=fill), order, zero=frozenset(zero))

    def _route(
        self,
        access: ir.Access,
        kind: Kind,
        order: Order,
        marks: list[Mark],
        fill: ir.Expr | None = None,
        adds: bool = False,
        counts: bool = False,
    ) -> Route:
        subscripts, checks = [], []
        for at, each in enumerate(access.subscripts):
            subscripts.append(replace(each, value=self.value(each.value).node))
            checks.append(None if each.proven or fill else self._numbered(self._index_check(access, at)))
        descriptor, staged, loops = None, None, tuple(self._loops)
        if kind in ("read", "write") and reads_zeros(fill):
            descriptor = self.tma.descriptor(access, order, kind, bool(self.guards), loops)
        if not descriptor and not self.guards:
            staged = self.tma.staged(access, order, kind, loops, adds)
        self.hold(order)
        blockwise = self.tma.spelt_out(access).subscripts if descriptor or staged else ()
        route = Route(
            access.tensor,
            tuple(subscripts),
            kind=kind,
            order=order,
            loops=loops,
            descriptor=descriptor,
            staged=staged,
            corner=tuple(self.value(at_start(each.value)).node for each in blockwise),
            checks=tuple(checks),
            marks=tuple(dict.fromkeys(marks)),
            window=self.windows.of(access, kind) if set(order) == access.axes else None,
            adds=adds,
            counter=sum(route.counter is not None for route in self.routes) if counts else None,
            steps=self._adjacency.steps(access) if self._adjacency and set(order) == access.axes else None,
            span=access.span,
        )
        if self._is_counted:
            self.routes.append(route)
        return route

    def _spoiling(self, written: ir.Expr) -> list[Mark]:
        return [mark for read, mark in self._marks.items() if read.reaches(written)]

    def _index_check(self, access: ir.Access, at: int) -> Check:
        shape, index = self.interface.shape(access), self._bounds.of(access.subscripts[at].value)
        # The author knows nothing of the dimension that numbers a tensor's private copies.
        own = at - 1 if self.interface.parts and shape[0].size.symbol is self.interface.parts else at
        return self._check("index", access, shape[at].size, index=index, dimension=(analysis.tensor_of(access), own))

    def _check(self, kind: Literal["index", "offset", "position"], at: ir.Node, size: Dim, **more: Any) -> Check:
        return Check(kind, at.span.source.name, at.span.line, self.interface.size(size), **more)

    def _numbered(self, check: Check) -> int:
        """Of several checks that fail, the error names the one that comes first."""
        return self.checks.setdefault(check, len(self.checks))

    def _product(self, node: ir.Dot, total: ir.Expr | None) -> Known:
        batch, [inner] = tuple(node.left.axes & node.right.axes & node.axes), node.over
        rows, columns = (axis for axis in self.axes.order(node.axes) if axis not in batch)
        left, right = (node.left, node.right) if rows in node.left.axes else (node.right, node.left)
        # 0 times NaN is NaN, so both operands need zeros in the padding.
        a = self.filled(self._operand(left, (*batch, rows, inner)), inner, "sum").node
        b = self.filled(self._operand(right, (*batch, inner, columns)), inner, "sum").node
        options = (node.precision and self.resolved(node.precision), self.resolved(node.fast_accum))
        where: dict[str, Any] = {"batch": batch, "rows": rows, "columns": columns, "loops": tuple(self._loops)}
        product = Product(a, b, node.over, *options, **where, total=total, type=node.type, span=node.span)
        if self._is_counted:
            self.products.append(product)
        return Known(product, (*batch, rows, columns))

    def _operand(self, node: ir.Expr, order: Order) -> Known:
        """A read that feeds a product is made in the order that the product wants."""
        if isinstance(node, ir.Load):
            return self._read(node, order)
        if isinstance(node, ir.Cast):
            return self.cast(self._operand(node.operand, order), node.elem)
        return self.value(node)
