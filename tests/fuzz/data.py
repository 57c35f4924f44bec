"""The arguments of random programs: mostly small quarters, whose sums are exact, and each type's hard cases."""

import numpy as np

from tests.fuzz import numbers

_HARD = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, 6e-8, 0.1, 2.5, 127.5, -129.0, 448.0, 65504.0, 2.0**31, -1e19, 3e38]


def sample(seed, prim, shape):
    random = np.random.default_rng(seed)
    dtype, style = numbers.dtype_of(prim), random.random()
    if prim == "bool":
        return np.asarray(random.random(shape) < style)
    if dtype.kind == "f":
        values = (
            random.integers(-16, 17, shape) / 4 if style < 0.75 else random.normal(size=shape) * 10 ** (4 * style - 3)
        )
        if 0.55 < style < 0.85:
            values = np.where(random.random(shape) < 0.15, random.choice(_HARD, shape), values)
        with np.errstate(all="ignore"):
            return np.asarray(numbers.rounded(np.asarray(values), prim))
    low, high = numbers.limits(dtype)
    small = random.integers(max(low, -8), 20, shape, dtype)
    if style < 0.6:
        return np.asarray(small)
    if style < 0.8:
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
    ends = np.array([low, high, high - 1, high // 2 + 1, min(high, 2**31), min(high, 2**32 + 1)], dtype)
    return np.where(random.random(shape) < 0.3, random.choice(ends, shape), small)
