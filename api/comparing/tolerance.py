"""How far each element of a result may lie from the reference's.

Note [Tolerance]
A float element may differ by the tolerance times the sum of its own size and its scale. The scale stands for the terms
that cancelled in it, which the result does not show. The tensor's root mean square is the most that it can be, but is
no measure of it: a mask's -1e9 would excuse any score. So the scale is measured, for each element, by how far it moves
when the reference runs on inputs with a jitter of up to a quarter. That misses what cancels against a constant, as in
`1 + tanh(x)`, so the scale is at least the root mean square of the elements of ordinary size.

That would still fail right kernels where all of a result cancels, or a value is rounded to a coarse type. So an element
may also differ by the tolerance times its whole movement, and by a few times as much as it moves when the inputs are
moved by a rounding error. An integer may so differ by 1. Equal inputs are moved alike, so a tie stays one.

The tolerance is that of the result's type, or the reference's. A coarser argument may be computed with in its own type,
so it brings its own tolerance, but only for as much of an element as is sensitive to it: how far the element moves when
that argument is replaced. A bf16 gradient thus excuses no error in the f32 weight that it is added to. Jitter would
not measure that, since `exp(g)` is rounded as much where `g` is 0.

The sensitivity to all the arguments stands for the constants that cancel where a result has too few elements, or too
small ones, to show their size. A tolerance that the user gives has only the terms of the first paragraph.
"""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

_TOLERANCES = {
    torch.float64: 1e-11,
    torch.float32: 5e-5,
    torch.float16: 3e-3,
    torch.bfloat16: 2e-2,
    torch.float8_e4m3fn: 4e-2,
    torch.float8_e5m2: 8e-2,
}
_ORDINARY = 8
"""No normally distributed input is larger."""
_FEW = 16
_JITTER, _JITTER_MARGIN, _ROUNDING_MARGIN, _SENSITIVITY_MARGIN = 0.25, 8, 4, 8
"""A smaller jitter would leave f8e5m2 as it is."""
_RUNS, _ROUNDING_RUNS = 8, 32
"""Only one run in three takes a value over the edge at which it is rounded."""
_PRIME = 2**31 - 1

_Perturbation = Callable[[torch.Tensor, torch.Generator], torch.Tensor]


def error_bounds(
    dtype: torch.dtype,
    want: torch.Tensor,
    arguments: Mapping[str, Any],
    again: Callable[[Mapping[str, Any]], torch.Tensor],
    tolerance: float | None,
) -> Iterator[torch.Tensor]:
    """For a result of `dtype`, ever wider bounds, of which the last counts. Only the first runs no reference.

    `again` gives `want` for the arguments.
    """
    floats = {name: value.dtype for name, value in arguments.items() if is_float(value)}
    relative = tolerance or 0.0
    if tolerance is None and dtype.is_floating_point:
        relative = max(_TOLERANCES.get(each, 0.0) for each in (dtype, want.dtype))
    finest = torch.float64 if relative == _TOLERANCES[torch.float64] else torch.float32
    probe = _Probe(want.double(), arguments, again)
    size = probe.want.abs().nan_to_num(0, 0, 0)
    allowed = relative * size
    if relative and dtype.is_floating_point:
        allowed += torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
    most = root_mean_square(size)
    least = min(root_mean_square(size[size <= _ORDINARY]), most)
    yield allowed + relative * least
    if not floats:
        return
    jitter = probe.sensitivity(floats, [_jittered] * _RUNS) if relative else torch.zeros_like(size)
    scale = (_JITTER_MARGIN * jitter).clamp(least, most)
    allowed += relative * scale
    yield allowed
    if tolerance is not None:
        return
    if not dtype.is_floating_point:
        yield allowed + (_ROUNDING_MARGIN * probe.sensitivity(floats, _rounding_errors())).clamp(max=1)
        return
    allowed = allowed + relative * jitter
    slack = torch.zeros_like(size)
    for coarse in sorted({each for each in map(_tolerance_of_argument, floats.values()) if each > relative}):
        names = [name for name in floats if _tolerance_of_argument(floats[name]) == coarse]
        slack = slack.maximum(coarse * probe.sensitivity(names, _REPLACEMENTS).minimum(size + scale + jitter))
        yield allowed + slack
    allowed += slack.maximum(_ROUNDING_MARGIN * probe.sensitivity(floats, _rounding_errors()))
    yield allowed
    share = relative if torch.unique(size).numel() < _FEW else _SENSITIVITY_MARGIN * torch.finfo(finest).eps
    yield allowed.maximum(share * probe.sensitivity(floats, _REPLACEMENTS).clamp(max=_ORDINARY))


def tolerance_of(dtype: torch.dtype) -> float:
    return _TOLERANCES[dtype]


def _tolerance_of_argument(dtype: torch.dtype) -> float:
    """The tensor cores add products of fp8 with about the precision of f16."""
    return _TOLERANCES.get(torch.float16 if dtype.itemsize == 1 else dtype, 0.0)


def root_mean_square(sizes: torch.Tensor) -> float:
    """Relative to the largest, whose own square may overflow."""
    largest = sizes.max().item() if sizes.numel() else 0.0
    return largest and largest * (sizes / largest).square().mean().sqrt().item()


@dataclass(frozen=True, slots=True)
class _Probe:
    want: torch.Tensor
    arguments: Mapping[str, Any]
    again: Callable[[Mapping[str, Any]], torch.Tensor]

    def sensitivity(self, names: Collection[str], perturbations: Sequence[_Perturbation]) -> torch.Tensor:
        """The furthest that each element moves, in one run for each disturbance of the arguments with these names."""
        generator, furthest = torch.Generator().manual_seed(0), torch.zeros_like(self.want)
        for perturb in perturbations:
            perturbed = {n: _perturbed(v, perturb, generator) if n in names else v for n, v in self.arguments.items()}
            try:
                other = self.again(perturbed)
            except torch.OutOfMemoryError:
                raise
            except Exception:  # The reference is the user's, and these inputs may lie outside its domain.
                continue
            if other.shape == self.want.shape:
                furthest = furthest.maximum((other.double() - self.want).abs().nan_to_num(0, 0, 0))
        return furthest


def _perturbed(value: torch.Tensor, perturb: _Perturbation, generator: torch.Generator) -> torch.Tensor:
    """What would leave its type's range stays as it is."""
    moved = perturb(value.detach(), generator)
    return torch.where(moved.abs() <= torch.finfo(value.dtype).max, moved, value.detach().double()).to(value.dtype)


def _uniform(like: torch.Tensor, low: float, high: float, generator: torch.Generator) -> torch.Tensor:
    return torch.empty(like.shape, device="cpu").uniform_(low, high, generator=generator).to(like.device).double()


def _jittered(value: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return value.double() * (1 + _uniform(value, -_JITTER, _JITTER, generator))


def _scaled(low: float, high: float) -> _Perturbation:
    return lambda value, generator: value.double() * _uniform(value, low, high, generator)


def _shifted(low: float, high: float) -> _Perturbation:
    return lambda value, generator: value.double() + _uniform(value, low, high, generator)


_REPLACEMENTS = (
    _scaled(0, 1),
    _scaled(-1, -1),
    _shifted(0, 2),
    _shifted(-2, 0),
    *[_scaled(-2, 2), _shifted(-2, 2)] * 2,
)
"""Some keep the sign, and so stay within most domains."""


def _rounding_errors() -> list[_Perturbation]:
    """Each moves an element down, up or not at all, by a hash of its value."""

    def rounding_error(factor: int, offset: int) -> _Perturbation:
        def perturbed(value: torch.Tensor, _: torch.Generator) -> torch.Tensor:
            signs = (value.float().view(torch.int32).long() * factor + offset) % _PRIME % 3 - 1
            error = torch.finfo(value.dtype).eps if value.dtype.itemsize > 1 else 0.0
            return value.double() * (1 + signs.double() * error)

        return perturbed

    generator = random.Random(0)
    return [rounding_error(generator.randrange(_PRIME), generator.randrange(_PRIME)) for _ in range(_ROUNDING_RUNS)]


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()
