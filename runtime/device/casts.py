"""tg's `as` in kernels, between any two element types, with the same result on every device.

Each conversion rounds once. Where it must pass through f32 on its way to a narrower float, that first step rounds to
odd: an inexact result gets its last bit set, so it can never pass for a tie in the second step.
"""

import triton
import triton.language as tl

from tgc.runtime.device.constants import capability, const, highest, is_emulated, lowest, typed


@triton.jit
def cast(x, dtype: tl.constexpr):
    """`x as dtype`."""
    if not isinstance(x, tl.tensor):
        y = const(x, dtype)
    elif x.dtype == dtype:
        y = x
    elif x.dtype.is_fp8():
        y = _from_fp8(x, dtype)
    elif dtype == tl.int1:
        y = widen(x) != 0
    elif dtype.is_int():
        y = _saturate(widen(x), dtype) if x.dtype.is_floating() else x.to(dtype)
    elif dtype.is_fp8():
        y = _to_fp8(x, dtype)
    elif dtype.primitive_bitwidth >= 32 or x.dtype.primitive_bitwidth == 8:
        y = x.to(dtype)
    else:
        y = _f32_toward(x, dtype).to(dtype)
    return y


@triton.jit
def widen(x):
    """f16 and bf16 as f32. Other types stay as they are."""
    (y,) = typed(x)
    if y.dtype.is_fp16() or y.dtype.is_bf16():
        y = y.to(tl.float32)
    return y


@triton.jit
def _from_fp8(x, dtype: tl.constexpr):
    # f16 holds every fp8 value. Triton's own step from e5m2 to bf16 makes infinities and NaN finite.
    if is_emulated(x):
        y = cast(_e4m3_by_bits(x), dtype)
    elif dtype == tl.bfloat16 and x.dtype == tl.float8e4nv:
        y = x.to(dtype)
    else:
        y = cast(x.to(tl.float16), dtype)
    return y


@triton.jit
def _e4m3_by_bits(x):
    """As an f16. Moved into place, the bits give a number that lacks only the difference of the two biases."""
    bits = x.to(tl.int8, bitcast=True).to(tl.int16)
    scaled = ((bits << 7) & -0x4080).to(tl.float16, bitcast=True) * 256.0
    return tl.where(bits & 0x7F == 0x7F, const(float("nan"), tl.float16), scaled)


@triton.jit
def _to_fp8(x, dtype: tl.constexpr):
    if capability() < 89:
        y = _fp8_by_bits(_f32_toward(x, dtype), dtype)
    elif x.dtype == tl.float16 and dtype == tl.float8e4nv:
        y = x.to(dtype)
    else:
        # Once a process has compiled for sm_80, Triton 3.6 takes f16 to e5m2 without saturating, on every GPU.
        y = _f32_toward(x, dtype).to(dtype)
    return y


@triton.jit
def _fp8_by_bits(x, dtype: tl.constexpr):
    """An f32 as fp8, for devices that have no instruction for it."""
    DROPPED: tl.constexpr = 23 - dtype.fp_mantissa_width
    # Adding this leaves a subnormal's code, rounded, in the lowest bits.
    ALIGN: tl.constexpr = 2.0 ** (DROPPED + 1 - dtype.exponent_bias)
    size = tl.minimum(tl.abs(x), 448.0 if dtype == tl.float8e4nv else 57344.0)
    bits = size.to(tl.int32, bitcast=True)
    rounded = bits + ((bits >> DROPPED) & 1) + ((1 << (DROPPED - 1)) - 1 - ((127 - dtype.exponent_bias) << 23))
    subnormal = (size + ALIGN).to(tl.int32, bitcast=True)
    code = tl.where(size < 2.0 ** (1 - dtype.exponent_bias), subnormal, rounded >> DROPPED)
    sign = (x.to(tl.int32, bitcast=True) >> 24) & 0x80
    return tl.where(x != x, 0x7F, code | sign).to(tl.uint8).to(dtype, bitcast=True)


@triton.jit
def _f32_toward(x, dtype: tl.constexpr):
    """An f32 that rounds to the narrower float `dtype` as `x` itself would."""
    if x.dtype == tl.float64:
        y = _f64_to_odd(x)
    elif dtype != tl.bfloat16 or x.dtype.is_floating() or x.dtype.primitive_bitwidth < 32:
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
def _integer_to_odd(x, real: tl.constexpr):
    """An integer as the float `real` of the same width. The low bits of one too large for that fold into one bit."""
    PRECISION: tl.constexpr = real.fp_mantissa_width + 1
    LOW: tl.constexpr = (1 << (real.primitive_bitwidth - PRECISION)) - 1
    folded = ((x | ((x & LOW) + LOW)) | LOW) ^ LOW
    nearest = x.to(real)
    return tl.where(tl.abs(nearest) < 2.0**PRECISION, nearest, folded.to(real))


@triton.jit
def _saturate(x, dtype: tl.constexpr):
    """An f32 or f64 as the integer type `dtype`."""
    if capability() > 0 and x.dtype == tl.float32 and dtype.primitive_bitwidth <= 32:
        # For these types alone, the instruction both saturates and turns NaN into 0.
        y = tl.inline_asm_elementwise(_truncation(dtype), "=r,r", [x], tl.int32, is_pure=True, pack=1).to(dtype)
    elif capability() > 0 and x.dtype == tl.float32:
        number = tl.where(x != x, 0.0, x)
        y = tl.inline_asm_elementwise(_truncation(dtype), "=l,r", [number], tl.int64, is_pure=True, pack=1).to(dtype)
    else:
        low = tl.where(x != x, const(0, dtype), lowest(dtype))
        y = tl.where(x > const(dtype.get_int_min_value(), x.dtype), x.to(dtype), low)
        y = tl.where(x >= const(dtype.get_int_max_value() + 1, x.dtype), highest(dtype), y)
    return y


@triton.constexpr_function
def _truncation(dtype):
    return f"cvt.rzi.{'s' if dtype.is_int_signed() else 'u'}{dtype.primitive_bitwidth}.f32 $0, $1;"
