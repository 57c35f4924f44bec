"""An exported function: from Python's arguments to its host code.

A table remembers what `bind` found for each exact set of shapes and types, so a warm call checks nothing twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import torch

from tgc.runtime.calls.aliasing import byte_span, may_overlap
from tgc.runtime.calls.arguments import Arguments, GridParam, ScalarParam, TensorParam, scalar
from tgc.runtime.calls.gradients import without_gradient
from tgc.runtime.devices import Device, device_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.backend import current_gpu
from tgc.runtime.specialise import define, remember

_PLAIN = (torch.Tensor, torch.nn.Parameter)


@dataclass(frozen=True, slots=True)
class Binding:
    device: Device
    generics: tuple[Any, ...]
    scalars: tuple[Any, ...]
    """The parameters that `bind` reads, converted."""
    spans: tuple[tuple[int, int, int, int], ...]
    """For a written tensor and another: their positions among the parameters, and how many bytes each spans."""


class Function:
    """`call` takes the parameters, then the generics in `given`. `body` takes a `Device`, all generics, and the parameters."""

    def __init__(
        self,
        name: str,
        bind: Callable[..., tuple[Any, ...]],
        body: Callable[..., Any],
        params: Sequence[TensorParam | ScalarParam],
        given: Sequence[str] = (),
    ) -> None:
        self.name, self.params, self.given, self.body = name, params, given, body
        self._bind = bind
        self._tensors = {at: param for at, param in enumerate(params) if isinstance(param, TensorParam)}
        self._written = [at for at, param in self._tensors.items() if param.mutable]
        self._bound = [at for at, param in enumerate(params) if isinstance(param, ScalarParam) and param.dtype is None]
        self._table: dict[object, Binding] = {}
        self.call = self._entry()

    def bind(self, args: Sequence[Any]) -> Binding:
        """Checks all that the arguments' shapes and types decide."""
        try:
            check = Arguments(self.params, args)
            found = self._bind(check, *args)
            device = device_of(check.device)
        except LaunchError as error:
            raise LaunchError(f"{self.name}: {error}") from None
        count = len(found) - len(self._bound)
        present = [at for at in self._tensors if args[at] is not None and device.torch.type != "meta"]
        pairs = [(a, b) for a, b in permutations(present, 2) if a in self._written]
        spans = tuple((a, byte_span(args[a]), b, byte_span(args[b])) for a, b in pairs)
        return Binding(device, found[:count], found[count:], spans)

    def _entry(self) -> Callable[..., Any]:
        args = [f"a{at}" for at in range(len(self.params) + len(self.given))]
        listed = "".join(f"{arg}, " for arg in args)
        key = "".join(f"{self._key(at, arg)}, " for at, arg in enumerate(args))
        trained = [f"(a{at} is not None and a{at}.requires_grad)" for at in self._tensors]
        passed = ", ".join(self._passed(at) for at in range(len(self.params)))
        body = [
            "try:",
            f"    key = ({key})",
            "    binding = lookup(key)",
            "except (AttributeError, TypeError, ValueError, RuntimeError):",
            "    key = binding = None",
            "if binding is None:",
            f"    binding = miss(key, ({listed}))",
            f"if ({' or '.join(trained) or False}) and is_grad_enabled():",
            f"    return differentiate(({listed}))",
            "device = binding.device",
            "if device.gpu is not None and device.gpu != current_gpu():",
            "    with on_gpu(device.gpu):",
            f"        return call({listed})",
            *[f"before_writing(binding, ({listed}))"] * bool(self._written),
            f"return body(device, *binding.generics, {passed})",
        ]
        names = {
            "lookup": self._table.get,
            "miss": self._miss,
            "differentiate": lambda args: without_gradient(self.name, self.call, self.params, args),
            "before_writing": self._before_writing,
            "convert": self._convert,
            "body": self.body,
            "is_grad_enabled": torch.is_grad_enabled,
            "current_gpu": current_gpu,
            "on_gpu": torch.cuda.device,
        }
        return define("call", args, body, names)

    def _key(self, at: int, arg: str) -> str:
        """All that `bind` may read of one argument. Python finds 1, 1.0 and True equal, and so the two zeros."""
        if at in self._tensors:
            parts = f"type({arg}), {arg}.shape, {arg}.dtype, {arg}.device, {arg}.layout, {arg}.is_neg()"
            parts += f", {arg}.stride()" * bool(self._written)
            return f"None if {arg} is None else ({parts})" if self._tensors[at].optional else parts
        return f"{arg}, type({arg}), {arg} == 0 and str({arg})" if at in self._bound or at >= len(self.params) else "0"

    def _passed(self, at: int) -> str:
        if at in self._tensors:
            return f"None if a{at} is None else a{at}.clone()" if self._tensors[at].owned else f"a{at}"
        if isinstance(self.params[at], GridParam):
            return f"a{at}"
        return f"binding.scalars[{self._bound.index(at)}]" if at in self._bound else f"convert({at}, a{at})"

    def _convert(self, at: int, value: object) -> object:
        param = self.params[at]
        assert isinstance(param, ScalarParam)
        assert param.dtype is not None
        try:
            return scalar(param.name, value, param.dtype, param.optional)
        except LaunchError as error:
            raise LaunchError(f"{self.name}: {error}") from None

    def _miss(self, key: object, args: Sequence[Any]) -> Binding:
        binding = self.bind(args)
        tensors = [args[at] for at in self._tensors if args[at] is not None]
        if key is not None and tensors and all(type(tensor) in _PLAIN for tensor in tensors):
            remember(self._table, key, binding)
        return binding

    def _before_writing(self, binding: Binding, args: Sequence[Any]) -> None:
        for a, a_span, b, b_span in binding.spans:
            if -b_span < args[b].data_ptr() - args[a].data_ptr() < a_span and may_overlap(args[a], args[b]):
                written, other = self.params[a].name, self.params[b].name
                raise LaunchError(f"{self.name}: `{written}` is written, but may share memory with `{other}`")
        torch.autograd.graph.increment_version([args[at] for at in self._written if args[at] is not None])
