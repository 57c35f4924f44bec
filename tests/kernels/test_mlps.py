"""The gated MLP and the mixture of experts, with their gradients, against torch in f64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import tgc
from tests.kernels.support import DEVICE, assert_close, randn
from tests.kernels.test_gradients import check
from tgc import ops

pytestmark = pytest.mark.usefixtures("device")
ACTIVATIONS = {"silu": F.silu, "gelu_tanh": partial(F.gelu, approximate="tanh")}
CALLS = [
    ("silu", torch.float32, "offset", ()),
    ("gelu_tanh", torch.bfloat16, "transposed", ()),
    ("silu", torch.float32, "contiguous", (1, 2, 3)),
    ("silu", torch.float32, "contiguous", (0, 1)),
]


def mlp(x, gate, up, down, activation="silu"):
    return (ACTIVATIONS[activation](x @ gate.T) * (x @ up.T)) @ down.T


def mlp_inputs(rows=9, dtype=torch.float32):
    return [randn(*shape, dtype=dtype) / 2 for shape in [(2, rows, 5), (21, 5), (21, 5), (7, 21)]]


def test_gelu_mul():
    check(ops.gelu_mul, lambda gate, up: ACTIVATIONS["gelu_tanh"](gate) * up, randn(2, 3, 33), randn(2, 3, 33))


@pytest.mark.parametrize(("activation", "dtype", "layout", "frozen"), CALLS)
def test_gated_mlp(activation, dtype, layout, frozen):
    ours, theirs = (partial(f, activation=activation) for f in (ops.gated_mlp, mlp))
    check(ours, theirs, *mlp_inputs(dtype=dtype), layout=layout, frozen=frozen)


def test_mlp_block_traced_with_no_gradients():
    def theirs(x, gain, gate, up, down):
        return x + mlp(F.rms_norm(x, (5,), gain, 1e-6), gate, up, down)

    x, gate, up, _ = mlp_inputs()
    given = x, randn(5), gate, up, randn(5, 21)
    check(make_fx(lambda a, b, c, d, e: ops.mlp_block(a, b, c, d, e))(*given), theirs, *given, layout="transposed")


def test_an_unknown_activation_is_named():
    with pytest.raises(tgc.LaunchError, match='`activation` is "gelu", but must be "silu" or "gelu_tanh"'):
        ops.gated_mlp(*mlp_inputs(), "gelu")


def mixture(x, experts, weights, gate_up, down, activation="silu"):
    shares = [(weights * (experts.cpu() == e)).sum(1, keepdim=True) for e in range(len(down))]
    return sum(
        share * mlp(x, *both.chunk(2), own, activation) for share, both, own in zip(shares, gate_up, down, strict=True)
    )


def routed(tokens, count=6, dtype=torch.float32):
    """Expert 1 gets no token, and the first token has a choice that is none."""
    experts = torch.randint(count, (tokens, 3), device=DEVICE)
    experts[experts == 1] = 2
    experts[:1, 1] = count
    x, gate_up, down = (randn(*shape, dtype=dtype) / 2 for shape in [(tokens, 9), (count, 14, 9), (count, 9, 7)])
    return experts, [x, randn(tokens, 3, dtype=dtype), gate_up, down]


def choosing(layer, experts, **options):
    return lambda x, *others: layer(x, experts, *others, **options)


@pytest.mark.parametrize(("activation", "dtype", "layout", "frozen"), CALLS)
def test_moe(activation, dtype, layout, frozen):
    experts, inputs = routed(21, dtype=dtype)
    ours, theirs = (choosing(layer, experts, activation=activation) for layer in (ops.moe, mixture))
    check(ours, theirs, *inputs, layout=layout, frozen=frozen)


@pytest.mark.parametrize(("tokens", "count"), [(1, 4), (2, 12), (21, 6)])
def test_moe_with_no_gradients(tokens, count):
    experts, inputs = routed(tokens, count)
    want = choosing(mixture, experts)(*(each.cpu().double() for each in inputs))
    inputs[1][0, 1] = torch.nan
    assert_close(choosing(ops.moe, experts)(*inputs), want)


def sparse_block(x, gain, router, gate_up, down, count=2, normalise=True, eps=1e-6, activation="silu"):
    normed = F.rms_norm(x, gain.shape, gain, eps).flatten(0, -2)
    weights, experts = (normed @ router.T).softmax(-1).topk(count)
    weights = weights / weights.sum(-1, keepdim=True) if normalise else weights
    return x + mixture(normed, experts, weights, gate_up, down, activation).view_as(x)


def block_inputs(tokens=7):
    return [randn(*shape) / 2 for shape in [(2, tokens, 9), (9,), (5, 9), (5, 14, 9), (5, 9, 7)]]


@pytest.mark.parametrize(
    ("options", "layout", "frozen"),
    [
        ((3, True), "transposed", ()),
        ((1, False, 0.1, "gelu_tanh"), "offset", (0, 3)),
        ((5, False), "contiguous", (0, 1)),
    ],
)
def test_moe_block(options, layout, frozen):
    ours, theirs = (lambda *given, f=f: f(*given, *options) for f in (ops.moe_block, sparse_block))
    check(ours, theirs, *block_inputs(), layout=layout, frozen=frozen)


def test_no_tokens_give_gradients_of_zero():
    experts, inputs = routed(0)
    check(choosing(ops.moe, experts), choosing(mixture, experts), *inputs)
    check(ops.gated_mlp, mlp, *mlp_inputs(0))
    check(partial(ops.moe_block, K=2), sparse_block, *block_inputs(0))


def test_a_graph_that_was_traced_with_no_gradients_has_them():
    experts, inputs = routed(21)
    layers = [(ops.gated_mlp, mlp, mlp_inputs()), (choosing(ops.moe, experts), choosing(mixture, experts), inputs)]
    for ours, theirs, given in layers:
        check(make_fx(lambda a, b, c, d: ours(a, b, c, d))(*given), theirs, *given)  # noqa: B023
    given = block_inputs()
    check(make_fx(lambda a, b, c, d, e: ops.moe_block(a, b, c, d, e, 2))(*given), sparse_block, *given)
