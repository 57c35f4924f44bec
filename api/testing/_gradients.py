"""The gradients of one call, compared with the reference's autograd or with the function's own finite differences."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import torch
from triton import OutOfResources

from tgc.comparing.differences import Differences
from tgc.comparing.gradients import Claim, Point, Verdict, compared, nearby, usual_size
from tgc.comparing.results import Outcome, difference, outcome
from tgc.comparing.tolerance import is_float, tolerance_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.strays import check_indices
from tgc.sampling.subject import Subject
from tgc.sampling.tensors import LAYOUTS, Sample, clone_with_storage
from tgc.testing._trial import PLAIN, Trial
from tgc.testing._values import widened

AUTOGRAD, DIFFERENCES = "the reference's autograd", "finite differences"
WEIGHT_LAYOUTS = tuple(layout for layout in LAYOUTS if layout != "broadcast")
_FIRST_SEED = 1000
"""No argument is drawn with it."""
_ORDINARY = 16
_REFUSALS = (LaunchError, IndexError, ArithmeticError)

Gradients = dict[str, torch.Tensor | None]
Call = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True, slots=True)
class Training:
    """How a call is differentiated."""

    frozen: Sequence[str] = ()
    """The parameters that need no gradient."""
    layout: str = "contiguous"
    """That of the results' gradients, which are random."""
    unused: int | None = None
    """Of several results that have gradients, picks one that is given none."""
    seed: int = 0


def training_of(gradients: bool | Mapping[str, Any], subject: Subject) -> Training | None:
    if not isinstance(gradients, Mapping):
        return Training() if gradients else None
    known = [field.name for field in fields(Training)]
    for name in gradients:
        if name not in known:
            raise ValueError(f"`gradients` has no `{name}`; it has {', '.join(known)}")
    if gradients.get("layout", "contiguous") not in WEIGHT_LAYOUTS:
        raise ValueError(f"the layout is {gradients['layout']!r}, but must be one of {', '.join(WEIGHT_LAYOUTS)}")
    for name in gradients.get("frozen", ()):
        if name not in subject.wrt:
            raise ValueError(f"`{name}` is frozen, but `{subject.name}` has no gradient for it")
    return Training(**gradients)


def differentiable(subject: Subject, arguments: Mapping[str, Any]) -> list[str]:
    """The parameters that can have a gradient in this call."""
    return [name for name in subject.wrt if is_float(arguments.get(name))]


def forward_and_backward(subject: Subject, arguments: Mapping[str, Any]) -> None:
    """For a dry run."""
    names = differentiable(subject, arguments)
    results, leaves = _forward(subject.call, arguments, names)
    _backward(results, leaves, {name: torch.empty_like(results[name]) for name in _live(results)}, names)


class GradientTrial:
    """`verdicts` has, for each parameter that is tested, what it was compared with and how that went."""

    def __init__(
        self, trial: Trial, arguments: Mapping[str, Any], schedule: Preference | None, training: Training
    ) -> None:
        self._trial, self._subject, self._arguments = trial, trial.calls.subject, arguments
        self._schedule, self._training = schedule, training
        self._all = differentiable(self._subject, arguments)
        self.names = [name for name in self._all if name not in training.frozen]
        self._weights: dict[str, torch.Tensor] = {}
        self._results: Outcome = {}
        self._point, self._ours = cache(self._nearby), cache(self._differentiated)
        self._theirs, self._plain = cache(self._by_autograd), cache(self._under_plain_schedule)
        self.verdicts: dict[str, tuple[str, Verdict]] = {}
        self.obstacle: str | None = None
        """Why the reference's autograd did not serve."""

    def difference(self, want: Outcome, spared: Collection[str] = ()) -> str | None:
        """The first, in words. `want` is what the call should give. `spared` parameters get no finite differences."""
        try:
            return self._difference(want, spared) if self.names else None
        except _REFUSALS as error:
            if not self._results and isinstance(error, LaunchError):
                self._doubt_all(f"the function refuses a call that needs it: {error}")
                return None
            where = "its backward pass" if self._results else "when it needs a gradient, it"
            return f"{where} raises {type(error).__name__}: {error}"

    def _doubt_all(self, why: str) -> None:
        self.verdicts = {name: ("", Verdict(doubt=why)) for name in self.names if self._arguments[name].numel()}

    def _difference(self, want: Outcome, spared: Collection[str]) -> str | None:
        trial, _ = self._trial, self._ours(0)
        if found := difference(self._results, want, self._arguments, trial.expected, trial.tolerance):
            return f"when it needs a gradient, {found}"
        if not self._weights or any(self._results[name].double().isnan().any() for name in self._weights):
            self._doubt_all("the results hold NaN" if self._weights else "no result has a gradient")
            return None
        for name in self.names:
            if self._arguments[name].numel() and (judged := self._judged(self._claim(name), name in spared)):
                self.verdicts[name] = _, verdict = judged
                if verdict.wrong:
                    return verdict.wrong
        return None

    def _claim(self, name: str) -> Claim:
        param = self._arguments[name]
        floats = [value.dtype for value in (*self._arguments.values(), *self._weights.values()) if is_float(value)]
        # The gradients of a product of fp8 are products of bf16.
        dtypes = [dtype if dtype.itemsize > 1 else torch.bfloat16 for dtype in (*floats, *self._subject.cast_types)]
        tolerance = max(*map(tolerance_of, [*dtypes, param.dtype]), self._trial.tolerance or 0)
        at = cache(lambda point: _or_zeros(self._ours(point)[name], param))
        return Claim(name, at, tolerance, usual_size(param, self._results, self._weights))

    def _judged(self, claim: Claim, is_spared: bool) -> tuple[str, Verdict] | None:
        name = claim.name
        if self._may_overflow and not claim.at(0).isfinite().all():
            return "", Verdict(doubt="large values overflow f16")
        if self._trial.reference and (theirs := self._theirs(0, False).get(name)) is not None:
            verdict = compared(claim, lambda point: self._theirs(point, False).get(name), AUTOGRAD)
            # In a coarse type, the reference's own sums may be what is wrong.
            if verdict != Verdict() and self._theirs(0, True).get(name) is not None:
                verdict = compared(claim, lambda point: self._theirs(point, True).get(name), AUTOGRAD)
            if verdict.wrong or theirs.isfinite().all():
                return AUTOGRAD, verdict
            self.obstacle = f"its gradient of `{name}` is not finite"
        elif self._trial.reference:
            self.obstacle = self.obstacle or f"it gives `{name}` no gradient"
        if self._schedule or self.names != self._all:
            others = "with all gradients wanted and the largest tiles, it"
            if (verdict := compared(claim, lambda point: self._plain(point).get(name), others)).wrong:
                return "", verdict
        return None if is_spared else (DIFFERENCES, self._by_differences(claim))

    def _by_differences(self, claim: Claim) -> Verdict:
        @cache
        def points(number: int) -> Point:
            arguments, weights = self._point(number)
            return Point(_in_f32(arguments) if self._wide_results else arguments, weights)

        results = self._wide_results or self._results
        tensors = points(0).arguments[claim.name], *(results[name] for name in self._weights)
        coarsest = max((tensor.dtype for tensor in tensors), key=tolerance_of)
        narrowest = max([coarsest, *self._subject.cast_types], key=tolerance_of)
        with forced(PLAIN):
            # Short steps miss what passes through a narrowing cast, so beside one they can only bear a gradient out.
            if narrowest != coarsest and Differences(claim, points, self._plain_results, coarsest).agrees_overall():
                return Verdict()
            verdict = Differences(claim, points, self._plain_results, narrowest).verdict()
        if verdict.wrong and narrowest.itemsize <= 2 and self._subject.has_stairs:
            return Verdict(doubt="the function rounds to whole numbers, and is too coarse for steps between those")
        return verdict

    def _nearby(self, number: int) -> Point:
        point = Point(self._arguments, self._weights)
        return nearby(point, number) if number else point

    def _differentiated(self, number: int) -> Gradients:
        """The first call also finds which results have gradients, and draws those."""
        point = self._point(number)
        with forced(self._schedule) if self._schedule else nullcontext():
            try:
                results, leaves = _forward(self._subject.call, point.arguments, self.names)
            except _REFUSALS:
                if number:  # Its floats may decide an index.
                    return self._unknown
                raise
            if not number:
                self._results = results | outcome(None, {name: leaves.get(name) for name in self._subject.written})
                self._weights |= self._drawn_weights(results)
            return _backward(results, leaves, point.weights, self.names)

    @property
    def _unknown(self) -> Gradients:
        return {name: torch.full_like(self._arguments[name], torch.nan, dtype=torch.float64) for name in self.names}

    def _drawn_weights(self, results: Outcome) -> dict[str, torch.Tensor]:
        names, training = _live(results), self._training
        if training.unused is not None and len(names) > 1:
            del names[training.unused % len(names)]
        weights = {}
        for at, name in enumerate(names):
            result = results[name]
            sample = Sample(tuple(result.shape), result.dtype, _FIRST_SEED + training.seed + at, training.layout)
            weights[name] = sample.make(str(result.device))
        return weights

    def _under_plain_schedule(self, number: int) -> Gradients:
        point = self._point(number)
        with forced(PLAIN):
            try:
                results, leaves = _forward(self._subject.call, point.arguments, self._all)
            except _REFUSALS:
                return {}
            found = _backward(results, leaves, point.weights, self._all)
        return {name: _or_zeros(gradient, leaves[name]) for name, gradient in found.items()}

    def _by_autograd(self, number: int, is_wide: bool) -> Gradients:
        reference, (arguments, weights) = self._trial.reference, self._point(number)
        assert reference
        try:
            given = widened(arguments) if is_wide else arguments
            results, leaves = _forward(lambda own: reference.call(reference.completed(own)), given, self.names)
            if lost := [name for name in weights if name not in _live(results)]:
                self.obstacle = f"{lost[0]} does not require a gradient"
                return {}
            return _backward(results, leaves, weights, self.names)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # The reference is the user's, and may hold anything that autograd cannot follow.
            if not number and not is_wide:
                self.obstacle = f"{type(error).__name__}: {error}".strip().split("\n")[0]
            return {}

    def _plain_results(self, arguments: Mapping[str, Any]) -> Outcome:
        """Nothing, if the function does not take these arguments."""
        written = {name: clone_with_storage(arguments[name]) for name in self._subject.written if name in arguments}
        try:
            with torch.no_grad():
                results = self._subject.call({**arguments, **written})
            check_indices()
        except (*_REFUSALS, OutOfResources):  # A tile that fits in 16 bits may not in f32.
            return {}
        return outcome(results, {})

    @cached_property
    def _wide_results(self) -> Outcome:
        """Those with f32 in place of each 16-bit float, if there is one and the function allows that."""
        if not any(is_float(value) and value.itemsize == 2 for value in self._arguments.values()):
            return {}
        with forced(PLAIN):
            return self._plain_results(_in_f32(self._arguments))

    @cached_property
    def _may_overflow(self) -> bool:
        floats = [value for value in self._arguments.values() if is_float(value) and value.numel()]
        has_f16 = any(tensor.dtype is torch.float16 for tensor in (*floats, *self._weights.values()))
        return has_f16 and any(tensor.double().abs().max() > _ORDINARY for tensor in floats)


def _forward(call: Call, arguments: Mapping[str, Any], names: Sequence[str]) -> tuple[Outcome, dict[str, Any]]:
    """The results, and the copies of the arguments that they came from."""
    own = {name: clone_with_storage(value) for name, value in arguments.items()}
    for name in names:
        own[name].requires_grad_()
    with torch.enable_grad():
        return outcome(call(own), {}), own


def _backward(
    results: Outcome, leaves: Mapping[str, Any], weights: Mapping[str, torch.Tensor], names: Sequence[str]
) -> Gradients:
    """In f64. A parameter that autograd does not reach has None."""
    if not weights:
        return dict.fromkeys(names)
    outputs = [results[name] for name in weights]
    given = [clone_with_storage(weight).to(results[name]) for name, weight in weights.items()]
    found = torch.autograd.grad(outputs, [leaves[name] for name in names], given, allow_unused=True)
    check_indices()
    return {name: None if each is None else each.to_dense().double() for name, each in zip(names, found, strict=True)}


def _live(results: Outcome) -> list[str]:
    return [name for name, result in results.items() if is_float(result) and result.requires_grad]


def _or_zeros(gradient: torch.Tensor | None, param: torch.Tensor) -> torch.Tensor:
    return torch.zeros(param.shape, dtype=torch.float64, device=param.device) if gradient is None else gradient


def _in_f32(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v.float() if is_float(v) and v.itemsize == 2 else v for name, v in arguments.items()}
