"""One row of a benchmark: contenders on the same inputs, checked and then timed in turns."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tgc.measuring.timing import kernel_times

OURS = "tgc"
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
