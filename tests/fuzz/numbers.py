"""The language's numbers in NumPy.

A `Span` holds, for each element, the least and the greatest result that the language allows. The two are the same bits
wherever it defines the result. They part where a sum may be reassociated, a function is approximate, or a GPU may fuse
a product. The span of a whole type stands for any value, NaN too. Floats of every type are held in f64.
"""

import itertools
import math
from functools import reduce
from typing import NamedTuple

import numpy as np

FORMATS = {  # Bits of precision, the exponent of the least normal number, and the largest number.
    "f8e4m3": (4, -6, 448.0),
    "f8e5m2": (3, -14, 57344.0),
    "f16": (11, -14, 65504.0),
    "bf16": (8, -126, 2.0**128 - 2.0**120),
    "f32": (24, -126, 2.0**128 - 2.0**104),
    "f64": (53, -1022, np.finfo(np.float64).max),
}


def dtype_of(prim):
    if prim in FORMATS:
        return np.dtype(np.float64)
    return np.dtype({"bool": "?", "usize": "i8"}.get(prim) or f"{prim[0]}{int(prim[1:]) // 8}")


def limits(dtype):
    if dtype.kind in "fb":
        return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def same(a, b):
    if a.dtype.kind != "f":
        return a == b
    return (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)


def least(a, b):
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


def greatest(a, b):
    return np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.maximum(a, b)))


class Span(NamedTuple):
    lo: np.ndarray
    hi: np.ndarray

    @property
    def exact(self):
        return same(self.lo, self.hi)

    @property
    def unknown(self):
        low, high = limits(self.lo.dtype)
        return (self.lo == low) & (self.hi == high)

    def map(self, function):
        return exactly(function(self.lo)) if self.lo is self.hi else Span(function(self.lo), function(self.hi))

    def forgetting(self, where):
        if not where.any():
            return self
        return Span(
            *(np.where(where, x.dtype.type(end), x) for x, end in zip(self, limits(self.lo.dtype), strict=True))
        )

    def admits(self, x):
        return np.where(self.exact, same(self.lo, x), (self.lo <= x) & (x <= self.hi) | self.unknown)


def exactly(x):
    return Span(x, x)


def select(condition, then, otherwise):
    if condition.lo is condition.hi and then.lo is then.hi and otherwise.lo is otherwise.hi:
        return exactly(np.where(condition.lo, then.lo, otherwise.lo))
    return Span(*(np.where(condition.lo, *ends) for ends in zip(then, otherwise, strict=True))).forgetting(
        ~condition.exact
    )


def rounded(x, prim):
    """To the nearest number of a float type, ties to even. `x` may be a long double."""
    if prim == "f64":
        return x.astype(np.float64)
    bits, lowest, top = FORMATS[prim]
    step = np.maximum(np.frexp(x)[1] - 1, lowest) - bits + 1
    x = np.ldexp(np.rint(np.ldexp(x, -step)), step).astype(np.float64)
    return np.where(np.abs(x) > top, np.copysign(top if prim.startswith("f8") else np.inf, x), x)


def convert(x, prim):
    """`as`."""
    dtype = dtype_of(prim)
    if prim in FORMATS:
        return rounded(x if x.dtype.kind == "f" else x.astype(np.longdouble), prim)
    if x.dtype.kind == "f" and prim != "bool":
        return np.clip(np.nan_to_num(x.astype(np.longdouble)), *map(np.longdouble, limits(dtype))).astype(dtype)
    return x.astype(dtype)


def cast(value, prim):
    monotonic = prim in FORMATS or (value.lo.dtype.kind == "f" and prim != "bool")
    return _corners(lambda x: convert(x, prim), [value], monotonic)


def bitcast(value, source, target):
    """Between types of one width, of which neither is fp8."""

    def reinterpret(x):
        if source in FORMATS:
            x = (x.astype("f4").view("u4") >> 16).astype("u2") if source == "bf16" else x.astype(f"float{source[1:]}")
        if target == "bf16":
            return (x.view("u2").astype("u4") << 16).view("f4").astype(np.float64)
        return x.view(f"float{target[1:]}").astype(np.float64) if target in FORMATS else x.view(dtype_of(target))

    # Which NaN an operation gives is open.
    return _corners(reinterpret, [value], False).forgetting(value.lo != value.lo)


def _corners(function, args, monotonic):
    """`function` over all that `args` may be."""
    if all(arg.lo is arg.hi for arg in args):
        return exactly(function(*(arg.lo for arg in args)))
    vague = reduce(np.logical_or, (~arg.exact for arg in args))
    if not monotonic:
        return exactly(function(*(arg.lo for arg in args))).forgetting(vague)
    results = [function(*corner) for corner in itertools.product(*args)]
    span = Span(reduce(least, results), reduce(greatest, results))
    return span.forgetting(reduce(np.logical_or, (arg.unknown for arg in args), vague & (span.lo != span.lo)))


def _widened(span, error):
    error = np.where(np.isfinite(error), error, 0)
    return Span(np.where(error > 0, span.lo - error, span.lo), np.where(error > 0, span.hi + error, span.hi))


def _size(span):
    return np.maximum(*(np.where(np.isfinite(end), np.abs(end), 0) for end in span))


def _quotient(a, b):
    b = np.where(b == 0, b.dtype.type(1), b)
    return (a - np.fmod(a, b)) // b


def _cdiv(a, b):
    return _quotient(a, b) + ((np.fmod(a, b) != 0) & ((a < 0) == (b < 0))).astype(a.dtype)


def _rand(seed, offset):
    """Philox 4x32-10."""
    seed, offset = np.broadcast_arrays(seed.astype(np.uint64), offset.astype(np.uint64))
    word = 0xFFFFFFFF
    key, counter = [seed & word, seed >> 32], [offset & word, offset >> 32, offset * 0, offset * 0]
    for _ in range(10):
        low, high = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [high >> 32 ^ counter[1] ^ key[0], high & word, low >> 32 ^ counter[3] ^ key[1], low & word]
        key = [key[0] + 0x9E3779B9 & word, key[1] + 0xBB67AE85 & word]
    return (counter[0] >> 8) / 2.0**24


def _fast_rand(*args):
    def splitmix(x):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x = (x ^ x >> shift) * factor
        return x

    seed, row, column = np.broadcast_arrays(*(arg.astype(np.uint64) for arg in args))
    key, word = splitmix(splitmix(seed) + row * 0x9E3779B97F4A7C15), 0xFFFFFFFF
    product = (key + column * 0x9E3779B9 & word) * ((key >> 32) + column * 0x6A09E667 & word)
    return (((product ^ product >> 32) * 0x85EBCA6B & word) >> 9) / 2.0**23


ORDERED = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "min": least, "max": greatest}
_SHARED = {
    "+": np.add,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": np.multiply,
    "%": np.fmod,
    "abs": np.abs,
}
_EXACT = {
    **ORDERED,
    "==": np.equal,
    "!=": np.not_equal,
    "is_nan": np.isnan,
    "rand": _rand,
    "fast_rand": _fast_rand,
    "!": np.invert,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "floor": np.floor,
    "ceil": np.ceil,
    "<<": lambda a, b: a << b.astype(a.dtype),
    ">>": lambda a, b: a >> b.astype(a.dtype),
    "round": np.rint,
    "clamp": lambda x, lo, hi: least(greatest(x, lo), hi),
}
APPROXIMATE = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    # With a scalar exponent of 0.5, NumPy takes a square root, which differs at minus infinity.
    "powf": lambda a, b: np.power(*map(np.array, np.broadcast_arrays(a, b))),
}
_FLOAT = {**_SHARED, **APPROXIMATE, "/": np.divide, "sqrt": np.sqrt, "fma": lambda a, b, c: a.astype("g") * b + c}
_INTEGER = {**_SHARED, "/": _quotient, "cdiv": _cdiv}


def apply(op, args, prim, gpu):
    """An element-wise operation on operands of the type `prim`."""
    if op in _EXACT:
        return _corners(_EXACT[op], args, op in (*ORDERED, "clamp", "floor", "ceil", "round"))
    if prim not in FORMATS:
        return _corners(_INTEGER[op], args, False)
    result = _corners(_FLOAT[op], args, op not in ("%", "sin", "cos", "powf"))
    last = args[-1]
    if op in ("/", "abs", "rsqrt"):
        result = result.forgetting(np.signbit(last.lo) & ~np.signbit(last.hi))
    inner = "f64" if prim == "f64" else "f32"
    bits, lowest, top = FORMATS[inner]
    if op == "fma":
        result = _widened(result, 2.0**-62 * (_size(result) + _size(last)))
    elif op in APPROXIMATE or (gpu and inner == "f32" and op in ("/", "sqrt")):
        ulps = 256 if gpu and op in ("exp", "sigmoid") else 16 if op in APPROXIMATE else 4
        floor = 2.0**-21 if gpu and inner == "f32" and op in ("log", "log2", "sin", "cos") else 2.0 ** (lowest + 2)
        result = _widened(result, ulps * 2.0**-bits * _size(result) + floor)
        if gpu:
            result = result.forgetting(reduce(np.logical_or, (_may_be_flushed(arg, lowest) for arg in args)))
    stored = result.map(lambda x: rounded(x if prim == inner else rounded(x, inner), prim))
    if gpu and op == "*" and prim == inner:
        # A product that is fused with a sum is not rounded.
        short = reduce(np.logical_and, (arg.exact & same(arg.lo, rounded(arg.lo, "f32")) for arg in args))
        error = np.where(short & same(stored.lo, result.lo), 0, 2.0 ** (2 - bits) * _size(result))
        overflows = (np.abs(result.lo) > top) | (np.abs(result.hi) > top)
        return _widened(stored, error).forgetting(overflows & np.isfinite(args[0].lo) & np.isfinite(last.lo))
    return stored


def _may_be_flushed(span, lowest):
    return np.logical_or(*((end != 0) & (np.abs(end) < 2.0**lowest) for end in span))


ROUGH = 4
"""Where `terms` counts those that are no whole number of sixty-fourths."""


def terms(value):
    """What a sum in any order must know of its terms, along a new last dimension. These add up exactly, or nearly."""
    if value.lo.dtype.kind != "f":
        return np.stack(np.broadcast_arrays(value.lo.astype(np.uint64), ~value.exact), -1)
    lo, hi = np.broadcast_arrays(*value)
    vague = ~value.exact & ~(np.isfinite(lo) & np.isfinite(hi))
    rough = ~((lo == hi) & (np.rint(lo * 64) == lo * 64))
    return np.stack([lo, hi, _size(value), np.ones_like(lo), rough, vague], -1, dtype=np.longdouble)


def total(sums, prim, bits=None):
    """The span of a sum, from the sum of its `terms`. With few enough sixty-fourths, no order rounds."""
    if prim not in FORMATS:
        return exactly(sums[..., 0].astype(dtype_of(prim))).forgetting(sums[..., 1] != 0)
    lo, hi, mass, count, rough, vague = np.moveaxis(sums, -1, 0)
    precision, lowest, top = FORMATS[prim]
    bits = bits or precision
    error = (count + 1) * (2.0 ** (1 - bits) * mass + 2.0 ** (lowest + 1 - precision))
    span = _widened(Span(lo, hi), np.where((rough == 0) & (mass < 2.0 ** (bits - 7)), 0, error))
    lo, hi = span.map(lambda x: rounded(x, prim))
    return Span(np.where(lo == 0, -0.0, lo), np.where(hi == 0, 0.0, hi)).forgetting((vague != 0) | (mass > top / 2))
