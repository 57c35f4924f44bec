"""Rings of tiles in shared memory, which the producer fills and the consumers read.

Note [Rings]
A ring of N slots carries items 0, 1, 2, ... from the producer to the consumers. Item i lies in slot i % N, on lap
i // N. Each slot has two barriers. Its `full` one ends a phase when the tiles of an item have arrived, and its `empty`
one when every reader has released that item. A wait names the parity of the phase that must be over, and a new barrier
counts as past an odd one: so the producer's first lap does not wait. Parities repeat after two laps, so a count of
items may be taken modulo 2 N.
"""

import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import fence, gl, jit, sync
from tgc.runtime.device.tiles import corner

_STRIP = tl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


@jit
def new_barriers(COUNT: tl.constexpr, ARRIVALS: tl.constexpr):
    each = hw.new_barriers(COUNT)
    for at in tl.static_range(COUNT):
        hw.init(each.index(at), count=ARRIVALS)
    return each


@jit
def new_ring(SLOTS: tl.constexpr, TILES: tl.constexpr, READERS: tl.constexpr, VECTORS: tl.constexpr = False):
    """For the vectors of an item, each of the producer's threads arrives once."""
    return new_barriers(SLOTS, TILES + 32 if VECTORS else TILES), new_barriers(SLOTS, READERS)


@jit
def new_slots(descriptor, COUNT: tl.constexpr):
    return hw.new_blocks(descriptor.dtype, descriptor.block_shape, COUNT)


@jit
def new_vectors(tensor, LENGTH: tl.constexpr, COUNT: tl.constexpr):
    return hw.new_blocks(tensor.dtype.element_ty, (LENGTH,), COUNT)


@jit
def wrapped(ring, item):
    """The same place in the ring, by a count that cannot overflow."""
    return item % (2 * ring[0].shape[0])


@jit
def slot_of(ring, item):
    return (item.to(tl.uint32) % ring[0].shape[0]).to(tl.int32)


@jit
def _lap(ring, item):
    return (item.to(tl.uint32) // ring[0].shape[0]).to(tl.int32) & 1


@jit
def first_item(ring, turn, each):
    """That of a program's tile, where each takes as many items."""
    return (wrapped(ring, turn) * wrapped(ring, each)).to(tl.int32)


# The producer


@jit
def wait_empty(ring, item):
    hw.wait(ring[1].index(slot_of(ring, item)), _lap(ring, item) ^ 1)


@jit
def fetch(ring, item, slots, descriptor, at, FLIPPED: tl.constexpr):
    """Starts to copy the tile at `at`. Consumers that divide its rows get a block each."""
    BLOCKS: tl.constexpr = slots.shape[0] // ring[0].shape[0]
    SHAPE: tl.constexpr = descriptor.block_shape
    HEIGHT: tl.constexpr = SHAPE[-1] if FLIPPED else descriptor.block_type.numel // SHAPE[-1]
    slot = slot_of(ring, item)
    # A block that passes the tensor's edge counts in full.
    hw.expect(ring[0].index(slot), BLOCKS * descriptor.block_type.nbytes)
    for block in tl.static_range(BLOCKS):
        start = corner(at, FLIPPED, block * HEIGHT if FLIPPED else 0, 0 if FLIPPED else block * HEIGHT, SHAPE)
        hw.tma_load(descriptor, start, ring[0].index(slot), slots.index(slot * BLOCKS + block))


@jit
def fetch_vector(ring, item, slots, pointers, mask):
    """Starts to copy a vector, with zeros where it is masked."""
    hw.copy_ahead(slots.index(slot_of(ring, item)), pointers, mask)


@jit
def end_vectors(ring, item):
    hw.arrive_when_copied(ring[0].index(slot_of(ring, item)), increment_count=False)


# The consumers


@jit
def wait_full(ring, item):
    hw.wait(ring[0].index(slot_of(ring, item)), _lap(ring, item))


@jit
def tile(ring, item, slots, FLIPPED: tl.constexpr, BLOCK: tl.constexpr = 0, anchor=0):
    """A view of a tile of an item. It seems to depend on `anchor`, a count, and so is made where that changes."""
    first = slot_of(ring, item) * (slots.shape[0] // ring[0].shape[0])
    view = hw.as_matrix(slots.index(first + BLOCK + (anchor >> 31)))
    if FLIPPED:
        return view.permute((1, 0))
    else:
        return view


@jit
def vector(ring, item, slots):
    return slots.index(slot_of(ring, item))


@jit
def release(ring, item, held=True):
    hw.arrive(ring[1].index(slot_of(ring, item)), pred=held)


@jit
def clear_rows(view, real, EVEN: tl.constexpr):
    """Zeroes all but the first `real` rows of a tile. Consumers that share it write the same values."""
    HEIGHT: tl.constexpr = view.shape[0]
    STEP: tl.constexpr = min(HEIGHT, 64)
    if not EVEN and real < HEIGHT:
        for first in tl.static_range(0, HEIGHT, STEP):
            strip = view.slice(first, STEP)
            rows = first + gl.arange(0, STEP, gl.SliceLayout(1, _STRIP))
            strip.store(hw.zero_unless(rows[:, None] < real, strip.load(_STRIP)))
        fence()
        sync()
