"""What kernels know while they compile: typed constants, rules on types, and the target.

The functions marked `@builtin` are plain Python that Triton's front end calls with its `_semantic`. Triton's cache does
not see their source, so they must stay small and their meaning fixed.
"""

import math

import triton
import triton.language as tl

from tgc.runtime import formats
from tgc.runtime.compat.compiler import builtin, get_int_dtype
from tgc.runtime.constexpr import plain


@builtin
def const(value, dtype, _semantic=None):
    """The scalar of type `dtype` that is nearest to the Python number `value`."""
    dtype = plain(dtype)
    number = formats.cast(plain(value), dtype)
    if number == 0 and math.copysign(1, number) > 0:
        return tl.tensor(_semantic.builder.get_null_value(dtype.to_ir(_semantic.builder)), dtype)
    # Triton drops the sign of a zero, has no fp8 literals, and writes those of bf16 with only six decimals.
    if number == 0 or dtype.is_fp8() or dtype.is_bf16():
        integer = get_int_dtype(dtype.primitive_bitwidth, signed=True)
        return _semantic.bitcast(_semantic.scalar_constant(formats.bits(number, dtype), integer), dtype)
    return _semantic.scalar_constant(number, dtype)


@builtin
def like(block, scalar, _semantic=None):
    """`scalar`, in the shape of `block`, and in Gluon in its layout too."""
    return _semantic.broadcast_impl_value(block, scalar)[1]


@builtin
def lowest(dtype, _semantic=None):
    """`T::MIN`, as a scalar."""
    return const(formats.limits(plain(dtype))[0], dtype, _semantic=_semantic)


@builtin
def highest(dtype, _semantic=None):
    """`T::MAX`, as a scalar."""
    return const(formats.limits(plain(dtype))[1], dtype, _semantic=_semantic)


@builtin
def typed(*operands, _semantic=None):
    """The operands as tensors. A Python number takes the type of the first one that is a tensor already."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, tl.tensor)), None)
    return tuple(
        _semantic.to_tensor(operand)
        if dtype is None or isinstance(operand, tl.tensor)
        else const(operand, dtype, _semantic=_semantic)
        for operand in operands
    )


@builtin
def nonzero(divisor, _semantic=None):
    """`divisor`, with another number where it is an integer zero.

    Masked lanes divide too, and LLVM concludes from a division that the divisor is not zero: it would drop the test in
    `if d != 0 { x / d } else { y }`. The stand-in is a power of two, so Triton keeps what it knows of alignment.
    """
    if not isinstance(divisor, tl.tensor):
        return tl.constexpr(plain(divisor) or 1)
    if not divisor.dtype.is_int():
        return divisor
    zero, stand_in = (const(number, divisor.dtype, _semantic=_semantic) for number in (0, 64))
    return _semantic.where(_semantic.equal(divisor, zero), stand_in, divisor)


@builtin
def capability(_semantic=None):
    """The compute capability that the kernel is compiled for, such as 90, or 0 if that is not an NVIDIA GPU."""
    options = _semantic.builder.options
    return tl.constexpr(int(options.arch.removeprefix("sm")) if options.backend_name == "cuda" else 0)


@builtin
def is_amd(_semantic=None):
    return tl.constexpr(_semantic.builder.options.backend_name == "hip")


@builtin
def is_emulated(x, _semantic=None):
    """Whether `x` is f8e4m3, and the GPU has no instructions for that."""
    return tl.constexpr(x.dtype == tl.float8e4nv and 0 < plain(capability(_semantic=_semantic)) < 89)


@builtin
def offered(precision, _semantic=None):
    """`precision` if the target's `dot` has it, or else exact f32."""
    known = (None, *_semantic.builder.options.allowed_dot_input_precisions)
    return tl.constexpr(plain(precision) if plain(precision) in known else "ieee")


@builtin
def saturates_sums(rows, columns, _semantic=None):
    """Whether a product of i8 tiles may run as `mma.sync`, whose sums stop at the ends of i32.

    Those of `wgmma` wrap.
    """
    gpu = plain(capability(_semantic=_semantic))
    by_groups = gpu == 90 and plain(rows) >= 64 and plain(columns) >= 16 and _semantic.builder.options.num_warps >= 4
    return tl.constexpr(gpu > 0 and not by_groups)


@triton.constexpr_function
def acc_type(dtype):
    """`T::Acc`."""
    if dtype.primitive_bitwidth >= 32:
        return dtype
    return tl.float32 if dtype.is_floating() else tl.int32


@triton.constexpr_function
def promote(left, right):
    """`Promote<A, B>`."""
    order = [tl.int8, tl.float16, tl.bfloat16, tl.float32, tl.float64]
    left = tl.float16 if left.is_fp8() else left
    right = tl.float16 if right.is_fp8() else right
    return left if order.index(left) >= order.index(right) else right


@triton.constexpr_function
def max_identity(dtype):
    """The Python number that is the largest of no values."""
    return -math.inf if dtype.is_floating() else dtype.get_int_min_value()


@triton.constexpr_function
def min_identity(dtype):
    """The Python number that is the smallest of no values."""
    return math.inf if dtype.is_floating() else dtype.get_int_max_value()
