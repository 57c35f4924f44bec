"""What generated kernels call, as `tg.name`. Each function runs on the CPU and on every supported GPU."""

# ruff: noqa: F401

from tgc.runtime.device.bands import among_first, gap_tiles, lanes_before, live_tiles
from tgc.runtime.device.blocks import (
    among,
    bits,
    block_argmax,
    block_argmin,
    block_max,
    block_min,
    fetch_extreme,
    fits_descriptor,
    flip,
    folded,
    histogram,
    is_power_of_2,
    lane,
    next_power_of_2,
    softmax,
    sort,
    spread,
    topk,
)
from tgc.runtime.device.casts import cast, widen
from tgc.runtime.device.checks import check, check_divisor, check_index, check_shift, in_tile, nan_where, report, stray
from tgc.runtime.device.constants import acc_type, const, highest, lowest, max_identity, min_identity, nonzero, promote
from tgc.runtime.device.grid import (
    advance,
    clip,
    count,
    count_through,
    find_run,
    follow,
    grouped,
    last_full,
    next_digit,
    part,
    read_runs,
    turns,
)
from tgc.runtime.device.numbers import (
    cdiv,
    clamp,
    divide,
    exp2,
    expm1,
    fast_rand,
    fma,
    is_nan,
    log1p,
    maximum,
    minimum,
    powf,
    rand,
    remainder,
    round_even,
    round_sum,
    shift_right,
    sigmoid,
    tanh,
    tanh_approx,
)
from tgc.runtime.device.reductions import (
    all,
    any,
    argmax,
    argmin,
    atomic_add,
    atomic_count,
    atomic_max,
    atomic_min,
    reduce_max,
    reduce_min,
)
from tgc.runtime.device.sorting import argsort, gather
from tgc.runtime.device.tables import as_looked_up, look_up, suits_table
from tgc.runtime.device.tiles import (
    INF,
    NAN,
    below,
    block_dot,
    coordinate,
    dot,
    load_tile,
    negate,
    pack_offset,
    pick,
    store_tile,
    within,
)
from tgc.runtime.device.windows import load_repeated, load_strided, store_interleaved
from tgc.runtime.device.workarounds import (
    add_positions,
    along_last_axis,
    hide_contiguity,
    hide_contiguity_from_sum,
    hide_dead_code,
    hide_read_from_reduction,
    hide_reads_from_dot,
    negated_positions,
    prevent_narrowing,
    stop_layout_search,
    subtract_positions,
)
