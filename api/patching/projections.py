"""Linear layers that read one input. The products stay torch's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tgc.runtime.compat.modules import is_observed
from tgc.runtime.compat.pytorch import without_autocast


def is_plain(layer: Any) -> bool:
    """Whether a call of `layer` is `F.linear` on its parameters, with no adapter, shard, hook or quantisation."""
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and not is_observed(layer)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """None where autocast is off."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def project(x: Tensor, *layers: Any) -> tuple[Tensor, ...]:
    """Each layer's result. Their gradients for `x` are summed by the products that compute them, where that can be."""
    is_training = x.requires_grad and torch.is_grad_enabled()
    if not is_training or torch.compiler.is_compiling() or type(x) is not Tensor or not all(map(is_plain, layers)):
        return tuple([layer(x) for layer in layers])
    tensors = [x, *(layer.weight for layer in layers), *(layer.bias for layer in layers)]
    if dtype := autocast_dtype(x):
        tensors = [tensor if tensor is None else tensor.to(dtype) for tensor in tensors]
    rows, *parameters = tensors
    results = _Projections.apply(rows.flatten(0, -2), *parameters)  # type: ignore[no-untyped-call]
    return tuple([result.unflatten(0, x.shape[:-1]) for result in results])


class _Projections(torch.autograd.Function):
    """Takes a matrix, the weights, and as many biases."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        count = len(parameters) // 2
        weights, biases = parameters[:count], parameters[count:]
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1 : 1 + count]) else None, *weights)
        return tuple([F.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        with without_autocast():
            dx = grads[0] @ weights[0]
            for grad, weight in zip(grads[1:], weights[1:], strict=True):
                torch.addmm(dx, grad, weight, out=dx)
            wanted = iter(ctx.needs_input_grad[1:])
            d_weights = [grad.T @ x if next(wanted) else None for grad in grads]
            d_biases = [grad.sum(0) if next(wanted) else None for grad in grads]
        return dx, *d_weights, *d_biases
