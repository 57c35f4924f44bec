"""Which tiles a program takes, and whose turn it is among its consumers.

Note [Dealing]
A program stays for many tiles. Where those are alike, or get steadily shorter, each program works out its own. Where
their lengths depend on data, any fixed share is unfair. So a producer that has started a tile's last copy takes the
next tile from a counter, and tells its consumers through a queue: a ring of two numbers. No result depends on who
takes which.
"""

import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import fence, jit, splat, sync
from tgc.runtime.warps.layouts import FOUR_WARPS, ONE_WARP
from tgc.runtime.warps.rings import new_barriers, release, slot_of, wait_empty, wait_full


@jit
def new_queue(CONSUMERS: tl.constexpr):
    return new_barriers(2, 1), new_barriers(2, CONSUMERS), hw.new_blocks(tl.int64, (1,), 2)


@jit
def uniform(scalar):
    """Shows ptxas that all threads hold one value. A loop that may diverge cannot use the uniform registers."""
    low = hw.from_first_lane(scalar.to(tl.int32))
    if scalar.dtype == tl.int32:
        return low
    else:
        return hw.from_first_lane((scalar >> 32).to(tl.int32)).to(tl.int64) << 32 | low.to(tl.uint32).to(tl.int64)


@jit
def _place(lap):
    """The programs are dealt to forwards and backwards in turn, which evens out work that is in falling order."""
    return tl.where(lap % 2 == 0, tl.program_id(0), tl.num_programs(0) - 1 - tl.program_id(0))


@jit
def turns(tiles):
    """How many of `tiles` fall to this program."""
    laps = tiles // tl.num_programs(0)
    return laps + (_place(laps) < tiles % tl.num_programs(0))


@jit
def tile_of(turn):
    return turn * tl.num_programs(0) + _place(turn)


@jit
def ask_for_tile(queue, turn, dealt, INDEX: tl.constexpr):
    """For the producer. Each program's first tile is not dealt."""
    tile = tl.num_programs(0) + tl.atomic_add(dealt, 1, sem="relaxed")
    wait_empty(queue, turn)
    queue[2].index(slot_of(queue, turn)).store(splat(tile, (1,), ONE_WARP))
    sync()
    hw.arrive(queue[0].index(slot_of(queue, turn)))
    return tile.to(INDEX)


@jit
def next_tile(queue, turn, INDEX: tl.constexpr):
    wait_full(queue, turn)
    tile = uniform(tl.max(queue[2].index(slot_of(queue, turn)).load(FOUR_WARPS), 0).to(INDEX))
    fence()
    sync()
    release(queue, turn)
    return tile


@jit
def longest_first(number, count):
    """Orders tiles whose work grows with their position."""
    return count - 1 - number


@jit
def take_turn(turns, CONSUMER: tl.constexpr, turn):
    """Waits for the token that goes round the consumers, which starts at the first."""
    hw.wait(turns.index(CONSUMER), (turn // turns.shape[0] + (1 if CONSUMER == 0 else 0)).to(tl.int32) & 1)


@jit
def pass_turn(turns, CONSUMER: tl.constexpr):
    hw.arrive(turns.index((CONSUMER + 1) % turns.shape[0]))
