"""How far each element of a result may lie from the reference's.

Note [Tolerance]
A float element may differ by the tolerance times the sum of its own size and its scale. The scale stands for the terms
that cancelled in it, which the result does not show. The tensor's root mean square is the most that it can be, but is
no measure of it: a mask's -1e9 would excuse any score. So the scale is measured, for each element, by how far it moves
when the reference runs on inputs that are shaken by up to a quarter. That misses what cancels against a constant, as in
`1 + tanh(x)`, so the scale is at least the root mean square of the elements of ordinary size.

That would still fail right kernels where all of a result cancels, or a value is rounded to a coarse type. So an element
may also differ by the tolerance times its whole movement, and by a few times as much as it moves when the inputs are
nudged by a rounding error. An integer may so differ by 1. A tolerance that the user gives has neither allowance.
"""

from collections.abc import Callable, Iterator, Mapping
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
"""Drawn inputs are normally distributed, so none is larger."""
_RUNS = 8
_SHAKE, _SHAKE_MARGIN, _NUDGE_MARGIN = 0.25, 8, 4
"""A smaller shake would leave f8e5m2 as it is."""

_Disturbance = Callable[[torch.Tensor, torch.Generator], torch.Tensor]


def allowances(
    dtype: torch.dtype,
    want: torch.Tensor,
    arguments: Mapping[str, Any],
    again: Callable[[Mapping[str, Any]], torch.Tensor],
    tolerance: float | None,
) -> Iterator[torch.Tensor]:
    """For a result of `dtype`, ever wider allowances, of which the last counts. Only the first runs no reference.

    `again` gives `want` for the arguments.
    """
    given = [value.dtype for value in arguments.values() if _is_float(value)]
    relative = tolerance or 0.0
    if tolerance is None and dtype.is_floating_point:
        # The tensor cores add products of fp8 with about the precision of f16.
        sources = [torch.float16 if each.itemsize == 1 else each for each in given]
        relative = max(_TOLERANCES.get(each, 0.0) for each in (dtype, want.dtype, *sources))
    want = want.double()
    size = want.abs().nan_to_num(0, 0, 0)
    allowed = relative * size
    if relative and dtype.is_floating_point:
        allowed += torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
    most = _root_mean_square(size)
    least = min(_root_mean_square(size[size <= _ORDINARY]), most)
    yield allowed + relative * least
    if not given:
        return
    shaken = _movement(want, arguments, again, _shaken) if relative else torch.zeros_like(want)
    allowed += relative * (_SHAKE_MARGIN * shaken).clamp(least, most)
    yield allowed
    if tolerance is None:
        slack = relative * shaken + _NUDGE_MARGIN * _movement(want, arguments, again, _nudged)
        yield allowed + (slack if dtype.is_floating_point else slack.clamp(max=1))


def _root_mean_square(sizes: torch.Tensor) -> float:
    """Relative to the largest, whose own square may overflow."""
    largest = sizes.max().item() if sizes.numel() else 0.0
    return largest and largest * (sizes / largest).square().mean().sqrt().item()


def _movement(
    want: torch.Tensor,
    arguments: Mapping[str, Any],
    again: Callable[[Mapping[str, Any]], torch.Tensor],
    disturb: _Disturbance,
) -> torch.Tensor:
    """The furthest that each element moves, in several runs on disturbed floats."""
    generator, furthest = torch.Generator().manual_seed(0), torch.zeros_like(want)
    for _ in range(_RUNS):
        disturbed = {name: disturb(v, generator) if _is_float(v) else v for name, v in arguments.items()}
        try:
            other = again(disturbed)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # The reference is the user's, and these inputs may lie outside its domain.
            continue
        if other.shape == want.shape:
            furthest = furthest.maximum((other.double() - want).abs().nan_to_num(0, 0, 0))
    return furthest


def _shaken(value: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    shares = torch.empty(value.shape).uniform_(-_SHAKE, _SHAKE, generator=generator)
    return _moved(value, shares.to(value.device))


def _nudged(value: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if value.dtype.itemsize == 1:
        return value
    signs = torch.randint(-1, 2, value.shape, generator=generator, dtype=torch.int8).to(value.device)
    return _moved(value, signs.double() * torch.finfo(value.dtype).eps)


def _moved(value: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """What would leave its type's range stays as it is."""
    wide = value.detach().double()
    moved = wide * (1 + shares.double())
    return torch.where(moved.abs() <= torch.finfo(value.dtype).max, moved, wide).to(value.dtype)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()
