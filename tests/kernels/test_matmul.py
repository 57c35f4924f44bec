"""Matrix products against torch, under every strategy."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tgc
from tests.kernels.support import (
    EXAMPLES,
    FLOATS,
    LAYOUTS,
    assert_close,
    examples,
    layouts,
    program,
    randn,
    schedules,
    sizes,
)
from tgc.runtime.schedules.preference import Preference, forced

SCHEDULES = {
    "pointers": Preference(tile=32),
    "wide": Preference(tile=(16, 64, 32), wide=True, group=2),
    "persistent pointers": Preference(tile=16, persistent=True),
    "tma": Preference(tile=(64, 32, 16), tma="all"),
    "persistent tma in halves": Preference(tile=(16, 32, 32), tma="halves", persistent=True),
    "jam": Preference("jam", tile=32),
    "persistent jam": Preference("jam", tile=32, tma="halves", persistent=True),
    "narrow tail": Preference("jam", tile=64, tail=4, tma="all"),
    "split": Preference("split", tile=32, parts=3),
    "split tma": Preference("split", tile=32, parts=7, tma="all"),
    "repack": Preference(tile=32, tma="all", repack=True),
}
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
dtypes = st.sampled_from(FLOATS)


def matmul(a, b):
    return tgc.load(EXAMPLES / "matmul.tg").matmul(a, b)


@each_schedule
@settings(max_examples=examples(12))
@given(sizes, sizes, sizes, dtypes, layouts, layouts)
def test_matmul(schedule, m, k, n, dtype, left, right):
    a, b = left(randn(m, k, dtype=dtype)), right(randn(k, n, dtype=dtype))
    with forced(schedule):
        c = matmul(a, b)
    assert c.dtype == dtype
    assert_close(c, torch.matmul(a.double(), b.double()), scale=1)


@settings(max_examples=examples(40))
@given(schedules, sizes, sizes, sizes, dtypes, layouts, layouts)
def test_an_epilogue_runs_once(schedule, m, k, n, dtype, left, right):
    x, w, bias = left(randn(m, k, dtype=dtype)), right(randn(n, k, dtype=dtype)), randn(n, dtype=dtype)
    with forced(schedule):
        y = program("products").linear_relu(x, w, bias)
    assert_close(y, (x.double() @ w.double().T + bias.double()).relu(), scale=1)


@settings(max_examples=examples(30))
@given(schedules, st.integers(0, 3), sizes, sizes, sizes, dtypes, layouts, layouts, layouts)
def test_an_update_happens_once(schedule, batch, m, k, n, dtype, left, right, out):
    c, a, b = out(randn(batch, m, n)), left(randn(batch, m, k, dtype=dtype)), right(randn(batch, k, n, dtype=dtype))
    want = c.double() + a.double() @ b.double()
    with forced(schedule):
        program("products").batched_update(c, a, b)
    assert_close(c, want, scale=1)


@each_schedule
def test_expanded_operands(schedule):
    a, b = randn(1, 48, dtype=torch.float16).expand(40, 48), randn(48, 1, dtype=torch.float16).expand(48, 32)
    with forced(schedule):
        assert_close(matmul(a, b), a.double() @ b.double())


@pytest.mark.parametrize("tail", [2, 4, 8])
@pytest.mark.parametrize("tma", ["none", "all"])
@pytest.mark.parametrize("n", [136, 264, 288, 296, 440])
def test_tiles_and_tails_cover_each_column_once(n, tma, tail):
    c, a, b = randn(1, 20, n), randn(1, 20, 24, dtype=torch.float16), randn(1, 24, n, dtype=torch.float16)
    want = c.double() + a.double() @ b.double()
    with forced(Preference("jam", tile=(16, 128, 16), tail=tail, tma=tma)):
        program("products").batched_update(c, a, b)
    assert_close(c, want)


def test_tf32_follows_torch(gpu):
    a, b = torch.ones(64, 64, device=gpu), torch.full((64, 64), 1 + 2**-15, device=gpu)
    assert matmul(a, b)[0, 0].item() == 64 + 2**-9
    torch.set_float32_matmul_precision("high")
    try:
        assert matmul(a, b)[0, 0].item() == 64
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "offset"])
@pytest.mark.parametrize(("m", "k", "n"), [(1500, 1032, 2056), (40, 30000, 24)])
def test_tuned(gpu, m, k, n, layout):
    a, b = (LAYOUTS[layout](randn(*shape, dtype=torch.bfloat16)) for shape in ((m, k), (k, n)))
    assert_close(matmul(a, b), a.double() @ b.double())


@pytest.mark.parametrize(
    "schedule", [Preference(tile=64), Preference(tile=64, tma="all", persistent=True)], ids=["pointers", "tma"]
)
def test_a_result_past_32_bits(gpu, schedule):
    a, b = randn(2**16 + 8, 16, dtype=torch.bfloat16), randn(16, 2**15 + 8, dtype=torch.bfloat16)
    with forced(schedule):
        assert_close(matmul(a, b)[-64:], a[-64:].double() @ b.double())
