"""The element-wise functions of tg that Triton lacks, or defines otherwise.

Operands are scalars or blocks of one type, and a Python number among them takes that type. The functions on floats take
f32 and f64; `minimum`, `maximum`, `clamp`, `divide`, `remainder` and `fma` also take f16 and bf16.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from tgc.runtime.device.casts import cast, widen
from tgc.runtime.device.constants import capability, const, like, typed
from tgc.runtime.device.workarounds import prevent_narrowing


@triton.jit
def minimum(a, b):
    x, y = typed(a, b)
    smaller = tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)
    return smaller.to(x.dtype) if x.dtype == y.dtype else smaller


@triton.jit
def maximum(a, b):
    x, y = typed(a, b)
    larger = tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)
    return larger.to(x.dtype) if x.dtype == y.dtype else larger


@triton.jit
def clamp(x, lo, hi):
    value, low, high = typed(x, lo, hi)
    return minimum(maximum(value, low), high)


@triton.jit
def divide(a, b):
    """`a / b`. Integers truncate."""
    x, y = typed(a, b)
    if x.dtype.is_floating():
        return (x / y).to(x.dtype)
    elif x.dtype.is_int_signed():
        # To LLVM, `MIN / -1` has no value.
        quotient = x // tl.where(y == -1, const(1, y.dtype), y)
        return tl.where(y == -1, -quotient, quotient)
    else:
        return x // y


@triton.jit
def remainder(a, b):
    """`a % b`, exact, with the sign of `a`."""
    x, y = typed(a, b)
    return libdevice.fmod(widen(x), widen(y)).to(x.dtype) if x.dtype.is_floating() else x % y


@triton.jit
def cdiv(a, b):
    x, y = typed(a, b)
    quotient = divide(x, y)
    rest = x - quotient * y
    short = rest != 0
    if quotient.dtype.is_int_signed():
        short &= (rest ^ y) >= 0
    return quotient + short.to(quotient.dtype)


@triton.jit
def expm1(x):
    return libdevice.expm1(x)


@triton.jit
def log1p(x):
    return libdevice.log1p(x)


@triton.jit
def tanh(x):
    """libdevice branches on each element, so that no two overlap. This takes both ways, and is good to 3 ulps."""
    (value,) = typed(x)
    if capability() > 0 and value.dtype == tl.float32:
        size, square = tl.abs(value), value * value
        # The odd polynomial of least relative error up to 0.55.
        series = ((0.016437573 * square - 0.05267181) * square + 0.13320725) * square - 0.33332947
        near = size * square * series + size
        far = 1 - 2 * _reciprocal(1 + exp2(size * 2.8853900817779268))
        y = libdevice.copysign(tl.where(size < 0.55, near, far), value)
    else:
        y = libdevice.tanh(value)
    return y


@triton.jit
def _reciprocal(x):
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=r,r", [x], tl.float32, is_pure=True, pack=1)


@triton.jit
def tanh_approx(x):
    if capability() >= 75 and x.dtype == tl.float32:
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [x], tl.float32, is_pure=True, pack=1)
    else:
        y = libdevice.tanh(x)
    return y


@triton.jit
def round_even(x):
    return libdevice.nearbyint(x)


@triton.jit
def shift_right(x, AMOUNT: tl.constexpr):
    """`x >> AMOUNT` for u16. Two elements share a register, which LLVM would take apart to shift them."""
    if capability() > 0 and x.numel > 1:
        y = tl.inline_asm_elementwise(_paired_shift(AMOUNT), "=r,r", [x], tl.uint16, is_pure=True, pack=2)
    else:
        y = x >> const(AMOUNT, tl.uint16)
    return y


@triton.constexpr_function
def _paired_shift(amount):
    return f"shr.u32 $0, $1, {amount}; and.b32 $0, $0, {(0xFFFF >> amount) * 0x10001};"


@triton.jit
def round_sum(x, T: tl.constexpr):
    """A sum that was made in f32, as a `T`. See Note [Roundings of halves]."""
    return (prevent_narrowing(x) if T.is_fp16() or T.is_bf16() else x).to(T)


@triton.jit
def exp2(x):
    """On NVIDIA an f32 result under 2^-126 is 0. Keeping subnormals would take four instructions instead of one."""
    (value,) = typed(x)
    if capability() > 0 and value.dtype == tl.float32:
        y = tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=r,r", [value], tl.float32, is_pure=True, pack=1)
    else:
        y = tl.exp2(value)
    return y


@triton.jit
def sigmoid(x):
    (value,) = typed(x)
    if capability() > 0 and value.dtype == tl.float32:
        y = _reciprocal(1 + exp2(value * -1.4426950408889634))
    else:
        y = 1 / (1 + tl.exp(-value))
    return y


@triton.jit
def powf(x, y):
    base, exponent = typed(x, y)
    return libdevice.pow(base, exponent)


@triton.jit
def fma(a, b, c):
    x, y, z = typed(a, b, c)
    x, y = tl.broadcast(x, y)
    x, z = tl.broadcast(x, z)
    x, y = tl.broadcast(x, y)
    if x.dtype.primitive_bitwidth == 16 and capability() < 80:
        result = cast(tl.fma(cast(x, tl.float64), cast(y, tl.float64), cast(z, tl.float64)), x.dtype)
    else:
        result = tl.fma(x, y, z)
    return result


@triton.jit
def is_nan(x):
    (value,) = typed(x)
    return value != value


@triton.jit
def rand(seed, offset):
    """An f32 in [0, 1) from two integers, each taken as 64 bits. `scalars.rand` is the same function."""
    counter = tl.cast(offset, tl.uint64)
    low = counter.to(tl.uint32)
    zero = like(low, const(0, low.dtype))
    word, _, _, _ = tl.philox(tl.cast(seed, tl.uint64), low, (counter >> 32).to(tl.uint32), zero, zero, 10)
    return (word >> 8).to(tl.float32) * 2.0**-24


@triton.jit
def fast_rand(seed, row, column):
    """`scalars.fast_rand`. The wide arithmetic has only the shape of `row`, and the rest is seven instructions."""
    start = _scrambled(tl.cast(seed, tl.uint64))
    key = _scrambled(start + tl.cast(row, tl.uint64) * const(0x9E3779B97F4A7C15, tl.uint64))
    step = tl.cast(column, tl.uint32)
    left = key.to(tl.uint32) + step * const(0x9E3779B9, tl.uint32)
    right = (key >> 32).to(tl.uint32) + step * const(0x6A09E667, tl.uint32)
    product = left.to(tl.uint64) * right.to(tl.uint64)
    word = (product.to(tl.uint32) ^ (product >> 32).to(tl.uint32)) * const(0x85EBCA6B, tl.uint32)
    return ((word >> 9) + 0x3F800000).to(tl.float32, bitcast=True) - 1.0


@triton.jit
def _scrambled(x):
    x = (x ^ x >> 30) * const(0xBF58476D1CE4E5B9, tl.uint64)
    x = (x ^ x >> 27) * const(0x94D049BB133111EB, tl.uint64)
    return x ^ x >> 31
