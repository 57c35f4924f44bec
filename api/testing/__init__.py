"""Tests a tg function with no harness: its inputs come from its signature.

    def test_matmul():
        tgc.testing.check(tgc.load("matmul.tg").matmul, against=torch.matmul)

`check` needs hypothesis, which the extra `tgc-lang[test]` brings.
"""

import math
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from tgc.comparing.results import Reference
from tgc.sampling.calls import Calls
from tgc.sampling.limits import within_limits
from tgc.sampling.subject import subject_of
from tgc.testing._gradients import GradientTrial, training_of
from tgc.testing._report import Report
from tgc.testing._trial import Trial, preference_of

__all__ = ["Report", "check", "compare"]


def check(
    function: Callable[..., Any],
    against: Callable[..., Any] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    examples: int | None = None,
    seed: int = 0,
    device: str | None = None,
    gradients: bool = True,
) -> Report:
    """Calls `function` on many inputs, under several tile sizes and strategies, and compares it with `against`.

    With no reference, the schedules are compared with each other. A difference raises `AssertionError`, whose message
    holds a script that repeats the smallest failing call. `ValueError` means that no call could be compared, or that
    some gradient could not be tested.

    A function with `#[derive(Backward)]` or `#[backward]` has its gradients tested too, unless `gradients` is false:
    against the reference's autograd, or else against its own finite differences.

    `inputs` gives a parameter its value, or a function that makes one. That function takes, by name, any of the
    generics and scalar parameters, earlier tensors, and the `shape` and `dtype` that are wanted. `dims` holds a generic
    or a scalar parameter to one value, or to a list or range of them. `device` is the GPU if there is one.
    """
    __tracebackhide__ = True
    if find_spec("hypothesis") is None:
        raise ModuleNotFoundError("testing needs hypothesis: pip install 'tgc-lang[test]'", name="hypothesis")
    from tgc.testing._search import Search

    if examples is not None and examples < 1:
        raise ValueError(f"the number of examples is {examples}, but must be at least 1")
    choices = {name: list(v) if isinstance(v, list | range) else [v] for name, v in (dims or {}).items()}
    search = Search(_trial(function, against, tolerance), inputs or {}, choices, device, gradients)
    with within_limits():
        report, failure = search.run(examples, seed)
    if failure:
        raise AssertionError(failure)
    return report


def compare(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    against: Callable[..., Any] | None = None,
    *,
    schedule: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    gradients: bool | Mapping[str, Any] = True,
) -> None:
    """One call of `check`, on copies of these arguments. Raises `AssertionError` for a difference.

    `schedule` is as a reproducer prints it, such as `{"tile": 16, "strategy": "split"}`. With no reference, it is
    compared with the direct strategy at the largest tile sizes. `gradients` may be as a reproducer prints it too, such
    as `{"frozen": ["w"]}`. A gradient that this call cannot test raises `ValueError`.
    """
    __tracebackhide__ = True
    trial = _trial(function, against, tolerance)
    subject, preference = trial.calls.subject, preference_of(schedule)
    training = training_of(gradients, subject)
    if against is None and not schedule and not (training and subject.wrt):
        raise ValueError("there is nothing to compare: give a reference, or a schedule")
    want, backward = trial.expected(arguments), training and GradientTrial(trial, arguments, preference, training)
    if found := trial.difference(arguments, want, preference) or (backward and backward.difference(want)):
        raise AssertionError(f"{subject.name}: {found}")
    for name, (_, verdict) in backward.verdicts.items() if backward else ():
        if verdict.doubt:
            raise ValueError(f"{subject.name}: the gradient of `{name}` could not be tested, as {verdict.doubt}")


def _trial(function: Callable[..., Any], against: Callable[..., Any] | None, tolerance: float | None) -> Trial:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ValueError(f"the tolerance is {tolerance}, but must be a finite number, 0 or more")
    if against is not None and not callable(against):
        raise TypeError(f"the reference must be a function, but is of type {type(against).__name__}")
    calls = Calls(subject_of(function))
    return Trial(calls, None if against is None else Reference(against, calls), tolerance)
