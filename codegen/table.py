"""The table of a launch site, from which the runtime chooses among its kernels. See `runtime/schedules/table.py`."""

from dataclasses import replace

from tgc.codegen import lengths
from tgc.codegen.host.expressions import polynomial
from tgc.codegen.output import digest
from tgc.codegen.plan import Plan
from tgc.codegen.plan.checks import Check, Tree
from tgc.codegen.plan.interface import Interface, carrier, type_symbols
from tgc.codegen.plan.nodes import Merge, Nest, Product, Route, Window
from tgc.codegen.plan.tma import sliding
from tgc.codegen.plan.windows import Run
from tgc.codegen.schedule import Strategy, facts
from tgc.codegen.text import Code, call, file_name, list_of, literal, tuple_of
from tgc.codegen.triton import numbers
from tgc.codegen.triton.kernel import Printed
from tgc.codegen.triton.tiles import KernelNames
from tgc.dsl import ir
from tgc.dsl.core.dims import Atom, Dim, dim
from tgc.dsl.core.elements import FP8, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import analysis
from tgc.dsl.ir.evaluate import as_dim

Built = list[tuple[Strategy, list[tuple[Plan, Printed]]]]


def site_table(site: str, loop: ir.ParFor, interface: Interface, built: Built) -> Code:
    rows, identity, names = [], [], interface.names
    for strategy, kernels in built:
        described = []
        for plan, printed in kernels:
            table = _KernelTable(plan, printed)
            fields = table.fields()
            # Checks cite lines, so they are no part of the digest. The rest is: loops that differ only in their tables,
            # as in a fixed tile size, admit other configurations.
            identity.append(call(printed.code, **fields).text)
            described.append(call("rt.Kernel", printed.name, **fields, checks=table.checks(), roles=printed.roles))
        rows.append(_strategy(strategy, described, kernels[0][0].interface, kernels[0][1].names))
    return call(
        "rt.Loop",
        literal(site),
        literal(digest(*identity)),
        tensors=list_of(_tensor(symbol, loop, interface) for symbol in interface.tensors),
        values=_dictionary({names[symbol]: literal(carrier(of)) for symbol, of in interface.values.items()}),
        sizes=list_of(literal(names[symbol]) for symbol in interface.sizes),
        constants=list_of(literal(names[symbol]) for symbol in interface.constants),
        strategies=list_of(rows),
    )


def _dictionary(items: dict[str, Code]) -> Code | None:
    return Code(f"{{{', '.join(f'{literal(key)}: {value}' for key, value in items.items())}}}") if items else None


def _tensor(symbol: Symbol, loop: ir.ParFor, interface: Interface) -> Code:
    shape = interface.tensors[symbol].shape or ()
    pack = next((at for at, entry in enumerate(shape) if entry.pack), None)
    generics = type_symbols(ir.Var(symbol, type=Tile(interface.tensors[symbol].elem), span=loop.span))
    known = {*interface.sizes, *interface.constants}
    typed = (
        interface.tensors[symbol].shape is not None
        and generics <= known
        and all(interface.knows(e.size) or e.size.symbols() <= known for e in shape)
    )
    name, use = literal(interface.names[symbol]), _use(symbol, loop)
    return call("rt.Tensor", name, len(shape), use=use, pack=pack, typed=None if typed else "False")


def _use(tensor: Symbol, loop: ir.ParFor) -> Code | None:
    """`overwrite` promises that a second launch stores the same elements again, whatever the first left there."""
    writes = [write for write in analysis.writes(loop) if analysis.tensor_of(write.access) is tensor]
    if not writes:
        return None
    stores = [s for s in loop.body if isinstance(s, ir.Store) and analysis.tensor_of(s.access) is tensor]
    accesses = sum(analysis.tensor_of(access) is tensor for access in ir.find(loop, ir.Access))
    unsteady: set[Symbol] = set()
    for node in ir.walk(loop.body):
        if isinstance(node, ir.Declare) or (isinstance(node, ir.Let) and (node.mutable or _varies(node, unsteady))):
            unsteady.add(node.symbol)
    subscripts = (subscript for store in stores for subscript in store.access.subscripts)
    fixed = all(subscript.proven and not _varies(subscript.value, unsteady) for subscript in subscripts)
    return literal("overwrite" if len(stores) == accesses and fixed else "update")


def _varies(node: ir.Node, unsteady: set[Symbol]) -> bool:
    """Whether it may depend on memory, on the size of a tile, or on one of these variables."""
    edges = any(query.query != "tile" for query in ir.find(node, ir.AxisQuery))
    return edges or ir.contains(node, ir.Access, ir.Reduce) or bool(analysis.used(node) & unsteady)


def _strategy(strategy: Strategy, kernels: list[Code], interface: Interface, own: KernelNames) -> Code:
    names = interface.names
    workspaces = [
        call(
            "rt.Workspace",
            literal(names[workspace.symbol]),
            _late(numbers.type_code(workspace.type.elem, lambda s: f"of.{names[s]}")),
            tuple_of(_size(entry.size, interface) for entry in workspace.type.shape or ()),
            zeroed=workspace.zeroed or None,
        )
        for workspace in strategy.workspaces
    ]
    tilings = [tuple_of(map(literal, (own.axes[t.axis], names[t.size], names[t.count]))) for t in strategy.tilings]
    join = strategy.join and call(
        "rt.Join",
        literal(names[strategy.join.size]),
        tuple_of(_size(extent, interface) for extent in strategy.join.extents),
        tuple_of(literal(names[tensor]) for tensor in strategy.join.tensors),
    )
    return call(
        "rt.Strategy",
        literal(strategy.name),
        list_of(kernels),
        parts=strategy.parts and literal(names[strategy.parts]),
        workspaces=list_of(workspaces) if workspaces else None,
        tilings=list_of(tilings) if tilings else None,
        thickens=strategy.thickens or None,
        join=join,
    )


def _size(size: Dim, interface: Interface) -> Code:
    held = interface.size(size)
    return literal(held if isinstance(held, int) else interface.names[held])


def _late(code: Code) -> Code:
    """A value that the runtime computes from the launch's sizes and constants."""
    return Code(f"lambda of: {code}")


class _KernelTable:
    """What the cost model and the launcher need to know about one kernel."""

    def __init__(self, plan: Plan, printed: Printed) -> None:
        self._plan, self._interface, self._names = plan, plan.interface, printed.names
        self._axes: dict[str, Code] = {}
        for over in plan.grid.over:
            self._add_axis(over, "grid")
        for node in ir.walk(plan.kernel.body):
            if isinstance(node, ir.For):
                for over in node.levels if isinstance(node, Nest) else (node.over,):
                    self._add_axis(over, "loop")
                if self._name(node.over.symbol) not in self._axes and ir.contains(node, ir.Dot):
                    self._add(node.over.symbol, lengths.counter_extent(node, plan), "loop", size=1)
            elif isinstance(node, ir.Whole):
                self._add(node.axis, node.extent, "whole")
            elif isinstance(node, Merge):
                self._add(node.axis, dim(1), "merged", parts=tuple_of(literal(self._name(x)) for x in node.parts))

    def fields(self) -> dict[str, Code | None]:
        def size(atom: Atom) -> Code:
            assert isinstance(atom, Symbol)
            return Code(self._known(atom))

        plan = self._plan
        reach = [polynomial(bound, size) for bound in plan.reach if bound.constant is None]
        sorts = [self._sort(node) for node in ir.find(plan.kernel, ir.Argsort)]
        return {
            "axes": list_of(self._axes.values()),
            "blocks": list_of(map(self._listed, plan.blocks)),
            "accesses": list_of(map(self._access, plan.routes)),
            "dots": list_of(map(self._dot, plan.products)) if plan.products else None,
            "sorts": list_of(sorts) if sorts else None,
            "runs": list_of(map(self._run, plan.runs)) if plan.runs else None,
            "indirect": Code("True") if any(map(facts.reads_indirectly, ir.find(plan.kernel, ir.For))) else None,
            "reach": _late(list_of(reach)) if reach else None,
            "tuning": _dictionary(self._tuning()),
        }

    def checks(self) -> Code | None:
        return tuple_of(map(self._check, self._plan.checks)) if self._plan.checks else None

    def _tuning(self) -> dict[str, Code]:
        tuning: dict[str, Code] = {}
        for key, values in self._plan.kernel.tuning:
            axes = [self._name(axis) for axis in self._plan.axes if axis.name == key]
            tuning |= dict.fromkeys([key] if key in ("num_warps", "num_stages") else axes, tuple_of(values))
        return tuning

    def _known(self, symbol: Symbol) -> str:
        return f"of.{self._interface.names[symbol]}"

    def _name(self, symbol: Symbol) -> str:
        return self._names.axes.get(symbol) or self._names[symbol]

    def _listed(self, symbols: tuple[Symbol, ...]) -> Code:
        return tuple_of(literal(name) for name in map(self._name, symbols) if name in self._axes)

    def _add(self, symbol: Symbol, extent: Dim, role: str, **more: object) -> None:
        name = self._name(symbol)
        self._axes[name] = call("rt.Axis", literal(name), _size(extent, self._interface), literal(role), **more)

    def _add_axis(self, over: ir.Header, role: str) -> None:
        if isinstance(over, ir.Segments):
            size = over.size and _size(over.size, self._interface)
            self._add(over.symbol, over.extent, role, size=size, runs=literal(self._name(over.run)))
            self._add(over.run, over.runs, "whole")
        elif isinstance(over, ir.Jammed):
            self._add(over.symbol, over.extent, role, tail=literal(self._name(over.tail)))
            self._add(over.tail, over.extent, "tail")
        elif isinstance(over, ir.Tiles):
            axis = self._plan.axes[over.symbol]
            flag = axis.bounded_if if axis.bounds and axis.bounded_if in self._interface.constants else None
            among = lengths.sharing(over, self._plan)
            follows, ends = lengths.band_of(over, self._plan, self._name)
            self._add(
                over.symbol,
                over.extent,
                role,
                size=over.size and _size(over.size, self._interface),
                parent=over.parent and literal(self._name(over.parent)),
                among=literal(self._name(among)) if among and self._name(among) in self._axes else None,
                in_parts=bool(over.part) or None,
                uneven=not analysis.dependencies(over, self._plan.kernel).isdisjoint(self._interface.tensors) or None,
                bounds=self._listed(tuple(sorted(axis.bounds))) if axis.bounds else None,
                bounded_if=flag and literal(self._interface.names[flag]),
                follows=self._listed(follows) if follows else None,
                ends=ends and _late(ends),
                listed=isinstance(over, ir.Listed) or None,
                unmasked=isinstance(over, ir.Joined) or None,
            )
        elif (extent := as_dim(replace(over.stop, type=USIZE), dim)) and self._interface.knows(extent):
            in_parts = isinstance(over.step, ir.Var) and over.step.symbol is self._interface.parts
            swept = isinstance(over, ir.Swept)
            self._add(over.symbol, extent, role, size=1, in_parts=in_parts or None, swept=swept or None)

    def _access(self, route: Route) -> Code:
        def along(at: int, index: ir.Expr) -> Code:
            mover = index.symbol if isinstance(index, ir.Var) and not index.axes else sliding(index)
            if isinstance(index, ir.Binary) and index.op == "+" and (own := sliding(index.right)):
                mover = mover or (None if own in index.left.axes else own)
            mover = route.window.axis if route.window and route.window.at == at else mover
            mover = route.descriptor.along.get(at, mover) if route.descriptor else mover
            return literal(name if mover and (name := self._name(mover)) in self._axes else None)

        counts = route.counter is not None
        units = [literal(self._interface.names[x]) for x in sorted(route.descriptor.units if route.descriptor else ())]
        tma = route.descriptor and call(
            "rt.Descriptor",
            literal(self._names.descriptors[route.descriptor]),
            route.descriptor.rows,
            route.descriptor.columns,
            outer=tuple_of(map(tuple_of, route.descriptor.outer)) if any(route.descriptor.outer) else None,
            shifted=tuple_of(sorted(route.descriptor.shifted)) if route.descriptor.shifted else None,
            units=tuple_of(units) if units else None,
        )
        return call(
            "rt.Access",
            literal(self._interface.names[analysis.tensor_of(route)]),
            literal(route.kind),
            self._listed(route.order),
            along=tuple_of(along(at, subscript.value) for at, subscript in enumerate(route.subscripts)),
            loops=self._listed(route.loops) if route.loops else None,
            tma=tma,
            repeats=self._repeats(route.window),
            bins=tuple_of(at for at, x in enumerate(route.subscripts) if x.value.axes) if counts else None,
        )

    def _dot(self, product: Product) -> Code:
        precision = None
        if Prim.F32 in possible(product.left.elem):
            precision = self._constant(product.precision) if product.precision else _late(Code("of.PRECISION"))
        return call(
            "rt.Dot",
            *(literal(self._name(axis)) for axis in (product.rows, product.columns, product.axis)),
            _late(numbers.type_code(product.left.elem, self._known)),
            batch=self._listed(product.batch) if product.batch else None,
            precision=precision,
            loops=self._listed(product.loops) if product.loops else None,
            fast=self._constant(product.fast_accum) if product.total and possible(product.left.elem) & FP8 else None,
        )

    def _repeats(self, window: Window | None) -> Code | None:
        times = window and window.repeats and as_dim(window.repeats, dim)
        return tuple_of((literal(self._name(window.axis)), _size(times, self._interface))) if window and times else None

    def _run(self, run: Run) -> Code:
        return call("rt.Run", literal(self._interface.names[run.tensor]), run.at, run.step, self._listed(run.axes))

    def _sort(self, node: ir.Argsort) -> Code:
        axes = self._listed(self._plan.axes.order(node.operand.axes))
        return call("rt.Sort", axes, literal(self._name(node.axis)), literal(self._name(node.along)))

    def _constant(self, node: ir.Expr) -> Code | None:
        match node:
            case ir.Const(value):
                return _late(literal(value))
            case ir.Var(symbol) if symbol in self._interface.constants:
                return _late(Code(self._known(symbol)))
        return None

    def _check(self, check: Check) -> Code:
        where = f"{file_name(check.file)}:{check.line}"
        if check.dimension:
            where += f": dimension {check.dimension[1]} of `{check.dimension[0].name}`"
        index = [self._tree(check.index)] if check.kind == "index" else []
        return call("rt.Check", literal(check.kind), literal(where), self._tree(check.size), *index)

    def _tree(self, tree: Tree) -> Code:
        if isinstance(tree, tuple):
            return tuple_of((literal(tree[0]), self._tree(tree[1]), self._tree(tree[2])))
        return literal(self._interface.names[tree] if isinstance(tree, Symbol) else tree)
