"""Number formats. A register is an array of `uint64` with an entry for each thread, whatever its type.

`decode` ignores the bits above a type's width, and `encode` leaves them zero.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from tests.ptx.errors import Unsupported

Bits = np.uint64


class Float(NamedTuple):
    digits: int
    least_exponent: int
    """That of the smallest normal number, as `frexp` counts."""


FLOATS = {
    "e4m3": Float(4, -5),
    "e5m2": Float(3, -13),
    "f16": Float(11, -13),
    "bf16": Float(8, -125),
    "f32": Float(24, -125),
    "f64": Float(53, -1021),
}
ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
TF32_BITS = Bits(0xFFFFE000)
_BYTE_FLOATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


@cache
def width(name):
    if name.endswith("x2"):
        return 2 * width(name.removesuffix("x2"))
    return {"pred": 1, "e4m3": 8, "e5m2": 8}.get(name) or int(re.sub(r"\D", "", name))


@cache
def ones(count):
    return Bits(2**count - 1)


def decode(bits, name):
    """The numbers that `bits` hold: as `float64`, as `int64` if they are signed, or else as `uint64`."""
    if name[0] in "ubp" and name != "bf16":
        return bits & ones(width(name))
    if name[0] == "s":
        spare = 64 - width(name)
        return (bits << Bits(spare)).view(np.int64) >> spare
    match name:
        case "f64":
            return bits.view(np.float64)
        case "f32":
            return bits.astype(np.uint32).view(np.float32).astype(np.float64)
        case "tf32":
            return decode(bits & TF32_BITS, "f32")
        case "bf16":
            return decode(bits << Bits(16), "f32")
        case "f16":
            return bits.astype(np.uint16).view(np.float16).astype(np.float64)
        case "e4m3" | "e5m2":
            return _byte_values(name)[bits.astype(np.uint8)]
    raise Unsupported(f"the type {name}")


def encode(values, name, rounding="rn"):
    """Integers wrap, and floats of one byte saturate. A NaN becomes the GPU's own, which has every other bit set."""
    if name not in FLOATS:
        return values.astype(Bits) & ones(width(name))
    if rounding != "rn" or name not in ("f32", "f64"):
        digits, least_exponent = FLOATS[name]
        last_place = np.maximum(np.frexp(values)[1], least_exponent) - digits
        values = np.ldexp(ROUNDINGS[rounding](np.ldexp(values, -last_place)), last_place)
    match name:
        case "f64":
            return values.astype(np.float64).view(Bits)
        case "f32" | "bf16":
            bits = values.astype(np.float32).view(np.uint32) >> (32 - width(name))
        case "f16":
            bits = values.astype(np.float64).astype(np.float16).view(np.uint16)
        case _:
            largest = torch.finfo(_BYTE_FLOATS[name]).max
            clipped = torch.from_numpy(np.clip(values.astype(np.float64), -largest, largest))
            bits = clipped.to(_BYTE_FLOATS[name]).view(torch.uint8).numpy()
    return np.where(np.isnan(values), ones(width(name) - 1), bits.astype(Bits))


def flushed(values, name):
    """With each subnormal number replaced by a zero of its sign."""
    return np.where(abs(values) < 2.0 ** (FLOATS[name].least_exponent - 1), values * 0, values)


def split(bits, count, size):
    """The `count` lowest fields of `size` bits, the least significant first."""
    return [bits >> Bits(at * size) & ones(size) for at in range(count)]


def join(fields, size):
    return np.bitwise_or.reduce([(field & ones(size)) << Bits(at * size) for at, field in enumerate(fields)])


@cache
def _byte_values(name):
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(_BYTE_FLOATS[name]).double().numpy()
