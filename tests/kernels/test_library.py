"""The row kernels, fp8 quantisation and attention of `tgc.ops`, against torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.support import DEVICE, E4M3, E5M2, FLOATS, assert_close, examples, randn, schedules, sizes
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

dtypes = st.sampled_from(FLOATS)
leadings = st.lists(st.integers(0, 4), max_size=3)
lengths = st.one_of(st.integers(1, 70), st.sampled_from([128, 1000]))
some = settings(max_examples=examples(12))
MILLION = 1_000_003


def rows(leading, n, dtype, shuffled):
    """With `shuffled`, leading dimensions that do not merge into one stride."""
    if not shuffled:
        return randn(*leading, n, dtype=dtype)
    return randn(*reversed(leading), n, dtype=dtype).permute(*reversed(range(len(leading))), -1)


def layer_norm(x, w, b):
    return F.layer_norm(x.double(), w.shape, w.double(), None if b is None else b.double())


@some
@given(schedules, leadings, lengths, dtypes, st.booleans())
def test_softmax_and_norms(schedule, leading, n, dtype, shuffled):
    x, w, b = rows(leading, n, dtype, shuffled), randn(n, dtype=dtype), randn(n, dtype=dtype)
    with forced(schedule):
        assert_close(ops.softmax(x), x.double().softmax(-1))
        assert_close(ops.rms_norm(x, w, 1e-3), F.rms_norm(x.double(), (n,), w.double(), 1e-3))
        assert_close(ops.layer_norm(x, w, b), layer_norm(x, w, b), scale=1)


@pytest.mark.parametrize("strategy", ["direct", "split"])
def test_rows_of_a_million(strategy):
    x, w, scale = randn(2, MILLION) + 3, randn(MILLION), torch.ones((), device=DEVICE)
    x[1, : MILLION // 2] -= 1
    with forced(Preference(strategy)):
        assert_close(ops.softmax(x), x.double().softmax(-1))
        assert_close(ops.rms_norm(x, w), F.rms_norm(x.double(), (MILLION,), w.double(), 1e-6))
        assert_close(ops.layer_norm(x, w), layer_norm(x, w, None))
        q, top = ops.layer_norm_fp8(x, w, None, scale)
    assert_close(top, layer_norm(x, w, None).abs().max())
    assert_close(q.float(), layer_norm(x, w, None), 4e-2)


@some
@given(schedules, leadings, lengths, dtypes, st.sampled_from([torch.int32, torch.int64]))
def test_cross_entropy(schedule, leading, v, dtype, index):
    logits, target = randn(*leading, v, dtype=dtype) * 8, torch.randint(-1, v, leading).to(DEVICE)
    want = F.cross_entropy(logits.double().reshape(-1, v), target.flatten(), ignore_index=-1, reduction="none")
    with forced(schedule):
        loss = ops.cross_entropy(logits, target.to(index), ignore_index=-1)
    assert loss.dtype == torch.float32
    assert_close(loss, want.reshape(leading), scale=1)


def test_cross_entropy_with_masked_logits():
    logits, target = randn(3, 300), torch.tensor([299, -100, 0], device=DEVICE)
    logits[0, :290] = logits[1] = -math.inf
    with forced(Preference(tile=32)):
        loss = ops.cross_entropy(logits, target)
    assert_close(loss, F.cross_entropy(logits.double(), target, reduction="none"))


@some
@given(schedules, leadings, sizes, st.sampled_from([1, 13, 32]), dtypes, st.booleans())
def test_rope(schedule, leading, s, half, dtype, shuffled):
    x, angle = rows([*leading, s], 2 * half, dtype, shuffled), randn(s, half)
    turned = torch.complex(*x.double().chunk(2, -1)) * torch.exp(1j * angle.double())
    with forced(schedule):
        assert_close(ops.rope(x, angle.cos(), angle.sin()), torch.cat([turned.real, turned.imag], -1))


@some
@given(schedules, leadings, sizes, sizes, dtypes, st.booleans())
def test_gated_units(schedule, leading, k, n, dtype, shuffled):
    x, w_gate, w_up = rows(leading, k, dtype, shuffled), randn(n, k, dtype=dtype) / 4, randn(n, k, dtype=dtype) / 4
    gate, up = x.double() @ w_gate.double().T, x.double() @ w_up.double().T
    with forced(schedule):
        assert_close(ops.swiglu(x, w_gate, w_up), F.silu(gate) * up, scale=1)
        assert_close(ops.silu_mul(x, x + 1), F.silu(x.double()) * (x + 1).double())


@some
@given(schedules, leadings, st.integers(1, 40), sizes, dtypes)
def test_embedding(schedule, leading, v, d, dtype):
    ids, weight = torch.randint(v, leading).to(DEVICE), randn(v, d, dtype=dtype)
    with forced(schedule):
        assert torch.equal(ops.embedding(ids, weight), weight[ids])


@some
@given(schedules, leadings, lengths, dtypes, st.sampled_from([E4M3, E5M2]), st.booleans())
def test_static_quantisation(schedule, leading, n, dtype, fp8, shuffled):
    x, w, b = rows(leading, n, dtype, shuffled), randn(n, dtype=dtype), randn(n, dtype=dtype)
    scale, top = torch.tensor(256.0, device=DEVICE), torch.finfo(fp8).max
    with forced(schedule):
        q, largest = ops.to_fp8(x, scale, Out=fp8), ops.amax(x)
        normed, normed_top = ops.layer_norm_fp8(x, w, b, scale, Out=fp8)
    assert torch.equal(q.float(), (x.float() * 256).clamp(-top, top).to(fp8).float())
    assert largest.item() == max(x.abs().flatten().tolist(), default=0)
    y = layer_norm(x, w, b)
    assert normed_top.item() == pytest.approx(max(y.abs().flatten().tolist(), default=0), rel=1e-3)
    assert_close(normed.float(), (y * 256).clamp(-top, top), 0.13)


@pytest.mark.parametrize(
    ("name", "block"), [("quantize_rows", (1, 300)), ("quantize_groups", (1, 128)), ("quantize_blocks", (128, 128))]
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_dynamic_quantisation(name, block, dtype):
    x = randn(150, 300, dtype=dtype) * torch.linspace(0.01, 50, 150, device=DEVICE)[:, None].to(dtype)
    x[128:] = 0
    q, scale = getattr(ops, name)(x)
    spread = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:150, :300]
    assert_close(q.float() * spread, x, 4e-2)
    assert q.float()[: block[0], : block[1]].abs().max() == 448
    assert not q.float()[128:].any()


@pytest.mark.parametrize(
    "schedule", [Preference(tile=(32, 64)), Preference(tile=256, tma="all"), Preference("split", tile=64)], ids=str
)
def test_block_scaled_mm(schedule):
    (a, scale_a), (b, scale_b) = ops.quantize_groups(randn(40, 400)), ops.quantize_blocks(randn(200, 400))
    wide_a = a.double() * scale_a.repeat_interleave(128, 1)[:, :400]
    wide_b = b.double() * scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :400]
    with forced(schedule):
        assert_close(ops.block_scaled_mm(a, b, scale_a, scale_b, Out=torch.float32), wide_a @ wide_b.T, 1e-3)


def attention(q, k, v, causal, scale):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future & causal, -math.inf).softmax(-1) @ v


@settings(max_examples=examples(24))
@given(
    schedules,
    st.sampled_from([(1, 1), (4, 2)]),
    sizes,
    sizes,
    st.sampled_from([8, 24, 64]),
    dtypes,
    st.booleans(),
    st.sampled_from([None, 0.3, -0.2, 0.0]),
)
def test_attention(schedule, heads, s, length, d, dtype, causal, scale):
    q = randn(1, s, heads[0], d, dtype=dtype).transpose(1, 2)
    k, v = (randn(1, heads[1], length, d, dtype=dtype) for _ in range(2))
    with forced(schedule):
        o = ops.attention(q, k, v, causal, **({} if scale is None else {"scale": scale}))
    assert_close(o, attention(q, k, v, causal, scale))


@pytest.mark.parametrize("d", [64, 96, 128, 256])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_head_sizes(d, causal):
    q, k, v = (randn(2, heads, length, d, dtype=torch.bfloat16) for heads, length in ((2, 150), (1, 200), (1, 200)))
    assert_close(ops.attention(q, k, v, causal=causal), attention(q, k, v, causal, None))


@pytest.mark.parametrize("tma", ["none", "all"])
def test_causal_attention_does_not_read_past_its_range(tma):
    q, k, v = (randn(1, 1, length, 32, dtype=torch.float16) for length in (20, 64, 64))
    want = attention(q, k, v, True, None)
    k[:, :, 20:] = v[:, :, 20:] = math.nan
    with forced(Preference(tile=32, tma=tma)):
        assert_close(ops.attention(q, k, v, causal=True), want)


@pytest.mark.parametrize("tile", [16, 64])
def test_attention_skips_keys_that_score_minus_infinity(tile):
    q, k, v = (randn(1, 1, 40, 16).abs() + 0.1 for _ in range(3))
    want = attention(q, k[:, :, 16:], v[:, :, 16:], False, None)
    k[:, :, :16, 0] = -math.inf
    with forced(Preference(tile=tile)):
        assert_close(ops.attention(q, k, v), want)
        packed = (x[0].transpose(0, 1) for x in (q, k, v))
        assert_close(ops.varlen_attention(*packed, torch.tensor([0, 40]).to(q.device)), want[0].transpose(0, 1))
