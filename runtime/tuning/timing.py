"""Times launches on the current GPU and stream, from a cold L2 cache, with the host's cost kept out."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence

import torch

from tgc.runtime.compat.pytorch import sleep_on_gpu
from tgc.runtime.devices import Device

_BUDGET = 0.25
"""Seconds for each of the two heats."""
_MOST_ROUNDS = 30
_FINALISTS = 4
_HEAD_START = 150_000
"""GPU clock cycles for each run, in which the host can queue it before the GPU gets there."""

_one_at_a_time = threading.RLock()
os.register_at_fork(after_in_child=_one_at_a_time._at_fork_reinit)  # type: ignore[attr-defined]


def may_time() -> bool:
    return not torch.cuda.is_current_stream_capturing()


def measure(runs: Sequence[Callable[[], object]], device: Device, prepare: Callable[[], None]) -> list[float]:
    """The median microseconds of each run.

    They take turns, since a GPU's clock drifts as it heats; the best go on to a final.
    """
    with _one_at_a_time:
        flush = torch.empty(device.l2 // 2, dtype=torch.int32, device=device.torch)

        def before() -> None:
            prepare()
            flush.zero_()

        times = _heat(runs, before)
        finalists = sorted(range(len(runs)), key=times.__getitem__)[:_FINALISTS]
        if len(runs) > _FINALISTS:
            final = _heat([runs[at] for at in finalists], before)
            # The final runs hotter. Scaling keeps its times comparable with those of the runs that it left behind.
            scale = sum(times[at] for at in finalists) / sum(final)
            for at, result in zip(finalists, final, strict=True):
                times[at] = result * scale
        return times


def _heat(runs: Sequence[Callable[[], object]], before: Callable[[], None]) -> list[float]:
    rounds = [_round(runs, before)]
    deadline = time.perf_counter() + _BUDGET
    while len(rounds) < 3 or (len(rounds) <= _MOST_ROUNDS and time.perf_counter() < deadline):
        rounds.append(_round(runs, before))
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _round(runs: Sequence[Callable[[], object]], before: Callable[[], None]) -> list[float]:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in runs]  # type: ignore[no-untyped-call]
    sleep_on_gpu(_HEAD_START * len(runs))
    for run, (start, end) in zip(runs, events, strict=True):
        before()
        start.record()
        run()
        end.record()
    torch.cuda.current_stream().synchronize()
    return [1000 * start.elapsed_time(end) for start, end in events]
