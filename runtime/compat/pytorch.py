"""Torch's private names for tracers, autograd and the dispatcher. Those on a call's path are bound, not wrapped."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad, profiler
from torch.utils import _python_dispatch, _pytree

count_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing
is_transforming: Callable[[], bool] = torch._C._are_functorch_transforms_active
is_autocasting = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
below_autograd = torch._C._AutoDispatchBelowAutograd
any_requires_grad = torch._C._any_requires_grad
increment_version = torch._C._increment_version
without_modes: Callable[[], Any] = _python_dispatch._disable_current_modes
at_this_level: Callable[[], Any] = enable_single_level_autograd_function
"""Lets a node of autograd be made at one level of torch.func's transforms, as the nodes of torch's operators are."""
profiled: Callable[..., Any] = torch._C._profiler._RecordFunctionFast
is_graph_retained: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph

has_storage = torch._C._has_storage
is_alias_of: Callable[[torch.Tensor, torch.Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]
is_batched = torch._C._functorch.is_legacy_batchedtensor
is_view = torch.Tensor._is_view
is_zero_tensor = torch.Tensor._is_zerotensor
base_of = attrgetter("_base")

tree_flatten, tree_leaves = _pytree.tree_flatten, _pytree.tree_leaves
tree_map, tree_map_only = _pytree.tree_map, _pytree.tree_map_only
int_mm, scaled_mm = torch._int_mm, torch._scaled_mm
sleep_on_gpu: Callable[[int], None] = torch.cuda._sleep

IS_INTERCEPTED = (
    "count_modes() or forward_ad._current_level >= 0 or is_transforming() or is_jit_tracing()"
    " or profiler._is_profiler_enabled"
)
"""Python that tells whether a mode, a tracer, a transform or the profiler may be watching. It names `INTERCEPTORS`."""
INTERCEPTORS = {
    "count_modes": count_modes,
    "forward_ad": forward_ad,
    "profiler": profiler,
    "is_transforming": is_transforming,
    "is_jit_tracing": is_jit_tracing,
}


@contextmanager
def for_lower_levels() -> Iterator[None]:
    """A node's `forward` runs with differentiation off, but the transforms below it must see its operator."""
    with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
        yield


def refuse_tangents(name: str, args: Iterable[Any]) -> None:
    """Kernels see only a tensor's values, so they would drop a tangent."""
    if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
        raise NotImplementedError(f"`{name}` does not support forward-mode differentiation")


def _has_tangent(arg: object) -> bool:
    return isinstance(arg, torch.Tensor) and forward_ad.unpack_dual(arg).tangent is not None  # type: ignore[no-untyped-call]


def tell_flop_counters(operator: Any, formula: Callable[..., int]) -> None:
    """Each `FlopCounterMode` copies torch's formulas when it is made, which may be before the operator was."""
    for mode in _python_dispatch._get_current_dispatch_mode_stack():
        getattr(getattr(mode, "counter", None), "flop_registry", {}).setdefault(operator.overloadpacket, formula)


def hint_of(size: int | torch.SymInt) -> int:
    """What a size was when it was traced, with no guard; 0 if it depends on data."""
    return size if isinstance(size, int) else size.node.hint or 0


def replicates_implicitly() -> bool:
    from torch.distributed.tensor import DTensor

    return DTensor._op_dispatcher._allow_implicit_replication


def handle_dtensors(operator: Any, handler: Callable[[Any], Any]) -> None:
    """Has DTensor's own dispatch give the operator's arguments to `handler`."""
    from torch.distributed.tensor import DTensor

    DTensor._op_dispatcher._custom_op_handlers[operator] = lambda op_call, args, kwargs: handler(args)


def dispatches_to_python(arg: object) -> bool:
    return isinstance(arg, torch.Tensor) and torch._C._dispatch_keys(arg).has(torch._C.DispatchKey.Python)


def schemas_of(operator: object) -> list[Any]:
    """The schema of each overload. There is none if `operator` is no operator."""
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return []
    return [getattr(operator, overload)._schema for overload in operator.overloads()]  # type: ignore[no-untyped-call]
