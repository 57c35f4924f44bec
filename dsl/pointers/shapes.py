"""The shapes of blocks. Sizes are equal only if they are written alike, and only a literal 1 broadcasts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import sizes
from tgc.dsl.checker.errors import Code
from tgc.dsl.core.dims import Dim, combine, dim
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.types import BOOL, Block, Borrow, Pointers, Tensor, Tile, Type
from tgc.dsl.ir import build
from tgc.dsl.pointers import errors
from tgc.dsl.pointers.context import KernelContext
from tgc.grammar import Label, Span, syntax

Shape = tuple[Dim, ...]
ONE = dim(1)
MOST_ELEMENTS = 2**20


def shape_of(type: Type) -> Shape:
    return type.shape if isinstance(type, Block | Pointers) else ()


def block(shape: Sequence[Dim], elem: Elem) -> Block | Tile:
    return Block(tuple(shape), elem) if shape else Tile(elem)


def reshaped(type: Type, shape: Sequence[Dim]) -> Type:
    assert isinstance(type, Tile | Block | Pointers)
    return replace(type, shape=tuple(shape)) if isinstance(type, Pointers) else block(shape, type.elem)


def layout(function: str, value: ir.Expr, type: Type, *args: ir.Arg, span: Span | None = None) -> ir.Expr:
    return ir.Intrinsic(function, (ir.Arg(value, span=value.span), *args), "layout", type=type, span=span or value.span)


def as_pointers(value: ir.Expr) -> ir.Expr:
    """A tensor is the pointer to its first element. Any other value stays as it is."""
    if not isinstance(value.type, Tensor):
        return value
    tensor = value.symbol if isinstance(value, ir.Var) else None
    return layout("itself", value, Pointers((), value.type.elem, value.type.borrow is not Borrow.SHARED, tensor))


def shape_arg(shape: Iterable[Dim], span: Span, keyword: str | None = None) -> ir.Arg:
    return ir.Arg(tuple(sizes.size_value(size, span) for size in shape), keyword, typed=False, span=span)


def count(shape: Shape, span: Span) -> Dim:
    total = ONE
    for size in shape:
        product = combine("*", total, size)
        if product is None:
            raise errors.error(Code.TILE_SIZE, "this block's size is too complex", span)
        total = product
    return total


def require_valid(cx: KernelContext, shape: Shape, span: Span) -> None:
    """For a shape whose sizes are new."""
    for size in shape:
        value = sizes.size_value(size, span)
        named = "" if size.constant is not None else f"`{size}` "
        holds = build.constant_call("is_power_of_2", [value], BOOL, span)
        cx.require(Code.TILE_SIZE, holds, f"the block size {named}must be a power of two, but is ", value)
    require_small(cx, shape, span)


def require_small(cx: KernelContext, shape: Shape, span: Span) -> None:
    elements, most = (sizes.size_value(size, span) for size in (count(shape, span), dim(MOST_ELEMENTS)))
    message = f"a block holds at most {MOST_ELEMENTS} elements, but `{errors.spelt(shape)}` has "
    cx.require(Code.TILE_SIZE, build.binary(elements, "<=", most), message, elements)


def common(cx: KernelContext, values: Iterable[ir.Expr]) -> Shape:
    """The shape to which all the values broadcast. As in Triton, shapes line up from the right."""
    shape: Shape = ()
    widest = None
    for value in values:
        own = shape_of(value.type)
        rank = max(len(shape), len(own))
        pairs = list(zip(_padded(shape, rank), _padded(own, rank), strict=True))
        if widest and any(a != b and ONE not in (a, b) for a, b in pairs):
            raise errors.not_broadcastable(widest, shape, value, own)
        merged = tuple(b if a == ONE else a for a, b in pairs)
        if merged not in (shape, own):
            require_small(cx, merged, value.span)
        shape, widest = merged, value if merged != shape else widest
    return shape


def lined_up(value: ir.Expr, shape: Shape, because: Label | None = None) -> ir.Expr:
    """`value`, which must broadcast to `shape`, as a scalar or with as many dimensions."""
    own = shape_of(value.type)
    padded = _padded(own, len(shape))
    if len(own) > len(shape) or any(a not in (b, ONE) for a, b in zip(padded, shape, strict=True)):
        raise errors.does_not_fill(value, own, shape, because)
    return expanded(value, [False] * (len(shape) - len(own)) + [True] * len(own), value.span) if own else value


def filled(value: ir.Expr, shape: Shape, because: Label | None = None) -> ir.Expr:
    """`value`, broadcast to `shape`."""
    value = lined_up(value, shape, because)
    return value if shape_of(value.type) == shape else spread(value, shape)


def spread(value: ir.Expr, shape: Shape) -> ir.Expr:
    return layout("broadcast_to", value, reshaped(value.type, shape), shape_arg(shape, value.span))


def expanded(value: ir.Expr, kept: Sequence[bool], span: Span) -> ir.Expr:
    """`value`, with a dimension of 1 wherever `kept` is false."""
    if all(kept):
        return value
    own = iter(shape_of(value.type))
    shape = [next(own) if keep else ONE for keep in kept]
    subscript = f"[{', '.join(':' if keep else 'None' for keep in kept)}]"
    return layout(subscript, value, reshaped(value.type, shape), span=span)


def subscripted(value: ir.Expr, node: syntax.Index) -> ir.Expr:
    """`x[:, None]`. Dimensions at the end may go unmentioned."""
    rank = len(shape_of(value.type))
    kept = [isinstance(index, syntax.FullSlice) for index in node.indices]
    for index in node.indices:
        if not isinstance(index, syntax.FullSlice | syntax.NoneLiteral):
            help = "memory is read with `triton::load(x + offsets)`"
            raise errors.error(Code.SHAPE_MISMATCH, "an index of a block is `:` or `None`", index.span, help)
    if not isinstance(value.type, Tile | Block | Pointers) or sum(kept) > rank:
        raise errors.shapes_differ(f"this needs a block of at least {max(sum(kept), 1)} dimensions", [value], node.span)
    return expanded(value, kept + [True] * (rank - sum(kept)), node.span)


def _padded(shape: Shape, rank: int) -> Shape:
    return (ONE,) * (rank - len(shape)) + shape
