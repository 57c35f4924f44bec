"""Sorting and gathering along one dimension of a block.

Note [Sorting]
Each element becomes an unsigned key that rises in the wanted order, with its position in the bits below. So no two
are equal, any method is stable, and the position comes along for nothing. Only beside a key of 64 bits does it travel
in a block of its own. Padding gets the last key, and has the last positions, so it follows all that is real.

A few leading places are found one by one, and more by a bitonic network. Both are loops, which keeps the code short.
"""

import triton
import triton.language as tl

from tgc.runtime.compat.compiler import get_int_dtype
from tgc.runtime.costs.sorting import goes_by_rounds
from tgc.runtime.device.constants import const, is_amd
from tgc.runtime.device.shapes import lanes_along, log2, stride_of, with_size

_MOST_GATHERED_BYTES = tl.constexpr(2**15)
_goes_by_rounds = triton.constexpr_function(goes_by_rounds)


@triton.jit
def argsort(x, real, axis: tl.constexpr, DESCENDING: tl.constexpr, count, BLOCK: tl.constexpr):
    """The positions of the first `count` elements in a stable sort, in a dimension of `BLOCK` lanes.

    `real` broadcasts to `x`, and is false in its padding. Each lane of the result, padding too, holds a lane of `x`.
    """
    SIZE: tl.constexpr = x.shape[axis]
    WIDTH: tl.constexpr = x.dtype.primitive_bitwidth
    SHIFT: tl.constexpr = log2(SIZE)
    key = _key(x)
    if DESCENDING:
        key ^= const(2**WIDTH - 1, key.dtype)
    key = tl.where(real, key, const(2**WIDTH - 1, key.dtype))
    lanes = tl.broadcast_to(lanes_along(SIZE, axis, len(x.shape)), x.shape).to(tl.uint32)
    if WIDTH == 64:
        items = tl.tuple([key, lanes])
    else:
        PACKED: tl.constexpr = tl.uint32 if WIDTH + SHIFT <= 32 else tl.uint64
        items = tl.tuple([key.to(PACKED) << SHIFT | lanes.to(PACKED)])
    if _goes_by_rounds(SIZE, BLOCK):
        found = _resized(_by_rounds(items, axis, count, BLOCK), axis, BLOCK)
    else:
        found = _by_network(items, axis)[len(items) - 1].to(tl.uint32)
        if BLOCK != SIZE:
            found = _resized(found, axis, BLOCK)
    return (found & (SIZE - 1)).to(tl.int32)


@triton.jit
def _key(x):
    """Unsigned integers as wide as `x`, in its order, held in 32 bits or more. NaN is greatest, and the zeros tie."""
    WIDTH: tl.constexpr = x.dtype.primitive_bitwidth
    HELD: tl.constexpr = tl.uint64 if WIDTH == 64 else tl.uint32
    key = x.to(get_int_dtype(WIDTH, False), bitcast=True).to(HELD)
    sign = const(2 ** (WIDTH - 1), HELD)
    if x.dtype.is_floating():
        size = key & (sign - 1)
        key = tl.where(key >= sign, sign - size, sign + size)
        key = tl.where(size > const(_bits_of_greatest(x.dtype), HELD), const(2**WIDTH - 1, HELD), key)
    elif x.dtype.is_int_signed():
        key ^= sign
    return key


@triton.constexpr_function
def _bits_of_greatest(dtype):
    """Those of infinity, which f8e4m3 lacks. Any greater magnitude is NaN."""
    return 0x7E if dtype == tl.float8e4nv else 2 ** (dtype.primitive_bitwidth - 1) - 2**dtype.fp_mantissa_width


@triton.jit
def _by_rounds(items, axis: tl.constexpr, count, BLOCK: tl.constexpr):
    """Each round finds the least item that is left."""
    key = items[0]
    places = lanes_along(BLOCK, axis, len(key.shape))
    found = tl.zeros(with_size(key.shape, axis, BLOCK), tl.uint32)
    if len(items) == 1:
        floor = tl.zeros(with_size(key.shape, axis, 1), key.dtype)
        for place in range(count):
            # What has been taken lies below the floor, and wraps around.
            floor += tl.min(key - floor, axis, keep_dims=True)
            found = tl.where(places == place, floor.to(tl.uint32), found)
            floor += 1
    else:
        lanes, taken = items[1], const(2**32 - 1, tl.uint32)
        for place in range(count):
            lane = tl.min(tl.where(key == tl.min(key, axis, keep_dims=True), lanes, taken), axis, keep_dims=True)
            found = tl.where(places == place, lane, found)
            key = tl.where(lanes == lane, const(2**64 - 1, tl.uint64), key)
            lanes = tl.where(lanes == lane, taken, lanes)
    return found


@triton.jit
def _by_network(items, axis: tl.constexpr):
    """Phase `p` merges runs of `2 << p`. Every other run must fall, and is complemented so that all steps rise."""
    shape: tl.constexpr = items[0].shape
    LEVELS: tl.constexpr = log2(shape[axis])
    lanes = lanes_along(shape[axis], axis, len(shape))
    for phase in range(LEVELS):
        falls = (lanes >> (phase + 1)) & 1 != 0
        items = _complemented(items, falls)
        for level in tl.static_range(LEVELS - 1, -1, -1):
            if is_amd() and len(items) == 2:
                # There, Triton 3.6 cannot compile a branch that gives both.
                key, lane = _ordered_pairs(items, axis, 1 << level)
                items = tl.where(phase >= level, key, items[0]), tl.where(phase >= level, lane, items[1])
            elif phase >= level:
                items = _ordered_pairs(items, axis, 1 << level)
        items = _complemented(items, falls)
    return items


@triton.jit
def _complemented(items, where):
    result = tl.tuple([])
    for at in tl.static_range(len(items)):
        result += (items[at] ^ -where.to(items[at].dtype),)
    return result


@triton.jit
def _ordered_pairs(items, axis: tl.constexpr, DISTANCE: tl.constexpr):
    """Of each two items that lie `DISTANCE` apart, the lesser comes first."""
    own = _paired(items[0], axis, DISTANCE)
    other = _partner(own)
    is_second = tl.arange(0, 2)[None, :, None] == 1
    if len(items) == 1:
        return (tl.where((own < other) != is_second, own, other).reshape(items[0].shape),)
    else:
        own_lane = _paired(items[1], axis, DISTANCE)
        other_lane = _partner(own_lane)
        stays = ((own < other) | (own == other) & (own_lane < other_lane)) != is_second
        key, lane = tl.where(stays, own, other), tl.where(stays, own_lane, other_lane)
        return key.reshape(items[0].shape), lane.reshape(items[0].shape)


@triton.jit
def _paired(x, axis: tl.constexpr, DISTANCE: tl.constexpr):
    APART: tl.constexpr = DISTANCE * stride_of(x.shape, axis)
    return x.reshape(x.numel // (2 * APART), 2, APART)


@triton.jit
def _partner(pairs):
    """LLVM makes this one shuffle, or nothing where a thread holds both."""
    return pairs ^ tl.xor_sum(pairs, 1, keep_dims=True)


@triton.jit
def _resized(x, axis: tl.constexpr, BLOCK: tl.constexpr):
    """The leading `BLOCK` lanes along `axis`, dealt out afresh: a reduction leaves each thread a copy of them all."""
    lanes = tl.tuple([])
    for at in tl.static_range(len(x.shape)):
        lanes += (lanes_along(BLOCK if at == axis else x.shape[at], at, len(x.shape)),)
    return gather(x, lanes)


@triton.jit
def gather(x, lanes):
    """`x[lanes]`, bit for bit: a block of lanes for each dimension, which broadcast. One out of range picks some lane.

    In one dimension Triton gathers through shared memory. In more, its code grows with the square of a row's length.
    """
    offsets = const(0, tl.int32)
    for at in tl.static_range(len(lanes)):
        offsets = offsets * x.shape[at] + (lanes[at].to(tl.int32) & (x.shape[at] - 1))
    bits = x.to(tl.int8) if x.dtype == tl.int1 else x.to(get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
    taken = _taken(bits.reshape(x.numel), offsets.reshape(offsets.numel)).reshape(offsets.shape)
    return taken != 0 if x.dtype == tl.int1 else taken.to(x.dtype, bitcast=True)


@triton.jit
def _taken(x, offsets):
    PARTS: tl.constexpr = max(x.numel * x.dtype.primitive_bitwidth // 8 // _MOST_GATHERED_BYTES, 1)
    if PARTS == 1:
        return tl.gather(x, offsets, 0)
    else:
        # Shared memory takes one part at a time.
        SIZE: tl.constexpr = x.numel // PARTS
        taken = tl.zeros(offsets.shape, x.dtype)
        for part in range(PARTS):
            own = tl.xor_sum(tl.where(tl.arange(0, PARTS)[:, None] == part, x.reshape(PARTS, SIZE), 0), 0).to(x.dtype)
            taken = tl.where(offsets // SIZE == part, tl.gather(own, offsets % SIZE, 0), taken)
        return taken
