"""How the CPU holds a value, and the conversions between floats and their bits.

As in Triton's IR, integers have no sign of their own: all are held as signed, and each operation says how it reads
them. bf16 and fp8 are held as their bits. A scalar is an array of one element. No array is changed once it is made.
"""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray

from tgc.runtime.compat.interpreter import TensorHandle
from tgc.runtime.dtypes import FP8, TRITON

Array = NDArray[Any]

_STORAGE: dict[str, np.dtype[Any]] = {
    "int1": np.dtype(bool),
    **{f"int{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(np.uint16),
    **{TRITON[dtype].name: np.dtype(np.uint8) for dtype in FP8},
}
_UNSIGNED: dict[int, np.dtype[Any]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_LARGEST = {TRITON[dtype].name: torch.finfo(dtype).max for dtype in TRITON if dtype.is_floating_point}
_FP8_VALUES = {
    TRITON[dtype].name: np.array(torch.arange(256, device="cpu").byte().view(dtype).float().tolist(), np.float32)
    for dtype in FP8
}


class Value(TensorHandle):  # type: ignore[misc]
    """An array and its element type. It skips the checks that make Triton's own handle slow to build."""

    def __init__(self, data: Array, dtype: tl.dtype) -> None:
        self.data = data
        self.dtype = dtype


def storage(dtype: tl.dtype) -> np.dtype[Any]:
    """The NumPy type that holds a `dtype`. A pointer is a u64."""
    return _STORAGE.get(dtype.name, _UNSIGNED[8])


def unsigned(data: Array) -> Array:
    return data if data.dtype.kind == "b" else data.view(_UNSIGNED[data.itemsize])


def constant(number: float, dtype: tl.dtype) -> Value:
    held = storage(dtype)
    if held.kind == "i":
        half = 1 << (8 * held.itemsize - 1)
        return Value(np.array([(int(number) + half) % (2 * half) - half], held), dtype)
    if held.kind == "u":
        return encode(np.array([number], np.float64), dtype)
    return Value(np.array([number], held), dtype)


def decode(value: Value) -> Array:
    """A float's numbers, as f64 for f64 and as f32 for the rest."""
    data = value.data
    if data.dtype.kind == "f":
        return data.astype(np.float32) if data.itemsize == 2 else data
    if data.itemsize == 2:
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _FP8_VALUES[value.dtype.name][data]


def encode(numbers: Array, dtype: tl.dtype, toward_zero: bool = False) -> Value:
    """Floats, rounded once to the float type `dtype`. fp8 saturates."""
    held = storage(dtype)
    if held.kind == "f" and not toward_zero:
        return Value(numbers.astype(held, copy=False), dtype)
    if dtype.is_bf16() and numbers.dtype == np.float32 and not toward_zero:
        word = numbers.view(np.uint32)
        return Value(np.where(np.isnan(numbers), 0x7FFF, word + (word >> 16 & 1) + 0x7FFF >> 16).astype(held), dtype)
    width, least = dtype.fp_mantissa_width, 1 - dtype.exponent_bias
    sign = 1 << (dtype.primitive_bitwidth - 1)
    size = np.abs(numbers.astype(np.float64))
    if dtype.is_fp8():
        size = np.minimum(size, _LARGEST[dtype.name])
    else:
        # The first power of two past the largest number has the bits of infinity.
        infinity = 2.0 ** (dtype.exponent_bias + 1)
        size = np.where(np.isinf(size), infinity, np.minimum(size, _LARGEST[dtype.name] if toward_zero else infinity))
    exponent = np.frexp(np.maximum(size, 2.0**least))[1] - 1
    steps = (np.trunc if toward_zero else np.rint)(np.ldexp(size, width - exponent))
    bits = (exponent - least) * 2.0**width + steps + np.signbit(numbers) * sign
    return Value(np.where(np.isnan(numbers), sign - 1, bits).astype(_UNSIGNED[held.itemsize]).view(held), dtype)


def convert(value: Value, dtype: tl.dtype, toward_zero: bool = False) -> Value:
    """A float as another type of float. Below f64, NaN comes out with the bits that an NVIDIA GPU gives it."""
    result = encode(decode(value), dtype, toward_zero)
    data = result.data
    if data.dtype.kind == "f" and data.itemsize < 8 and (nan := np.isnan(data)).any():
        bits = np.where(nan, (1 << 8 * data.itemsize - 1) - 1, unsigned(data))
        return Value(bits.astype(_UNSIGNED[data.itemsize]).view(data.dtype), dtype)
    return result
