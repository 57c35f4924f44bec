"""Accesses that move a run of adjacent elements, and arrange it in registers. See Note [Windows].

The run lies along `axis` of the block, and starts at the index `first` of a dimension of `size`. `pointers` and `mask`
hold all but that dimension. They and `first` have the block's rank or none, and a size of 1 along `axis`.
"""

import triton
import triton.language as tl

from tgc.runtime.device.constants import const
from tgc.runtime.device.shapes import lanes_along, log2, stride_of, with_size
from tgc.runtime.device.workarounds import prevent_narrowing


@triton.jit
def load_repeated(
    pointers,
    mask,
    other,
    first,
    size,
    stride,
    shape: tl.constexpr,
    axis: tl.constexpr,
    TIMES: tl.constexpr,
    VECTOR: tl.constexpr = 0,
):
    """Each element fills so many lanes, a power of two. With a `VECTOR`, `first` is aligned and `other` is 0."""
    COUNT: tl.constexpr = max(shape[axis] // TIMES, 1)
    T: tl.constexpr = pointers.dtype.element_ty
    PER_WORD: tl.constexpr = max(32 // T.primitive_bitwidth, 1)
    if VECTOR and T.is_int() and PER_WORD > 1 and min(COUNT, 4) >= PER_WORD:
        # Shifts take narrow integers out of a word, and merge with those that unpack them further.
        index = first // PER_WORD + lanes_along(COUNT // PER_WORD, axis, len(shape))
        words = _load(pointers.to(tl.pointer_type(tl.uint32)), mask, 0, index, size // PER_WORD, 1)
        place = lanes_along(shape[axis], axis, len(shape)) // TIMES % PER_WORD
        return (repeated(prevent_narrowing(words), shape, axis) >> (place * T.primitive_bitwidth).to(tl.uint32)).to(T)
    else:
        run = _load(pointers, mask, other, first + lanes_along(COUNT, axis, len(shape)), size, stride)
        return repeated(run, shape, axis)


@triton.jit
def repeated(x, shape: tl.constexpr, axis: tl.constexpr):
    """Triton carries the layout of a read through a reshape, and not through `expand_dims`."""
    COLUMNS: tl.constexpr = stride_of(shape, axis)
    ROWS: tl.constexpr = x.numel // COLUMNS
    return x.reshape(ROWS, 1, COLUMNS).broadcast_to(ROWS, shape[axis] // x.shape[axis], COLUMNS).reshape(shape)


@triton.jit
def load_strided(
    pointers,
    mask,
    other,
    first,
    size,
    shape: tl.constexpr,
    axis: tl.constexpr,
    STEP: tl.constexpr,
    OFFSET: tl.constexpr,
    VECTOR: tl.constexpr,
):
    """Lane `i` gets the element at `first + STEP * i + OFFSET`. A thread reads `VECTOR` adjacent ones at once."""
    WIDTH: tl.constexpr = min(VECTOR, STEP * shape[axis])
    SHIFT: tl.constexpr = OFFSET % WIDTH
    first += const(OFFSET - SHIFT, first.dtype if max(OFFSET, -OFFSET) < 2**20 else tl.int64)
    index = first + lanes_along(STEP * shape[axis], axis, len(shape))
    run = _load(pointers, mask, other, index, size, 1)
    if SHIFT < STEP:
        return _joined((parted(run, axis, STEP)[SHIFT],), shape, axis)
    else:
        # The vector's last lanes come from the next one, which the cache holds already.
        both = parted(run, axis, WIDTH) + parted(_load(pointers, mask, other, index + WIDTH, size, 1), axis, WIDTH)
        chosen = tl.tuple([])
        for at in tl.static_range(SHIFT, SHIFT + WIDTH, STEP):
            chosen += (both[at],)
        return _joined(chosen, shape, axis)


@triton.jit
def store_interleaved(pointers, mask, values, first, size, real, axis: tl.constexpr):
    """The lanes of `values` take turns. Each has `real` of them, at most, that are not padding."""
    shape: tl.constexpr = values[0].shape
    STEP: tl.constexpr = len(values)
    parts = tl.tuple([])
    for at in tl.static_range(STEP):
        parts += parted(values[at], axis, 1)
    lanes = lanes_along(STEP * shape[axis], axis, len(shape))
    inside = _inside(first + lanes, size, mask) & (lanes < STEP * tl.minimum(real, shape[axis]))
    tl.store(pointers + (first + lanes), _joined(parts, with_size(shape, axis, STEP * shape[axis]), axis), mask=inside)


@triton.jit
def _load(pointers, mask, other, index, size, stride):
    return tl.load(pointers + index * stride, mask=_inside(index, size, mask), other=other)


@triton.jit
def _inside(index, size, mask):
    inside = (index >= 0) & (index < size)
    return inside if mask is None else inside & mask


@triton.jit
def parted(x, axis: tl.constexpr, COUNT: tl.constexpr):
    """Part `p` has the lanes `p`, `p + COUNT` and so on. Each is `[rows, columns, 1]`, with `axis` among the rows."""
    COLUMNS: tl.constexpr = stride_of(x.shape, axis)
    ROWS: tl.constexpr = x.numel // (COUNT * COLUMNS)
    parts = tl.tuple([x.reshape(ROWS, COUNT, COLUMNS).permute(0, 2, 1)])
    for level in tl.static_range(1, log2(COUNT) + 1):
        evens, odds = tl.tuple([]), tl.tuple([])
        for at in tl.static_range(len(parts)):
            even, odd = parts[at].reshape(ROWS, COLUMNS, COUNT >> level, 2).split()
            evens, odds = evens + (even,), odds + (odd,)  # noqa: RUF005
        parts = evens + odds
    return parts


@triton.jit
def _joined(parts, shape: tl.constexpr, axis: tl.constexpr):
    """The inverse of `parted`."""
    ROWS: tl.constexpr = parts[0].shape[0]
    COLUMNS: tl.constexpr = parts[0].shape[1]
    for level in tl.static_range(1, log2(len(parts)) + 1):
        pairs = tl.tuple([])
        for at in tl.static_range(len(parts) // 2):
            pairs += (tl.join(parts[at], parts[at + len(parts) // 2]).reshape(ROWS, COLUMNS, 1 << level),)
        parts = pairs
    return parts[0].permute(0, 2, 1).reshape(shape)
