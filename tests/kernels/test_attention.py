"""The options of dense, ragged and paged attention, and their gradients, against torch in f64."""

import math
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import DEVICE, TOLERANCES, assert_close, examples, randn
from tgc import ops
from tgc.cli import main
from tgc.runtime.schedules.preference import Preference, forced

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels"
schedules = st.builds(
    Preference,
    strategy=st.sampled_from(["direct", "split", "survey"]),
    tile=st.sampled_from([16, 32, (32, 16)]),
    parts=st.just(2),
    tma=st.sampled_from(["none", "all"]),
)
scales = st.sampled_from([0.3, 0.3, -0.2, 0.0, 1.5])
windows, caps = st.sampled_from([None, None, 1, 9, 2**63 - 1]), st.sampled_from([None, None, 2.0])
dtypes = st.sampled_from([torch.float32, torch.bfloat16])


def reference(q, k, v, bias=None, sinks=None, *, scale, causal=False, offset=0, window=None, softcap=None, **more):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * scale
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = scores if bias is None else scores + bias
    gap = torch.arange(q.shape[2], device=DEVICE)[:, None] + offset - torch.arange(k.shape[2], device=DEVICE)
    seen = ((gap >= 0) | (not causal)) & (gap < (window or math.inf)) & (scores > -math.inf)
    seen = seen if more.get("mask") is None else seen & more["mask"]
    # With no sink, one that weighs nothing beside any key keeps an empty row finite.
    sink = (q.new_full(q.shape[1:2], -1e200) if sinks is None else sinks)[:, None, None].expand(*q.shape[:3], 1)
    weights = torch.cat([scores.masked_fill(~seen, -math.inf), sink], -1).softmax(-1)[..., :-1]
    return weights * more.get("factors", 1) @ v


def assert_trains_like(ours, theirs, *inputs):
    found = []
    for function, dtype in ((ours, None), (theirs, torch.float64)):
        leaves = [x if x is None else x.detach().to(dtype or x.dtype).requires_grad_() for x in inputs]
        o = function(*leaves)
        grad = torch.arange(o.numel(), device=DEVICE).view(o.shape).cos().bfloat16().to(o.dtype)
        found.append([o, *torch.autograd.grad(o, [x for x in leaves if x is not None], grad)])
    for got, want in zip(*found, strict=True):
        assert_close(got, want, 2 * TOLERANCES[inputs[0].dtype], scale=1)


@settings(max_examples=examples(6))
@given(
    schedules,
    dtypes,
    st.sampled_from([1, 3, 20, 40]),
    st.sampled_from([32, 45]),
    st.fixed_dictionaries(
        {"causal": st.booleans(), "scale": scales, "offset": st.integers(-5, 40), "window": windows, "softcap": caps}
    ),
    st.sampled_from([None, "B11L", "B1SL", "HSL", "S1"]),
    st.sampled_from([None, None, "1HSL", "L"]),
    st.booleans(),
)
@example(
    Preference(strategy="survey", tile=16),
    torch.float32,
    20,
    45,
    {"causal": True, "scale": 0.3, "offset": 25, "window": 9, "softcap": 2.0},
    "B1SL",
    "1HSL",
    True,
)
@example(
    Preference(strategy="split", tile=16, parts=2),
    torch.bfloat16,
    3,
    45,
    {"causal": True, "scale": -0.2, "offset": 30, "window": 9},
    "B11L",
    None,
    True,
)
def test_every_option(schedule, dtype, queries, keys, options, masked, biased, has_sinks):
    sizes = {"B": 2, "H": 4, "S": queries, "L": keys, "1": 1}
    q = randn(2, queries, 4, 8, dtype=dtype).transpose(1, 2)
    k, v = randn(2, 2, keys, 8, dtype=dtype), randn(2, 2, keys, 12, dtype=dtype)
    options["mask"] = masked and randn(*map(sizes.get, masked)) > -0.5
    bias = biased and randn(*map(sizes.get, biased)).where(randn(keys) > -1, -math.inf)
    sinks = randn(4) if has_sinks else None

    def ours(q, k, v, bias, sinks):
        return ops.attention(q, k, v, bias=bias, sinks=sinks, **options)

    with forced(schedule):
        assert_trains_like(ours, partial(reference, **options), q, k, v, bias, sinks)


@pytest.mark.parametrize("queries", [2, 24])
def test_dropout_drops_the_same_weights_in_both_passes(queries):
    q, (k, v) = randn(1, 4, queries, 8), randn(2, 1, 2, 64, 8)
    dropping = partial(ops.attention, scale=0.3, dropout=0.25, seed=7)
    each = torch.eye(64, device=DEVICE).expand(1, 2, 64, 64)
    kept = dropping(q, k, each) != 0
    assert 0.68 < kept.float().mean() < 0.82 and not torch.equal(kept[0, 0], kept[0, 1])
    assert_trains_like(dropping, partial(reference, scale=0.3, factors=kept.double() / 0.75), q, k, v)
    assert torch.equal(dropping(q, k, each, seed=4, seed_offset=torch.tensor(3, device=DEVICE)) != 0, kept)
    assert not torch.equal(dropping(q, k, each, seed=8) != 0, kept)
    assert not dropping(q, k, v, dropout=1.0).any()


@pytest.mark.parametrize("queries", [1, 20])
def test_a_cache_may_hold_nan_past_the_last_query(queries):
    q, (k, v) = randn(1, 2, queries, 8), randn(2, 1, 1, 64, 8)
    want = reference(q.double(), k.double(), v.double(), scale=0.3, causal=True, offset=5)
    k[:, :, queries + 5 :] = v[:, :, queries + 5 :] = math.nan
    assert_close(ops.attention(q, k, v, True, 0.3, offset=5), want)


def test_the_least_bias_leaves_a_mean_of_all_values():
    q, k, v = randn(3, 1, 1, 20, 8)
    o = ops.attention(q, k, v, bias=torch.full([20], torch.finfo().min, device=DEVICE))
    assert_close(o, v.mean(2, keepdim=True).expand_as(v))


@pytest.mark.parametrize("queries", [1, 200])
def test_no_offset_or_window_makes_another_kernel(queries):
    q, k = meta(1, 8, queries, 64), meta(1, 2, 1024, 64)
    calls = [searches("sm_90", ops.attention, q, k, k, True, offset=n, window=3 * n) for n in (1, 16, 55)]
    # One query even keeps its plan.
    assert len({search.problem if queries == 1 else search.size_class() for [search] in calls}) == 1


def test_only_a_mask_is_surveyed_and_once_for_all_heads():
    q = meta(2, 8, 1024, 64)
    [search] = searches("sm_90", ops.attention, q, q, q, window=100)
    assert not any("survey" in config.strategy for config in search.candidates())
    with forced(Preference(strategy="survey", tile=64)):
        [search] = searches("sm_90", ops.attention, q, q, q, mask=meta(2, 1, 1024, 1024, dtype=torch.bool))
        survey, _, _ = search.recipe(search.settled()).launches
    assert survey.grid[0] == 2 * 16 * 16


@pytest.mark.parametrize(
    "wrong", [{"window": 0}, {"softcap": 0.0}, {"softcap": math.inf}, {"dropout": 1.5}, {"offset": 2**62}], ids=str
)
def test_an_option_out_of_range_is_named(wrong):
    with pytest.raises(tgc.LaunchError, match=f"`{next(iter(wrong))}` must"):
        ops.attention(*randn(3, 1, 1, 4, 8), **wrong)


@settings(max_examples=examples(4))
@given(
    schedules,
    dtypes,
    st.fixed_dictionaries({"causal": st.booleans(), "scale": scales, "window": windows, "softcap": caps}),
)
def test_packed_sequences_train(schedule, dtype, options):
    cuts, (q, k, v) = [3, 40, 40, 41, 60], (randn(64, *shape, dtype=dtype) for shape in ((4, 8), (2, 8), (2, 12)))
    for x in (q, k, v):
        x[:3] = x[60:] = math.nan

    def theirs(*tokens):
        runs = [reference(*(x[None, lo:hi].transpose(1, 2) for x in tokens), **options) for lo, hi in pairwise(cuts)]
        return torch.nn.functional.pad(torch.cat(runs, 2)[0].transpose(0, 1), (0, 0, 0, 0, 3, 4))

    with forced(schedule):
        ours = partial(ops.varlen_attention, offsets=torch.tensor(cuts, device=DEVICE), **options)
        assert_trains_like(ours, theirs, q, k, v)


@settings(max_examples=examples(5))
@given(schedules, st.sampled_from([1, 3]), st.fixed_dictionaries({"scale": scales, "window": windows, "softcap": caps}))
def test_several_queries_see_their_pages(schedule, queries, options):
    lengths, q, k, v = [37, 2, 0], randn(3, queries, 4, 8), randn(15, 8, 2, 8), randn(15, 8, 2, 12)
    table = torch.randperm(15, device=DEVICE).view(3, 5)
    with forced(schedule):
        o = ops.paged_attention(q, k, v, table, torch.tensor(lengths, device=DEVICE), **options)
    for b, length in enumerate(lengths):
        tokens = (
            x.double().transpose(0, 1)[None] for x in (q[b], k[table[b]].flatten(0, 1), v[table[b]].flatten(0, 1))
        )
        want = reference(*tokens, causal=True, offset=length - queries, **options)
        assert_close(o[b], want[0].transpose(0, 1))


def test_derived_attention_trains_and_gets_roles():
    derived = partial(tgc.load(KERNELS / "derived_attention.tg").capped_window, width=9, cap=2.0)
    q, (k, v) = randn(1, 4, 24, 8), randn(2, 1, 2, 24, 8)
    assert_trains_like(derived, partial(reference, scale=8**-0.5, causal=True, window=9, softcap=2.0), q, k, v)
    leaves = [meta(2, heads, 4096, 128).requires_grad_() for heads in (32, 8, 8)]
    found = searches("sm_90", lambda: derived(*leaves).backward(leaves[0]))
    assert [("overlapped" in search.loop.by_name) for search in found] == [True] * 3


def test_a_derived_function_may_call_attention(tmp_path):
    (tmp_path / "mixed.tg").write_text("""
    use ops::attention;

    type Heads<S> = DenseTensor<[1, 2, S, 8], f32>;

    #[derive(Backward)]
    pub fn mixed<S>(x: &Heads<S>, mask: &DenseTensor<[S], bool>) -> Heads<S> {
        attention(x, x, x, mask = Some(mask))
    }
    """)
    assert main(["check", str(tmp_path / "mixed.tg")]) == 0
