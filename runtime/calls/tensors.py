"""Allocations, views and conversions, for generated host code. `where` is a place in the source, for errors."""

import math
import operator
from contextlib import suppress
from functools import lru_cache

import torch

from tgc.runtime import scalars
from tgc.runtime.calls.arguments import surely
from tgc.runtime.compat.backend import allocate
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import FP8
from tgc.runtime.errors import LaunchError

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> torch.Tensor:
    if device.gpu is not None:
        return allocate(shape, dense_strides(shape), dtype)
    return _poisoned(torch.empty(shape, dtype=dtype, device=device.torch), device)


def empty_like(like: torch.Tensor, dtype: torch.dtype, device: Device) -> torch.Tensor:
    if device.gpu is not None and like.is_contiguous():
        return empty(tuple(like.shape), dtype, device)
    tensor = torch.empty_like(like) if like.dtype is dtype else torch.empty_like(like, dtype=dtype)
    return tensor if device.gpu is not None else _poisoned(tensor, device)


@lru_cache(maxsize=4096)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[at + 1 :]) for at in range(len(shape)))


def filled(tensor: torch.Tensor, value: float) -> torch.Tensor:
    if isinstance(value, int) and value >= 2**63:
        tensor.view(torch.int64).fill_(value - 2**64)
        return tensor
    return tensor.zero_() if value == 0 and math.copysign(1, value) > 0 else tensor.fill_(value)


def _poisoned(tensor: torch.Tensor, device: Device) -> torch.Tensor:
    """On the CPU a new tensor starts as NaN, or as the least integer, so that an element that nothing writes shows."""
    if device.name != "cpu":
        return tensor
    return tensor.fill_(math.nan if tensor.is_floating_point() else scalars.lowest(tensor.dtype))


def permute(tensor: torch.Tensor, order: tuple[int, ...], pack: int | None = None) -> torch.Tensor:
    """Reorders the entries of a shape, of which `pack` stands for any number of dimensions."""
    if pack is None:
        return tensor.permute(order)
    extra = tensor.ndim - len(order)
    groups = [[at] if at < pack else [at + extra] if at > pack else range(at, at + extra + 1) for at in order]
    return tensor.permute([dimension for group in groups for dimension in group])


def reshape(tensor: torch.Tensor, shape: tuple[int, ...], where: str) -> torch.Tensor:
    if surely(math.prod(shape) != tensor.numel()):
        raise LaunchError(f"{where}: cannot reshape {list(tensor.shape)} to {list(shape)}")
    return tensor.reshape(shape)


def reshape_in_place(tensor: torch.Tensor, shape: tuple[int, ...], where: str) -> torch.Tensor:
    """A view to write through. A copy would lose the writes."""
    try:
        return tensor.view(shape)
    except (RuntimeError, ValueError):
        raise LaunchError(
            f"{where}: cannot write through a reshape to {list(shape)}, which would copy a tensor of shape "
            f"{list(tensor.shape)} with strides {list(tensor.stride())}: make that tensor contiguous"
        ) from None


def expand(tensor: torch.Tensor | None, shape: tuple[int, ...], where: str) -> torch.Tensor | None:
    if type(tensor) is torch.Tensor and {*map(type, shape)} == {int}:  # No tracer is asked, and torch checks the rest.
        with suppress(RuntimeError):
            return tensor if tensor.shape == shape else _as_needed(tensor.expand(shape), tensor)
    if tensor is None or (tensor.ndim == len(shape) and all(map(surely, map(operator.eq, tensor.shape, shape)))):
        return tensor
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.ndim > len(shape) or any(surely(size != wanted) and surely(size != 1) for size, wanted in pairs):
        raise LaunchError(f"{where}: cannot broadcast {list(tensor.shape)} to {list(shape)}")
    return _as_needed(tensor.expand(shape), tensor)


def copied(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """An argument for an owned parameter, which the callee may write."""
    return None if tensor is None else _as_needed(tensor.clone(), tensor)


def _as_needed(made: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """`needs_grad` must give for a parameter what it gives for the argument."""
    return made.requires_grad_() if source.requires_grad and not made.requires_grad else made


def shaped(tensor: torch.Tensor, shape: tuple[int, ...], where: str) -> torch.Tensor:
    if tensor.shape != shape:
        raise LaunchError(f"{where}: a tensor has shape {list(tensor.shape)}, but must have {list(shape)}")
    return tensor


def converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`tensor as dtype`, element by element. Torch's own conversion neither saturates, nor always rounds just once."""
    source = tensor.dtype
    if source is dtype:
        return tensor
    if dtype is torch.bool or not (source.is_floating_point or dtype.is_floating_point):
        return (tensor.float() if source in FP8 else tensor).to(dtype)
    if not dtype.is_floating_point:
        return _saturated(tensor.double(), dtype)
    if dtype.itemsize < 4 and source.itemsize >= 4 and source is not torch.float32:
        tensor = _rounded_to_odd(tensor.double())
    if dtype in FP8:
        tensor = tensor.float().clamp(scalars.lowest(dtype), scalars.highest(dtype))
    return tensor.to(dtype)


def _saturated(wide: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    low, high = scalars.lowest(dtype), scalars.highest(dtype)
    wide = wide.nan_to_num(0.0).clamp(min=float(low))
    top = scalars.fit(high, _BITS[dtype.itemsize])
    bits = wide.clamp(max=math.nextafter(high + 1, 0)).to(dtype).view(_BITS[dtype.itemsize])
    return bits.masked_fill(wide >= float(high), top).view(dtype)


def _rounded_to_odd(wide: torch.Tensor) -> torch.Tensor:
    """To f32, such that a second rounding, to fewer bits, gives what a single one would."""
    near = wide.float()
    inexact = (near != wide) & wide.isfinite()
    toward_zero = near.view(torch.int32) - (inexact & (near.abs() > wide.abs())).int()
    return (toward_zero | inexact.int()).view(torch.float32)
