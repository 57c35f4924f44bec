"""What torch, transformers and accelerate keep private about modules, configs and tensor subclasses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as shared

COPIES = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)
"""What the dispatcher sees of `clone` and `to`."""

assume: Callable[[bool], None] = torch._check
"""Tells a tracer a fact about a size that depends on data."""


def is_observed(module: nn.Module, but_for_recorders: bool = False) -> bool:
    """Whether a call of the module runs more than its class's `forward`, so that nothing may go around it."""
    return bool(
        (module._forward_hooks and not (but_for_recorders and _only_records(module)))
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def _only_records(module: nn.Module) -> bool:
    """The first call that asks for hidden states or router logits leaves a hook on all that transformers can record."""
    homes = {getattr(hook, "__module__", None) for hook in module._forward_hooks.values()}
    return homes == {"transformers.utils.output_capturing"}


def children_of(module: nn.Module) -> dict[str, Any]:
    """By name. A child read as an attribute costs twenty times as much, since the usual search must fail first."""
    return module._modules


def parameters_of(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def holder_of_forward(module: nn.Module) -> str:
    """The attribute that computes the module's result. Accelerate's `forward` only moves tensors, and calls another."""
    return "_old_forward" if hasattr(module, "_hf_hook") and hasattr(module, "_old_forward") else "forward"


def is_context_parallel() -> bool:
    """Torch's `context_parallel` puts a function of its own in the place of SDPA while it lasts."""
    used = nn.functional.scaled_dot_product_attention
    return used is not torch._C._nn.scaled_dot_product_attention and used.__module__.startswith("torch.distributed.")


def attention_of(config: Any) -> str | None:
    name: str | None = config._attn_implementation
    return name


def experts_of(config: Any) -> str | None:
    name: str | None = config._experts_implementation
    return name


def has_own_gate(experts: Any) -> bool:
    """Whether other code has replaced the step between the experts' two products."""
    from transformers.integrations.moe import _default_apply_gate

    return "_apply_gate" in experts.__dict__ or type(experts)._apply_gate is not _default_apply_gate


def choose_attention(config: Any, name: str) -> None:
    config._attn_implementation = name


def choose_experts(config: Any, name: str) -> None:
    config._experts_implementation = name


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def without_storage(kind: type[Any], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Any:
    """An instance of a tensor subclass, whose values only its `__torch_dispatch__` knows."""
    return torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)
