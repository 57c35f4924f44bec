"""The text of the Python functions on an exported function's launch path, written for its parameters.

Each line here runs at every call, so each test is the cheapest that there is.
"""

import struct
from collections.abc import Callable
from typing import Any

import torch

from tgc.runtime import scalars, strays
from tgc.runtime.calls.arguments import GridParam, ScalarParam, TensorParam
from tgc.runtime.calls.autocast import Autocast
from tgc.runtime.calls.binding import Binding, Signature
from tgc.runtime.compat import backend, pytorch
from tgc.runtime.specialise import define

_F32 = struct.Struct("f")


class Entry:
    def __init__(
        self, signature: Signature, count: int, body: Callable[..., Any], table: dict[object, Binding]
    ) -> None:
        self._signature = signature
        self._args = [f"a{at}" for at in range(count)]
        self._listed = "".join(f"{arg}, " for arg in self._args)
        self._names: dict[str, Any] = {
            "body": body,
            "lookup": table.get,
            "convert": signature.scalar,
            "check_apart": signature.check_apart,
            "refuse_inference": signature.refuse_inference,
            "is_inference_mode": torch.is_inference_mode_enabled,
            "increment_version": pytorch.increment_version,
            "is_zero_tensor": pytorch.is_zero_tensor,
            "pack": _F32.pack,
            "unpack": _F32.unpack,
            "current_gpu": backend.current_gpu,
            "on_gpu": torch.cuda.device,
            "alarm": strays.alarm,
            "check_indices": strays.check_indices,
        }
        self.run = self._names["run"] = define("run", ["binding", *self._args], self._running(""), {**self._names})
        """Takes a `Binding` and the arguments, and gives all results."""
        passed = [self._passed(at, param) for at, param in enumerate(signature.params)]
        converted = "".join(f"{each}, " for each in (*passed, *self._args[len(passed) :]))
        self.convert = define("passed", ["binding", *self._args], [f"return ({converted})"], {**self._names})
        """Takes a `Binding` and the arguments, and gives them as host code takes them."""
        self.find = define("find", self._args, [*self._finding(), "return key, binding"], {**self._names})
        """Gives the arguments' key, if they have one, and what the table holds for it."""

    def public(
        self, shown: list[int] | None, autocast: Autocast | None, asks: bool, **hooks: Callable[..., Any]
    ) -> Callable[..., Any]:
        """The function that callers reach, which gives the results in `shown`, or all.

        Its `hooks` are `miss(key, args)`, which gives a `Binding` or None; `unusual(*args)`, for a call that has
        none or is watched; `compiling(*args)`, under dynamo; and `differentiate(binding, *args)`. The last three give
        all results. If a differentiable function `asks` `needs_grad`, the answer is no where gradients are off.
        """
        listed, tensors = self._listed, self._signature.tensors
        trained = [
            f"a{at} is not None and a{at}.requires_grad" if param.optional else f"a{at}.requires_grad"
            for at, param in tensors.items()
        ]
        picked = "" if shown is None else f"[{shown[0]}]" if len(shown) == 1 else ""
        give = "return " if shown is None or picked else "return pick"
        traced, converting = listed, []
        if autocast:
            hooks |= {"is_autocasting": pytorch.is_autocasting, "autocast": autocast.convert}
            traced, converting = f"*autocast({listed})", [f"if is_autocasting(): {listed}= autocast({listed})"]
        read = [f"a{at}" for at, param in tensors.items() if asks and not param.mutable]
        detaching = [
            f"    if isinstance({arg}, Tensor) and {arg}.requires_grad: {arg} = {arg}.detach()" for arg in read
        ]
        body = [
            # Dynamo keeps its graphs on the code object, so no two functions may share one.
            f"# {id(self):x}",
            *(["if not is_grad_enabled():", *detaching] if detaching else []),
            "if is_compiling():",
            f"    {give}(compiling({traced})){picked}",
            *converting,
            f"if {pytorch.IS_INTERCEPTED}:",
            f"    {give}(unusual({listed})){picked}",
            *self._finding(),
            f"if binding is None and (binding := miss(key, ({listed}))) is None:",
            f"    {give}(unusual({listed})){picked}",
            f"if ({' or '.join(trained) or False}) and is_grad_enabled():",
            f"    {give}(differentiate(binding, {listed})){picked}",
            *self._running(picked, give),
        ]
        names = {
            "pick": lambda results: tuple([results[at] for at in shown or ()]),
            "is_compiling": torch.compiler.is_dynamo_compiling,
            "is_grad_enabled": torch.is_grad_enabled,
            "Tensor": torch.Tensor,
        }
        return define("call", self._args, body, self._names | pytorch.INTERCEPTORS | names | hooks)

    def _finding(self) -> list[str]:
        key = "".join(f"{self._key(at, arg)}, " for at, arg in enumerate(self._args))
        return [
            "try:",
            f"    key = ({key})",
            "    binding = lookup(key)",
            "except (AttributeError, TypeError, ValueError, RuntimeError):",
            "    key = binding = None",
        ]

    def _running(self, picked: str, give: str = "return ") -> list[str]:
        passed = ", ".join(self._passed(at, param) for at, param in enumerate(self._signature.params))
        return [
            "device = binding.device",
            "if alarm[0] and not device.traced: check_indices()",
            "if device.gpu is not None and device.gpu != current_gpu():",
            "    with on_gpu(device.gpu):",
            f"        {give}(run(binding, {self._listed})){picked}",
            *self._writing(),
            f"{give}(body(device, *binding.generics, {passed})){picked}",
        ]

    def _writing(self) -> list[str]:
        signature = self._signature
        lines = []
        if signature.written and len(signature.tensors) > 1:
            lines.append(f"check_apart(binding, ({self._listed}))")
        for at in signature.written:
            steps = [
                f"if not a{at}.is_inference(): increment_version((a{at},))",
                f"elif not is_inference_mode(): refuse_inference(binding, {at})",
            ]
            is_optional = signature.tensors[at].optional
            lines += [f"if a{at} is not None:", *(f"    {step}" for step in steps)] if is_optional else steps
        return lines

    def _key(self, at: int, arg: str) -> str:
        """All that `bind` may read of one argument. Python finds 1, 1.0 and True equal, and so the two zeros."""
        signature = self._signature
        if at in signature.tensors:
            parts = f"type({arg}), {arg}.shape, {arg}.dtype, {arg}.device, {arg}.layout, {arg}.is_neg()"
            parts += f", is_zero_tensor({arg})"
            if signature.written:
                parts += f", {arg}.stride()"
            return f"None if {arg} is None else ({parts})" if signature.tensors[at].optional else parts
        is_read = at in signature.bound or at >= len(signature.params)
        return f"{arg}, type({arg}), {arg} == 0 and str({arg})" if is_read else "0"

    def _passed(self, at: int, param: TensorParam | ScalarParam) -> str:
        arg = f"a{at}"
        if isinstance(param, TensorParam | GridParam):
            return arg
        if param.dtype is None:
            return f"binding.scalars[{self._signature.bound.index(at)}]"
        slow = f"convert(binding, {at}, {arg})"
        if param.optional:
            slow = f"None if {arg} is None else {slow}"
        if param.dtype is torch.float32:
            return f"unpack(pack({arg}))[0] if type({arg}) is float and -3e38 < {arg} < 3e38 else {slow}"
        if param.dtype is torch.float64:
            return f"{arg} if type({arg}) is float else {slow}"
        if param.dtype is torch.bool:
            return f"{arg} if type({arg}) is bool else {slow}"
        if param.dtype.is_floating_point:
            return slow
        low, high = scalars.lowest(param.dtype), scalars.highest(param.dtype)
        return f"{arg} if type({arg}) is int and {low} <= {arg} <= {high} else {slow}"
