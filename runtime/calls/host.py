"""Small services to generated host code. `where` is a place in the source, for errors."""

from collections.abc import Sequence
from typing import Any

import torch

from tgc.runtime import scalars
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import NAMES
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch import dry


def failure(where: str, *parts: object) -> LaunchError:
    """The error of an assertion whose message is made of `parts`."""
    text = "".join(NAMES.get(part, str(part)) if isinstance(part, torch.dtype) else str(part) for part in parts)
    return LaunchError(f"{where}: {text}")


def counting(start: int, stop: int, step: int, where: str) -> Sequence[int]:
    if step == 0:
        raise LaunchError(f"{where}: the step of a range is 0")
    if not type(start) is type(stop) is type(step) is int:
        # `range` would hold a tracer to the values of its symbols, and this only to the number of turns.
        return [start + turn * step for turn in range(turns(start, stop, step, where))]
    return range(start, stop, step)


def turns(start: int, stop: int, step: int, where: str) -> int:
    return scalars.max(scalars.cdiv(stop - start, step, where), 0)


def carried(value: Any) -> Any:
    """A scalar as one of the 64-bit types in which a kernel can take it."""
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value


def num_sms(device: Device) -> int:
    return _meant(device).sms


def capability(device: Device) -> int:
    return _meant(device).capability


def _meant(device: Device) -> Device:
    """A dry run takes the branches that its GPU would."""
    run = dry.current.get()
    return run.device if run else device


def is_deterministic(_: Device) -> bool:
    return torch.are_deterministic_algorithms_enabled()


def needs_grad(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


def with_grad(tensor: torch.Tensor, wanted: bool) -> torch.Tensor:
    wanted = wanted and tensor.is_floating_point()
    return tensor if tensor.requires_grad == wanted else tensor.detach().requires_grad_(wanted)


def shape_at(tensor: torch.Tensor, position: int, where: str) -> int:
    return tensor.shape[_dimension(tensor, position, where)]


def stride_at(tensor: torch.Tensor, position: int, where: str) -> int:
    return tensor.stride(_dimension(tensor, position, where))


def _dimension(tensor: torch.Tensor, position: int, where: str) -> int:
    if not -tensor.ndim <= position < tensor.ndim:
        raise LaunchError(f"{where}: a tensor of shape {list(tensor.shape)} has no dimension {position}")
    return position
