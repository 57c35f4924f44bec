"""Tiles that a mask skips or leaves whole."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import DEVICE
from tests.ptx import on_ptx
from tgc.codegen.schedule import notes
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.schedules.workload import Workload

MOST = 2**63 - 1
MASKED = """pub fn f<S>(x: &DenseTensor<[S, 16], f16>, w: usize) -> DenseTensor<[S, S], f32> {{
    let mut y = empty::<f32>([S, S]);
    par for m in tiles(S) {{
        let d = whole(16);
        for n in tiles(S) {{
            let mut z = dot(x[m, d], x[n, d]);
            {statement}
            y[m, n] = z;
        }}
    }}
    y
}}"""


@pytest.fixture(scope="module")
def bands():
    return tgc.load(Path(__file__).with_name("programs") / "bands.tg")


def mean(keep, v):
    return keep.float() @ v / keep.sum(1, keepdim=True).clamp(min=1)


@pytest.mark.parametrize("strategy", ["direct", "split"])
@pytest.mark.parametrize(
    ("keys", "first", "sinks", "width"),
    [(150, 0, 3, 20), (150, 7, 30, 1), (150, 0, 0, MOST), (150, 0, 0, -MOST), (150, 5, 0, None), (9, 0, 2, 4)],
)
def test_a_window_takes_only_its_tiles(bands, strategy, keys, first, sinks, width):
    v, o = torch.randn(keys, 16, device=DEVICE), torch.empty(40, 16, device=DEVICE)
    n = torch.arange(keys, device=DEVICE)
    gap = torch.arange(40, device=DEVICE)[:, None] + keys - 40 - n
    keep = (n >= first) & (gap >= 0) & ((n < sinks) | (gap < (MOST if width is None else width)))
    want = mean(keep, v)
    # A weight of 0 does not hide NaN, so it would show if such a tile were read.
    v[~((n[:, None] - n).abs() < 16).logical_and(keep.any(0)).any(1) & (n < keys - 16)] = torch.nan
    with forced(Preference(strategy, tile=16)):
        bands.window(torch.ones_like(v), v, o, first, sinks, width)
    torch.testing.assert_close(o, want)


@pytest.mark.parametrize(("keys", "first", "stop"), [(0, 0, 0), (5, -3, MOST), (64, 0, 64), (100, 5, 75), (64, 9, 2)])
def test_a_survey_leaves_out_the_tiles_that_a_tensor_masks(bands, keys, first, stop):
    v, o = torch.randn(keys, 16, device=DEVICE), torch.empty(20, 16, device=DEVICE)
    n = torch.arange(keys, device=DEVICE)
    ids, inside = ((n - max(first, 0)) // 8).int(), (n >= first) & (n < stop)
    for flagged in ([0, 4, 5, 7, 12], [], range(13)):
        flags = torch.zeros(14, dtype=torch.bool, device=DEVICE)
        flags[list(flagged)] = True
        spoilt = v.where((flags.view(7, 2).any(1)[ids // 2] & inside)[:, None], torch.nan)
        with forced(Preference("survey", tile=16)):
            bands.flagged(spoilt, o, ids, flags, first, stop)
        torch.testing.assert_close(o, mean((flags[ids] & inside).expand(20, keys), v))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU reports it in a later call")
def test_a_survey_reports_a_stray_index_in_a_tile_that_it_leaves_out(bands):
    ids, flags = torch.zeros(40, dtype=torch.int32), torch.zeros(2, dtype=torch.bool)
    ids[20] = 2
    with forced(Preference("survey", tile=16)), pytest.raises(IndexError, match="`flags`: index 2 is out of range"):
        bands.flagged(torch.ones(40, 16), torch.empty(3, 16), ids, flags, 0, 40)


@pytest.mark.parametrize(
    ("statement", "keep", "note"),
    [
        ("z = if n <= m && n > m - w { z } else { 0.0 };", lambda m, n, w: (n <= m) & (n > m - w), "cuts"),
        ("let keep = n + w > m; if !keep { z = 0.0; }", lambda m, n, w: n + w > m, "cuts"),
        ("z = if abs(m - n) >= w { 0.0 } else { z };", lambda m, n, w: (m - n).abs() < w, "cuts"),
        ("z = if n + w < m || n > m { 0.0 } else { z };", lambda m, n, w: (n + w >= m) & (n <= m), "cuts"),
        ("z = if n > m && n >= w { 0.0 } else { z };", lambda m, n, w: (n <= m) | (n < w), "leading"),
        (
            "let mut p = n + 0; p = if p < 40 { 99 - p } else { 0 }; z *= (p > w) as f32;",
            lambda m, n, w: (99 - n + 0 * m).where(n < 40, 0) > w,
            "",
        ),
    ],
)
def test_a_mask_by_hand_is_left_out_only_where_it_is_true(statement, keep, note):
    with notes.listening() as sites:
        f = tgc.compile(MASKED.format(statement=statement)).f
    peeled = [each.text for _, found in sites for each in found if each.rewrite == "peel" and each.applied]
    assert note in peeled[0] if note else not peeled
    x, at = torch.ones(70, 16, dtype=torch.float16, device=DEVICE), torch.arange(70, device=DEVICE)
    for w in (0, 37, MOST, MOST - 40, -MOST - 1):
        with forced(Preference(tile=16)):
            assert torch.equal(f(x, w), 16.0 * keep(at[:, None], at, w).float()), w


def test_the_cost_model_knows_that_a_band_is_short(bands):
    k = meta(2**16, 16, dtype=torch.float32)
    [search] = searches("sm_90", bands.window, k, k, torch.empty_like(k), 0, 0, 500)
    workload = Workload(search.loop.strategies[0].kernels[0], search.problem)
    assert workload.steps("n", {"m": 128, "n": 128}) < 20


def test_a_loop_with_a_loaded_bound_is_pipelined():
    source = """pub fn f<M, C>(
        a: &DenseTensor<[C, M, 64], f16>, count: &DenseTensor<[1], i32>,
    ) -> DenseTensor<[M, 64], f32> {
        let mut y = empty::<f32>([M, 64]);
        par for m in tiles(M) {
            let (k, n) = (whole(64), whole(64));
            let mut acc = zeros::<f32>([m, n]);
            for c in 0..count[0] {
                acc += dot(a[c, m, k], a[c, k + 1, n]);
            }
            y[m, n] = acc;
        }
        y
    }"""
    [search] = searches(
        "sm_90", tgc.compile(source).f, meta(9, 4096, 64, dtype=torch.float16), meta(1, dtype=torch.int32)
    )
    assert search.candidates()[0].kernels[0].num_stages > 2


def test_an_optional_tensor_keeps_tma():
    source = """pub fn f<M, N>(y: &mut DenseTensor<[M, N], f16>, c: Option<&DenseTensor<[M, N], f16>>) {
        par for (m, n) in tiles(M, N) {
            if let Some(c) = c {
                y[m, n] = c[m, n];
            }
        }
    }"""
    y, c = (meta(512, 512, dtype=torch.float16) for _ in range(2))
    [search] = searches("sm_90", tgc.compile(source).f, y, c)
    assert all(access.tma for access in search.loop.strategies[0].kernels[0].accesses)


def test_the_tanh_of_a_gpu_is_close_to_the_exact_one():
    source = "pub fn f<N>(x: &mut DenseTensor<[N], f32>) { par for n in tiles(N) { x[n] = tanh(x[n]); } }"
    odd = torch.tensor([0.0, 1e-42, 1e-20, 0.55, 50.0, 1e30, torch.inf, torch.nan])
    x = torch.cat([odd, -odd, torch.linspace(-1, 1, 3000), torch.linspace(-10, 10, 1000)]).to(DEVICE)
    y = x.clone()
    with nullcontext() if torch.cuda.is_available() else on_ptx("sm_90"):
        tgc.compile(source).f(y)
    torch.testing.assert_close(y.double(), x.double().tanh(), rtol=3 * 2**-23, atol=0, equal_nan=True)
    assert torch.equal(y.signbit() | y.isnan(), x.signbit() | x.isnan())
