"""Specialising: puts what is known of each generic, argument and variable in its place, in one copy of a body.

Each local gets a fresh symbol, and the axes of each node are worked out again from its operands: an argument, or a tile
condition around a call, may bring axes that the helper never saw.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Axis, Option, Plain, Tensor, Tile, Type, with_axes
from tgc.dsl.flatten import errors
from tgc.dsl.flatten.builder import Builder
from tgc.dsl.flatten.folding import unbroadcast
from tgc.dsl.flatten.instance import Instance
from tgc.dsl.flatten.values import broadcast_to, taken_apart
from tgc.dsl.ir.effects import UNGUARDABLE, is_atom
from tgc.dsl.ir.evaluate import as_dim
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span


class Specialiser:
    def __init__(self, function: ir.Function, diagnostics: list[Diagnostic]) -> None:
        self.report = diagnostics.append
        self.out = Builder()
        self.instance = Instance(function.body)
        self.on_device = function.placement in (ir.Placement.DEVICE, ir.Placement.POINTERS)
        self.wholes: set[Symbol] = set()
        self.guarded_call: Span | None = None
        """The call through which the current helper came under a tile condition."""
        self.dims: dict[Symbol, Dim] = {generic.symbol: dim(generic.symbol) for generic in function.generics}
        """Of the variables emitted so far, those that equal a dimension."""
        self.has_unchecked_proof = False
        """Whether a proof rests on something that the host cannot check. See Note [Wrapping conditions]."""
        for param in function.params:
            self.out.mutable |= {param.symbol} & self.instance.assigned
            if param.symbol not in self.instance.assigned:
                self.dims[param.symbol] = dim(param.symbol)
            self.substitute(param.symbol, taken_apart(ir.Var(param.symbol, type=param.type, span=param.span)))

    @contextmanager
    def inside(self, instance: Instance, guard: frozenset[Symbol]) -> Iterator[None]:
        outer = self.instance, self.out.guard, self.guarded_call
        self.instance, self.out.guard = instance, guard
        try:
            yield
        finally:
            self.instance, self.out.guard, self.guarded_call = outer

    def bind(self, symbol: Symbol, value: ir.Expr, declared: Type, span: Span, mutable: bool = False) -> None:
        name = self.instance.name(symbol, value.type)
        if symbol in self.instance.assigned:
            value = self.out.converted(value, with_axes(declared, self.instance.lifted | self.out.guard))
            self.instance.values[symbol] = self.out.variable(symbol, value, name, span, mutable=True)
            return
        if value.type is Plain.DTYPE and not isinstance(value, ir.TypeValue) and not self.on_device:
            # Types name this symbol. Only a host function can choose a dtype, so it is bound once.
            self.out.emit(ir.Let(symbol, value, span=span))
            return
        size = as_dim(value, self.dims.get)
        if not self._needs_no_variable(value):
            keeps_mut = mutable and isinstance(value.type, Tensor) and not self.on_device
            value = self.out.variable(symbol, value, name, span, keeps_mut)
            if isinstance(value, ir.Var) and value.type == USIZE:
                size = size if self.on_device else dim(value.symbol)
                if size is not None:
                    self.dims[value.symbol] = size
        self.substitute(symbol, value)

    def bind_argument(self, symbol: Symbol, value: ir.Expr, declared: Type) -> None:
        """A helper cannot assign its caller's variables, so even a mutable one needs no copy unless it is a size."""
        value = broadcast_to(value, declared)
        is_size = value.type == USIZE and not self.on_device and not self.out.is_stable(value)
        if is_atom(value) and not is_size and symbol not in self.instance.assigned:
            self.substitute(symbol, value)
        else:
            self.bind(symbol, value, declared, value.span)

    def _needs_no_variable(self, value: ir.Expr) -> bool:
        if isinstance(constant := unbroadcast(value), ir.Const):
            return constant.type == BOOL or not isinstance(constant.type, Tile)
        return (
            self.on_device and isinstance(value, ir.Var | ir.Field) and isinstance(value.type, Tensor | Option | Axis)
        )

    def substitute(self, symbol: Symbol, value: ir.Expr) -> None:
        self.out.share()
        self.instance.values[symbol] = value
        if (size := as_dim(value, self.dims.get)) is not None:
            self.instance.sizes[symbol] = size
        if isinstance(value, ir.TypeValue):
            self.instance.elems[symbol] = value.of
        if isinstance(value, ir.Var) and isinstance(value.type, Axis):
            self.instance.axes[symbol] = value.symbol

    def counter(self, symbol: Symbol, type: Type) -> Symbol:
        fresh = symbol.fresh()
        self.instance.values[symbol] = ir.Var(fresh, type=type, span=symbol.origin)
        return fresh

    def with_axes(self, node: ir.Expr) -> ir.Expr:
        if not isinstance(node.type, Tile):
            return node
        axes = frozenset().union(*(operand.axes for operand in ir.operands(node)))
        if isinstance(node, ir.Load):
            axes |= self.out.guard
        if isinstance(node, ir.Reduce | ir.At):
            axes -= {node.axis}
        if isinstance(node, ir.Argsort):
            axes = axes - {node.axis} | {node.along}
        if isinstance(node, ir.Gather):
            axes = node.operand.axes - {node.axis} | node.positions.axes
        if isinstance(node, ir.Dot):
            axes -= set(node.over)
        if isinstance(node, ir.Rename):
            axes -= {node.old}
        self.require_unguarded(node)
        return replace(node, type=with_axes(node.type, axes))

    def require_unguarded(self, node: ir.Node) -> None:
        if self.out.guard and (what := UNGUARDABLE.get(type(node))):
            self.report(errors.under_tile_condition(node.span, what, self.out.guard, self.guarded_call))

    def spread(self, source: ir.Access, access: ir.Access) -> ir.Access:
        assert isinstance(source.tensor.type, Tensor)
        return self.instance.spread(source.tensor.type, access, lambda at: self.report(errors.empty_pack(at.span)))

    def written(self, source: ir.Access, access: ir.Access, value: ir.Expr) -> ir.Access:
        if missing := self.out.guard - access.axes:
            self.report(
                errors.under_tile_condition(access.span, "a write that lacks its axes", missing, self.guarded_call)
            )
        spread = self.spread(source, access)
        # An axis over an empty pack has one position, unless it is `whole` over nothing. It may go if nothing needs it.
        if (access.axes - spread.axes) & (value.axes | self.out.guard | self.wholes):
            self.report(errors.written_empty_pack(access.span))
        return spread


def with_checked_indices(body: ir.Body) -> ir.Body:
    """`body`, with no index proven but an axis over the very dimension that it indexes."""
    extents = {tiles.symbol: tiles.extent for tiles in ir.find(body, ir.Tiles)}

    def checked(subscript: ir.Subscript, extent: types.Extent) -> ir.Subscript:
        own = isinstance(subscript.value, ir.Positions) and extents.get(subscript.value.axis) == extent.size
        return subscript if own else replace(subscript, proven=False)

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Access(ir.Expr(type=Tensor(tuple(shape))), subscripts):
                return replace(node, subscripts=tuple(map(checked, subscripts, shape)))
        return node

    return ir.rewrite(body, rule)
