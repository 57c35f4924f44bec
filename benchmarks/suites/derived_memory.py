"""The peak memory of both passes of a derived layer, beside `torch.compile`'s. The inputs do not count."""

import gc
from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.contest import Figure
from benchmarks.figures import OURS, Result
from benchmarks.suites.derived import LAYERS, Layer


def rows() -> Iterator[Figure]:
    for layer in LAYERS:
        yield Figure(f"{layer}, MiB", partial(_measure, layer), "no more than torch")


def _measure(layer: Layer) -> Result:
    contest = layer.contest()
    return {OURS: _peak(contest.ours), "torch": min(map(_peak, contest.peers.values()))}


def _peak(run: Callable[[], object]) -> float:
    run()
    gc.collect()  # What a compiler left in a cycle would otherwise be freed during the run, and hide as much.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20
