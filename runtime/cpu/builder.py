"""Triton's instruction builder for the CPU: where the compiler's would emit an instruction, this one computes it.

It keeps the shape operations of Triton's interpreter, and replaces all its arithmetic and its access to memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from tgc.runtime.compat.compiler import ir
from tgc.runtime.compat.interpreter import InterpreterBuilder, InterpreterOptions
from tgc.runtime.cpu.arithmetic import INSTRUCTIONS
from tgc.runtime.cpu.memory import Memory, StrayAccess
from tgc.runtime.cpu.values import Array, Value, constant, decode, encode, storage

_OPTIONS = InterpreterOptions(sanitize_overflow=False)

_ATOMICS = {
    "ADD": "add",
    "FADD": "fadd",
    "AND": "and",
    "OR": "or",
    "XOR": "xor",
    "MIN": "minsi",
    "MAX": "maxsi",
    "UMIN": "minui",
    "UMAX": "maxui",
}


class _BlockType(NamedTuple):
    scalar: tl.dtype
    shape: list[int]


class Builder(InterpreterBuilder):  # type: ignore[misc]
    """The state of one launch."""

    def __init__(self, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.options = _OPTIONS
        self.grid_dim = grid
        self.memory = Memory()
        self.combined: tuple[Value, ...] = ()
        """What the last call of a reduction's or scan's combining function returned."""

    def get_block_ty(self, scalar: tl.dtype, shape: list[int]) -> _BlockType:
        return _BlockType(scalar, shape)

    def get_null_value(self, dtype: Any) -> Value:
        return Value(np.zeros(1, storage(dtype.scalar)), dtype.scalar)

    def get_all_ones_value(self, dtype: Any) -> Value:
        return constant(-1, dtype.scalar)

    def create_splat(self, block: _BlockType, x: Value) -> Value:
        return Value(np.ndarray(block.shape, x.data.dtype, x.data.copy(), 0, [0] * len(block.shape)), x.dtype)

    def create_unsplat(self, x: Value) -> Value:
        return Value(x.data.reshape(1), x.dtype)

    def create_split(self, x: Value) -> tuple[Value, Value]:
        return Value(np.atleast_1d(x.data[..., 0]), x.dtype), Value(np.atleast_1d(x.data[..., 1]), x.dtype)

    def create_histogram(self, x: Value, bins: int, mask: Value | None) -> Value:
        counted = (x.data >= 0) & (x.data < bins) & (True if mask is None else mask.data)
        return Value(np.bincount(x.data[counted], minlength=bins).astype(np.int32), tl.int32)

    def create_dot(self, a: Value, b: Value, acc: Value, *_: object) -> Value:
        """The product at full precision, whichever the kernel allows.

        BLAS sums in an order that depends on the shapes. In f64 that does not show, so as on a GPU, two kernels get the
        same element from the same row and column.
        """
        if acc.dtype.is_floating():
            return encode(decode(a).astype(np.float64) @ decode(b).astype(np.float64) + decode(acc), acc.dtype)
        # f64 holds any sum of products of i8 that a block can have.
        product = a.data.astype(np.float64) @ b.data.astype(np.float64)
        return Value(product.astype(np.int64).astype(acc.data.dtype) + acc.data, acc.dtype)

    # The calls by which Triton builds the region of a reduction or a scan. See `semantic`.

    def get_insertion_point(self) -> None:
        pass

    def restore_insertion_point(self, _: None) -> None:
        pass

    def create_block_with_parent(self, region: object, _: object) -> object:
        return region

    def create_reduce_ret(self, *results: Value) -> None:
        self.combined = results

    create_scan_ret = create_reduce_ret

    # Memory. The arguments that are ignored are hints for caches, and orderings, which one thread always meets.

    def create_addptr(self, pointer: Value, offset: Value) -> Value:
        step = offset.data.astype(np.int64) * storage(pointer.dtype.element_ty).itemsize
        return Value(pointer.data + step.view(np.uint64), pointer.dtype)

    def create_load(self, pointer: Value, *_: object) -> Value:
        dtype = pointer.dtype.element_ty
        return Value(self.memory.load(pointer.data.reshape(-1), storage(dtype)).reshape(pointer.data.shape), dtype)

    def create_masked_load(self, pointer: Value, mask: Value, other: Value | None, *_: object) -> Value:
        if mask.data.all():
            return self.create_load(pointer)
        dtype = pointer.dtype.element_ty
        live = _spread(mask, pointer)
        result = np.zeros(live.shape, storage(dtype)) if other is None else _spread(other, pointer).copy()
        result[live] = self.memory.load(pointer.data[live], result.dtype)
        return Value(result, dtype)

    def create_store(self, pointer: Value, value: Value, *_: object) -> None:
        self.memory.store(pointer.data.reshape(-1), value.data.reshape(-1))

    def create_masked_store(self, pointer: Value, value: Value, mask: Value, *_: object) -> None:
        live = _spread(mask, pointer)
        self.memory.store(pointer.data[live], _spread(value, pointer)[live])

    def create_atomic_rmw(self, op: Any, pointer: Value, value: Value, mask: Value, *_: object) -> Value:
        live = _spread(mask, pointer)
        operands = _spread(value, pointer)[live]

        def change(old: Array, lanes: Array) -> Array:
            if op == ir.ATOMIC_OP.XCHG:
                return operands[lanes]
            instruction = INSTRUCTIONS[_ATOMICS[op.name]]
            return instruction(self, Value(old, value.dtype), Value(operands[lanes], value.dtype)).data

        found = np.zeros(live.shape, operands.dtype)
        found[live] = self.memory.update(pointer.data[live], operands.dtype, change)
        return Value(found, value.dtype)

    def create_atomic_cas(self, pointer: Value, expected: Value, value: Value, *_: object) -> Value:
        bits = np.dtype(f"u{value.data.itemsize}")
        wanted, new = (_spread(operand, pointer).reshape(-1).view(bits) for operand in (expected, value))
        found = self.memory.update(
            pointer.data.reshape(-1), bits, lambda old, lanes: np.where(old == wanted[lanes], new[lanes], old)
        )
        return Value(found.view(value.data.dtype).reshape(pointer.data.shape), value.dtype)

    def create_descriptor_load(self, descriptor: Any, offsets: list[Value], *_: object) -> Value:
        pointer, mask = _window(descriptor, offsets)
        padding = np.nan if descriptor.padding == ir.PADDING_OPTION.PAD_NAN else 0
        return self.create_masked_load(pointer, mask, constant(padding, pointer.dtype.element_ty))

    def create_descriptor_store(self, descriptor: Any, value: Value, offsets: list[Value]) -> None:
        pointer, mask = _window(descriptor, offsets)
        self.create_masked_store(pointer, value, mask)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, value: Value, offsets: list[Value]) -> None:
        assert kind == ir.DESCRIPTOR_REDUCE_KIND.ADD
        pointer, mask = _window(descriptor, offsets)
        op = ir.ATOMIC_OP.FADD if value.dtype.is_floating() else ir.ATOMIC_OP.ADD
        self.create_atomic_rmw(op, pointer, value, mask)


def _spread(value: Value, pointer: Value) -> Array:
    """The data of `value`, with a lane for each of `pointer`."""
    shape = pointer.data.shape
    return value.data if value.data.shape == shape else np.broadcast_to(value.data, shape)


def _window(descriptor: Any, offsets: list[Value]) -> tuple[Value, Value]:
    """The pointers of a descriptor's block, and the mask of those inside its tensor."""
    start = int(offsets[-1].data.item())
    if start * storage(descriptor.base.dtype.element_ty).itemsize % 16:
        raise StrayAccess(f"a descriptor's last offset must be a multiple of 16 bytes, but is element {start}")
    pointer, mask = descriptor.materialize_pointers(offsets)
    return pointer, Value(mask, tl.int1) if isinstance(mask, np.ndarray) else mask


def _constant_of(dtype: tl.dtype) -> Callable[[Builder, float], Value]:
    return lambda _, number: constant(number, dtype)


for _name, _instruction in INSTRUCTIONS.items():
    setattr(Builder, f"create_{_name}", _instruction)
for _dtype in (tl.int8, tl.int16, tl.int32, tl.int64):
    setattr(Builder, f"get_u{_dtype.name}", _constant_of(_dtype))
    setattr(Builder, f"get_{_dtype.name}", _constant_of(_dtype))
Builder.get_bf16 = _constant_of(tl.bfloat16)
