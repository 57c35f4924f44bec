"""One row of a benchmark: contenders on the same inputs, checked and then timed in turns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.figures import OURS, Result
from tgc.measuring.schedules import describe
from tgc.measuring.timing import kernel_times
from tgc.runtime.tuning.tuner import watching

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

    def contenders(self) -> dict[str, Callable[[], Any]]:
        return {OURS: self.ours, **self.peers, **(self.others or {})}


@dataclass(frozen=True)
class Row:
    """`make` allocates the inputs, which live only while the row runs."""

    name: str
    make: Callable[[], Contest]
    target: float | None

    def compile(self) -> None:
        for contender in self.make().contenders().values():
            contender()
        torch.cuda.synchronize()

    def measure(self) -> Result:
        torch.manual_seed(0)
        contest = self.make()
        schedule = _checked_schedule(contest)
        times = kernel_times(contest.contenders())
        ratio = min(times[peer] for peer in contest.peers) * contest.scale / times[OURS]
        rounded = {name: round(time, 2) for name, time in times.items()}
        return {"microseconds": rounded, "ratio": round(ratio, 4), "flops": contest.flops, "schedule": schedule}


@dataclass(frozen=True)
class Figure:
    """A row that is no contest of kernels, and measures itself."""

    name: str
    measure: Callable[[], Result]
    target: str = ""
    compile: Callable[[], None] = lambda: None


def _checked_schedule(contest: Contest) -> str:
    """Checks our first call, and says what the tuner chose in it: nothing, if an earlier row made the same call."""
    choices: list[Any] = []
    token = watching.set(choices)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # Autograd's own thread would not be watched.
            result = contest.ours()
    finally:
        watching.reset(token)
    contest.check(result)
    return "; ".join(dict.fromkeys(describe(search, config) for search, config in choices))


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
