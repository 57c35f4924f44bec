"""Torch's private names for tracers, autograd and the dispatcher. Those on a call's path are bound, not wrapped."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _pytree

count_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing
is_transforming: Callable[[], bool] = torch._C._are_functorch_transforms_active
is_autocasting = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
below_autograd = torch._C._AutoDispatchBelowAutograd
any_requires_grad = torch._C._any_requires_grad
increment_version = torch._C._increment_version
is_graph_retained: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph

has_storage = torch._C._has_storage
is_alias_of: Callable[[torch.Tensor, torch.Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]
is_batched = torch._C._functorch.is_legacy_batchedtensor
is_view = torch.Tensor._is_view
is_zero_tensor = torch.Tensor._is_zerotensor
base_of = attrgetter("_base")

tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
int_mm, scaled_mm = torch._int_mm, torch._scaled_mm
sleep_on_gpu: Callable[[int], None] = torch.cuda._sleep

IS_INTERCEPTED = "count_modes() or forward_ad._current_level >= 0 or is_transforming() or is_jit_tracing()"
"""Python that tells whether a mode, a tracer or a transform may be watching, where `INTERCEPTORS` are in scope."""
INTERCEPTORS = {
    "count_modes": count_modes,
    "forward_ad": forward_ad,
    "is_transforming": is_transforming,
    "is_jit_tracing": is_jit_tracing,
}


def refuse_transforms(name: str, args: Iterable[Any]) -> None:
    """Kernels see only a tensor's values, so they would drop a tangent, and cannot reach a batch."""
    if is_transforming():
        raise NotImplementedError(f"`{name}` does not support the transforms of torch.func, such as vmap, grad and jvp")
    if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
        raise NotImplementedError(f"`{name}` does not support forward-mode differentiation")


def _has_tangent(arg: object) -> bool:
    return isinstance(arg, torch.Tensor) and forward_ad.unpack_dual(arg).tangent is not None  # type: ignore[no-untyped-call]


def dispatches_to_python(arg: object) -> bool:
    return isinstance(arg, torch.Tensor) and torch._C._dispatch_keys(arg).has(torch._C.DispatchKey.Python)


def schemas_of(operator: object) -> list[Any]:
    """The schema of each overload. There is none if `operator` is no operator."""
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return []
    return [getattr(operator, overload)._schema for overload in operator.overloads()]  # type: ignore[no-untyped-call]
