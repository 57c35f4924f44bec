"""The library on inputs that magnify rounding: constant rows, huge scores, and NaN where nothing may read it.

Where no GPU is present, `compiled_code` evaluates PTX, in which LLVM has fused products into sums.
"""

import math
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from tests.kernels.support import DEVICE, FLOATS, TOLERANCES, assert_close, randn
from tests.ptx import on_ptx
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

pytestmark = pytest.mark.usefixtures("device")
F32, F16, BF16 = FLOATS


def compiled_code():
    return on_ptx("sm_80") if DEVICE.type == "cpu" else nullcontext()


def with_gradients(function, inputs, grad):
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, grad.to(result.dtype))


def ints(values):
    return torch.tensor(values, device=DEVICE)


# Norms


def constant_rows(n, dtype):
    levels = [0.0, 1 / 3, -499.7, 2047.0, torch.finfo(dtype).max, *(torch.rand(3) * 500).tolist()]
    return torch.tensor(levels)[:, None].repeat(1, n).to(DEVICE, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("n", [1, 768, 8191, 20_001, 40_001])
def test_a_constant_row_gives_the_bias(n, dtype):
    x, w, b = constant_rows(n, dtype), randn(n, dtype=dtype), randn(n, dtype=dtype)
    y, dx, dw = with_gradients(lambda x, w: ops.layer_norm(x, w, b, 1e-12), (x, torch.ones_like(w)), torch.ones_like(x))
    q, top = ops.layer_norm_fp8(x, w, None, torch.ones((), device=DEVICE), 1e-12)
    assert torch.equal(y, b.expand_as(y))
    assert not any(each.float().any() for each in (dx, dw, q, top))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_constant_row_gives_0_in_compiled_code(dtype):
    x = constant_rows(768, dtype)
    with compiled_code():
        assert not ops.layer_norm(x, torch.ones_like(x[0]), eps=1e-12).any()


@pytest.mark.parametrize("n", [4000, 40_000])
def test_layer_norm_keeps_its_digits_beside_an_offset_or_an_outlier(n):
    x, w = randn(4, n), torch.ones(n, device=DEVICE)
    x[0] += 20
    x[1, 0] = x[2, n // 2] = x[3, -1] = 1e5
    assert (ops.layer_norm(x, w) - F.layer_norm(x.double(), (n,)))[:, 1 : n // 2].abs().max() < 3e-6


# Softmax and cross-entropy


@pytest.mark.parametrize("n", [50, 40_000])
@pytest.mark.parametrize("size", [1e10, 3e38])
def test_huge_logits(n, size):
    """The rows hold one top logit, two, and only the lowest."""
    x, target = (torch.rand(3, n, device=DEVICE) - 0.5) * size, ints([7, 7, 7])
    x[:2, 7] = x[1, -1] = size
    x[2] = -size
    pairs = [
        (ops.softmax, lambda x: x.softmax(-1), randn(3, n)),
        (lambda x: ops.cross_entropy(x, target), lambda x: F.cross_entropy(x, target, reduction="none"), randn(3)),
    ]
    for ours, theirs, grad in pairs:
        with compiled_code() if n == 50 else nullcontext():
            found = with_gradients(ours, [x], grad)
        for got, want in zip(found, with_gradients(theirs, [x.double()], grad), strict=True):
            assert_close(got, want)


# Attention


def attention(q, k, v, causal=False, scale=0.25):
    future = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * scale).masked_fill(future & causal, -math.inf).softmax(-1) @ v


def paged(q, k, v, scale):
    """`attention` of one head, with each query as a sequence, and the keys in pages of 8."""
    queries, keys = q.shape[2], k.shape[2]
    table = torch.arange(keys // 8, device=DEVICE).expand(queries, -1)
    pages = (x.reshape(-1, 8, 1, x.shape[-1]) for x in (k, v))
    return ops.paged_attention(q[0].transpose(0, 1), *pages, table, ints([keys] * queries), scale).transpose(0, 1)[None]


def packed(q, k, v, causal, scale):
    tokens = (x[0].transpose(0, 1) for x in (q, k, v))
    return ops.varlen_attention(*tokens, ints([0, q.shape[2]]), causal, scale).transpose(0, 1)[None]


def shifted_scores(level, dtype):
    """`q` and `k` whose scores are exact in f32, in any order of summing: `level`, plus a few of its last places.

    A level lies on both sides of 0, and keys tie.
    """
    last_place = max(2.0 ** (math.floor(math.log2(level)) - 20), 1.0)
    root, step = 2.0 ** (math.log2(level) // 2), 2.0 ** (math.log2(last_place) // 2)
    q, k = torch.zeros(2, 1, 1, 40, 16)
    q[..., 0], k[..., 0] = root * torch.tensor([1, -1]).repeat(20), level / root
    q[..., 1:3], k[..., 1:3] = (torch.randint(-2, 3, (40, 2)) * size for size in (step, last_place / step))
    return q.to(DEVICE, dtype), k.to(DEVICE, dtype)


def check_attention(q, k, causal, scale):
    v, grad = randn(2, *q.shape, dtype=q.dtype)
    got = with_gradients(lambda *qkv: ops.attention(*qkv, causal, scale), (q, k, v), grad)
    want = with_gradients(lambda *qkv: attention(*qkv, causal, scale), [x.double() for x in (q, k, v)], grad)
    # The gradient of `q` is a sum of multiples of keys, which may cancel; and the other way round.
    terms = (0, k.double().norm().item() * abs(scale), q.double().norm().item() * abs(scale), 0)
    for ours, theirs, size in zip(got, want, terms, strict=True):
        assert_close(ours, theirs, 2 * TOLERANCES[q.dtype], size)
    assert_close(packed(q, k, v, causal, scale), want[0])
    if not causal:
        assert_close(paged(q[:, :, :2], k, v, scale), want[0][:, :, :2])


@pytest.mark.parametrize("scale", [0.3, 1.0, -0.75])
@pytest.mark.parametrize(
    ("dtype", "power"),
    [(F32, 20), (F32, 127), (F16, 22), (F16, 26), (F16, 28), (BF16, 20), (BF16, 27), (BF16, 29), (BF16, 127)],
)
def test_attention_with_huge_scores_that_tie_or_nearly_do(dtype, power, scale):
    q, k = shifted_scores(1.75 * 2.0**power, dtype)
    if dtype == F16:
        scale /= 16  # So that the gradients fit.
        q, k = q * 2, k * 2
    with forced(Preference(tile=16 if scale < 0 else 32)):
        check_attention(q, k, causal=power % 2 == 1, scale=scale)


@pytest.mark.parametrize(("dtype", "scale"), [(BF16, 0.3), (F32, -3.0)])
def test_huge_scores_in_compiled_code(dtype, scale):
    q, k = shifted_scores(1.75 * 2.0**40, dtype)
    with forced(Preference(tile=16, tma="none")), compiled_code():
        check_attention(q, k, causal=False, scale=scale)


@pytest.mark.parametrize(
    ("dtype", "size", "d"), [(BF16, 2e3, 64), (BF16, 1e15, 64), (F16, 5e3, 32), (F32, 1e6, 32), (BF16, 1e6, 8)]
)
def test_a_query_that_attends_to_one_key_gets_its_value_and_no_gradient(dtype, size, d):
    """The scores are rounded, and the backward pass must round them as the forward pass did."""
    q, k = (randn(2, 1, 2, 70, d) * size).to(dtype)
    v, grad = randn(2, *q.shape, dtype=dtype)
    chosen = F.one_hot((q.double() @ k.double().mT).argmax(-1), 70).double()
    with compiled_code() if d == 8 else nullcontext():
        o, dq, dk, dv = with_gradients(ops.attention, (q, k, v), grad)
    assert torch.equal(o.double(), chosen @ v.double())
    assert not dq.any()
    assert not dk.any()
    assert_close(dv, chosen.mT @ grad.double())


def test_the_merge_of_pages_takes_huge_scores():
    q, k, v = (randn(1, 1, length, 16, dtype=BF16) for length in (2, 512, 512))
    q, k = q * 1e6, k * 1e6
    k[:, :, 300:] = k[:, :, :212]
    assert_close(paged(q, k, v, 0.3), attention(q.double(), k.double(), v.double(), scale=0.3))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("tma", ["none", "all"])
def test_a_nan_stays_in_its_sequence(causal, tma):
    q, k, v = randn(3, 64, 1, 16, dtype=F16)
    want = attention(*(x[5:42, 0].double() for x in (q, k, v)), causal)
    for x in (q, k, v):
        x[:5] = x[42:] = math.nan
    with forced(Preference(tile=32, tma=tma)):
        o = ops.varlen_attention(q, k, v, ints([0, 5, 42, 60]), causal)
    assert_close(o[5:42, 0], want)
    assert not o[60:].any()


def test_a_nan_in_an_unused_slot_or_page_reaches_no_result():
    q, (k, v) = randn(2, 1, 16, dtype=F16), randn(2, 3, 8, 1, 16, dtype=F16)
    want = attention(q[0].double(), *(x[1:].flatten(0, 2)[:11].double() for x in (k, v)))
    k[0] = v[0] = k[2, 3:] = v[2, 3:] = math.nan
    o = ops.paged_attention(q, k, v, ints([[1, 2, 0], [0, 0, 0]]), ints([11, 0]))
    assert_close(o[0], want)
    assert not o[1].any()
