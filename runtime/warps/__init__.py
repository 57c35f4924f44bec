"""What warp-specialised kernels call, as `ws.name`."""

# ruff: noqa: F401

from tgc.runtime.compat.gluon import (
    TILE,
    fence,
    finish,
    in_registers,
    keep_alive,
    specialise,
    splat,
    start_product,
    sync,
)
from tgc.runtime.warps.layouts import COLUMNS, FOUR_WARPS, ONE_WARP, ROWS, strip_of
from tgc.runtime.warps.order import (
    ask_for_tile,
    longest_first,
    new_queue,
    next_tile,
    pass_turn,
    take_turn,
    tile_of,
    turns,
    uniform,
)
from tgc.runtime.warps.products import add_product, exchange, new_exchange, start_across
from tgc.runtime.warps.rings import (
    clear_rows,
    end_vectors,
    fetch,
    fetch_vector,
    first_item,
    new_barriers,
    new_ring,
    new_slots,
    new_vectors,
    release,
    tile,
    vector,
    wait_empty,
    wait_full,
    wrapped,
)
from tgc.runtime.warps.stores import add_square, end_stores, new_staging, store_tile
