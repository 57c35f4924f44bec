"""The kernel that repacks an operand."""

import triton
import triton.language as tl

from tgc.runtime.device.tiles import pack_offset


@triton.jit
def copy_rows(
    source, copy, rows, columns,
    source_batch, source_row, source_column, copy_batch, copy_row,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Copies a batch of matrices.

    The rows of `copy` are padded to 16 elements or more, so its stores can be whole vectors.
    """
    across, down = tl.cdiv(columns, WIDTH), tl.cdiv(rows, HEIGHT)
    tile = tl.program_id(0).to(rows.dtype)
    batch = tile // across // down
    row = (tile // across % down * HEIGHT + tl.arange(0, HEIGHT))[:, None]
    column = (tile % across * WIDTH + tl.arange(0, WIDTH))[None, :]
    source += pack_offset(batch, source_batch) + pack_offset(row, source_row) + pack_offset(column, source_column)
    copy += pack_offset(batch, copy_batch) + pack_offset(row, copy_row) + column
    values = tl.load(source, mask=(row < rows) & (column < columns))
    tl.store(copy, values, mask=(row < rows) & (column < tl.cdiv(columns, 16) * 16))
