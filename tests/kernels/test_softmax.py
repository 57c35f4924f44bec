"""The `Softmax` accumulator, against torch in f64."""

import pytest
import torch

from tests.kernels.support import DEVICE, FLOATS, assert_close, program, randn
from tgc.runtime.schedules.preference import Preference, forced

m = program("softmax")
F32, F16, BF16 = FLOATS
INF, LEAST = torch.inf, torch.finfo(torch.float32).min


@pytest.fixture(params=["direct", "split"], autouse=True)
def schedule(request):
    torch.manual_seed(0)
    with forced(Preference(request.param, tile=16, parts=3)):
        yield


def scores_of(q, k, scale, causal):
    scores = q.double() @ k.double().T * scale
    return scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -INF) if causal else scores


@pytest.mark.parametrize(
    ("dtype", "scale", "causal"),
    [(F32, 0.25, True), (F16, 0.25, True), (BF16, -0.25, False), (F16, 0.0, True), (torch.float64, 2.0, False)],
)
def test_each_read(dtype, scale, causal):
    q, k, v = (randn(rows, 16, dtype=dtype) for rows in (19, 37, 37))
    o, (logsumexp, top, total) = m.attend(q, k, v, scale, causal)
    scores = scores_of(q, k, scale, causal)
    assert_close(o, scores.softmax(1) @ v.double())
    assert_close(logsumexp, scores.logsumexp(1))
    assert_close(top, scores.amax(1))
    assert_close(total, (scores - scores.amax(1, keepdim=True)).exp().sum(1))
    if causal:
        assert torch.equal(o[0], v[0])


@pytest.mark.parametrize(
    ("dtype", "size", "scale"),
    [(F32, 1e5, 0.3), (BF16, 1e3, 1.0), (BF16, 1e5, 0.3), (BF16, 1e18, 1e-3), (BF16, 1.0, 3e38), (F32, 1.0, -3e38)],
)
def test_steep_scores_choose_one_value(dtype, size, scale):
    q, k, v = randn(5, 16, dtype=dtype) * size, randn(37, 16, dtype=dtype) * size, randn(37, 16, dtype=dtype)
    o, (_, _, total) = m.attend(q, k, v, scale)
    assert torch.equal(o, v[scores_of(q, k, scale, False).argmax(1)])
    assert_close(total, torch.ones(5))


def test_over_nothing():
    o, reads = m.attend(randn(3, 16), randn(0, 16), randn(0, 16), 1.0)
    assert not o.any()
    assert reads.tolist() == [[-INF] * 3, [LEAST] * 3, [0.0] * 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_masks_factors_and_a_sink(dtype):
    q, k, v = randn(2, 9, 16, dtype=dtype), randn(40, 16, dtype=dtype), randn(40, 16, dtype=dtype)
    keep, bias, factor, sink = randn(40) > -0.5, randn(9, 40), (randn(9, 40) > 0) * 2.0, randn(1)
    scales = torch.tensor([0.25, -0.5], device=DEVICE)
    scores = ((q.double() @ k.double().T + bias) * scales[:, None, None]).masked_fill(~keep, -INF)
    weights = torch.cat([scores, (sink * scales).view(2, 1, 1).expand(2, 9, 1)], -1).softmax(-1)[..., :-1]
    want = (weights * factor) @ v.double()
    k[~keep] = v[~keep] = factor[:, ~keep] = torch.nan
    assert_close(m.dressed(q, k, v, keep, bias, factor, sink, scales), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_with_the_axis_of_the_rows(dtype):
    x = randn(2, 3, 37, dtype=dtype)
    assert_close(m.entropy(x), -(x.double().softmax(-1) * x.double().log_softmax(-1)).sum(-1))


@pytest.mark.parametrize("size", [1.0, 1e10])
def test_a_second_loop_over_a_loaded_range(size):
    x, lengths = randn(4, 70) * size, torch.tensor([70, 0, 1, 33], dtype=torch.int32, device=DEVICE)
    x[0, :20] = -INF
    x[3] = LEAST
    masked = (x.double() / 1.7).masked_fill(torch.arange(70, device=DEVICE) >= lengths[:, None], -INF)
    assert_close(m.tempered(x, lengths, 1.7), masked.softmax(1).nan_to_num(0))


def test_reads_between_conditional_adds():
    x, skipped = randn(6, 5, dtype=torch.float64), torch.tensor([0, 1, 0, 0, 0, 0], device=DEVICE).bool()
    x[3, 2] = INF
    want = x.masked_fill(skipped[:, None], -INF).logsumexp(1).logcumsumexp(0)[:-1]
    got = m.running(x, skipped)
    assert got[0] == -INF
    torch.testing.assert_close(got[1:], want)


def test_a_vector_under_a_loaded_mask_keeps_its_first_scale():
    q, k, keep = randn(2, 16, dtype=F16), randn(40, 16, dtype=F16), randn(40) > 0
    want = scores_of(q, k, 0.5, False).masked_fill(~keep, -INF).softmax(1) @ k.double()
    assert_close(m.decode(q, k, keep, 4.0).half(), want)
    with forced(Preference("survey", tile=16)):
        assert_close(m.decode(q, k, keep, 4.0).half(), want)


def test_a_large_factor_beside_large_scores_does_not_overflow():
    scores, v = 1e8 + 4096 * torch.arange(32.0, device=DEVICE), torch.ones(20, dtype=F16, device=DEVICE)
    assert_close(m.amplified(scores, v, 1024.0), torch.ones(32))
