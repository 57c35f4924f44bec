"""The `triton::` functions of pointer kernels that differ from Triton's own, so that tg's rules for numbers hold."""

import triton
import triton.language as tl

from tgc.runtime.device.casts import widen
from tgc.runtime.device.reductions import argmax, argmin, larger, smaller, with_nan

# Arithmetic on constants. The outline of a kernel calls these too, as plain Python.


@triton.constexpr_function
def folded(operation, a, b):
    """`a operation b` for two `usize` constants, where Python's operator means something else.

    A fault gives 0, since it may stand in code that never runs. See Note [Faults in constants].
    """
    if operation in ("min", "max"):
        return a if (a < b) == (operation == "min") else b
    if not (0 <= b < 64 if operation in ("<<", ">>") else b):
        return 0
    if operation in ("<<", ">>"):
        return ((a << b) + 2**63) % 2**64 - 2**63 if operation == "<<" else a >> b
    quotient = -(-a // b) if operation == "cdiv" or (a < 0) != (b < 0) else a // b
    return a - quotient * b if operation == "%" else quotient


@triton.constexpr_function
def next_power_of_2(n):
    return 1 << (n - 1).bit_length() if n > 1 else 1


@triton.constexpr_function
def is_power_of_2(n):
    return n > 0 and n & (n - 1) == 0


@triton.constexpr_function
def among(value, *choices):
    return value in choices


@triton.constexpr_function
def bits(dtype):
    return dtype.primitive_bitwidth


# Shapes


@triton.jit
def spread(x, shape: tl.constexpr):
    """`x`, of any rank up to that of `shape`, broadcast to it."""
    return tl.broadcast(x, tl.zeros(shape, tl.int1))[0]


@triton.jit
def flip(x, dim: tl.constexpr):
    if x.shape[dim] == 1:
        return x
    else:
        return tl.flip(x, dim).to(x.dtype)


@triton.jit
def lane(index, size: tl.constexpr):
    """An index of any width as one of `size` lanes, a power of two. One that is out of range picks some lane."""
    return index.to(tl.int32) & (size - 1)


# Reductions


@triton.jit
def block_max(x, axis: tl.constexpr, keep_dims: tl.constexpr = False):
    return tl.reduce(widen(x), axis, larger, keep_dims=keep_dims).to(x.dtype)


@triton.jit
def block_min(x, axis: tl.constexpr, keep_dims: tl.constexpr = False):
    return tl.reduce(widen(x), axis, smaller, keep_dims=keep_dims).to(x.dtype)


@triton.jit
def block_argmax(x, axis: tl.constexpr, keep_dims: tl.constexpr = False):
    position = argmax(x, _positions(x, axis), None, axis).to(tl.int64)
    return tl.expand_dims(position, axis) if keep_dims else position


@triton.jit
def block_argmin(x, axis: tl.constexpr, keep_dims: tl.constexpr = False):
    position = argmin(x, _positions(x, axis), None, axis).to(tl.int64)
    return tl.expand_dims(position, axis) if keep_dims else position


@triton.jit
def _positions(x, axis: tl.constexpr):
    positions = tl.arange(0, x.shape[axis])
    for other in tl.static_range(len(x.shape)):
        if other != axis:
            positions = tl.expand_dims(positions, other)
    return positions


@triton.jit
def softmax(x, dim: tl.constexpr):
    powers = tl.exp(widen(x) - widen(block_max(x, dim, True)))
    return (powers / tl.sum(powers, dim, keep_dims=True)).to(x.dtype)


@triton.jit
def histogram(x, bins: tl.constexpr, mask=None):
    """Values outside `0..bins` are not counted."""
    wide = x if x.dtype.primitive_bitwidth >= 32 else x.to(tl.int32)
    counted = (wide >= 0) & (wide < bins)
    return tl.histogram(wide.to(tl.int32), bins, mask=counted if mask is None else mask & counted)


@triton.jit
def sort(x, descending: tl.constexpr = False):
    """Along the last dimension, with NaN above all numbers."""
    return _from_key(tl.sort(_key(x), descending=descending), x.dtype)


@triton.jit
def topk(x, k: tl.constexpr):
    if k == 1:
        return block_max(x, len(x.shape) - 1, True)
    else:
        return _from_key(tl.topk(_key(x), k), x.dtype)


@triton.jit
def _key(x):
    """Integers in the order of `x`. Triton's network compares and swaps, which loses elements beside a NaN."""
    if x.dtype.is_floating():
        wide = with_nan(widen(x), True)
        return _turn_negatives(wide.to(tl.int64 if wide.dtype == tl.float64 else tl.int32, bitcast=True))
    else:
        return x


@triton.jit
def _from_key(key, dtype: tl.constexpr):
    if dtype.is_floating():
        return _turn_negatives(key).to(tl.float64 if dtype == tl.float64 else tl.float32, bitcast=True).to(dtype)
    else:
        return key.to(dtype)


@triton.jit
def _turn_negatives(word):
    return tl.where(word < 0, word ^ (2 ** (word.dtype.primitive_bitwidth - 1) - 1), word)


# Memory


@triton.jit
def fetch_extreme(
    pointer, value, LARGEST: tl.constexpr, mask=None, sem: tl.constexpr = None, scope: tl.constexpr = None
):
    """`atomic_max` or `atomic_min`, which keeps NaN and returns what was there. See Note [NaN in atomics]."""
    if value.dtype.is_floating():
        before = tl.load(pointer, mask=mask)
        value = with_nan(value, LARGEST)
        mask = (before == before) if mask is None else mask & (before == before)
    if LARGEST:
        old = tl.atomic_max(pointer, value, mask=mask, sem=sem, scope=scope)
    else:
        old = tl.atomic_min(pointer, value, mask=mask, sem=sem, scope=scope)
    if value.dtype.is_floating():
        old = tl.where(before == before, old, before)
    return old


@triton.jit
def fits_descriptor(base, shape, strides):
    """Whether TMA can describe the tensor: its rows start on 16 bytes, and its sizes fit in 32 bits."""
    fits = base.to(tl.int64) % 16 == 0
    for at in tl.static_range(len(shape)):
        fits &= (shape[at] >= 0) & (shape[at] < 2**31 - 1)
        if at + 1 < len(shape):
            fits &= strides[at] * (base.dtype.element_ty.primitive_bitwidth // 8) % 16 == 0
    return fits
