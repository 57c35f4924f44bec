"""Products that take more than one instruction: those of fp8 tiles, and those across two consumers' rows."""

import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import fence, finish, gl, jit, start_product, sync
from tgc.runtime.warps.layouts import as_tile, slabs_of, strips_of
from tgc.runtime.warps.rings import new_barriers, slot_of, wait_full

_PRECISE_SUMS = tl.constexpr(128)
"""Hopper sums fp8 products in fewer bits than f32 has, so no more than this many are summed there."""


@jit
def add_product(a, b, total, FAST: tl.constexpr, ring, item):
    """As `start_product`. Unless `FAST`, a product of fp8 tiles ends here, and is added in f32. `b` is in the item."""
    if not b.dtype.is_fp8() or FAST:
        return start_product(a, b, total)
    elif a.shape[0] == 64:
        return _add_precisely(a, b, total)
    else:
        # Half of the rows at a time leave room for a sum that is twice as large.
        upper, lower = slabs_of(total)
        upper = _add_precisely(a.slice(0, 64), b, upper)
        wait_full(ring, item)  # This passes at once, but keeps ptxas from holding both partial products.
        lower = _add_precisely(a.slice(64, 64), b, lower)
        return as_tile(gl.reshape(gl.permute(gl.join(upper, lower), [2, 0, 1]), total.shape))


@jit
def _add_precisely(a, b, total):
    tl.static_assert(b.shape[0] <= _PRECISE_SUMS)
    # The second wait is for nothing: it keeps LLVM from sinking the sum below the next product.
    return finish(0, total + finish(0, start_product(a, b)))


@jit
def new_exchange(dtype: tl.constexpr, WIDTH: tl.constexpr):
    """Two slots, with the squares of two consumers in each, and the barrier at which those meet."""
    return hw.new_blocks(dtype, (64, 64), 4 * WIDTH // 64), new_barriers(1, 2)


@jit
def exchange(shared, item, PART: tl.constexpr, operand):
    squares = strips_of(operand, 64)
    for at in tl.static_range(len(squares)):
        shared[0].index((2 * item + PART) * len(squares) + at).store(squares[at])
    fence()
    sync()
    hw.arrive(shared[1].index(0))


@jit
def start_across(shared, item, PART: tl.constexpr, ring, own_item, slots):
    """Starts this consumer's square of `tile.T @ operand`, over the rows of both. Either is two squares wide."""
    WIDE: tl.constexpr = shared[0].shape[0] // 4
    squares, first = hw.as_squares(slots), slot_of(ring, own_item) * 2 * (3 - WIDE) + PART % (3 - WIDE)
    hw.wait(shared[1].index(0), item)
    total = start_product(squares.index(first).permute((1, 0)), shared[0].index(2 * item * WIDE + PART % WIDE))
    left, right = squares.index(first + 3 - WIDE), shared[0].index((2 * item + 1) * WIDE + PART % WIDE)
    return start_product(left.permute((1, 0)), right, total)
