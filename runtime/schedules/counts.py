"""When a scatter is counted before it is added.

Note [Counting]
Atomics on one address take turns, and a histogram has few addresses. So where all lanes add the same number, a program
counts how many of them meet each element, and adds that multiple once. An element's offset in memory is its bin, so
any rank and any strides serve. Lanes that stray are masked first, and a bin that no lane meets is not touched.
"""

import math

from tgc.runtime.schedules.problem import Layout, next_power_of_two, steps
from tgc.runtime.schedules.table import Access
from tgc.runtime.schedules.workload import Blocks

_WARP = 32
_MOST_BINS = 1024
"""In Triton 3.6 each lane keeps a 32nd of the bins, and updates all of those for each element."""


def bins_of(access: Access, layout: Layout | None, blocks: Blocks, threads: int = _WARP) -> int:
    """How many bins hold the access's offsets, or 0 if each lane should have an atomic of its own."""
    if not access.bins or layout is None:
        return 0
    pairs = (pair for at in access.bins for pair in steps(layout.shape[at], layout.strides[at]))
    bins = max(next_power_of_two(1 + sum(max(size - 1, 0) * stride for size, stride in pairs)), _WARP)
    lanes = math.prod(blocks[name] for name in access.axes)
    return bins if bins <= _MOST_BINS and lanes >= max(2 * bins, threads) else 0


def work_of(bins: int) -> int:
    """What counting one element costs, in tens of operations."""
    return 2 + bins // _WARP
