"""Results that TMA stores or adds, by way of shared memory."""

import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import fence, jit, sync
from tgc.runtime.device.tiles import corner
from tgc.runtime.warps.layouts import slabs_of, strips_of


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
    slabs = slabs_of(tile)
    COUNT: tl.constexpr = tile.shape[1] // WIDTH
    for strip in tl.static_range(len(slabs) * COUNT):
        block = staging.index(2 * CONSUMER + strip % 2)
        _stage(hw.as_matrix(block), strips_of(slabs[strip // COUNT], WIDTH)[strip % COUNT], 1 if strip else 0)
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
