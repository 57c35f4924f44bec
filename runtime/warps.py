"""What warp-specialised kernels call, as `ws.name`: rings of tiles in shared memory, products, and stores by TMA.

Note [Rings]
A ring of N slots carries items 0, 1, 2, ... from the producer to the consumers. Item i lies in slot i % N, on lap
i // N. Each slot has two barriers. Its `full` one ends a phase when the tiles of an item have arrived, and its `empty`
one when every reader has released that item. A wait names the parity of the phase that must be over, and a new barrier
counts as past an odd one: so the producer's first lap does not wait. Parities repeat after two laps, so a count of
items may be taken modulo 2 N.

Note [Dealing]
A program stays for many tiles. Where those are alike, or get steadily shorter, each program works out its own. Where
their lengths depend on data, any fixed share is unfair. So a producer that has started a tile's last copy takes the
next tile from a counter, and tells its consumers through a queue: a ring of two numbers. No result depends on who
takes which.
"""

import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import (
    TILE,
    fence,
    finish,
    gl,
    in_registers,
    jit,
    keep_alive,
    specialise,
    splat,
    start_product,
    sync,
)
from tgc.runtime.device.tiles import corner

__all__ = ["TILE", "fence", "finish", "in_registers", "keep_alive", "specialise", "splat", "start_product", "sync"]

ROWS = tl.constexpr(gl.SliceLayout(1, TILE.value))
COLUMNS = tl.constexpr(gl.SliceLayout(0, TILE.value))
ONE_WARP = tl.constexpr(gl.BlockedLayout([1], [32], [1], [0]))
FOUR_WARPS = tl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
_STRIP = tl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
_PRECISE_SUMS = tl.constexpr(128)
"""Hopper sums fp8 products in fewer bits than f32 has, so no more than this many are summed there."""


# Setting up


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
def new_staging(descriptor, COUNT: tl.constexpr, earlier=None):
    """Where results wait for TMA. They share the `earlier` blocks if they can."""
    if descriptor is not None:
        return hw.new_blocks(descriptor.dtype, descriptor.block_shape, COUNT, earlier)
    elif earlier is not None:
        return earlier
    else:
        return hw.new_barriers(1)


@jit
def new_queue(CONSUMERS: tl.constexpr):
    return new_barriers(2, 1), new_barriers(2, CONSUMERS), hw.new_blocks(tl.int64, (1,), 2)


@jit
def new_exchange(dtype: tl.constexpr, WIDTH: tl.constexpr):
    """Two slots, with the squares of two consumers in each, and the barrier at which those meet."""
    return hw.new_blocks(dtype, (64, 64), 4 * WIDTH // 64), new_barriers(1, 2)


@jit
def wrapped(ring, item):
    """The same place in the ring, by a count that cannot overflow."""
    return item % (2 * ring[0].shape[0])


@jit
def _slot(ring, item):
    return (item.to(tl.uint32) % ring[0].shape[0]).to(tl.int32)


@jit
def _lap(ring, item):
    return (item.to(tl.uint32) // ring[0].shape[0]).to(tl.int32) & 1


# A program's tiles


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
    queue[2].index(_slot(queue, turn)).store(splat(tile, (1,), ONE_WARP))
    sync()
    hw.arrive(queue[0].index(_slot(queue, turn)))
    return tile.to(INDEX)


@jit
def next_tile(queue, turn, INDEX: tl.constexpr):
    wait_full(queue, turn)
    tile = uniform(tl.max(queue[2].index(_slot(queue, turn)).load(FOUR_WARPS), 0).to(INDEX))
    fence()
    sync()
    release(queue, turn)
    return tile


@jit
def longest_first(number, count):
    """Orders tiles whose work grows with their position."""
    return count - 1 - number


@jit
def first_item(ring, turn, each):
    """That of a program's tile, where each takes as many items."""
    return (wrapped(ring, turn) * wrapped(ring, each)).to(tl.int32)


# The producer


@jit
def wait_empty(ring, item):
    hw.wait(ring[1].index(_slot(ring, item)), _lap(ring, item) ^ 1)


@jit
def fetch(ring, item, slots, descriptor, at, FLIPPED: tl.constexpr):
    """Starts to copy the tile at `at`. Consumers that divide its rows get a block each."""
    BLOCKS: tl.constexpr = slots.shape[0] // ring[0].shape[0]
    SHAPE: tl.constexpr = descriptor.block_shape
    HEIGHT: tl.constexpr = SHAPE[-1] if FLIPPED else descriptor.block_type.numel // SHAPE[-1]
    slot = _slot(ring, item)
    # A block that passes the tensor's edge counts in full.
    hw.expect(ring[0].index(slot), BLOCKS * descriptor.block_type.nbytes)
    for block in tl.static_range(BLOCKS):
        start = corner(at, FLIPPED, block * HEIGHT if FLIPPED else 0, 0 if FLIPPED else block * HEIGHT, SHAPE)
        hw.tma_load(descriptor, start, ring[0].index(slot), slots.index(slot * BLOCKS + block))


@jit
def fetch_vector(ring, item, slots, pointers, mask):
    """Starts to copy a vector, with zeros where it is masked."""
    hw.copy_ahead(slots.index(_slot(ring, item)), pointers, mask)


@jit
def end_vectors(ring, item):
    hw.arrive_when_copied(ring[0].index(_slot(ring, item)), increment_count=False)


# The consumers


@jit
def wait_full(ring, item):
    hw.wait(ring[0].index(_slot(ring, item)), _lap(ring, item))


@jit
def tile(ring, item, slots, FLIPPED: tl.constexpr, BLOCK: tl.constexpr = 0, anchor=0):
    """A view of a tile of an item. It seems to depend on `anchor`, a count, and so is made where that changes."""
    first = _slot(ring, item) * (slots.shape[0] // ring[0].shape[0])
    view = hw.as_matrix(slots.index(first + BLOCK + (anchor >> 31)))
    if FLIPPED:
        return view.permute((1, 0))
    else:
        return view


@jit
def vector(ring, item, slots):
    return slots.index(_slot(ring, item))


@jit
def release(ring, item, held=True):
    hw.arrive(ring[1].index(_slot(ring, item)), pred=held)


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


@jit
def add_product(a, b, total, FAST: tl.constexpr, ring, item):
    """As `start_product`. Unless `FAST`, a product of fp8 tiles ends here, and is added in f32. `b` is in the item."""
    if not b.dtype.is_fp8() or FAST:
        return start_product(a, b, total)
    elif a.shape[0] == 64:
        return _add_precisely(a, b, total)
    else:
        # Half of the rows at a time leave room for a sum that is twice as large.
        upper, lower = _slabs(total)
        upper = _add_precisely(a.slice(0, 64), b, upper)
        wait_full(ring, item)  # This passes at once, but keeps ptxas from holding both partial products.
        lower = _add_precisely(a.slice(64, 64), b, lower)
        return _as_tile(gl.reshape(gl.permute(gl.join(upper, lower), [2, 0, 1]), total.shape))


@jit
def _add_precisely(a, b, total):
    tl.static_assert(b.shape[0] <= _PRECISE_SUMS)
    # The second wait is for nothing: it keeps LLVM from sinking the sum below the next product.
    return finish(0, total + finish(0, start_product(a, b)))


@jit
def _as_tile(value):
    return gl.convert_layout(value, TILE, assert_trivial=True)


@jit
def exchange(shared, item, PART: tl.constexpr, operand):
    squares = _strips(operand, 64)
    for at in tl.static_range(len(squares)):
        shared[0].index((2 * item + PART) * len(squares) + at).store(squares[at])
    fence()
    sync()
    hw.arrive(shared[1].index(0))


@jit
def start_across(shared, item, PART: tl.constexpr, ring, own_item, slots):
    """Starts this consumer's square of `tile.T @ operand`, over the rows of both. Either is two squares wide."""
    WIDE: tl.constexpr = shared[0].shape[0] // 4
    squares, first = hw.as_squares(slots), _slot(ring, own_item) * 2 * (3 - WIDE) + PART % (3 - WIDE)
    hw.wait(shared[1].index(0), item)
    total = start_product(squares.index(first).permute((1, 0)), shared[0].index(2 * item * WIDE + PART % WIDE))
    left, right = squares.index(first + 3 - WIDE), shared[0].index((2 * item + 1) * WIDE + PART % WIDE)
    return start_product(left.permute((1, 0)), right, total)


@jit
def take_turn(turns, CONSUMER: tl.constexpr, turn):
    """Waits for the token that goes round the consumers, which starts at the first."""
    hw.wait(turns.index(CONSUMER), (turn // turns.shape[0] + (1 if CONSUMER == 0 else 0)).to(tl.int32) & 1)


@jit
def pass_turn(turns, CONSUMER: tl.constexpr):
    hw.arrive(turns.index((CONSUMER + 1) % turns.shape[0]))


@jit
def store_tile(
    staging,
    CONSUMER: tl.constexpr,
    PART: tl.constexpr,
    descriptor,
    at,
    FLIPPED: tl.constexpr,
    tile,
    ADDS: tl.constexpr = False,
):
    """A consumer has two blocks, so that one is filled while the other is stored."""
    SHAPE: tl.constexpr = descriptor.block_shape
    WIDTH: tl.constexpr = SHAPE[-1]
    slabs = _slabs(tile)
    COUNT: tl.constexpr = tile.shape[1] // WIDTH
    for strip in tl.static_range(len(slabs) * COUNT):
        block = staging.index(2 * CONSUMER + strip % 2)
        _stage(hw.as_matrix(block), _strips(slabs[strip // COUNT], WIDTH)[strip % COUNT], 1 if strip else 0)
        start = corner(at, FLIPPED, strip % COUNT * WIDTH, PART * tile.shape[0] + strip // COUNT * 64, SHAPE)
        if ADDS:
            hw.tma_add(descriptor, start, block)
        else:
            hw.tma_store(descriptor, start, block)


@jit
def add_square(
    staging,
    CONSUMER: tl.constexpr,
    PART: tl.constexpr,
    descriptor,
    at,
    FLIPPED: tl.constexpr,
    square,
    TALL: tl.constexpr,
    TURNED: tl.constexpr,
):
    """The consumers' squares lie one below the other if `TALL`. A `TURNED` one is held as its transpose."""
    view = hw.as_matrix(staging.index(CONSUMER))
    if TURNED != FLIPPED:
        view = view.permute((1, 0))
    _stage(view, square, 0)
    DOWN: tl.constexpr = 64 * PART if TALL != FLIPPED else 0
    hw.tma_add(descriptor, corner(at, FLIPPED, 64 * PART - DOWN, DOWN), staging.index(CONSUMER))


@jit
def _stage(view, tile, PENDING: tl.constexpr):
    hw.wait_for_stores(PENDING)
    sync()  # Only the thread that started the stores has waited.
    view.store(tile)
    fence()
    sync()


@jit
def end_stores():
    """Shared memory must outlast the stores that read it."""
    hw.wait_for_stores(0)


@jit
def strip_of(tile, WIDTH: tl.constexpr, AT: tl.constexpr):
    return _strips(tile, WIDTH)[AT]


@jit
def _slabs(tile):
    """Cuts a tile into slabs of 64 rows, which only renames registers."""
    if tile.shape[0] == 64:
        return (tile,)
    else:
        upper, lower = gl.split(gl.permute(gl.reshape(tile, [2, 64, tile.shape[1]]), [1, 2, 0]))
        return _as_tile(upper), _as_tile(lower)


@jit
def _strips(tile, WIDTH: tl.constexpr):
    """Cuts a tile into strips of columns, which only renames registers."""
    if tile.shape[1] == WIDTH:
        return (_as_tile(tile),)
    else:
        left, right = gl.split(gl.permute(gl.reshape(tile, [tile.shape[0], 2, tile.shape[1] // 2]), [0, 2, 1]))
        return _strips(left, WIDTH) + _strips(right, WIDTH)
