"""tg's `as` in kernels, between any two element types, with the same result on every device.

Each conversion rounds once. Where it must pass through f32 on its way to a narrower float, that first step rounds to
odd: an inexact result gets its last bit set, so it can never pass for a tie in the second step.
"""

import triton
import triton.language as tl

from tgc.runtime.device.constants import capability, const, highest, lowest, typed


@triton.jit
def cast(x, T: tl.constexpr):
    """`x as T`."""
    if not isinstance(x, tl.tensor):
        y = const(x, T)
    elif x.dtype == T:
        y = x
    elif x.dtype.is_fp8():
        y = _from_fp8(x, T)
    elif T == tl.int1:
        y = widen(x) != 0
    elif T.is_int():
        y = _saturate(widen(x), T) if x.dtype.is_floating() else x.to(T)
    elif T.is_fp8():
        y = _to_fp8(x, T)
    elif T.primitive_bitwidth >= 32 or x.dtype.primitive_bitwidth == 8:
        y = x.to(T)
    else:
        y = _f32_toward(x, T).to(T)
    return y


@triton.jit
def widen(x):
    """f16 and bf16 as f32. Other types stay as they are."""
    (y,) = typed(x)
    if y.dtype.is_fp16() or y.dtype.is_bf16():
        y = y.to(tl.float32)
    return y


@triton.jit
def _from_fp8(x, T: tl.constexpr):
    if T == tl.bfloat16 and x.dtype == tl.float8e4nv:
        y = x.to(T)
    else:
        # f16 holds every fp8 value. Triton's own step from e5m2 to bf16 makes infinities and NaN finite.
        y = cast(x.to(tl.float16), T)
    return y


@triton.jit
def _to_fp8(x, T: tl.constexpr):
    if capability() < 89:
        y = _fp8_by_bits(_f32_toward(x, T), T)
    elif x.dtype == tl.float16:
        y = x.to(T)
    else:
        y = _f32_toward(x, T).to(T)
    return y


@triton.jit
def _fp8_by_bits(x, T: tl.constexpr):
    """An f32 as fp8, for devices that have no instruction for it."""
    DROPPED: tl.constexpr = 23 - T.fp_mantissa_width
    # Adding this leaves a subnormal's code, rounded, in the lowest bits.
    ALIGN: tl.constexpr = 2.0 ** (DROPPED + 1 - T.exponent_bias)
    size = tl.minimum(tl.abs(x), 448.0 if T == tl.float8e4nv else 57344.0)
    bits = size.to(tl.int32, bitcast=True)
    rounded = bits + ((bits >> DROPPED) & 1) + ((1 << (DROPPED - 1)) - 1 - ((127 - T.exponent_bias) << 23))
    subnormal = (size + ALIGN).to(tl.int32, bitcast=True)
    code = tl.where(size < 2.0 ** (1 - T.exponent_bias), subnormal, rounded >> DROPPED)
    sign = (x.to(tl.int32, bitcast=True) >> 24) & 0x80
    return tl.where(x != x, 0x7F, code | sign).to(tl.uint8).to(T, bitcast=True)


@triton.jit
def _f32_toward(x, T: tl.constexpr):
    """An f32 that rounds to the narrower float `T` as `x` itself would."""
    if x.dtype == tl.float64:
        y = _f64_to_odd(x)
    elif T != tl.bfloat16 or x.dtype.is_floating() or x.dtype.primitive_bitwidth < 32:
        # An integer that f32 cannot hold is past the range of f16 and fp8.
        y = x.to(tl.float32)
    elif x.dtype.primitive_bitwidth == 32:
        y = _integer_to_odd(x, tl.float32)
    else:
        y = _f64_to_odd(_integer_to_odd(x, tl.float64))
    return y


@triton.jit
def _f64_to_odd(x):
    nearest = x.to(tl.float32)
    back = nearest.to(tl.float64)
    truncated = nearest.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(x)).to(tl.int32)
    return (truncated | (back != x).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def _integer_to_odd(x, F: tl.constexpr):
    """An integer as the float `F` of the same width. The low bits of one too large for that fold into one bit."""
    PRECISION: tl.constexpr = F.fp_mantissa_width + 1
    LOW: tl.constexpr = (1 << (F.primitive_bitwidth - PRECISION)) - 1
    folded = ((x | ((x & LOW) + LOW)) | LOW) ^ LOW
    nearest = x.to(F)
    return tl.where(tl.abs(nearest) < 2.0**PRECISION, nearest, folded.to(F))


@triton.jit
def _saturate(x, T: tl.constexpr):
    """An f32 or f64 as the integer type `T`."""
    if capability() > 0 and x.dtype == tl.float32 and T.primitive_bitwidth <= 32:
        # For these types alone, the instruction both saturates and turns NaN into 0.
        y = tl.inline_asm_elementwise(_truncation(T), "=r,r", [x], tl.int32, is_pure=True, pack=1).to(T)
    else:
        low = tl.where(x != x, const(0, T), lowest(T))
        y = tl.where(x > const(T.get_int_min_value(), x.dtype), x.to(T), low)
        y = tl.where(x >= const(T.get_int_max_value() + 1, x.dtype), highest(T), y)
    return y


@triton.constexpr_function
def _truncation(dtype):
    return f"cvt.rzi.{'s' if dtype.is_int_signed() else 'u'}{dtype.primitive_bitwidth}.f32 $0, $1;"
