"""Tensors for trial calls. Each is made by running its own Python text, so a reproducer gets the same bits."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from tgc._errors import UsageError

LAYOUTS = ("contiguous", "transposed", "padded", "offset", "strided", "expanded", "broadcast")
_SMALL = 8
"""Integers that index nothing lie within this of 0."""
_LARGE = {torch.int32: 2**20, torch.uint32: 2**20, torch.int64: 2**40, torch.uint64: 2**40}
"""Each is beyond the next narrower type, and far from overflowing in a sum."""
_LARGE_FLOAT = 120
"""Its `exp` overflows f32, but i8 holds it and f16 holds its square."""
_FILLER = 113
"""What lies between an integer view's elements. A float view has NaN there."""

Distribution = Literal["usual", "tied", "large", "positive"]


@dataclass(frozen=True, slots=True)
class Sample:
    shape: tuple[int, ...]
    dtype: torch.dtype
    seed: int = 0
    layout: str = "contiguous"
    below: int | None = None
    """For indices: each lies in `0..below`."""
    ascending: bool = False
    elements: str | None = None
    """The text of a list of the elements, if they are not random."""
    distribution: Distribution = "usual"

    def allows(self, distribution: Distribution) -> bool:
        """Whether its elements can be drawn so. Indices and what the user supplied cannot."""
        is_free = self.elements is None and self.below is None
        return is_free and (self.dtype.is_floating_point or (distribution == "large" and self.dtype in _LARGE))

    def make(self, device: str) -> torch.Tensor:
        if device == "meta":
            return torch.empty(self.shape, dtype=self.dtype, device=device)
        tensor: torch.Tensor = eval(self.text(device), {"torch": torch})
        return tensor

    def text(self, device: str) -> str:
        shape, on = self.shape, "" if device == "cpu" else f", device={device!r}"
        if self.layout == "contiguous" or not shape or not math.prod(shape):
            return self._values(device, on)
        if self.layout == "broadcast":
            return replace(self, shape=(*shape[1:-1], 1) if self.seed % 2 else shape[1:])._values(device, on)
        if self.layout == "expanded":
            return f"{replace(self, shape=(1, *shape[1:]))._values(device, on)}.expand({shape})"
        strides, offset = self._placement()
        span = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        filler = "torch.nan" if self.dtype.is_floating_point else _FILLER
        room = f"torch.full(({span + _SMALL},), {filler}{on}).to({self.dtype})"
        return f"{room}.as_strided({shape}, {strides}, {offset}).copy_({self._values(device, on)})"

    def _placement(self) -> tuple[tuple[int, ...], int]:
        order = list(range(len(self.shape)))[::-1]
        if self.layout == "transposed":
            order[:2] = order[:2][::-1]
        strides, step = {}, 2 if self.layout == "strided" else 1
        for at in order:
            strides[at] = step
            step *= self.shape[at]
            if at == order[0]:
                step += {"padded": 16 + -step % 16, "offset": 3}.get(self.layout, 0)
        return tuple(strides[at] for at in range(len(order))), int(self.layout == "offset")

    def _values(self, device: str, on: str) -> str:
        if self.elements is not None:
            return f"torch.tensor({self.elements}, dtype={self.dtype}{on}).reshape({self.shape})"
        drawn = f"{self.shape}, generator=torch.Generator({device!r}).manual_seed({self.seed}){on}"
        if self.dtype.is_floating_point:
            return self._floats(drawn)
        if self.dtype is torch.bool:
            low, high = 0, 2
        elif self.below is not None:
            low, high = 0, max(min(self.below, torch.iinfo(self.dtype).max), 1)
        elif self.dtype.itemsize <= 2:
            low, high = torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max + 1
        else:
            most = _LARGE[self.dtype] if self.distribution == "large" else _SMALL
            low, high = -most if self.dtype.is_signed else 0, most + 1
        order = ".sort().values" if self.ascending else ""
        return f"torch.randint({low}, {high}, {drawn}){order}.to({self.dtype})"

    def _floats(self, drawn: str) -> str:
        is_wide = self.dtype is torch.float64
        drawn = f"{drawn}, dtype={self.dtype}" if is_wide else drawn
        texts = {
            "usual": f"torch.randn({drawn})",
            "tied": f"torch.randint(-2, 3, {drawn})",
            "large": f"torch.rand({drawn}).sub(0.5).mul({2 * _LARGE_FLOAT})",
            "positive": f"torch.rand({drawn}).mul(0.8).add(0.1)",
        }
        return texts[self.distribution] if is_wide else f"{texts[self.distribution]}.to({self.dtype})"


def literal(value: Any) -> str:
    """The Python text of a scalar argument, or of a list or tuple of them."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)


def as_tensor(value: Any, what: str) -> torch.Tensor:
    """A value from the user's code. Raises `UsageError`, calling it `what`, unless it has real elements to read."""
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise UsageError(f"{what} is of type `{type(value).__name__}`, and makes no tensor") from None
    flaws = {
        "nested": tensor.is_nested,
        "sparse": tensor.layout is not torch.strided,
        "meta": tensor.is_meta,
        "quantised": tensor.is_quantized,
        "complex": tensor.is_complex(),
    }
    if flaw := next((word for word, has in flaws.items() if has), None):
        raise UsageError(f"{what} is a {flaw} tensor, but must be a dense one of real numbers")
    return tensor.detach()


def clone_with_storage(value: Any) -> Any:
    """A copy of an argument that lies in memory as it does, among the same neighbours."""
    if not isinstance(value, torch.Tensor):
        return value
    storage = value.untyped_storage().clone()  # type: ignore[no-untyped-call]
    copy = torch.empty(0, dtype=value.dtype, device=value.device)
    return copy.set_(storage, value.storage_offset(), value.shape, value.stride())
