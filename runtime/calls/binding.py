"""A function's signature, and what it makes of one call's arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import torch

from tgc.runtime.calls.aliasing import byte_span, may_overlap
from tgc.runtime.calls.arguments import Arguments, GridParam, ScalarParam, TensorParam, scalar
from tgc.runtime.devices import Device, device_of
from tgc.runtime.errors import LaunchError


@dataclass(frozen=True, slots=True)
class Binding:
    device: Device
    generics: tuple[Any, ...]
    scalars: tuple[Any, ...]
    """The parameters that `bind` reads, converted."""
    spans: tuple[tuple[int, int, int, int], ...]
    """For a written tensor and another: their positions among the parameters, and how many bytes each spans."""


class Signature:
    """Arguments are the parameters, then the generics that callers may give."""

    def __init__(
        self, name: str, bind: Callable[..., tuple[Any, ...]], params: Sequence[TensorParam | ScalarParam]
    ) -> None:
        self.name, self.params, self._bind = name, params, bind
        self.tensors = {at: param for at, param in enumerate(params) if isinstance(param, TensorParam)}
        self.written = [at for at, param in self.tensors.items() if param.mutable]
        self.bound = [at for at, param in enumerate(params) if isinstance(param, ScalarParam) and param.dtype is None]

    def bind(self, args: Sequence[Any], traced: bool = False) -> Binding:
        """Checks all that the arguments' shapes and types decide. `traced` tensors have no memory."""
        try:
            check = Arguments(self.params, args)
            found = self._bind(check, *args)
            device = device_of(check.device, traced)
        except LaunchError as error:
            raise LaunchError(f"{self.name}: {error}") from None
        count = len(found) - len(self.bound)
        present = [at for at in self.tensors if args[at] is not None and device.torch.type != "meta" and not traced]
        pairs = [(a, b) for a, b in permutations(present, 2) if a in self.written]
        spans = tuple((a, byte_span(args[a]), b, byte_span(args[b])) for a, b in pairs)
        return Binding(device, found[:count], found[count:], spans)

    def scalar(self, binding: Binding, at: int, value: object) -> object:
        """The argument at that position, as host code takes it."""
        param = self.params[at]
        assert isinstance(param, ScalarParam)
        if param.dtype is None:
            return binding.scalars[self.bound.index(at)]
        try:
            return value if isinstance(param, GridParam) else scalar(param.name, value, param.dtype, param.optional)
        except LaunchError as error:
            raise LaunchError(f"{self.name}: {error}") from None

    def refuse_tensors_as_scalars(self, args: Sequence[Any]) -> None:
        """An operator would take the tensor's one element, and drop its gradient."""
        for param, arg in zip(self.params, args, strict=False):
            if isinstance(param, ScalarParam) and isinstance(arg, torch.Tensor):
                raise LaunchError(f"{self.name}: `{param.name}` is a scalar parameter, but is given a tensor")

    def check_apart(self, binding: Binding, args: Sequence[Any]) -> None:
        for a, a_span, b, b_span in binding.spans:
            if -b_span < args[b].data_ptr() - args[a].data_ptr() < a_span and may_overlap(args[a], args[b]):
                written, other = self.params[a].name, self.params[b].name
                raise LaunchError(f"{self.name}: `{written}` is written, but may share memory with `{other}`")

    def refuse_inference(self, binding: Binding, at: int) -> None:
        """An inference tensor has no version to count a write, so torch too allows one only in inference mode."""
        if not binding.device.traced:
            raise LaunchError(
                f"{self.name}: `{self.params[at].name}` is an inference tensor, which can be written only under "
                "`torch.inference_mode()`: clone it first"
            )
