"""A gradient that nothing computes is an error in the backward pass, never a zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime.calls import dispatch
from tgc.runtime.calls.nodes import node, own, trains
from tgc.runtime.calls.schema import Schema
from tgc.runtime.compat.pytorch import base_of, is_view, tree_leaves, tree_map_only
from tgc.runtime.errors import LaunchError


class MissingGradient(RuntimeError):
    """A backward pass needs a gradient that no function computes."""


def without_gradient(message: str, call: Callable[..., Any], args: Sequence[Any], written: dict[str, Any]) -> Any:
    """`call(*args)`, whose results and `written` tensors (by description) raise `message` in a backward pass."""
    for description, tensor in written.items():
        if tensor.requires_grad and (base_of(tensor) if is_view(tensor) else tensor).is_leaf:
            raise LaunchError(f"{description} is written in place, but is a leaf that requires a gradient")
    with torch.no_grad():
        result = tree_map_only(torch.Tensor, own, call(*args))
    inputs = list(filter(trains, args))
    for tensor in [*written.values(), *tree_leaves(result)]:
        if inputs and isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            _depend(message, tensor, *(other for other in inputs if other is not tensor))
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

    def gradient(self, grad: Any) -> Any:
        """Raises. A tracer gets an operator that does, since it traces a backward pass that may never run."""
        if not dispatch.is_watched([grad]):
            raise MissingGradient(self.message)
        if dispatch.is_distributed([grad]):
            return grad.from_local(self.gradient(grad.to_local()), grad.device_mesh, run_check=False)
        return _missing.call(grad, self.shape, self.dtype, self.message)


def _fail(args: Sequence[Any], traced: bool) -> torch.Tensor:
    grad, shape, dtype, message = args
    if not traced:
        raise MissingGradient(message)
    stand_in: torch.Tensor = grad.new_empty(shape, dtype=dtype)
    return stand_in


_missing = dispatch.Operation(
    "missing", "gradient", Schema(["Tensor", "SymInt[]", "ScalarType", "str"], "Tensor"), dispatch.Behaviour(_fail)
)


def _mark(ctx: Any, message: str, *tensors: torch.Tensor) -> torch.Tensor:
    ctx.missing = [Missing.of(tensor, message) if tensor.requires_grad else None for tensor in tensors]
    ctx.mark_dirty(tensors[0])
    return tensors[0]


def _fail_backward(ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
    return None, *(missing and missing.gradient(grads[0]) for missing in ctx.missing)


_depend = node("_NoGradient", _mark, _fail_backward)
"""Takes a message and tensors, and makes the first, in place, depend on the others."""
