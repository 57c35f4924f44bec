"""One row of `tgc bench`: a call is tuned, checked against the reference, timed, and set against the roofline."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from tgc._errors import UsageError
from tgc.comparing.results import Reference, difference, outcome
from tgc.measuring import timing
from tgc.measuring.schedules import describe
from tgc.measuring.slowness import Advice, advice
from tgc.measuring.work import Work, count
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.site import forget_plans
from tgc.runtime.strays import check_indices
from tgc.runtime.tuning import tuner
from tgc.runtime.tuning.search import Search
from tgc.sampling.calls import Arguments, Calls, allocating_on, launches, materialise
from tgc.sampling.signature import format_value
from tgc.sampling.subject import Subject
from tgc.sampling.tensors import clone_with_storage

COUNTED_ON = "sm_90"
"""Work is counted in a dry run, which needs some GPU's name."""


@dataclass(frozen=True, slots=True)
class Row:
    function: str
    device: str
    dims: Mapping[str, Any]
    microseconds: float
    flops: int
    bytes: int
    exact: bool
    tflops: float
    gbps: float
    roofline: float | None
    """The least time that the measured peaks allow, as a share of the time taken."""
    bound: str | None
    """Which peak sets that time: `compute` or `memory`."""
    peak_tflops: float | None
    peak_gbps: float
    schedules: list[dict[str, Any]]
    against_microseconds: float | None
    difference: str | None
    advice: list[Advice]

    def as_json(self) -> dict[str, Any]:
        dims = {name: value[0] if isinstance(value, tuple) else value for name, value in self.dims.items()}
        return {name: _as_json(value) for name, value in (asdict(self) | {"dims": dims}).items()}


def measure(
    subject: Subject, dims: Mapping[str, Any], described: Arguments, against: Callable[..., Any] | None, device: str
) -> Row:
    work = count(subject, launches(subject.call, described, COUNTED_ON))
    arguments = materialise(described, device)

    def call(own: Mapping[str, Any] = arguments) -> Any:
        with allocating_on(device, described):
            return subject.call(own)

    contenders: dict[str, Callable[[], Any]] = {"tgc": call}
    found = None
    try:
        if against is not None:
            reference = Reference(against, Calls(subject))
            found = _disagreement(call, subject.written, reference, arguments)
            contenders["against"] = partial(reference.call, reference.completed(arguments))
        choices = _choices(call, tune=device != "cpu")
        check_indices()
    except (LaunchError, IndexError, ArithmeticError) as error:
        raise UsageError(f"`{subject.name}` fails on the inputs that were made for it: {error}") from None
    times = timing.times_on(device, contenders)
    seconds, flops = max(times["tgc"], 1e-3) / 1e6, sum(work.flops.values())
    computing, moving = _computing(work, device), work.bytes / timing.peak_bytes(device)
    has_roof = computing is not None and bool(flops or work.bytes)
    return Row(
        function=subject.name,
        device=torch.cuda.get_device_name() if device == "cuda" else device,
        dims=dims,
        microseconds=times["tgc"],
        flops=flops,
        bytes=work.bytes,
        exact=work.exact,
        tflops=flops / seconds / 1e12,
        gbps=work.bytes / seconds / 1e9,
        roofline=max(computing or 0, moving) / seconds if has_roof else None,
        bound=("compute" if (computing or 0) > moving else "memory") if has_roof else None,
        peak_tflops=flops / computing / 1e12 if computing else None,
        peak_gbps=timing.peak_bytes(device) / 1e9,
        schedules=[{"site": s.name, "summary": describe(s, c), "config": s.encode(c)} for s, c in choices],
        against_microseconds=times.get("against"),
        difference=found,
        advice=list(dict.fromkeys(each for choice in choices for each in advice(subject, *choice))),
    )


def _as_json(value: Any) -> Any:
    """JSON has no types, NaN or infinities, so they are spelt as in `--dims`."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    is_word = isinstance(value, torch.dtype) or (isinstance(value, float) and not math.isfinite(value))
    return format_value(value) if is_word else value


def _disagreement(
    call: Callable[..., Any], written: list[str], reference: Reference, arguments: Mapping[str, Any]
) -> str | None:
    try:
        want = reference.run(arguments)
    except (torch.OutOfMemoryError, UsageError):
        raise
    except Exception as error:  # The reference is the user's.
        raise UsageError(f"the reference raised {type(error).__name__}: {error}") from None
    own = {name: clone_with_storage(value) if name in written else value for name, value in arguments.items()}
    got = outcome(call(own), {name: own.get(name) for name in written})
    return difference(got, want, arguments, reference.run, None)


def _choices(call: Callable[[], Any], tune: bool) -> list[tuple[Search[Any], Any]]:
    """What a call runs once it is tuned. An arm of `fastest!` that lost runs only in the first."""
    if tune:
        call()
    forget_plans()
    token = tuner.watching.set(choices := list[Any]())
    try:
        call()
    finally:
        tuner.watching.reset(token)
    return choices


def _computing(work: Work, device: str) -> float | None:
    """The seconds that the products take at the device's peak, if that can be measured."""
    peaks = {kind: timing.peak_flops(device, *kind) for kind, flops in work.flops.items() if flops}
    return sum(work.flops[kind] / peak for kind, peak in peaks.items() if peak) if all(peaks.values()) else None
