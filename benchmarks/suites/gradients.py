"""The backward passes of `tgc.ops`, beside torch's. A row times the forward and the backward pass together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend

from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.sdpa import Shape, sdpa
from tgc import ops

Function = Callable[..., Tensor]


def rows() -> Iterator[Row]:
    for m, n in ((4096, 2048), (32768, 4096)):
        yield Row(f"rms_norm {m}x{n}", partial(_rms_norm, m, n), None)
    yield Row("layer_norm 32768x4096", partial(_layer_norm, 32768, 4096), None)
    yield Row("cross_entropy 4096x128256", partial(_cross_entropy, 4096, 128256), None)
    large = Shape(4, 32, 8, 4096, 128)
    for shape, target in ((Shape(2, 32, 8, 2048, 64), None), (Shape(2, 16, 16, 4096, 128), None), (large, 1.0)):
        yield Row(f"causal attention {shape}", partial(_attention, shape), target)
    yield Row(f"deterministic causal attention {large}", partial(_deterministic_attention, large), 0.92)


def _rms_norm(m: int, n: int) -> Contest:
    return _contest(ops.rms_norm, lambda x, w: F.rms_norm(x, (n,), w, 1e-6), randn(m, n), randn(n))


def _layer_norm(m: int, n: int) -> Contest:
    return _contest(ops.layer_norm, lambda x, w, b: F.layer_norm(x, (n,), w, b), randn(m, n), randn(n), randn(n))


def _cross_entropy(m: int, n: int) -> Contest:
    target = torch.randint(n, (m,), device="cuda")
    peer = partial(F.cross_entropy, target=target, reduction="none")
    return _contest(partial(ops.cross_entropy, target=target), peer, randn(m, n))


def _attention(shape: Shape) -> Contest:
    q, k, v = shape.inputs()

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """In f32 only ungrouped heads have a back end that does not store the scores."""
        k, v = (x.repeat_interleave(shape.heads // shape.key_heads, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    cudnn = partial(sdpa, SDPBackend.CUDNN_ATTENTION, causal=True)
    contest = _contest(partial(ops.attention, causal=True), cudnn, q, k, v, reference=reference)
    # Two products forwards and five backwards, over half of the scores.
    return replace(contest, peers={"cuDNN": contest.peers["torch"]}, flops=7 * q.numel() * shape.length)


def _deterministic_attention(shape: Shape) -> Contest:
    """Only tgc is held to it, since torch then refuses cuDNN."""
    contest = _attention(shape)
    torch.utils.deterministic.fill_uninitialized_memory = False

    def ours() -> tuple[Tensor, ...]:
        torch.use_deterministic_algorithms(True)
        try:
            return contest.ours()
        finally:
            torch.use_deterministic_algorithms(False)

    return replace(contest, ours=ours)


def _contest(ours: Function, peer: Function, *inputs: Tensor, reference: Function | None = None) -> Contest:
    result = peer(*inputs)
    grad = torch.randn_like(result)
    grads = {dtype: grad.to(dtype) for dtype in (grad.dtype, torch.float32)}

    def gradients(function: Function, *tensors: Tensor) -> tuple[Tensor, ...]:
        # New leaves each time, since autograd ties a leaf to the stream on which it first met it.
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        result = function(*leaves)
        return torch.autograd.grad(result, leaves, grads[result.dtype])

    def check(found: tuple[Tensor, ...]) -> None:
        exact = gradients(reference or peer, *(tensor.float() for tensor in inputs))
        for own, wanted in zip(found, exact, strict=True):
            close_to(wanted.detach)(own)

    return Contest(partial(gradients, ours, *inputs), {"torch": partial(gradients, peer, *inputs)}, check)
