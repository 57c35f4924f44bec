"""How tiles and vectors lie in a role's registers, and the cuts of a tile that only rename registers."""

import triton.language as tl

from tgc.runtime.compat.gluon import TILE, gl, jit

ROWS = tl.constexpr(gl.SliceLayout(1, TILE.value))
COLUMNS = tl.constexpr(gl.SliceLayout(0, TILE.value))
ONE_WARP = tl.constexpr(gl.BlockedLayout([1], [32], [1], [0]))
FOUR_WARPS = tl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))


@jit
def as_tile(value):
    return gl.convert_layout(value, TILE, assert_trivial=True)


@jit
def slabs_of(tile):
    """Cuts a tile into slabs of 64 rows, which only renames registers."""
    if tile.shape[0] == 64:
        return (tile,)
    else:
        upper, lower = gl.split(gl.permute(gl.reshape(tile, [2, 64, tile.shape[1]]), [1, 2, 0]))
        return as_tile(upper), as_tile(lower)


@jit
def strips_of(tile, WIDTH: tl.constexpr):
    """Cuts a tile into strips of columns, which only renames registers."""
    if tile.shape[1] == WIDTH:
        return (as_tile(tile),)
    else:
        left, right = gl.split(gl.permute(gl.reshape(tile, [tile.shape[0], 2, tile.shape[1] // 2]), [0, 2, 1]))
        return strips_of(left, WIDTH) + strips_of(right, WIDTH)


@jit
def strip_of(tile, WIDTH: tl.constexpr, AT: tl.constexpr):
    return strips_of(tile, WIDTH)[AT]
