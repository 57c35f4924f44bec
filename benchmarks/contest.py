"""One row of a benchmark: contenders on the same inputs, checked and then timed in turns."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

OURS = "tgc"
_FLUSH_BYTES = 256 * 2**20
_SECONDS = 0.5
_MOST_ROUNDS = 60
_TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@dataclass(frozen=True)
class Contest:
    """The ratio is the time of the fastest of `peers`, times `scale`, over ours. `others` are only reported."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    check: Callable[[Any], None]
    """Raises unless our result is right."""
    flops: float = 0
    others: Mapping[str, Callable[[], Any]] | None = None
    scale: float = 1


@dataclass(frozen=True)
class Row:
    """`make` allocates the inputs, which live only while the row runs."""

    name: str
    make: Callable[[], Contest]
    target: float | None


Suite = Callable[[], Iterator[Row]]


def run(row: Row) -> dict[str, Any]:
    torch.manual_seed(0)
    contest = row.make()
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = contest.ours()
    torch.cuda.synchronize()
    first_call = time.perf_counter() - start
    contest.check(result)
    del result
    times = kernel_times({OURS: contest.ours, **contest.peers, **(contest.others or {})})
    ratio = min(times[peer] for peer in contest.peers) * contest.scale / times[OURS]
    return {
        "name": row.name,
        "microseconds": times,
        "ratio": ratio,
        "target": row.target,
        "flops": contest.flops,
        "first_call": first_call,
    }


def kernel_times(contenders: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Median microseconds. Each is replayed from a CUDA graph, so that the host costs nothing, with a cold L2 cache."""
    graphs = {name: _captured(function) for name, function in contenders.items()}
    flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    deadline = time.perf_counter() + _SECONDS
    for turn in range(_MOST_ROUNDS):
        if turn >= 4 and time.perf_counter() > deadline:
            break
        events = []
        # Each follows each equally often, since a hot kernel slows the next one.
        for name in [*graphs, *reversed(graphs)]:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            flush.zero_()
            start.record()
            graphs[name].replay()
            end.record()
            events.append((name, start, end))
        torch.cuda.synchronize()
        for name, start, end in events if turn else ():
            samples[name].append(1000 * start.elapsed_time(end))
    return {name: statistics.median(times) for name, times in samples.items()}


def close_to(reference: Callable[[], torch.Tensor], tolerance: float | None = None) -> Callable[[torch.Tensor], None]:
    """A check by relative norm. The tolerance follows the result's dtype unless it is given."""

    def check(result: torch.Tensor) -> None:
        wanted = reference()
        allowed = _TOLERANCES.get(result.dtype, 0) if tolerance is None else tolerance
        error = (result.double() - wanted.double()).norm() / wanted.double().norm()
        if result.shape != wanted.shape or not error <= allowed:
            raise AssertionError(f"relative error {error:.2e}, where {allowed:.0e} is allowed")

    return check


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)


def _captured(function: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    for _ in range(2):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph
