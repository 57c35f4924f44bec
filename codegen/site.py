"""A launch site: the kernels of one `par for`, and the table from which the runtime chooses among them."""

from dataclasses import replace

from tgc.codegen.host.expressions import polynomial
from tgc.codegen.interface import Interface, capture, type_symbols
from tgc.codegen.lower import numbers
from tgc.codegen.lower.accesses import Touch
from tgc.codegen.lower.kernel import Kernel, carrier, lower_kernel
from tgc.codegen.lower.tiles import Product
from tgc.codegen.output import Output, digest
from tgc.codegen.schedule import Strategy, facts, notes, strategies
from tgc.codegen.text import Code, call, list_of, literal, place, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.dims import Atom, Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import analysis
from tgc.dsl.ir.evaluate import as_dim


def emit_site(source: ir.ParFor, function: ir.Function, output: Output) -> tuple[str, Interface]:
    """Adds the site to `output`. Returns its name, and what its `launch` takes."""
    loop, interface = capture(source, function, output.names)
    stem, rows, identity = function.symbol.name, [], []
    site = f"{stem} ({place(loop.span)})"
    notes.begin(site)
    for strategy in strategies(loop):
        own = interface.extended(strategy)
        lowered = [lower_kernel(output.names.fresh(f"{stem}_{role}"), k, own) for role, k in strategy.kernels.items()]
        tables = {kernel.name: _Table(kernel, own).fields() for kernel in lowered}
        kernels = [call("rt.Kernel", kernel.name, **tables[kernel.name], checks=_checks(kernel)) for kernel in lowered]
        rows.append(_strategy(strategy, kernels, own))
        output.kernels += [kernel.text for kernel in lowered]
        # Loops that differ only in their tables, as in a fixed tile size, admit other configurations.
        identity += [call(kernel.code, **tables[kernel.name]).text for kernel in lowered]
    names = interface.names
    table = call(
        "rt.Loop",
        literal(site),
        literal(digest(*identity)),
        tensors=list_of(_tensor(symbol, loop, interface) for symbol in interface.tensors),
        values=_dictionary({names[symbol]: literal(carrier(of)) for symbol, of in interface.values.items()}),
        sizes=list_of(literal(names[symbol]) for symbol in interface.sizes),
        constants=list_of(literal(names[symbol]) for symbol in interface.constants),
        strategies=list_of(rows),
    )
    name = output.names.fresh(f"{stem}_loop")
    output.add_table(name, table)
    return name, interface


def _checks(kernel: Kernel) -> Code | None:
    """They cite lines, so they are no part of the site's digest."""
    return tuple_of(kernel.lowering.checks) if kernel.lowering.checks else None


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


def _strategy(strategy: Strategy, kernels: list[Code], interface: Interface) -> Code:
    names = interface.names
    workspaces = [
        call(
            "rt.Workspace",
            literal(names[workspace.symbol]),
            _late(numbers.type_code(workspace.type.elem, lambda s: f"of.{names[s]}")),
            tuple_of(_size(entry.size, interface) for entry in workspace.type.shape or ()),
        )
        for workspace in strategy.workspaces
    ]
    return call(
        "rt.Strategy",
        literal(strategy.name),
        list_of(kernels),
        parts=strategy.parts and literal(names[strategy.parts]),
        workspaces=list_of(workspaces) if workspaces else None,
    )


def _size(size: Dim, interface: Interface) -> Code:
    held = interface.size(size)
    return literal(held if isinstance(held, int) else interface.names[held])


def _late(code: Code) -> Code:
    """A value that the runtime computes from the launch's sizes and constants."""
    return Code(f"lambda of: {code}")


class _Table:
    """What the cost model and the launcher need to know about one kernel."""

    def __init__(self, kernel: Kernel, interface: Interface) -> None:
        self._kernel, self._interface, self._lowering = kernel, interface, kernel.lowering
        self._axes: dict[str, Code] = {}
        for over in kernel.loop.over:
            self._add_axis(over, "grid")
        for node in ir.walk(kernel.loop.body):
            if isinstance(node, ir.For):
                self._add_axis(node.over, "loop")
            elif isinstance(node, ir.Whole):
                self._add(node.axis, node.extent, "whole")

    def fields(self) -> dict[str, Code | None]:
        lowering, names = self._lowering, self._interface.names

        def size(atom: Atom) -> Code:
            assert isinstance(atom, Symbol)
            return Code(f"of.{names[atom]}")

        reach = [polynomial(bound, size) for bound in lowering.reach if bound.constant is None]
        return {
            "axes": list_of(self._axes.values()),
            "blocks": list_of(map(self._names, lowering.shapes)),
            "accesses": list_of(map(self._access, lowering.touches)),
            "dots": list_of(map(self._dot, lowering.products)) if lowering.products else None,
            "reach": _late(list_of(reach)) if reach else None,
            "tuning": _dictionary(self._tuning()),
        }

    def _tuning(self) -> dict[str, Code]:
        tuning: dict[str, Code] = {}
        for key, values in self._kernel.loop.tuning:
            axes = [self._name(axis) for axis in self._lowering.axes if axis.name == key]
            tuning |= dict.fromkeys([key] if key in ("num_warps", "num_stages") else axes, tuple_of(values))
        return tuning

    def _name(self, symbol: Symbol) -> str:
        state = self._lowering.axes.get(symbol)
        return state.name if state else self._lowering.names[symbol]

    def _names(self, symbols: tuple[Symbol, ...]) -> Code:
        return tuple_of(literal(name) for name in map(self._name, symbols) if name in self._axes)

    def _add(self, symbol: Symbol, extent: Dim, role: str, **more: object) -> None:
        name = self._name(symbol)
        self._axes[name] = call("rt.Axis", literal(name), _size(extent, self._interface), literal(role), **more)

    def _add_axis(self, over: ir.Header, role: str) -> None:
        if isinstance(over, ir.Segments):
            self._add(over.symbol, over.extent, role, runs=literal(self._name(over.run)))
            self._add(over.run, over.runs, "whole")
        elif isinstance(over, ir.Jammed):
            self._add(over.symbol, over.extent, role, tail=literal(self._name(over.tail)))
            self._add(over.tail, over.extent, "tail")
        elif isinstance(over, ir.Tiles):
            size = over.size and _size(over.size, self._interface)
            parent = over.parent and literal(self._name(over.parent))
            bounds, flag = self._lowering.axes[over.symbol].bounds, facts.bounding_flag(over)
            is_flagged = bounds and flag in self._interface.constants
            more = {
                "in_parts": bool(over.part) or None,
                "bounds": self._names(tuple(sorted(bounds))) if bounds else None,
                "bounded_if": literal(self._interface.names[flag]) if flag and is_flagged else None,
            }
            self._add(over.symbol, over.extent, role, size=size, parent=parent, **more)
        elif (extent := as_dim(replace(over.stop, type=USIZE), dim)) and self._interface.knows(extent):
            in_parts = isinstance(over.step, ir.Var) and over.step.symbol is self._interface.parts
            self._add(over.symbol, extent, role, size=1, in_parts=in_parts or None)

    def _access(self, touch: Touch) -> Code:
        along = (name if s and (name := self._name(s)) in self._axes else None for s in touch.along)
        tma = touch.descriptor and call(
            "rt.Descriptor",
            literal(touch.descriptor.name),
            touch.descriptor.rows,
            touch.descriptor.columns,
            shifted=tuple_of(sorted(touch.descriptor.shifted)) if touch.descriptor.shifted else None,
        )
        return call(
            "rt.Access",
            literal(self._interface.names[touch.tensor]),
            literal(touch.kind),
            self._names(touch.axes),
            along=tuple_of(map(literal, along)),
            loops=self._names(touch.loops) if touch.loops else None,
            tma=tma,
        )

    def _dot(self, product: Product) -> Code:
        names = self._interface.names
        dtype = numbers.type_code(product.elem, lambda symbol: f"of.{names[symbol]}")
        precision = product.precision
        if precision and precision.text.isidentifier():
            precision = _late(Code(f"of.{precision}"))
        elif precision:
            precision = _late(precision) if precision.text.startswith('"') else None
        axes = (literal(self._name(axis)) for axis in (product.rows, product.columns, product.inner))
        return call(
            "rt.Dot",
            *axes,
            _late(dtype),
            precision=precision,
            loops=self._names(product.loops) if product.loops else None,
        )
