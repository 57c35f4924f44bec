"""The layers of a language model, beside the same in torch. A row times both passes, unless it decodes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops

Function = Callable[..., Tensor | tuple[Tensor, ...]]
HEAD = (4096, 128256, 2048)


def rows() -> Iterator[Row]:
    yield Row("linear_cross_entropy 4096x128256x2048", partial(linear_cross_entropy, *HEAD), 0.97)
    yield Row("gated_mlp 4096x2048x8192", partial(gated_mlp, 4096, 2048, 8192), 1.0)
    yield Row("moe 4096x2048x768, 8 of 128 experts", partial(moe, 4096, 2048, 768, 128, 8), 1.1)
    yield Row("moe decoding one token", partial(moe, 1, 2048, 768, 128, 8), 1.0)
    yield Row("add_rms_norm 4096x2048", partial(add_rms_norm, 4096, 2048), None)
    yield Row("rope_qk 2x32/8x2048x64", partial(rope_qk, 2, 32, 8, 2048, 64), None)


def linear_cross_entropy(tokens: int, classes: int, width: int) -> Contest:
    x, w = randn(tokens, width), randn(classes, width) / width**0.5
    target = torch.randint(classes, (tokens,), device=x.device)

    def peer(x: Tensor, w: Tensor) -> Tensor:
        return F.cross_entropy((x @ w.T).float(), target)

    ours = partial(ops.linear_cross_entropy, target=target)
    return replace(_training(ours, peer, x, w), flops=6 * tokens * w.numel())


def gated_mlp(tokens: int, width: int, inner: int) -> Contest:
    def peer(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return (F.silu(x @ gate.T) * (x @ up.T)) @ down.T

    weights = (randn(*shape) / shape[1] ** 0.5 for shape in [(inner, width), (inner, width), (width, inner)])
    return replace(_training(ops.gated_mlp, peer, randn(tokens, width), *weights), flops=18 * tokens * width * inner)


def moe(tokens: int, width: int, inner: int, count: int, choices: int) -> Contest:
    """The peer sorts the choices and calls `torch._grouped_mm`, as transformers does by default."""
    weights, experts = randn(tokens, count, dtype=torch.float32).softmax(1).topk(choices)
    gate_up, down = randn(count, 2 * inner, width) / width**0.5, randn(count, width, inner) / inner**0.5
    inputs = randn(tokens, width), weights.to(down.dtype), gate_up, down

    def ours(x: Tensor, *others: Tensor) -> Tensor:
        return ops.moe(x, experts, *others)

    def peer(x: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        chosen, order = experts.flatten().sort()
        ends = torch.searchsorted(chosen, torch.arange(count, device=x.device), right=True, out_int32=True)
        gate, up = torch._grouped_mm(x[order // choices], gate_up.mT, ends).chunk(2, 1)
        results = torch._grouped_mm(F.silu(gate) * up, down.mT, ends) * weights.flatten()[order, None]
        slots = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
        return results[slots].view(tokens, choices, width).sum(1)

    if tokens == 1:
        eager = partial(peer, *inputs)
        peers = {"eager": eager, "compile": partial(torch.compile(peer, dynamic=False), *inputs)}
        return Contest(partial(ours, *inputs), peers, close_to(eager, 2e-2))
    return replace(_training(ours, peer, *inputs), flops=18 * tokens * choices * width * inner)


def add_rms_norm(tokens: int, width: int) -> Contest:
    def peer(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return F.rms_norm(total, (width,), w, 1e-6), total

    return _training(ops.add_rms_norm, peer, randn(tokens, width), randn(tokens, width), randn(width))


def rope_qk(batch: int, heads: int, key_heads: int, length: int, size: int) -> Contest:
    cosines, sines = randn(1, length, size), randn(1, length, size)

    def peer(*both: Tensor) -> tuple[Tensor, ...]:
        return tuple(x * cosines + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sines for x in both)

    q, k = (randn(batch, length, count, size).transpose(1, 2) for count in (heads, key_heads))
    return _training(partial(ops.rope_qk, cosines=cosines, sines=sines), peer, q, k)


def _training(ours: Function, peer: Function, *inputs: Tensor) -> Contest:
    """A loss has the gradient 1, and any other result a random one."""
    results = peer(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    grads = [torch.randn_like(each) if each.ndim else torch.ones_like(each) for each in results]

    def both_passes(function: Function) -> tuple[Tensor, ...]:
        # New leaves each time, since autograd ties a leaf to the stream on which it first met it.
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*leaves), leaves, grads)

    def check(found: tuple[Tensor, ...]) -> None:
        for own, wanted in zip(found, both_passes(peer), strict=True):
            close_to(wanted.detach, 2e-2)(own)

    peers = {"eager": partial(both_passes, peer), "compile": partial(both_passes, torch.compile(peer, dynamic=False))}
    return Contest(partial(both_passes, ours), peers, check)
