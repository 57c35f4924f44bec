"""Calls that autograd is watching. A backward pass through a function with no gradient raises; it never drops one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgc.runtime.calls.arguments import ScalarParam, TensorParam
from tgc.runtime.errors import LaunchError


def without_gradient(
    name: str, call: Callable[..., Any], params: Sequence[TensorParam | ScalarParam], args: Sequence[Any]
) -> Any:
    written = {
        p.name: a
        for p, a in zip(params, args, strict=False)
        if isinstance(p, TensorParam) and p.mutable and a is not None
    }
    for param, tensor in written.items():
        if tensor.requires_grad and (tensor._base if tensor._is_view() else tensor).is_leaf:
            raise LaunchError(f"{name}: `{param}` is written in place, but is a leaf that requires a gradient")
    with torch.no_grad():
        result = call(*args)
    inputs = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
    for tensor in [*written.values(), *torch.utils._pytree.tree_leaves(result)]:
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            _NoGradient.apply(tensor, name, *(other for other in inputs if other is not tensor))  # type: ignore[no-untyped-call]
    return result


class _NoGradient(torch.autograd.Function):
    """Makes a tensor, in place, depend on `inputs`."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, name: str, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.function = name
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> None:
        raise RuntimeError(f"`{ctx.function}` has no gradient: give it a `#[backward(...)]` attribute")
