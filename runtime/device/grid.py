"""Which tiles a program works on."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def follow(FOLLOWS: tl.constexpr):
    """Waits until the last kernel has ended, and lets the next one start and wait likewise, which hides its launch."""
    if FOLLOWS:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def turns(tiles):
    """How many of `tiles` fall to this program, when they are dealt out in turn."""
    return tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))


@triton.jit
def grouped(tile, rows, columns, GROUP: tl.constexpr):
    """The row and column of a tile, in an order that goes down `GROUP` rows before it moves on to the next column."""
    if GROUP == 1:
        return tile // columns, tile % columns
    else:
        first = tile // columns // GROUP * GROUP
        height = tl.minimum(rows - first, GROUP)
        rest = tile - first * columns
        return first + rest % height, rest // height


@triton.jit
def part(first, stop, BLOCK: tl.constexpr, index, count):
    """Where the tiles of one of `count` parts of a loop start, and where the next part's do."""
    tiles = tl.cdiv(tl.maximum(stop - first, 0), BLOCK)
    each = tl.cdiv(tiles, count)
    return first + tl.minimum(index * each, tiles) * BLOCK, first + tl.minimum(index * each + each, tiles) * BLOCK


@triton.jit
def count(start, stop, step):
    """How many values `start`, `start + step`, ... lie before `stop`, as a 64-bit integer."""
    step = tl.cast(step, tl.int64)
    gap = tl.cast(stop, tl.int64) - tl.cast(start, tl.int64)
    # The ends may be further apart than a signed integer holds.
    last = (tl.where(step < 0, -gap, gap) - 1).to(tl.uint64) // tl.maximum(tl.abs(step), 1).to(tl.uint64)
    onwards = ((step > 0) & (stop > start)) | ((step < 0) & (stop < start))
    return tl.where(onwards, tl.minimum(last, 2**63 - 2).to(tl.int64) + 1, 0)


@triton.jit
def count_through(start, last, step):
    """As `count`, for values up to and including `last`, and a positive `step`."""
    gap = tl.cast(last, tl.int64) - tl.cast(start, tl.int64)
    steps = gap.to(tl.uint64) // tl.maximum(tl.cast(step, tl.int64), 1).to(tl.uint64)
    return tl.where(last >= start, tl.minimum(steps, 2**63 - 2).to(tl.int64) + 1, 0)


@triton.jit
def next_digit(digit, carry, base):
    """A digit of a count after `carry` is added to it, and the carry for the next."""
    wraps = digit + carry == base
    return tl.where(wraps, 0, digit + carry), wraps.to(digit.dtype)


@triton.jit
def clip(position, extent, INDEX: tl.constexpr):
    """`position`, of any width, clamped to `0..=extent`."""
    return tl.minimum(tl.maximum(position, 0), extent).to(INDEX)


@triton.jit
def advance(first, offset, stop):
    """`first + offset`, or `stop` if that is less. It cannot overflow."""
    return first + tl.minimum(offset, stop - first)


@triton.jit
def last_full(first, limit, BLOCK: tl.constexpr):
    """Where the last tile ends that fits between `first` and `limit`."""
    return first + tl.maximum(limit - first, 0) // BLOCK * BLOCK


@triton.jit
def read_runs(offsets, stride, runs, extent, BLOCK: tl.constexpr, lanes):
    """What `find_run` needs, the number of tiles in all runs, which runs have a bad offset, and that offset.

    Offsets that decrease or are out of range still give tiles inside the dimension.
    """
    run = lanes.to(extent.dtype)
    begin = tl.load(offsets + run * stride, mask=run < runs, other=0)
    end = tl.load(offsets + (run + 1) * stride, mask=run < runs, other=0)
    starts_outside = (begin < 0) | (begin > extent)
    bad, offset = starts_outside | (end < begin) | (end > extent), tl.where(starts_outside, begin, end)
    begin, end = clip(begin, extent, extent.dtype), clip(end, extent, extent.dtype)
    tiles = tl.cdiv(tl.maximum(end - begin, 0), BLOCK).to(tl.int64)
    most = tl.cdiv(extent, BLOCK) + runs
    past = tl.cumsum(tiles, 0)
    table = (begin, end, tl.minimum(past - tiles, most).to(extent.dtype), tl.minimum(past, most).to(extent.dtype))
    return table, tl.minimum(tl.sum(tiles, 0), most).to(extent.dtype), bad, offset


@triton.jit
def find_run(table, tile, BLOCK: tl.constexpr):
    """The run that a tile lies in, the tile's first row, and the end of the run."""
    begin, end, first, past = table
    here = (first <= tile) & (tile < past)
    run = tl.sum((past <= tile).to(begin.dtype), 0)
    return run, tl.sum(tl.where(here, begin + (tile - first) * BLOCK, 0), 0), tl.sum(tl.where(here, end, 0), 0)
