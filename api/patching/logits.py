"""The logits that a fused loss never held: a tensor that computes its values when something first reads them.

Autograd sees an ordinary result of the head, so a further loss on it has the right gradient. The wrappers around a
training step copy and convert every output, so those operations stay lazy too.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from tgc.patching.projections import autocast_dtype
from tgc.runtime.compat.modules import COPIES, version_of, without_storage
from tgc.runtime.compat.pytorch import tree_map_only, without_autocast

_SAMPLED_ROWS = 64


def lazy_logits(hidden: Tensor, weight: Tensor, softcap: float | None) -> Any:
    dtype = autocast_dtype(hidden) or hidden.dtype
    return _Head.apply(hidden, weight, dtype, softcap)  # type: ignore[no-untyped-call]


class Logits(Tensor):
    compute: Callable[[], Tensor]
    read: Any
    """`compute`, once. Aliases share it."""

    def __new__(cls, compute: Callable[[], Tensor], shape: Any, dtype: torch.dtype, device: torch.device) -> Self:
        made: Self = without_storage(cls, shape, dtype, device)
        # Values that were first read under inference mode must still serve autograd.
        made.compute, made.read = compute, cache(torch.inference_mode(False)(compute))
        return made

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if operator is torch.ops.aten.detach.default:
            with torch.inference_mode(first.is_inference()):  # Autograd makes it a view of `first`.
                alias = Logits(first.compute, first.shape, first.dtype, first.device)
            alias.read = first.read
            return alias
        if operator in COPIES and not first.read.cache_info().currsize:
            compute, dtype = first.compute, kwargs.get("dtype") or first.dtype
            if kwargs.get("device") in (None, first.device):
                return Logits(lambda: compute().to(dtype), first.shape, dtype, first.device)
        if torch.Tag.inplace_view in operator.tags and operator is not torch.ops.aten.detach_.default:
            raise NotImplementedError(f"logits beside a fused loss cannot change shape in place, as by `{operator}`")
        args, kwargs = tree_map_only(Logits, lambda logits: logits.read(), (args, kwargs))
        return operator(*args, **kwargs)

    def retain_grad(self) -> None:
        raise NotImplementedError(
            "the gradient of a fused loss does not pass through the logits: use `tgc.patch(model, fuse_loss=False)`"
        )

    # These go around the dispatcher.

    def data_ptr(self) -> Any:
        return self.read().data_ptr()

    def untyped_storage(self) -> Any:
        return self.read().untyped_storage()

    def __dlpack__(self, **options: Any) -> Any:
        return self.view_as(self).__dlpack__(**options)

    def numpy(self, *, force: bool = False) -> Any:
        return self.view_as(self).numpy(force=force)

    def tolist(self) -> Any:
        return self.read().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.read())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.read().detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.view_as(self).__deepcopy__(memo)  # type: ignore[no-untyped-call]


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, dtype: torch.dtype, softcap: float | None) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        ctx.set_materialize_grads(False)
        ctx.softcap = softcap
        hidden, weight = hidden.detach(), weight.detach()
        then = (version_of(hidden), version_of(weight)), _sample(weight).clone()
        compute = partial(_compute, hidden, weight, dtype, softcap, *then)
        return Logits(compute, (*hidden.shape[:-1], len(weight)), dtype, hidden.device)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        if (grad := grads[0]) is None:
            return None, None, None, None
        hidden, weight = (tensor.to(grad.dtype) for tensor in ctx.saved_tensors)
        with without_autocast():
            if ctx.softcap is not None:
                grad = grad * (1 - torch.tanh(F.linear(hidden, weight) / ctx.softcap).square())
            d_hidden = grad @ weight if ctx.needs_input_grad[0] else None
            d_weight = grad.flatten(0, -2).T @ hidden.flatten(0, -2) if ctx.needs_input_grad[1] else None
        return d_hidden, d_weight, None, None


def _compute(
    hidden: Tensor, weight: Tensor, dtype: torch.dtype, softcap: float | None, versions: tuple[int, int], sample: Tensor
) -> Tensor:
    # FSDP frees the weight's memory. Some optimisers write it with no new version, but then the sample differs.
    is_there = weight.untyped_storage().size() > 0 and versions == (version_of(hidden), version_of(weight))
    if not is_there or not torch.allclose(_sample(weight), sample, 0, 0, equal_nan=True):
        raise RuntimeError(
            "the fused loss did not compute the logits, and `lm_head` has since been updated or sharded: read them "
            "earlier, or use `tgc.patch(model, fuse_loss=False)`"
        )
    with without_autocast():
        logits = F.linear(hidden.to(dtype), weight.to(dtype))
        return logits if softcap is None else torch.tanh(logits / softcap) * softcap


def _sample(weight: Tensor) -> Tensor:
    return weight[:: max(len(weight) // _SAMPLED_ROWS, 1)]
