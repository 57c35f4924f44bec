"""Compares a gradient with the function's own finite differences.

Note [Finite differences]
Two calls give the slope along one direction. A random direction tests all the elements at once, but crosses kinks and
steps, so it only points out a suspect, by bisection. Each verdict is about one element: that, or the largest.

No one step suits every function, since a short one is lost in rounding and a long one in curvature. So there is a
ladder of steps, and only two neighbours that give the same slope can refute a gradient. Their error must be steady, as
in Note [Steady errors]. A staircase has two right slopes: 0 within a stair, as `round` gives, and that of the whole
flight, as a cast to a coarser float does. A gradient that shorter or longer steps bear out is therefore never wrong.
A step across 0 refutes nothing unless its neighbour measures nearly the same, since a divisor has its pole there.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

import torch

from tgc.comparing.gradients import POINTS, Claim, Point, Verdict, is_steady, size_of
from tgc.comparing.results import Outcome, Run
from tgc.comparing.tolerance import tolerance_of

_LEAST_TOLERANCE = 1e-2
_FEW_POINTS = range(3)
_ALIKE = 0.25
_FINE = (2**-16, 2**-12, 2**-8, 2**-5, 2**-3, 1.0)
_FP8 = (2**-3, 2**-2, 2**-1, 1.0)
_LADDERS = {torch.float16: (2**-8, 2**-6, 2**-4, 2**-2, 1.0), torch.bfloat16: (2**-5, 2**-4, 2**-3, 2**-2, 1.0)}
"""Each step is a share of an element's size. The second is tried first."""
_UNSETTLED = Verdict(
    doubt="its finite differences do not settle, as the function rounds too much or has no slope there"
)


class Slopes(NamedTuple):
    """Along one direction."""

    claimed: float
    measured: float

    @property
    def error(self) -> float:
        return self.claimed - self.measured


class Differences:
    """`run` gives the results for some arguments. `coarsest` is the type that limits their precision."""

    def __init__(self, claim: Claim, points: Callable[[int], Point], run: Run, coarsest: torch.dtype) -> None:
        self._claim, self._points, self._run = claim, points, run
        self._steps: Sequence[float] = _FINE if coarsest.itemsize > 2 else _LADDERS.get(coarsest, _FP8)
        self._tolerance = max(claim.tolerance, tolerance_of(coarsest), _LEAST_TOLERANCE)
        gradient, generator = claim.at(0), torch.Generator().manual_seed(0)
        self._signs = (torch.randint(2, gradient.shape, generator=generator, device="cpu") * 2 - 1).to(gradient)
        self._errors: dict[float, float] = {}
        """Along those signs, for each step that has been tried."""

    def verdict(self) -> Verdict:
        gradient = self._claim.at(0)
        largest = int(gradient.abs().nan_to_num(torch.inf).argmax())
        found = self._of_element(largest)
        if found.wrong or gradient.numel() == 1:
            return found
        if self.agrees_overall():
            return Verdict()
        other = self._of_element(suspect) if (suspect := self._suspect()) != largest else found
        return other if other.wrong or found.doubt else found

    def agrees_overall(self) -> bool:
        """Whether it does along a random direction."""
        for step in self._steps[1], self._steps[0], self._steps[2]:
            self._errors[step] = self._slopes(0, self._signs, step).error
            if abs(self._errors[step]) <= self._tolerance * size_of(self._claim.at(0)):
                return True
        return False

    def _slopes(self, point: int, direction: torch.Tensor, step: float) -> Slopes:
        """For a move of unit length. It is the move that is left after rounding to the parameter's type."""
        (arguments, weights), name = self._points(point), self._claim.name
        value = arguments[name].double()
        move = direction * step * _sizes(value)
        high, low = ((value + sign * move).to(arguments[name].dtype) for sign in (1, -1))
        moved = (high.double() - low.double()).nan_to_num(0, 0, 0)
        length = moved.norm().item() or math.nan
        claimed = (self._claim.at(point) * moved)[moved != 0].sum().item()
        rise = _rise(self._run({**arguments, name: high}), self._run({**arguments, name: low}), weights)
        return Slopes(claimed / length, rise / length)

    def _suspect(self) -> int:
        """The element that is most to blame for the error along the random direction."""
        gradient, signs, errors = self._claim.at(0), self._signs, self._errors
        step = min(errors, key=lambda step: abs(errors[step]) if math.isfinite(errors[step]) else math.inf)
        numbers = torch.arange(gradient.numel(), device=gradient.device).reshape(gradient.shape)
        low, high, error = 0, gradient.numel(), errors[step] * math.sqrt(gradient.numel())
        while high - low > 1:
            middle = (low + high) // 2
            part = self._slopes(0, signs * ((low <= numbers) & (numbers < middle)), step).error * math.sqrt(
                middle - low
            )
            low, high, error = (low, middle, part) if abs(part) >= abs(error - part) else (middle, high, error - part)
        return low

    def _of_element(self, number: int) -> Verdict:
        claim, steps = self._claim, self._steps
        direction = torch.zeros(claim.at(0).shape, dtype=torch.float64, device=claim.at(0).device)
        direction.view(-1)[number] = 1
        slopes = cache(lambda point, step: self._slopes(point, direction, step))

        def allowed(point: int, step: float) -> float:
            return self._tolerance * (abs(slopes(point, step).measured) + size_of(claim.at(point)))

        def is_near(point: int, step: float) -> bool:
            return abs(slopes(point, step).error) <= allowed(point, step) < math.inf

        def agrees(point: int) -> bool:
            """Among coarse steps, one may be near by chance."""
            is_sure = steps is _FINE and is_near(point, steps[1])
            return is_sure or any(is_near(point, short) and is_near(point, long) for short, long in pairwise(steps))

        def refutes(point: int, short: float, long: float) -> bool:
            first, second = slopes(point, short), slopes(point, long)
            is_settled = abs(first.measured - second.measured) < abs(first.error) / 2
            is_settled |= not math.isfinite(first.claimed) and math.isfinite(first.measured - second.measured)
            value = self._points(point).arguments[claim.name].double()
            if long * _sizes(value).flatten()[number] >= value.flatten()[number].abs():
                is_settled &= math.isclose(first.measured, second.measured, rel_tol=_ALIKE)
            return is_settled and not is_near(point, short) and not is_near(point, long)

        if agrees(0):
            return Verdict()
        for short, long in pairwise(steps):
            if not all(refutes(point, short, long) for point in range(POINTS)):
                continue
            errors = [slopes(point, short).error for point in range(POINTS)]
            if not is_steady(torch.tensor(errors, dtype=torch.float64)):
                continue
            if any(abs(error) <= self._tolerance * claim.usual for error in errors):
                return Verdict(doubt="it is lost in rounding")
            shorter = (median(is_near(point, step) for point in _FEW_POINTS) for step in steps if step < short)
            longer = (fmean(slopes(point, step).error for point in _FEW_POINTS) for step in steps if step > long)
            if any(shorter) or any(abs(error) < abs(fmean(errors)) / 2 for error in longer):
                return _UNSETTLED
            index = tuple(direction.nonzero()[0].tolist())
            return Verdict(f"{claim.words(index)}, but finite differences give {slopes(0, short).measured:.4g}")
        return Verdict() if agrees(1) else _UNSETTLED


def _sizes(value: torch.Tensor) -> torch.Tensor:
    """What each element's steps are shares of."""
    return value.abs().clamp(min=min(size_of(value), 1) or 1).nan_to_num(0, 0, 0)


def _rise(high: Outcome, low: Outcome, weights: Mapping[str, torch.Tensor]) -> float:
    """An element that does not change adds nothing, even if it is infinite."""
    total = 0.0
    for name, weight in weights.items():
        if name not in high or name not in low or high[name].shape != weight.shape or low[name].shape != weight.shape:
            return math.nan
        above, below = high[name].double(), low[name].double()
        total += (torch.where(above == below, 0, above - below) * weight.double()).sum().item()
    return total
