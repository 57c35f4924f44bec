"""The backward passes of `tgc.ops`, beside torch's. A row times the forward and the backward pass together."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops


def rows() -> Iterator[Row]:
    for m, n in ((4096, 2048), (32768, 4096)):
        yield Row(f"rms_norm {m}x{n}", partial(_rms_norm, m, n), None)
    yield Row("layer_norm 32768x4096", partial(_layer_norm, 32768, 4096), None)
    yield Row("cross_entropy 4096x128256", partial(_cross_entropy, 4096, 128256), None)
    for shape in ((2, 32, 8, 2048, 64), (2, 16, 16, 4096, 128)):
        yield Row("causal attention {}x{}/{}x{}x{}".format(*shape), partial(_attention, *shape), None)


def _rms_norm(m: int, n: int) -> Contest:
    return _contest(ops.rms_norm, lambda x, w: F.rms_norm(x, (n,), w, 1e-6), randn(m, n), randn(n))


def _layer_norm(m: int, n: int) -> Contest:
    return _contest(ops.layer_norm, lambda x, w, b: F.layer_norm(x, (n,), w, b), randn(m, n), randn(n), randn(n))


def _cross_entropy(m: int, n: int) -> Contest:
    target = torch.randint(n, (m,), device="cuda")
    peer = partial(F.cross_entropy, target=target, reduction="none")
    return _contest(partial(ops.cross_entropy, target=target), peer, randn(m, n))


def _attention(batch: int, heads: int, groups: int, length: int, width: int) -> Contest:
    q, k, v = (randn(batch, count, length, width) for count in (heads, groups, groups))
    peer = partial(F.scaled_dot_product_attention, is_causal=True, enable_gqa=heads != groups)
    # Two products forwards and five backwards, over half of the scores.
    return _contest(partial(ops.attention, causal=True), peer, q, k, v, flops=7 * batch * heads * length**2 * width)


def _contest(ours: Callable[..., Tensor], peer: Callable[..., Tensor], *inputs: Tensor, flops: float = 0) -> Contest:
    result = peer(*inputs)
    grad = torch.randn_like(result)
    grads = {dtype: grad.to(dtype) for dtype in (grad.dtype, torch.float32)}

    def gradients(function: Callable[..., Tensor], *tensors: Tensor) -> tuple[Tensor, ...]:
        # New leaves each time, since autograd ties a leaf to the stream on which it first met it.
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        result = function(*leaves)
        return torch.autograd.grad(result, leaves, grads[result.dtype])

    def check(found: tuple[Tensor, ...]) -> None:
        for own, wanted in zip(found, gradients(peer, *(tensor.float() for tensor in inputs)), strict=True):
            close_to(wanted.detach)(own)

    return Contest(partial(gradients, ours, *inputs), {"torch": partial(gradients, peer, *inputs)}, check, flops)
