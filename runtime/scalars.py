"""tg's arithmetic on the host, on Python numbers, with torch dtypes for types.

Results have the device's bits wherever IEEE 754 defines them. No function raises a Python maths error. Those that take
no type compute in f64 or on unbounded integers, and the caller applies `fit`. Integers may be `torch.SymInt`s.

The functions for tg's builtins carry the builtins' names, so `abs`, `min`, `max` and `round` here are not Python's.
A builtin with no function here is the one of that name in libdevice, as kernels run it on the CPU.
"""

import builtins
import math
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any, TypeVar

import torch

from tgc.runtime import formats
from tgc.runtime.dtypes import TRITON
from tgc.runtime.errors import LaunchError

N = TypeVar("N", int, float)

_INTEGERS = {dtype: formats.limits(own) for dtype, own in TRITON.items() if own.is_int() and not own.is_bool()}
_FLOATS = {dtype: formats.FLOATS[own] for dtype, own in TRITON.items() if own in formats.FLOATS}
_F32 = struct.Struct("f")
_WORD = 2**32 - 1


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):  # Each `from` import asks for `__path__`, and must load no NumPy.
        raise AttributeError(name)
    import numpy as np

    from tgc.runtime.cpu.arithmetic import LIBDEVICE

    if name not in LIBDEVICE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return np.errstate(all="ignore")(lambda *operands: LIBDEVICE[name](*map(np.float64, operands)).item())


def fit(value: Any, dtype: torch.dtype) -> Any:
    """`value` as a number of type `dtype`: an integer wraps, and a float rounds to nearest even (fp8 saturates)."""
    if dtype is torch.float32 and type(value) is float and -3e38 < value < 3e38:  # Host code asks at each call.
        return _F32.unpack(_F32.pack(value))[0]
    if dtype in _FLOATS:
        return formats.nearest(int(value) if isinstance(value, torch.SymInt) else value, _FLOATS[dtype])
    if dtype is torch.bool:
        return value != 0
    low, high = _INTEGERS[dtype]
    if dtype is torch.int64 and isinstance(value, torch.SymInt):
        return value
    return (value - low) % (high - low + 1) + low


def cast(value: Any, dtype: torch.dtype) -> Any:
    """`value as dtype`."""
    return formats.cast(value, TRITON[dtype]) if isinstance(value, float) else fit(value, dtype)


def bitcast(value: float, source: torch.dtype, target: torch.dtype) -> Any:
    """The number of type `target` that has the bits of `value`, which has type `source`."""
    return torch.tensor([value], dtype=source, device="cpu").view(target).item()


@cache
def lowest(dtype: torch.dtype) -> Any:
    """`T::MIN`: the least finite value."""
    return formats.limits(TRITON[dtype])[0]


@cache
def highest(dtype: torch.dtype) -> Any:
    """`T::MAX`: the greatest finite value."""
    return formats.limits(TRITON[dtype])[1]


def divide(a: N, b: N, where: str) -> N:
    """`a / b`. Integers truncate."""
    if isinstance(a, float) or isinstance(b, float):
        return a / b if b != 0 else a * math.copysign(math.inf, b)  # type: ignore[return-value]
    if b == 0:
        raise LaunchError(f"{where}: division by zero")
    return a // b if bool(a < 0) == bool(b < 0) else -(-a // b)


def remainder(a: N, b: N, where: str) -> N:
    """`a % b`, which has the sign of `a`."""
    if isinstance(a, float) or isinstance(b, float):
        return math.nan if b == 0 or math.isinf(a) else math.fmod(a, b)  # type: ignore[return-value]
    if b == 0:
        raise LaunchError(f"{where}: division by zero")
    return a % b if bool(a < 0) == bool(b < 0) else -(-a % b)


def cdiv(a: int, b: int, where: str) -> int:
    if b == 0:
        raise LaunchError(f"{where}: division by zero")
    return (a + b - 1) // b if b > 0 else (a + b + 1) // b


def shift_left(a: int, b: int, dtype: torch.dtype, where: str) -> int:
    shifted: int = fit(a * _power_of_two(b, dtype, where), dtype)
    return shifted


def shift_right(a: int, b: int, dtype: torch.dtype, where: str) -> int:
    return a // _power_of_two(b, dtype, where)


def _power_of_two(amount: int, dtype: torch.dtype, where: str) -> int:
    bits = 8 * dtype.itemsize
    if not 0 <= amount < bits:
        raise LaunchError(f"{where}: shift by {amount} is out of range 0..{bits}")
    return 1 << int(amount)


def min(a: N, b: N) -> N:
    if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):
        return torch.sym_min(a, b)
    return a if a < b or a != a or (a == b and math.copysign(1, a) < 0) else b


def max(a: N, b: N) -> N:
    if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):
        return torch.sym_max(a, b)
    return a if a > b or a != a or (a == b and math.copysign(1, a) > 0) else b


def clamp(x: N, lo: N, hi: N) -> N:
    return min(max(x, lo), hi)


def abs(x: N) -> N:
    return builtins.abs(x)


def _total(function: Callable[[float], float], pole: float | None = None) -> Callable[[float], float]:
    """`function`, giving infinity on overflow, minus infinity at `pole`, and NaN elsewhere outside its domain."""

    def total(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.inf
        except ValueError:
            return -math.inf if x == pole else math.nan

    return total


def _whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


exp = _total(math.exp)
exp2 = _total(math.exp2)
expm1 = _total(math.expm1)
log = _total(math.log, pole=0)
log2 = _total(math.log2, pole=0)
log1p = _total(math.log1p, pole=-1)
sqrt = _total(math.sqrt)
sin = _total(math.sin)
cos = _total(math.cos)
tanh = tanh_approx = math.tanh
erf = math.erf
floor = _whole(math.floor)
ceil = _whole(math.ceil)
round = _whole(builtins.round)
is_nan = math.isnan


def rsqrt(x: float) -> float:
    return 1 / sqrt(x) if x != 0 else math.copysign(math.inf, x)


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


def powf(x: float, y: float) -> float:
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):
        if x < 0 and y % 1 != 0:
            return math.nan
        return math.copysign(math.inf, x) if y % 2 == 1 else math.inf


def fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return a * b + c
    try:
        result = formats.Rounded(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    result.exact = exact
    return result


def rand(seed: int, offset: int) -> float:
    """The top 24 bits of the first word of Philox 4x32-10, with `seed` as its key and `offset` as its counter."""
    k0, k1 = int(seed) & _WORD, int(seed) >> 32 & _WORD
    c0, c1, c2, c3 = int(offset) & _WORD, int(offset) >> 32 & _WORD, 0, 0
    for _ in range(10):
        p0, p2 = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = p2 >> 32 ^ c1 ^ k0, p2 & _WORD, p0 >> 32 ^ c3 ^ k1, p0 & _WORD
        k0, k1 = k0 + 0x9E3779B9 & _WORD, k1 + 0xBB67AE85 & _WORD
    return (c0 >> 8) / 2**24


def fast_rand(seed: int, row: int, column: int) -> float:
    """SplitMix64 gives each row two words. Both advance with the column, and their product is folded and mixed."""
    key = _scrambled(_scrambled(int(seed)) + int(row) * 0x9E3779B97F4A7C15)
    product = (key + int(column) * 0x9E3779B9 & _WORD) * ((key >> 32) + int(column) * 0x6A09E667 & _WORD)
    return (((product ^ product >> 32) * 0x85EBCA6B & _WORD) >> 9) / 2**23


def _scrambled(x: int) -> int:
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31
