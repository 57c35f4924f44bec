"""The cases of the gated MLP, the mixture of experts and its router."""

from functools import partial
from pathlib import Path

import torch

import tgc
from tests.exact.candidates import small, with_gradients
from tgc import ops

F32 = torch.float32


def _opening(*shape):
    """Weights under which an input whose first feature is 1 gets a gate of 32, which SiLU passes with the slope 1."""
    gate = torch.zeros_like(small(*shape))
    gate[..., 0] = 32
    return gate


def _sparse(*shape):
    """So few elements are not 0 that products stay exact in bf16."""
    values = small(*shape, most=1)
    return values * (torch.rand_like(values, dtype=F32) < 4 / max(shape[-2:]))


def _mlp(x, gate, up, down):
    return (x @ gate.T) * (x @ up.T) @ down.T


def gated_mlp_with_gradients(n):
    x, grad = _sparse(2, n - 8, n // 2)
    x[:, 0] = 1
    inputs = (x, _opening(n, n // 2), _sparse(n, n // 2), _sparse(n // 2, n))
    return partial(with_gradients, ops.gated_mlp, inputs, grad), with_gradients(
        _mlp, [t.double() for t in inputs], grad
    )


def moe(n, trains):
    """Expert 3 gets no token, and the choice 5 is none."""
    tokens, width, inner = n - 8 if trains else 1, n // 2, n // 4
    x, grad = _sparse(2, tokens, width)
    x[:, 0] = 1
    experts = small(tokens, 2, dtype=torch.int64).abs()
    experts[experts == 3] = 5
    gate_up = torch.cat([_opening(4, inner, width), _sparse(4, inner, width)], 1)
    inputs = (x, small(tokens, 2, most=1), gate_up, _sparse(4, width, inner))

    def ours(x, *others):
        return ops.moe(x, experts, *others)

    def theirs(x, weights, gate_up, down):
        shares = [(weights * (experts == e)).sum(1, keepdim=True) for e in range(4)]
        return sum(shares[e] * _mlp(x, *gate_up[e].chunk(2), down[e]) for e in range(4))

    want = with_gradients(theirs, [t.double() for t in inputs], grad)
    return (partial(with_gradients, ours, inputs, grad), want) if trains else (partial(ours, *inputs), want[0])


def moe_block(n, one_token):
    """The norm of signs changes nothing, and the second sign sends a token to experts 0 and 1, or to 2 and 3."""
    width, inner = n // 2, n // 4
    x = 2 * small(1 if one_token else n - 8, width).gt(0).bfloat16() - 1
    x[:, 0] = 1
    router = torch.zeros_like(small(4, width))
    router[:2, 1], router[2:, 1] = 100, -100
    gate_up, down = torch.cat([_opening(4, inner, width), _sparse(4, inner, width)], 1), _sparse(4, width, inner)
    each = [_mlp(x.double(), *gate_up[e].double().chunk(2), down[e].double()) for e in range(4)]
    want = x + torch.where(x[:, 1:2] > 0, each[0] + each[1], each[2] + each[3]) / 2
    return partial(ops.moe_block, x, torch.ones_like(x[0]), router, gate_up, down, 2, eps=0.0), want


def router(n, normalise):
    """Eight logits of each token tie, and the others are so low that they weigh 0."""
    kernels, d_weights = tgc.load(Path(ops.__file__).with_name("router.tg")), small(4 * n - 3, 8, dtype=F32)
    experts = torch.rand(len(d_weights), 60, device=d_weights.device).argsort()[:, :8].sort().values
    logits = torch.full_like(small(len(experts), 60), -200).scatter(1, experts, 3)

    def call():
        chosen, weights = kernels.routed(logits, 8, normalise)
        return chosen, weights, kernels.through_router(d_weights, chosen, weights, logits, normalise)

    d_logits = torch.zeros_like(logits, dtype=F32).scatter(1, experts, (d_weights - d_weights.mean(1, True)) / 8)
    return call, (experts, torch.full_like(d_weights, 1 / 8), d_logits)


MLPS = {
    "gated_mlp_with_gradients": gated_mlp_with_gradients,
    "moe training": partial(moe, trains=True),
    "moe one_token": partial(moe, trains=False),
    "moe_block": partial(moe_block, one_token=False),
    "moe_block one_token": partial(moe_block, one_token=True),
    "router": partial(router, normalise=False),
    "router normalised": partial(router, normalise=True),
}
