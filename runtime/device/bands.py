"""Loops that skip tiles, and masks along their axes."""

import triton
import triton.language as tl

from tgc.runtime.device.grid import clip, last_full


@triton.jit
def live_tiles(first, stop, lo, hi, BLOCK: tl.constexpr):
    """Of the tiles from `first` to `stop`: where the first that meets `lo..hi` starts, and where the last ends."""
    lo, hi = clip(lo, stop, stop.dtype), clip(hi, stop, stop.dtype)
    start = last_full(first, lo, BLOCK)
    return start, tl.where(lo < hi, tl.minimum(last_full(first, hi + (BLOCK - 1), BLOCK), stop), start)


@triton.jit
def gap_tiles(first, stop, lo, hi, BLOCK: tl.constexpr):
    """Of the same tiles: where the first that lies inside `lo..hi` starts, and how many positions all such have."""
    start = last_full(first, clip(lo, stop, stop.dtype) + (BLOCK - 1), BLOCK)
    return start, tl.maximum(last_full(first, clip(hi, stop, stop.dtype), BLOCK) - start, 0)


@triton.jit
def lanes_before(limit, start, BLOCK: tl.constexpr):
    """How many lanes of the tile at `start` lie before `limit`."""
    return (tl.minimum(tl.maximum(limit, start), start + BLOCK) - start).to(tl.int32)


@triton.jit
def among_first(lanes, count):
    """`lanes < count`, with no register for each column of a product.

    A thread's columns differ only in the bits of -7, which are constants, and share those of 6.
    """
    return (lanes & -7) < count - (lanes & 6)
