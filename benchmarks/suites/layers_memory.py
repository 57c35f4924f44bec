"""The peak memory of both passes of a layer, beside `torch.compile`'s. Inputs and their gradients do not count."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.contest import Contest, Figure
from benchmarks.figures import OURS, Result
from benchmarks.suites import layers


def rows() -> Iterator[Figure]:
    head = partial(layers.linear_cross_entropy, *layers.HEAD)
    yield Figure("linear_cross_entropy 4096x128256x2048, MiB", partial(_measure, head), "a quarter of torch's")


def _measure(make: Callable[[], Contest]) -> Result:
    contest = make()
    return {OURS: _extra(contest.ours), "torch": _extra(contest.peers["compile"])}


def _extra(run: Callable[[], tuple[torch.Tensor, ...]]) -> float:
    run()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    gradients = sum(each.nbytes for each in run())
    return (torch.cuda.max_memory_allocated() - before - gradients) / 2**20
