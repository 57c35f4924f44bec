"""The shapes of blocks of any rank."""

import triton
import triton.language as tl


@triton.jit
def lanes_along(SIZE: tl.constexpr, axis: tl.constexpr, RANK: tl.constexpr):
    """`0..SIZE`, with a size of 1 in each other dimension."""
    lanes = tl.arange(0, SIZE)
    for other in tl.static_range(RANK):
        if other != axis:
            lanes = tl.expand_dims(lanes, other)
    return lanes


@triton.constexpr_function
def log2(size):
    return size.bit_length() - 1


@triton.constexpr_function
def stride_of(shape, axis):
    stride = 1
    for size in list(shape)[axis + 1 :]:
        stride *= int(size)
    return stride


@triton.constexpr_function
def with_size(shape, axis, size):
    return [size if at == axis else own for at, own in enumerate(shape)]
