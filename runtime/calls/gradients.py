"""Calls that autograd is watching. A gradient that nothing computes is an error in the backward pass, never a zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tgc.runtime import strays
from tgc.runtime.calls import dispatch
from tgc.runtime.calls.binding import Binding, Signature
from tgc.runtime.calls.schema import Schema
from tgc.runtime.compat.backend import current_gpu
from tgc.runtime.compat.pytorch import (
    base_of,
    has_storage,
    is_batched,
    is_graph_retained,
    is_view,
    is_zero_tensor,
    refuse_transforms,
    tree_leaves,
    tree_map_only,
)
from tgc.runtime.devices import Device, device_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.tuning import ahead


class MissingGradient(RuntimeError):
    """A backward pass needs a gradient that no function computes."""


class TrainedWrite(LaunchError):
    """A differentiable function would write a tensor that requires a gradient."""


@dataclass(frozen=True, slots=True)
class Backward:
    """`body` takes a `Device`, the forward function's generics, and `takes`. It gives the gradients of `wrt`.

    A number is the position of a parameter, but in `saved` of a result. Strings are such as `out0` and `grad_out0`.
    `spends` has the positions in `takes` of the `saved` results that `body` may write and return.
    """

    body: Callable[..., Any]
    schema: Schema
    takes: Sequence[int | str]
    wrt: Sequence[int]
    saved: Sequence[int] = ()
    spends: Sequence[int] = ()


class Derivative:
    """The two halves of an autograd node, for a function with a `Backward`."""

    def __init__(self, signature: Signature, backward: Backward, digest: str) -> None:
        self._signature, self._backward = signature, backward
        takes = list(enumerate(backward.takes))
        self._grads = [(at, int(s[8:])) for at, s in takes if isinstance(s, str) and s.startswith("grad_out")]
        self._outs = [(at, int(s[3:])) for at, s in takes if isinstance(s, str) and s.startswith("out")]
        self._tensors = [(at, s) for at, s in takes if s in signature.tensors and isinstance(s, int)]
        self._scalars = [(at, s) for at, s in takes if s not in signature.tensors and isinstance(s, int)]
        self._differentiable = {result for _, result in self._grads}
        self._others = [at for at in signature.tensors if at not in (*backward.wrt, *signature.written)]
        self._operation = dispatch.Operation(f"{signature.name}_backward", digest, backward.schema, self._run_below)

    def refuse_trained_writes(self, args: Sequence[Any]) -> None:
        """No gradient passes through what is written, so a later use of such a tensor would get a wrong one."""
        for at in self._signature.written:
            if _trains(args[at]):
                name, param = self._signature.name, self._signature.params[at].name
                raise TrainedWrite(f"{name}: `{param}` is written in place, but requires a gradient: detach it")

    def keep(self, ctx: Any, binding: Binding, args: Sequence[Any], results: Sequence[Any], hidden: bool) -> None:
        """Saves what the backward function takes, and no more.

        `saved` results that are `hidden` from callers stay in the graph, so that a second derivative finds its error.
        Any further outputs of the node follow the `results`.
        """
        taken: list[Any] = [None] * len(self._backward.takes)
        for at, param in self._scalars:
            taken[at] = self._signature.scalar(binding, param, args[param])
        for at, result in self._outs:
            if not isinstance(results[result], torch.Tensor):
                taken[at] = results[result]
        saved = [args[param] for _, param in self._tensors]
        saved += [results[result] if taken[at] is None else None for at, result in self._outs]
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.call = binding.generics, taken, len(args), list(map(_type_of, saved)), hidden
        if len(results) > 1:
            tensors = [(at, result) for at, result in enumerate(results) if isinstance(result, torch.Tensor)]
            kept = {*self._differentiable, *(self._backward.saved if hidden else ())}
            ctx.mark_non_differentiable(*[result for at, result in tensors if at not in kept])
            if len(self._grads) > 1:
                ctx.layouts = {at: (result.shape, result.dtype) for at, result in tensors}
        if self._others:
            ctx.others = {at: Missing.of(args[at], self._outside_wrt(at)) for at in self._others if _trains(args[at])}

    def compile_ahead(self, binding: Binding, args: Sequence[Any], results: Sequence[Any]) -> None:
        """Guesses that each gradient will lie in memory as its result does."""
        taken: list[Any] = [None] * len(self._backward.takes)
        for at, param in self._scalars:
            taken[at] = self._signature.scalar(binding, param, args[param])
        for at, param in self._tensors:
            taken[at] = args[param]
        for at, result in (*self._outs, *self._grads):
            taken[at] = results[result]
        ahead.compile_for(self._backward.body, binding.device, (*binding.generics, *taken))

    def gradients(self, ctx: Any, grads: Sequence[Any]) -> list[Any]:
        """One for each argument. Autograd sums that of a `#[broadcast]` parameter to the argument's shape."""
        generics, scalars, count, types, hidden = ctx.call
        gradients: list[Any] = [None] * count
        given = next((grads[result] for _, result in self._grads if grads[result] is not None), None)
        if given is None:
            return gradients
        refuse_transforms(self._signature.name, grads)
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
        if torch.is_grad_enabled():
            message = f"`{self._signature.name}` has no second derivative: its `#[backward]` function has no gradient"
            found = without_gradient(message, partial(self._run, given, generics, False), taken, {})
        else:
            found = self._run(given, generics, hidden, *taken)
        needed = ctx.needs_input_grad[-count:]
        for at, gradient in zip(self._backward.wrt, found if isinstance(found, tuple) else (found,), strict=True):
            if needed[at]:
                gradients[at] = gradient
        return gradients

    def _in_memory(self, grad: torch.Tensor) -> torch.Tensor:
        """Autograd also makes gradients whose values do not lie at their address."""
        if torch.compiler.is_dynamo_compiling():
            # Compiled autograd traces none of the tests below. It calls the operator, and the dispatcher does the rest.
            return grad if grad.layout == torch.strided else grad.to_dense()
        if has_storage(grad) and not grad.is_neg() and not is_zero_tensor(grad):
            return grad
        if is_batched(grad):
            raise NotImplementedError(
                f"`{self._signature.name}` does not support batched gradients, as from `is_grads_batched=True` or "
                "`vectorize=True`"
            )
        if is_zero_tensor(grad):
            return _zeros(grad.shape, grad.dtype, grad.device)
        return grad.to_dense().resolve_neg()

    def _run(self, grad: torch.Tensor, generics: Sequence[Any], hidden: bool, *taken: Any) -> Any:
        if dispatch.is_watched(taken):
            return self._operation.call(*generics, *taken)
        is_last_use = hidden and bool(self._backward.spends) and not is_graph_retained()
        return self._launch(device_of(grad.device), (*generics, *taken), is_last_use)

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


def node(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`apply` of a new `torch.autograd.Function`, less the Python around it, which serves only functorch."""
    # Compiled autograd takes a function, and no bound method.
    members = {"forward": staticmethod(forward), "backward": staticmethod(lambda ctx, *grads: backward(ctx, *grads))}
    made: Any = type(name, (torch.autograd.Function,), members)
    return super(torch.autograd.Function, made).apply  # type: ignore[no-any-return]


def own(tensor: Any) -> Any:
    """Autograd forbids writing to a view that a custom function returns, although nothing else holds its base."""
    return tensor.detach() if isinstance(tensor, torch.Tensor) and is_view(tensor) else tensor


def without_gradient(message: str, call: Callable[..., Any], args: Sequence[Any], written: dict[str, Any]) -> Any:
    """`call(*args)`, whose results and `written` tensors (by description) raise `message` in a backward pass."""
    for description, tensor in written.items():
        if tensor.requires_grad and (base_of(tensor) if is_view(tensor) else tensor).is_leaf:
            raise LaunchError(f"{description} is written in place, but is a leaf that requires a gradient")
    with torch.no_grad():
        result = tree_map_only(torch.Tensor, own, call(*args))
    inputs = list(filter(_trains, args))
    for tensor in [*written.values(), *tree_leaves(result)]:
        if inputs and isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            _NoGradient.apply(message, tensor, *(other for other in inputs if other is not tensor))  # type: ignore[no-untyped-call]
    return result


@dataclass(frozen=True, slots=True)
class Missing:
    """A gradient that nothing computes."""

    shape: torch.Size
    dtype: torch.dtype
    message: str

    @staticmethod
    def of(tensor: torch.Tensor, message: str) -> "Missing":
        return Missing(tensor.shape, tensor.dtype, message)

    def gradient(self, grad: torch.Tensor) -> Any:
        """Raises. A tracer gets an operator that does, since it traces a backward pass that may never run."""
        if not dispatch.is_watched([grad]):
            raise MissingGradient(self.message)
        return _missing.call(grad, self.shape, self.dtype, self.message)


def _fail(args: Sequence[Any], traced: bool) -> torch.Tensor:
    grad, shape, dtype, message = args
    if not traced:
        raise MissingGradient(message)
    stand_in: torch.Tensor = grad.new_empty(shape, dtype=dtype)
    return stand_in


_missing = dispatch.Operation(
    "missing", "gradient", Schema(["Tensor", "SymInt[]", "ScalarType", "str"], "Tensor"), _fail
)


class _NoGradient(torch.autograd.Function):
    """Makes a tensor, in place, depend on the others."""

    @staticmethod
    def forward(ctx: Any, message: str, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.missing = [Missing.of(tensor, message) if tensor.requires_grad else None for tensor in tensors]
        ctx.mark_dirty(tensors[0])
        return tensors[0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        return None, *(missing and missing.gradient(grads[0]) for missing in ctx.missing)


def _zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _type_of(tensor: torch.Tensor | None) -> object:
    return None if tensor is None else (tensor.shape, tensor.dtype, tensor.device)


def _trains(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad
