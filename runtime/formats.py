"""Numbers in Triton's element types. It needs no torch, so that a process which only compiles starts quickly."""

import math
import sys
from fractions import Fraction
from typing import Any, NamedTuple

import triton.language as tl


class Float(NamedTuple):
    precision: int
    """In bits."""
    least: int
    """The exponent of the least subnormal."""
    largest: float
    saturates: bool = False


FLOATS = {
    tl.float8e4nv: Float(4, -9, 448.0, saturates=True),
    tl.float8e5: Float(3, -16, 57344.0, saturates=True),
    tl.float16: Float(11, -24, 65504.0),
    tl.bfloat16: Float(8, -133, 2.0**128 - 2.0**120),
    tl.float32: Float(24, -149, 2.0**128 - 2.0**104),
    tl.float64: Float(53, -1074, sys.float_info.max),
}


class Rounded(float):
    """The f64 nearest to `exact`, which it keeps so that `nearest` does not round twice."""

    exact: Fraction


def limits(dtype: tl.dtype) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype in FLOATS:
        return -FLOATS[dtype].largest, FLOATS[dtype].largest
    return (False, True) if dtype.is_bool() else (dtype.get_int_min_value(), dtype.get_int_max_value())


def cast(value: Any, dtype: tl.dtype) -> Any:
    """`value as dtype`."""
    if dtype in FLOATS:
        return nearest(value, FLOATS[dtype])
    if dtype.is_bool():
        return value != 0
    low, high = limits(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(low, min(value, high)))
    return (value - low) % (high - low + 1) + low


def nearest(value: Any, form: Float) -> float:
    """Ties go to even."""
    precision, least, largest, saturates = form
    beyond = largest if saturates else math.inf
    if value == 0 or value != value:
        return float(value)
    size = abs(value)
    if size >= 2 * largest:
        return beyond if value > 0 else -beyond
    if precision == sys.float_info.mant_dig:
        return float(value)
    step = max(math.frexp(size)[1] - precision, least)
    if isinstance(value, Rounded) or size > 2**53:
        steps = round(abs(Fraction(getattr(value, "exact", value))) / Fraction(2) ** step)
    else:
        steps = round(math.ldexp(size, -step))
    size = math.ldexp(steps, step)
    return math.copysign(size if size <= largest else beyond, value)


def bits(number: float, dtype: tl.dtype) -> int:
    """The signed integer with the bits of `number`, which is a value of the float type `dtype`."""
    precision, least, largest, _ = FLOATS[dtype]
    sign = -(2 ** (dtype.primitive_bitwidth - 1))
    if math.isnan(number):
        return 0x7F if dtype.is_fp8() else bits(math.inf, dtype) + (1 << (precision - 2))
    size = min(abs(number), largest)
    step = max(math.frexp(size)[1] - precision, least) if size else least
    magnitude = ((step - least) << (precision - 1)) + int(math.ldexp(size, -step)) + math.isinf(number)
    return magnitude + (sign if math.copysign(1, number) < 0 else 0)
