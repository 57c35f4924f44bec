"""Triton's typing rules over the CPU's builder, with reductions and scans that combine whole arrays at a time.

A combining function is written for scalars. Here its "scalars" hold many lanes each, so a reduction or scan of n
elements calls it log2(n) times. One that branches on its arguments is called lane by lane instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from tgc.runtime.compat.compiler import TritonSemantic
from tgc.runtime.constexpr import plain
from tgc.runtime.cpu.tensors import Tensor, block
from tgc.runtime.cpu.values import Array, Value, constant, decode, unsigned


class Divergent(ValueError):
    """A branch has a condition with more than one lane."""


class _Region:
    """Stands for the operation, the region and the block in which Triton builds one call of a combining function."""

    def __init__(self, arguments: list[Value]) -> None:
        self.arg = arguments.__getitem__

    def get_region(self, _: int) -> "_Region":
        return self


_Fill = Callable[[_Region], None]
_NEVER_PROMOTED = frozenset({"int1", "int32", "int64", "uint32", "uint64", "fp32", "fp64"})
_broadcasts: dict[tuple[str, str], list[tuple[tl.dtype, tuple[int, ...]] | None]] = {}


def _spread(x: tl.tensor, dtype: tl.dtype, shape: tuple[int, ...]) -> tl.tensor:
    return Tensor(Value(np.broadcast_to(x.handle.data, shape), x.handle.dtype), dtype)


class Semantic(TritonSemantic):  # type: ignore[misc]
    """Where it overrides a rule, it only takes a short cut to the same result."""

    tensor = Tensor

    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        self._integers: dict[tuple[int, str], tl.tensor] = {}

    def scalar_constant(self, value: Any, dtype: tl.dtype) -> tl.tensor:
        if type(value) is not int or dtype is None:
            return super().scalar_constant(value, dtype)
        if (key := (value, dtype.name)) not in self._integers:
            self._integers[key] = super().scalar_constant(value, dtype)
        return self._integers[key]

    def binary_op_type_checking_impl(self, left: Any, right: Any, *args: Any, **named: Any) -> Any:
        are_tensors = type(left) is type(right) is tl.tensor
        if are_tensors and left.dtype.name == right.dtype.name and left.dtype.name in _NEVER_PROMOTED:
            return self.broadcast_impl_value(left, right)
        return super().binary_op_type_checking_impl(left, right, *args, **named)

    def broadcast_impl_value(self, left: tl.tensor, right: tl.tensor) -> Any:
        """Triton decides once for each pair of types."""
        key = left.type.name, right.type.name
        if key not in _broadcasts:
            results = super().broadcast_impl_value(left, right)
            pairs = zip(results, (left, right), strict=True)
            _broadcasts[key] = [None if new is old else (new.type, new.handle.data.shape) for new, old in pairs]
            return results
        one, other = _broadcasts[key]
        return _spread(left, *one) if one else left, _spread(right, *other) if other else right

    def expand_dims(self, x: tl.tensor, axis: int) -> Any:
        if not x.type.is_block():
            return super().expand_dims(x, axis)
        data = x.handle.data
        shape = (*data.shape[:axis], 1, *data.shape[axis:])
        return Tensor(Value(data.reshape(shape), x.handle.dtype), block(x.dtype, shape))

    def numbers(self, value: Any) -> Array:
        """The numbers that a tensor or a constant holds."""
        if not isinstance(value, tl.tensor):
            return np.array([plain(value)])
        handle = value.handle
        if value.dtype.is_floating():
            return decode(handle)
        return unsigned(handle.data) if value.dtype.is_int_unsigned() else np.asarray(handle.data)

    def scalar_argument(self, number: float, dtype: tl.dtype) -> tl.tensor:
        return self.tensor(constant(number, dtype.to_ir(self.builder)), dtype)

    def _hint(self, x: tl.tensor, _: Sequence[int]) -> tl.tensor:
        return x

    multiple_of = max_contiguous = max_constancy = _hint

    def reduction(self, inputs: Sequence[tl.tensor], axis: int | None, fill: _Fill) -> tuple[tl.tensor, ...]:
        rows = [x.handle.data.reshape(-1) if axis is None else np.moveaxis(x.handle.data, axis, 0) for x in inputs]
        while len(rows[0]) > 1:
            rows = self._combine(inputs, fill, [row[0::2] for row in rows], [row[1::2] for row in rows])
        shape = list(rows[0].shape[1:])
        return tuple(
            self.wrap_tensor(Value(row[0] if shape else row, x.handle.dtype), x.dtype, shape)
            for x, row in zip(inputs, rows, strict=True)
        )

    def associative_scan(
        self, inputs: Sequence[tl.tensor], axis: int, fill: _Fill, reverse: bool
    ) -> tuple[tl.tensor, ...]:
        order = slice(None, None, -1 if reverse else 1)
        rows = [np.moveaxis(x.handle.data, axis, 0)[order] for x in inputs]
        reach = 1
        while reach < len(rows[0]):
            ends = self._combine(inputs, fill, [row[:-reach] for row in rows], [row[reach:] for row in rows])
            rows = [np.concatenate([row[:reach], end]) for row, end in zip(rows, ends, strict=True)]
            reach *= 2
        return tuple(
            tl.tensor(Value(np.moveaxis(row[order], 0, axis), x.handle.dtype), x.type)
            for x, row in zip(inputs, rows, strict=True)
        )

    def _combine(self, inputs: Sequence[tl.tensor], fill: _Fill, left: list[Array], right: list[Array]) -> list[Array]:
        shape = left[0].shape
        dtypes = [x.handle.dtype for x in inputs] * 2

        def call(arrays: list[Array]) -> list[Array]:
            fill(_Region([Value(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]))
            return [result.data for result in self.builder.combined]

        try:
            return [lanes if lanes.shape == shape else np.broadcast_to(lanes, shape) for lanes in call(left + right)]
        except Divergent:
            flat = [array.reshape(-1, 1) for array in left + right]
            results = [call([array[lane] for array in flat]) for lane in range(left[0].size)]
            return [np.concatenate(lanes).reshape(shape) for lanes in zip(*results, strict=True)]
