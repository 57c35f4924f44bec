"""Linear layers that read one input. The products stay torch's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tgc.runtime.calls.nodes import node, own
from tgc.runtime.compat.modules import is_observed, parameters_of
from tgc.runtime.compat.pytorch import is_transforming, without_autocast


def plain_parameters(*layers: Any) -> tuple[list[Tensor], list[Any]] | None:
    """The weights and biases, if a call of each is only `F.linear`: with no adapter, shard, hook or quantisation."""
    weights, biases = [], []
    for layer in layers:
        if type(layer) is not nn.Linear or is_observed(layer):
            return None
        parameters = parameters_of(layer)
        if type(weight := parameters.get("weight")) is not nn.Parameter or "bias" not in parameters:
            return None
        weights.append(weight)
        biases.append(parameters["bias"])
    return weights, biases  # type: ignore[return-value]


def bare_weights(*layers: Any) -> list[Tensor] | None:
    """Of plain layers, if none has a bias."""
    if (plain := plain_parameters(*layers)) is None or any(bias is not None for bias in plain[1]):
        return None
    return plain[0]


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """None where autocast is off."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def project(x: Tensor, *layers: Any) -> tuple[Tensor, ...]:
    """Each layer's result. Their gradients for `x` are summed by the products that compute them, where that can be."""
    is_eager = not torch.compiler.is_compiling() and not is_transforming() and type(x) is Tensor
    if not is_eager or (plain := plain_parameters(*layers)) is None:
        return tuple([layer(x) for layer in layers])
    weights, biases = plain
    if len(layers) == 1 or not (x.requires_grad and torch.is_grad_enabled()):
        return tuple([F.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)])
    tensors = [x, *weights, *biases]
    if dtype := autocast_dtype(x):
        tensors = [tensor if tensor is None else tensor.to(dtype) for tensor in tensors]
    return _project(*tensors)  # type: ignore[no-any-return]


def _forward(ctx: Any, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    """Takes the weights, and then as many biases."""
    count = len(parameters) // 2
    weights, biases = parameters[:count], parameters[count:]
    ctx.save_for_backward(x if any(ctx.needs_input_grad[1 : 1 + count]) else None, *weights)
    return tuple([own(F.linear(x, weight, bias)) for weight, bias in zip(weights, biases, strict=True)])


def _backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
    x, *weights = ctx.saved_tensors
    rows: Any = None if x is None else x.flatten(0, -2)
    grads = [grad.flatten(0, -2) for grad in given]
    wanted = iter(ctx.needs_input_grad[1:])
    with without_autocast():
        dx = torch.mm(grads[0], weights[0])
        for grad, weight in zip(grads[1:], weights[1:], strict=True):
            dx = torch.addmm(dx, grad, weight, out=None if torch.is_grad_enabled() else dx)
        d_weights = [grad.T @ rows if next(wanted) else None for grad in grads]
        d_biases = [grad.sum(0) if next(wanted) else None for grad in grads]
    return dx.view(*given[0].shape[:-1], dx.shape[1]), *d_weights, *d_biases


_project = node("project", _forward, _backward)
