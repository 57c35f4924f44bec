"""Masks, addresses, TMA and products of tiles."""

import math

import triton
import triton.language as tl

from tgc.runtime.compat.compiler import get_int_dtype
from tgc.runtime.device.casts import cast
from tgc.runtime.device.constants import const, is_emulated, like, offered, saturates_sums
from tgc.runtime.device.workarounds import hide_read_from_reduction

INF = tl.constexpr(float("inf"))
NAN = tl.constexpr(float("nan"))


@triton.jit
def below(positions, stop, EVEN: tl.constexpr):
    """`positions < stop`. If the launch knows that no tile passes `stop`, the mask is a constant and folds away."""
    if EVEN:
        return like(positions, const(True, tl.int1))
    else:
        return positions < stop


@triton.jit
def within(index, size, CHECK: tl.constexpr = 1):
    """Where the launch has found that the check cannot fail, the mask is a constant and folds away."""
    if CHECK:
        return (index >= 0) & (index < size)
    else:
        return like(index, const(True, tl.int1))


@triton.jit
def pack_offset(index, stride):
    """The offset of a position in leading dimensions.

    Where they merge, `stride` is one number. Otherwise it holds sizes and strides in pairs, from the innermost
    outwards.
    """
    if isinstance(stride, tl.tuple):
        offset = index % stride[0] * stride[1]
        for at in tl.static_range(2, len(stride), 2):
            index = index // stride[at - 2]
            offset += index % stride[at] * stride[at + 1]
        return offset
    else:
        return index * stride


@triton.jit
def coordinate(index):
    """An index of any width as a coordinate for TMA. One that is out of range stays so."""
    return tl.minimum(tl.maximum(index, -(2**30)), 2**30).to(tl.int32)


@triton.constexpr_function
def _turned(position, rank, FLIPPED):
    return 2 * rank - 3 - position if FLIPPED and position >= rank - 2 else position


@triton.constexpr_function
def _moved(position, rank, RIGHT, DOWN, BLOCK):
    """Rows that span several dimensions move along the first of them that the block is thick in."""
    heights = [int(size) for size in BLOCK][:-1] if BLOCK else []
    first = next((at for at, size in enumerate(heights) if size > 1), rank - 2)
    return RIGHT if position == rank - 1 else DOWN // math.prod(heights[first + 1 :]) if position == first else 0


@triton.jit
def corner(at, FLIPPED: tl.constexpr, RIGHT: tl.constexpr = 0, DOWN: tl.constexpr = 0, BLOCK: tl.constexpr = None):
    """Coordinates in the descriptor's order, moved along the columns and the rows of its `BLOCK`."""
    start = tl.tuple([])
    for position in tl.static_range(len(at)):
        index = tl.cast(at[_turned(position, len(at), FLIPPED)], tl.int32)
        start += (index + _moved(position, len(at), RIGHT, DOWN, BLOCK),)
    return start


@triton.jit
def load_tile(descriptor, at, FLIPPED: tl.constexpr):
    """The tile whose corner is `at`.

    If `FLIPPED`, the tensor is contiguous along the tile's rows, and is described so.
    """
    block = descriptor.load(corner(at, FLIPPED))
    if len(at) > 2:
        block = block.reshape(block.numel // block.shape[-1], block.shape[-1])
    if FLIPPED:
        block = block.T
    return block


@triton.jit
def store_tile(descriptor, at, FLIPPED: tl.constexpr, tile):
    """The inverse of `load_tile`.

    A descriptor of half the width stores the tile in two steps, in half the shared memory.
    """
    start = corner(at, FLIPPED)
    if FLIPPED:
        tile = tile.T
    width: tl.constexpr = descriptor.block_shape[-1]
    if width == tile.shape[1]:
        descriptor.store(start, tile.reshape(descriptor.block_shape))
    else:
        left, right = tile.reshape(tile.shape[0], 2, width).permute(0, 2, 1).split()
        descriptor.store(start, left.reshape(descriptor.block_shape))
        descriptor.store(corner(at, FLIPPED, width), right.reshape(descriptor.block_shape))


@triton.jit
def dot(a, b, total=None, precision: tl.constexpr = None, fast: tl.constexpr = False):
    """`total + a @ b` for any element type and any size, with or without a batch."""
    out: tl.constexpr = tl.float64 if a.dtype.is_fp64() else tl.int32 if a.dtype.is_int() else tl.float32
    inner: tl.constexpr = a.shape[-1]
    if total is None:
        total = tl.zeros((a.shape[0], b.shape[1]) if len(a.shape) == 2 else (a.shape[0], a.shape[1], b.shape[2]), out)
    if _is_by_lanes(a.numel // inner, inner, b.shape[-1], a.dtype.primitive_bitwidth):
        terms = tl.expand_dims(cast(a, out), -1) * tl.expand_dims(cast(b, out), -3)
        return total + tl.sum(hide_read_from_reduction(terms), len(a.shape) - 1)
    elif a.dtype.is_int() and saturates_sums(a.shape[0] if len(a.shape) == 2 else 1, b.shape[-1]):
        # No product of two tiles is this low, but Triton can no longer move the addition into the instruction.
        return total + tl.maximum(tl.dot(a, b, out_dtype=out), 1 - 2**31)
    elif a.dtype.is_fp8() and not fast:
        # Hopper sums fp8 products in fewer bits than f32 has, so the running sum moves to f32 every 128 of them.
        return block_dot(a, b, total, max_num_imprecise_acc=min(inner, 128))
    else:
        return block_dot(a, b, total, input_precision=precision, out_dtype=out)


@triton.jit
def block_dot(
    a,
    b,
    total=None,
    input_precision: tl.constexpr = None,
    out_dtype: tl.constexpr = tl.float32,
    max_num_imprecise_acc: tl.constexpr = None,
):
    """`tl.dot`, also for a type or a precision that the target lacks."""
    if is_emulated(a) or is_emulated(b):
        a, b = cast(a, tl.float16), cast(b, tl.float16)
    precision: tl.constexpr = offered(input_precision)
    return tl.dot(a, b, total, precision, max_num_imprecise_acc=max_num_imprecise_acc, out_dtype=out_dtype)


@triton.constexpr_function
def _is_by_lanes(rows, inner, columns, bits):
    """Whether a product is too short for the tensor cores, or too narrow and long to fit in shared memory."""
    return inner < (32 if bits == 8 else 16) or (
        rows * columns < 256 and rows * inner * columns <= 2**20 and inner > 256
    )


@triton.jit
def pick(x, here, axis: tl.constexpr):
    """The slice of `x` at the one position along `axis` that `here` marks, bit for bit."""
    if x.dtype.is_int():
        return tl.sum(tl.where(here, x, tl.zeros_like(x)), axis).to(x.dtype)
    else:
        bits = x.to(get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
        return tl.sum(tl.where(here, bits, 0), axis).to(bits.dtype).to(x.dtype, bitcast=True)


@triton.jit
def negate(x):
    """`-x`, which keeps the sign of zero right."""
    if x.dtype.is_floating():
        return -1.0 * x
    else:
        return -x
