"""Calls that autograd is watching, of functions that have a backward function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime import strays
from tgc.runtime.calls import dispatch
from tgc.runtime.calls.binding import Binding, Signature
from tgc.runtime.calls.missing import Missing, without_gradient
from tgc.runtime.calls.nodes import trains
from tgc.runtime.calls.schema import Schema
from tgc.runtime.calls.splits import Cut, Labels, Splits
from tgc.runtime.compat.backend import current_gpu
from tgc.runtime.compat.pytorch import (
    has_storage,
    is_batched,
    is_graph_retained,
    is_transforming,
    is_zero_tensor,
    refuse_tangents,
)
from tgc.runtime.devices import Device, device_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.tuning import ahead


class TrainedWrite(LaunchError):
    """A differentiable function would write a tensor that requires a gradient."""


@dataclass(frozen=True, slots=True)
class Backward:
    """`body` takes a `Device`, the forward function's generics, and `takes`. It gives the gradients of `wrt`.

    A number is the position of a parameter, but in `saved` of a result. Strings are such as `out0` and `grad_out0`.
    `spends` has the positions in `takes` of the `saved` results that `body` may write and return.
    `shares` has further parameters, each with the one of `wrt` whose gradient is its own too.
    """

    body: Callable[..., Any]
    schema: Schema
    takes: Sequence[int | str]
    wrt: Sequence[int]
    saved: Sequence[int] = ()
    spends: Sequence[int] = ()
    shares: Sequence[Sequence[int]] = ()


class Derivative:
    """The two halves of an autograd node, for a function with a `Backward`."""

    def __init__(self, signature: Signature, splits: Splits, backward: Backward, digest: str) -> None:
        self._signature, self._splits, self._backward = signature, splits, backward
        takes = list(enumerate(backward.takes))
        self._grads = [(at, int(s[8:])) for at, s in takes if isinstance(s, str) and s.startswith("grad_out")]
        self._outs = [(at, int(s[3:])) for at, s in takes if isinstance(s, str) and s.startswith("out")]
        self._tensors = [(at, s) for at, s in takes if s in signature.tensors and isinstance(s, int)]
        self._scalars = [(at, s) for at, s in takes if s not in signature.tensors and isinstance(s, int)]
        self._differentiable = {result for _, result in self._grads}
        self._given = [(at, result) for result, at in enumerate(backward.wrt)]
        self._given += [(at, backward.wrt.index(first)) for at, first in backward.shares]
        self._others = [at for at in signature.tensors if at not in (*dict(self._given), *signature.written)]
        self._no_second = f"`{signature.name}` has no second derivative: its `#[backward]` function has no gradient"
        does = dispatch.Behaviour(
            self._run_below, self._failing, self._cuts, takes_generics=True, run_on=self._launch, spread=self._refuse
        )
        self._operation = dispatch.Operation(f"{signature.name}_backward", digest, backward.schema, does)

    def refuse_trained_writes(self, args: Sequence[Any]) -> None:
        """No gradient passes through what is written, so a later use of such a tensor would get a wrong one."""
        for at in self._signature.written:
            if trains(args[at]):
                name, param = self._signature.name, self._signature.params[at].name
                raise TrainedWrite(f"{name}: `{param}` is written in place, but requires a gradient: detach it")

    def keep(self, ctx: Any, binding: Binding, args: Sequence[Any], results: Sequence[Any], direct: bool) -> None:
        """Saves what the backward function takes, and no more. The scalars in `args` are as host code takes them.

        `saved` results that are hidden from callers stay in the graph, so that a second derivative finds its error.
        Only a `direct` call, which passes no dispatcher, is sure that nothing else holds them.
        Any further outputs of the node follow the `results`.
        """
        taken: list[Any] = [None] * len(self._backward.takes)
        for at, param in self._scalars:
            taken[at] = args[param]
        for at, result in self._outs:
            if not isinstance(results[result], torch.Tensor):
                taken[at] = results[result]
        saved = [args[param] for _, param in self._tensors]
        saved += [results[result] if taken[at] is None else None for at, result in self._outs]
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.call = binding.generics, taken, len(args), list(map(_type_of, saved)), direct
        if len(results) > 1:
            tensors = [(at, result) for at, result in enumerate(results) if isinstance(result, torch.Tensor)]
            kept = {*self._differentiable, *(self._backward.saved if direct or dispatch.is_hiding.get() else ())}
            ctx.mark_non_differentiable(*[result for at, result in tensors if at not in kept])
            if len(self._grads) > 1:
                ctx.layouts = {at: (result.shape, result.dtype) for at, result in tensors}
        if self._others:
            ctx.others = {at: Missing.of(args[at], self._outside_wrt(at)) for at in self._others if trains(args[at])}

    def compile_ahead(self, binding: Binding, args: Sequence[Any], results: Sequence[Any]) -> None:
        """Guesses that each gradient will lie in memory as its result does."""
        taken: list[Any] = [None] * len(self._backward.takes)
        for at, param in (*self._scalars, *self._tensors):
            taken[at] = args[param]
        for at, result in (*self._outs, *self._grads):
            taken[at] = results[result]
        ahead.compile_for(self._backward.body, binding.device, (*binding.generics, *taken))

    def gradients(self, ctx: Any, grads: Sequence[Any], transformed: bool) -> list[Any]:
        """One for each argument. Autograd sums that of a `#[broadcast]` parameter to the argument's shape.

        A call that was `transformed` by torch.func has saved wrappers, which only the dispatcher takes off.
        """
        generics, scalars, count, types, direct = ctx.call
        gradients: list[Any] = [None] * count
        given = next((grads[result] for _, result in self._grads if grads[result] is not None), None)
        if given is None:
            return gradients
        if self._others:
            for at, missing in ctx.others.items():
                gradients[at] = missing.gradient(given)
        taken, saved = list(scalars), ctx.saved_tensors
        # Kernels trust these types, and a hook or an assignment to `.data` can change them.
        if list(map(_type_of, saved)) != types:
            raise RuntimeError(f"a tensor that `{self._signature.name}` saved has changed its shape, dtype or device")
        for (at, _), tensor in zip((*self._tensors, *self._outs), saved, strict=True):
            if tensor is not None:
                taken[at] = tensor
        for at, result in self._grads:
            if (grad := grads[result]) is not None:
                taken[at] = self._in_memory(grad)
            elif result in ctx.layouts:
                shape, dtype = ctx.layouts[result]
                taken[at] = _zeros(shape, dtype, given.device)
        if transformed or dispatch.is_watched(taken) or is_batched(given):
            found = self._operation.call(*generics, *taken)
        else:
            refuse_tangents(self._signature.name, grads)
            device, args = device_of(given.device), (*generics, *taken)
            if torch.is_grad_enabled():
                found = self._failing(lambda *args: self._launch(device, args), args)
            else:
                found = self._launch(device, args, direct and bool(self._backward.spends) and not is_graph_retained())
        needed = ctx.needs_input_grad[-count:]
        for at, result in self._given:
            if needed[at]:
                gradients[at] = found[result] if isinstance(found, tuple) else found
        return gradients

    def _in_memory(self, grad: torch.Tensor) -> torch.Tensor:
        """Autograd also makes gradients whose values do not lie at their address."""
        if torch.compiler.is_dynamo_compiling():
            # Compiled autograd traces none of the tests below. It calls the operator, and the dispatcher does the rest.
            return grad if grad.layout == torch.strided else grad.to_dense()
        if has_storage(grad) and not grad.is_neg() and not is_zero_tensor(grad):
            return grad
        if is_batched(grad) or is_transforming():
            return grad
        if is_zero_tensor(grad):
            return _zeros(grad.shape, grad.dtype, grad.device)
        return grad.to_dense().resolve_neg()

    def _failing(self, call: Callable[..., Any], args: Sequence[Any]) -> Any:
        return without_gradient(self._no_second, call, args, {})

    def _refuse(self, _: Sequence[Any]) -> Any:
        """Only torch.func hands DTensors to a backward function, since its wrappers hide them in the forward pass."""
        name = self._signature.name
        raise NotImplementedError(f"`torch.func` cannot differentiate `{name}` on DTensors: use `torch.autograd`")

    def _cuts(self, args: Sequence[Any]) -> list[Cut]:
        splits, params, takes = self._splits, self._signature.tensors, self._backward.takes
        if not splits.backward:
            return []
        count = len(splits.generics)
        taken = dict(zip(takes, args[count:], strict=True))
        shapes: dict[int, Labels] = {count + at: params[param].shape or () for at, param in self._tensors}
        shapes |= {count + at: splits.results[result][0] or () for at, result in (*self._outs, *self._grads)}
        results = [params[at].shape for at in self._backward.wrt]
        found = splits.backward(*args[:count], *map(taken.get, range(len(self._signature.params))))
        return [splits.cut(split, args[:count], shapes, results) for split in found]

    def _run_below(self, args: Sequence[Any], traced: bool) -> Any:
        grad = next(arg for arg in args if isinstance(arg, torch.Tensor))
        return self._launch(device_of(grad.device, traced), args)

    def _launch(self, device: Device, args: Sequence[Any], is_last_use: bool = False) -> Any:
        """What the backward function spends is copied, unless nothing else can read it again."""
        if strays.alarm[0] and not device.traced:
            strays.check_indices()
        for at in self._backward.spends:
            args, at = list(args), at - len(self._backward.takes)
            if args[at] is not None and is_last_use:
                torch.autograd.graph.increment_version(args[at])
                args[at] = args[at].detach()
            elif args[at] is not None:
                args[at] = args[at].clone()
        if device.gpu is None or device.gpu == current_gpu():
            return self._backward.body(device, *args)
        with torch.cuda.device(device.gpu):
            return self._backward.body(device, *args)

    def _outside_wrt(self, at: int) -> str:
        name, param = self._signature.name, self._signature.params[at].name
        return f"`{name}` has no gradient for `{param}`: detach it, or add it to `wrt` in `#[backward(...)]`"


def _zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _type_of(tensor: torch.Tensor | None) -> object:
    return None if tensor is None else (tensor.shape, tensor.dtype, tensor.device)
