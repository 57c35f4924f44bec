"""Compares a gradient with the one that it should be, element by element.

Note [Steady errors]
Two right gradients can differ by any amount. At a tie or a kink each may take another side, a value that is rounded
may cross a kink, and terms may cancel down to their rounding. But each of those is an accident of one input, while a
fault is still there at the inputs nearby. So a difference counts only if it is steady: at each of twelve points, whose
floats lie within a tenth of the call's, the same element is beyond the tolerance, by a similar amount.

Rounding is steady too where a value saturates, as `1 - y * y` does for a `tanh` that is saved in bf16. That error is
small beside the gradient that results of this size usually have, so one that is proves nothing either way.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tgc.comparing.results import Outcome
from tgc.comparing.tolerance import is_float, root_mean_square
from tgc.sampling.tensors import clone_with_storage

POINTS = 12
_JITTER, _STEADINESS, _GARBAGE = 0.1, 3, 4
_NOISE = 2e-2
"""An error that is not steady hides a fault only if most elements have this much."""
_LARGEST_RESULT = 256
"""A mask's -1e9 says nothing of the size of a gradient."""


class Point(NamedTuple):
    arguments: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor]
    """The gradients of the results, by the results' names in an `Outcome`."""


class Verdict(NamedTuple):
    """With neither field, the gradient agrees."""

    wrong: str | None = None
    doubt: str | None = None
    """Why the call shows neither that it is right nor that it is wrong."""


@dataclass(frozen=True, slots=True)
class Claim:
    """What a function gives as the gradient of one parameter."""

    name: str
    at: Callable[[int], torch.Tensor]
    """Its value at each point, in f64. Point 0 is the call."""
    tolerance: float
    usual: float
    """See `usual_size`."""

    def words(self, index: tuple[int, ...], point: int = 0) -> str:
        place = f" at {list(index)}" if index else ""
        return f"the gradient of `{self.name}`{place} is {self.at(point)[index].item():.9g}"


def nearby(point: Point, number: int) -> Point:
    """Another point, with the same layouts, except that no two elements of an argument share their memory."""
    generator = torch.Generator().manual_seed(number)
    arguments = {n: _moved(_apart(v), generator) if is_float(v) else v for n, v in point.arguments.items()}
    return Point(arguments, {name: _moved(weight, generator) for name, weight in point.weights.items()})


def usual_size(param: torch.Tensor, results: Outcome, weights: Mapping[str, torch.Tensor]) -> float:
    """That of an element of the gradient, if the results were in proportion to the parameter."""
    sizes = (results[name].detach().double().nan_to_num(0, 0, 0).abs().clamp(max=_LARGEST_RESULT) for name in weights)
    total = sum(
        float((size * weight.double()).square().sum()) for size, weight in zip(sizes, weights.values(), strict=True)
    )
    return float((total / param.numel()) ** 0.5 / min(size_of(param) or 1, 1))


def size_of(tensor: torch.Tensor) -> float:
    return root_mean_square(tensor.detach().double().abs().nan_to_num(0, 0, 0))


def is_steady(errors: Iterable[torch.Tensor]) -> torch.Tensor:
    """For each element, given its error at each point. One that is never finite is steady."""
    stacked = torch.stack(list(errors))
    return (stacked.mean(0).abs() > _STEADINESS * stacked.std(0)) | ~stacked.isfinite().any(0)


def compared(claim: Claim, want: Callable[[int], torch.Tensor | None], source: str) -> Verdict:
    """`want` gives None at a point where it has no value, and `source` says what it is. See Note [Steady errors]."""
    errors: list[torch.Tensor] = []
    suspects, is_near = torch.tensor(True), False
    for error, allowed in _errors(claim, want):
        errors.append(error)
        beyond = ~(error.abs() <= allowed)
        suspects = suspects.to(beyond.device) & beyond
        is_near |= bool((error.abs() <= allowed * max(_NOISE / claim.tolerance, 1)).double().mean() > 0.5)
        if not suspects.any():
            break
    if suspects.any() and len(errors) < POINTS:
        return Verdict(doubt=f"it differs from {source}, which has no value at the inputs nearby")
    if suspects.any() and (expected := want(0)) is not None:
        least = torch.stack(errors).abs().nan_to_num(torch.inf).amin(0)
        garbage = _GARBAGE * max(expected.nan_to_num(0, 0, 0).abs().max().item(), claim.usual)
        steady = suspects & (is_steady(errors) | (least > garbage))
        if (wrong := steady & (least > claim.tolerance * claim.usual)).any():
            at = tuple(wrong.nonzero()[0].tolist())
            share = f" ({int(wrong.sum())} of {wrong.numel()} elements differ)" if wrong.numel() > 1 else ""
            return Verdict(f"{claim.words(at)}, but {source} gives {expected[at].item():.9g}{share}")
        is_near = is_near and not steady.any()
    return Verdict() if is_near else Verdict(doubt="it is lost in rounding")


def _errors(claim: Claim, want: Callable[[int], torch.Tensor | None]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """At each point, with what is allowed there. Any value will do where the wanted one is not finite."""
    for point in range(POINTS):
        if (expected := want(point)) is None:
            return
        error = torch.where(expected.isfinite(), claim.at(point) - expected, 0)
        yield error, claim.tolerance * (expected.abs().nan_to_num(0, 0, 0) + size_of(expected))


def _apart(tensor: torch.Tensor) -> torch.Tensor:
    """Elements that share their memory would tie at every point."""
    return tensor.contiguous() if 0 in tensor.stride() else tensor


def _moved(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A 0 moves by a tenth of the tensor's size, or of 1. What would leave its type's range stays as it is."""
    copy: torch.Tensor = clone_with_storage(tensor)
    memory = torch.empty(0, dtype=copy.dtype, device=copy.device).set_(copy.untyped_storage())
    old = memory.double()
    shares = torch.empty(old.shape, dtype=old.dtype, device="cpu").uniform_(-_JITTER, _JITTER, generator=generator)
    new = old + shares.to(old.device) * torch.where(old == 0, min(size_of(tensor), 1) or 1.0, old)
    memory.copy_(torch.where(new.abs() <= torch.finfo(copy.dtype).max, new, old))
    return copy
