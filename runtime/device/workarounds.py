"""Forms that compute nothing new, but keep a value from a fault of Triton or LLVM.

Each has a case in `tests/kernels/test_workarounds.py`, which shows when it can go.
"""

import triton
import triton.language as tl

from tgc.runtime.compat.compiler import builtin
from tgc.runtime.constexpr import plain
from tgc.runtime.device.constants import capability, const, is_amd

_MISJUDGES_SUMS = tl.constexpr(triton.__version__.startswith("3.6."))
_SPREADS_ROWS = triton.__version__.startswith("3.6.")


@triton.jit
def hide_read_from_reduction(x):
    """`x`, in a form that Triton does not see as a plain read. LLVM removes the two negations.

    Triton's pass OptimizeThreadLocality moves the reduction of a read out of its loop, even where the loop also reads
    the running result, as a scan with a carry does. It then crashes, or gives wrong numbers. Another pass takes
    a sum of products for a tf32 `dot`, which counts terms twice if there are fewer than 8.
    """
    if x.dtype.is_fp32() or x.dtype.is_fp64():
        x = x * -1.0 * -1.0
    return x


@triton.jit
def stop_layout_search(x):
    """`x`, behind a reduction over one element, which Triton's search for layouts does not follow.

    That search never ends where a loop carries a tile through a transposition.
    """
    if not x.dtype.is_ptr():
        x = tl.reduce(tl.expand_dims(x, len(x.shape)), len(x.shape), _earlier)
    elif capability() > 0 or is_amd():
        x = stop_layout_search(x.to(tl.int64)).to(x.dtype)
    return x


@triton.jit
def _earlier(a, b):
    return a


@triton.jit
def hide_reads_from_dot(operand):
    """An operand of `dot`, cut off from the reads behind it. Triton crashes on an f64 one that a narrow read led to."""
    if capability() > 0 and operand.dtype.is_fp64():
        operand = tl.inline_asm_elementwise("mov.b64 $0, $1;", "=d,d", [operand], tl.float64, is_pure=False, pack=1)
    return operand


@triton.jit
def hide_dead_code(condition, NUMBER: tl.constexpr):
    """`condition`, in a form that only LLVM sees through, at no cost.

    Triton crashes on a read or write in code that its analysis finds dead, and that its earlier passes did not remove.
    Inside an arm it knows the arm's condition, so each use has a `NUMBER` of its own.
    """
    return condition ^ (tl.program_id(0) < -NUMBER)


@triton.jit
def prevent_narrowing(x):
    """`x`, of which LLVM knows nothing if it is an f32, a half or a u32."""
    if x.dtype.is_fp32() or x.dtype.is_fp16() or x.dtype.is_bf16() or x.dtype.is_uint32():
        if is_amd():
            x = tl.inline_asm_elementwise("", "=v,0", [x], x.dtype, is_pure=True, pack=1)
        elif capability() > 0 and x.dtype.primitive_bitwidth == 32:
            x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, is_pure=True, pack=1)
        elif capability() > 0:
            x = tl.inline_asm_elementwise("mov.b16 $0, $1;", "=h,h", [x], x.dtype, is_pure=True, pack=1)
    return x


@triton.jit
def ravel_together(offsets, mask):
    """Both in one dimension, for a histogram. No offset is negative where `mask` holds.

    Triton lets a reshape that only a histogram reads give any order, so two would pair offsets with other lanes' masks.
    """
    offsets, mask = tl.broadcast(offsets, mask)
    if len(offsets.shape) > 1:
        offsets = tl.ravel(tl.where(mask, offsets, -1))
        mask = offsets >= 0
    return offsets, mask


@builtin
def along_last_axis(pointers, *steps, _semantic=None):
    """`pointers`, for which the lanes of a warp follow the last axis. It may count up by the product of each step.

    Where Triton 3.6 sees no adjacent elements, it gives the lanes different rows, so that a resampling touches 32 lines
    where one would do. It is told of adjacent pairs, which decide its order, and that none is aligned, so that it
    still moves each element alone.
    """
    is_adjacent = any(all(isinstance(plain(x), int) and plain(x) == 1 for x in step) for step in steps)
    *rows, columns = map(plain, pointers.shape)
    if _SPREADS_ROWS and not is_adjacent and columns > 1 and plain(capability(_semantic=_semantic)) > 0:
        _semantic.multiple_of(pointers, [1] * len(pointers.shape))
        _semantic.max_contiguous(pointers, [*[1] * len(rows), 2])
    return pointers


# Note [Sums of positions]
# Triton 3.6 knows that a tile's first position is a multiple of 16. Where a sum or difference no longer counts up by
# ones, as in `2 - n` or `n + n`, it goes on to believe that of each element, and then computes one comparison for
# several. It errs likewise on a shift by an unknown amount, and on dividing by a tile. Later versions too err on
# dividing negative positions, and on the remainder of positions that count up in short runs, as in `n % 16 % 32`.
# It assumes nothing about a complement, and is right about a product. LLVM folds these forms back.


@triton.jit
def hide_contiguity(a, WANTED: tl.constexpr = 1):
    return const(-1, a.dtype) - ~a if a.dtype.is_int() and WANTED != 0 else a


@triton.jit
def hide_contiguity_from_sum(a):
    """`a`, for a sum of two blocks that may gain a dimension: still a multiple of what it was, but not a count."""
    return a * 3 - a * 2 if _MISJUDGES_SUMS and a.dtype.is_int() and len(a.shape) == 1 else a


@triton.jit
def add_positions(a, b):
    return a - ~b - 1 if b.dtype.is_int() else a + b


@triton.jit
def subtract_positions(a, b):
    return a + ~b + 1 if b.dtype.is_int() else a - b


@triton.jit
def negated_positions(b):
    """`-b`, still known to be a multiple of what each `b` is. Triton would turn `b * -1` into a difference."""
    return b * const(-3, b.dtype) + b * 2 if b.dtype.is_int() else b * -1
