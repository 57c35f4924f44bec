"""Reads, writes and atomics on the elements of a tensor."""

from collections.abc import Sequence
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import control, literals, operators, ownership, sizes
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import Rejected, shapes, values
from tgc.dsl.checker.structure import has_effect
from tgc.dsl.core.builtins import ATOMICS
from tgc.dsl.core.elements import INTEGRAL
from tgc.dsl.core.types import UNIT, Axis, Extent, Index, Tensor, Tile
from tgc.grammar import Label, Span, syntax

_OPERATIONS: dict[str, ir.AtomicOp] = {"atomic_max": "max", "atomic_min": "min"}


def load(cx: Context, tensor: ir.Expr, node: syntax.Index) -> ir.Expr:
    access = _access(cx, tensor, node.indices, node.span)
    return ir.Load(access, type=Tile(tensor.elem, access.axes | cx.guard_axes), span=node.span)


def get(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    indices, fill = call.take("indices", "fill")
    if not isinstance(indices, syntax.Array) or any(isinstance(item, syntax.Pack) for item in indices.items):
        raise shapes.not_a_list(indices.span, "indices", "x.get([i, j], 0.0)")
    nodes = [item for item in indices.items if not isinstance(item, syntax.Pack)]
    access = _access(cx, tensor, nodes, call.span, may_stray=True)
    type = Tile(tensor.elem, access.axes | cx.guard_axes)
    return ir.Load(access, _fitted(cx, cx.infer(fill, type), type, tensor), type=type, span=call.span)


def store(cx: Context, node: syntax.Assign, target: syntax.Index) -> None:
    literals.decide_by_write(cx, target.base, node.value)
    access = cx.attempt(written, cx, target)
    if access is None:
        if not literals.flexibility(cx, node.value):
            cx.infer(node.value)
        raise Rejected
    type = Tile(access.tensor.elem, access.axes)
    if node.op:
        access = _evaluated_once(cx, access, node.value)
        old = ir.Load(access, type=type, span=target.span)
        operand = operators.right_operand(cx, node.op, old, node.value)
        if node.op not in ("<<", ">>"):
            _fitted(cx, operand, type, access.tensor)
        value = operators.apply(cx, node.op, old, operand, node.span)
    else:
        value = cx.infer(node.value, type)
    emit_store(cx, access, value, node.span)


def emit_store(cx: Context, access: ir.Access, value: ir.Expr, span: Span) -> None:
    value = _fitted(cx, value, Tile(access.tensor.elem, access.axes), access.tensor)
    ownership.write(cx, access.tensor)
    cx.emit(ir.Store(access, value, span=span))


def atomic(cx: Context, target: syntax.Expr, call: Invocation) -> ir.Expr:
    name = call.name.text
    if not isinstance(target, syntax.Index):
        raise shapes.atomic_without_element(name, target.span)
    (operand,) = call.take("value")
    literals.decide_by_write(cx, target.base, operand)
    access = written(cx, target)
    op, among = _OPERATIONS.get(name, "add"), ATOMICS[name].among
    type = Tile(access.tensor.elem, access.axes)
    operators.require_among(cx, ir.Load(access, type=type, span=target.span), among, f"`{name}`")
    value = _fitted(cx, cx.infer(operand, type), type, access.tensor)
    ownership.write(cx, access.tensor)
    return ir.Atomic(op, access, value, type=type if name == "fetch_add" else UNIT, span=call.span)


def _fitted(cx: Context, value: ir.Expr, type: Tile, tensor: ir.Expr) -> ir.Expr:
    """`value`, which has the tensor's element type and no axis that the indices lack."""
    because = Label(tensor.span, f"this holds `{type.elem}`")
    if cx.element(value) != type.elem:
        raise values.mismatch(value, Tile(type.elem), because)
    if not value.axes <= type.axes:
        raise shapes.extra_axes(value, type.axes, Label(tensor.span, "its indices give the axes"))
    return value


def written(cx: Context, target: syntax.Index) -> ir.Access:
    access = _access(cx, cx.infer(target.base), target.indices, target.span)
    ownership.require_writable(cx, access.tensor)
    control.require_guard_axes(cx, access.axes, "this write", target.span)
    return access


def _evaluated_once(cx: Context, access: ir.Access, operand: syntax.Expr) -> ir.Access:
    assigns = any(isinstance(part, syntax.Assign) for part in syntax.walk(operand))
    if not assigns and not any(has_effect(subscript.value) for subscript in access.subscripts):
        return access
    subscripts = (
        s if s.proven else replace(s, value=ownership.temporary(cx, s.value, "index")) for s in access.subscripts
    )
    return replace(access, subscripts=tuple(subscripts))


def _access(
    cx: Context,
    tensor: ir.Expr,
    nodes: Sequence[syntax.Expr | syntax.FullSlice],
    span: Span,
    *,
    may_stray: bool = False,
) -> ir.Access:
    if not isinstance(tensor.type, Tensor):
        raise shapes.not_indexable(tensor)
    shape = tensor.type.shape
    if shape is None:
        raise shapes.dynamic_shape(tensor, "indexing")
    if len(nodes) != len(shape):
        raise shapes.index_count(tensor, len(nodes), len(shape), span)
    if ownership.place_of(tensor) is None:
        raise shapes.unnamed_tensor(tensor.span)
    cx.on_device("touching an element", span)
    subscripts = []
    for node, extent in zip(nodes, shape, strict=True):
        match node:
            case syntax.FullSlice() | syntax.Range() | syntax.NoneLiteral():
                raise shapes.slice_in_tile_code(node.span)
            case syntax.Unary(op="-", operand=syntax.IntLiteral(value=back)) if back and not may_stray:
                raise shapes.negative_index(node.span, extent.size - back)
        subscripts.append(_subscript(cx, tensor, cx.precise(node), extent, may_stray))
    return ir.Access(tensor, tuple(subscripts), span=span)


def _subscript(cx: Context, tensor: ir.Expr, value: ir.Expr, extent: Extent, may_stray: bool) -> ir.Subscript:
    if isinstance(value.type, Axis | Index):
        proven = sizes.at_most(cx, value.type.extent, extent.size)
        if not proven and not may_stray:
            variable = cx.variables.get(value.symbol) if isinstance(value, ir.Var) else None
            raise shapes.axis_mismatch(value, value.type.extent, variable.origin if variable else None, tensor, extent)
        return ir.Subscript(plain(value), proven)
    operators.require_among(cx, value, INTEGRAL, "indexing")
    # A mask costs less than a launch check, and works for a helper's arguments too. See Note [Wrapping conditions].
    return ir.Subscript(value, not cx.side_conditions and sizes.lies_below(cx, value, extent.size))
