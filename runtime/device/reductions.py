"""Reductions and atomics with tg's rules: NaN is kept, and the first position wins a tie."""

import triton
import triton.language as tl

from tgc.runtime.device.casts import widen
from tgc.runtime.device.constants import const, max_identity, min_identity, typed
from tgc.runtime.device.workarounds import hide_contiguity, ravel_together


@triton.jit
def reduce_max(x, axis: tl.constexpr):
    return tl.reduce(widen(x), axis, larger).to(x.dtype)


@triton.jit
def reduce_min(x, axis: tl.constexpr):
    return tl.reduce(widen(x), axis, smaller).to(x.dtype)


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def argmax(x, positions, valid, axis: tl.constexpr):
    """The least of `positions` at which a lane that is `valid` holds the largest value or NaN; -1 if none is valid.

    `positions` are not negative. They and `valid`, which may be None, broadcast to `x`.
    """
    values = widen(x)
    if valid is not None:
        values = tl.where(valid, values, const(max_identity(values.dtype), values.dtype))
    return _first(values, tl.reduce(values, axis, larger, keep_dims=True), positions, valid, axis)


@triton.jit
def argmin(x, positions, valid, axis: tl.constexpr):
    """As `argmax`, for the smallest value."""
    values = widen(x)
    if valid is not None:
        values = tl.where(valid, values, const(min_identity(values.dtype), values.dtype))
    return _first(values, tl.reduce(values, axis, smaller, keep_dims=True), positions, valid, axis)


@triton.jit
def _first(values, best, positions, valid, axis: tl.constexpr):
    found = (values == best) | (values != values)
    if valid is not None:
        found &= valid
    # Without its sign, -1 is larger than every position.
    UNSIGNED: tl.constexpr = tl.uint64 if positions.dtype.primitive_bitwidth == 64 else tl.uint32
    candidates = tl.where(found, positions.to(UNSIGNED), const(-1, UNSIGNED))
    return tl.reduce(candidates, axis, smaller).to(positions.dtype)


@triton.jit
def any(x, axis: tl.constexpr):
    return tl.reduce(x.to(tl.int32), axis, larger) != 0


@triton.jit
def all(x, axis: tl.constexpr):
    return tl.reduce(x.to(tl.int32), axis, smaller) != 0


@triton.jit
def atomic_add(pointer, value, mask=None):
    """Adds `value` where `mask` holds, and returns what was there."""
    return tl.atomic_add(pointer, _element(pointer, value), mask=mask, sem="relaxed")


@triton.jit
def atomic_count(table, offsets, value, mask, BINS: tl.constexpr):
    """Adds the scalar `value` at each offset where `mask` holds. With `BINS`, those offsets lie under it."""
    if BINS:
        offsets, mask = ravel_together(offsets.to(tl.int32), mask)
        counts = tl.histogram(offsets, BINS, mask=mask)
        # Triton would give a thread adjacent bins, and a warp would then meet each sector several times.
        atomic_add(table + hide_contiguity(tl.arange(0, BINS)), counts.to(value.dtype) * value, counts != 0)
    else:
        atomic_add(table + offsets, tl.broadcast_to(value, offsets.shape), mask)


@triton.jit
def atomic_max(pointer, value, mask=None):
    """Assumes that, while it runs, nothing but `atomic_max` changes the elements."""
    new = _element(pointer, value)
    if new.dtype.is_floating():
        old = tl.load(pointer, mask=mask)
        tl.atomic_max(pointer, with_nan(new, True), mask=_both(mask, (old == old) & ~(new < old)), sem="relaxed")
    else:
        tl.atomic_max(pointer, new, mask=mask, sem="relaxed")


@triton.jit
def atomic_min(pointer, value, mask=None):
    """Assumes that, while it runs, nothing but `atomic_min` changes the elements."""
    new = _element(pointer, value)
    if new.dtype.is_floating():
        old = tl.load(pointer, mask=mask)
        tl.atomic_min(pointer, with_nan(new, False), mask=_both(mask, (old == old) & ~(new > old)), sem="relaxed")
    else:
        tl.atomic_min(pointer, new, mask=mask, sem="relaxed")


# Note [NaN in atomics]
# Triton compares floats atomically by their bits, so a positive NaN is the largest float and a negative one the
# smallest. A NaN that is written gets the sign that wins. One of the other sign can only have been there from the
# start: every lane then loads it, and leaves it alone. A stale load is harmless, since an element moves only one way.
# The load also spares the atomic of every lane that would change nothing, which is most of them.


@triton.jit
def with_nan(x, POSITIVE: tl.constexpr):
    """`x`, with the given sign on each NaN. See Note [NaN in atomics]."""
    BITS: tl.constexpr = tl.int64 if x.dtype == tl.float64 else tl.int32
    nan = const(min_identity(BITS) if POSITIVE else -1, BITS)
    return tl.where(x != x, nan, x.to(BITS, bitcast=True)).to(x.dtype, bitcast=True)


@triton.jit
def _element(pointer, value):
    _, element = typed(const(0, pointer.dtype.element_ty), value)
    return element.to(pointer.dtype.element_ty)


@triton.jit
def _both(mask, condition):
    return condition if mask is None else mask & condition
