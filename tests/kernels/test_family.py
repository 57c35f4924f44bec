"""The matrix products of `tgc.ops`, against torch."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tgc
from tests.kernels.support import (
    DEVICE,
    E4M3,
    E5M2,
    FLOATS,
    LAYOUTS,
    assert_close,
    examples,
    layouts,
    randn,
    schedules,
    sizes,
)
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

dtypes = st.sampled_from([*FLOATS, torch.float64])
shapes = st.tuples(sizes, sizes, sizes)
some = settings(max_examples=examples(16))
NOTHING = [(0, 5, 3), (4, 0, 3), (4, 5, 0)]


def integers(*shape, dtype=torch.int8):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, dtype=dtype).to(DEVICE)


@some
@given(schedules, shapes, dtypes, layouts, layouts)
def test_mm(schedule, shape, dtype, left, right):
    m, k, n = shape
    a, b = left(randn(m, k, dtype=dtype)), right(randn(k, n, dtype=dtype))
    with forced(schedule):
        for function in (ops.mm, ops.best_mm):
            assert_close(function(a, b), a.double() @ b.double(), scale=1)


@some
@given(schedules, st.integers(0, 3), shapes, dtypes, layouts, layouts)
def test_bmm(schedule, batch, shape, dtype, left, right):
    m, k, n = shape
    a, b = left(randn(batch, m, k, dtype=dtype)), right(randn(batch, k, n, dtype=dtype))
    with forced(schedule):
        assert_close(ops.bmm(a, b), a.double() @ b.double(), scale=1)


@some
@given(schedules, shapes, dtypes, st.integers(0, 4), st.sampled_from([1, 0.1, -2]), st.sampled_from([1, 0.3, 0]))
def test_addmm(schedule, shape, dtype, kind, beta, alpha):
    m, k, n = shape
    c = randn(*[(m, n), (n,), (m, 1), (1, 1), ()][kind], dtype=dtype)
    a, b = randn(m, k, dtype=dtype), randn(k, n, dtype=dtype)
    with forced(schedule):
        got = ops.addmm(c, a, b, beta=beta, alpha=alpha)
    assert_close(got, beta * c.double() + alpha * (a.double() @ b.double()), scale=1)


def test_addmm_ignores_its_input_when_beta_is_zero():
    a, b, c = randn(5, 7), randn(7, 3), torch.full((5, 3), torch.nan, device=DEVICE)
    assert_close(ops.addmm(c, a, b, beta=0), a.double() @ b.double())


@pytest.mark.parametrize(("k", "alpha"), [(7, 0), (0, torch.inf)])
def test_addmm_ignores_a_product_that_counts_for_nothing(k, alpha):
    a, b, c = torch.full((5, k), torch.nan, device=DEVICE), randn(k, 3), randn(5, 3)
    assert torch.equal(ops.addmm(c, a, b, beta=2, alpha=alpha), 2 * c)


def test_addmm_refuses_an_input_that_does_not_broadcast():
    with pytest.raises(tgc.LaunchError, match=r"`input` is 4, but must be `N`, which is 3, or 1"):
        ops.addmm(randn(4), randn(5, 7), randn(7, 3))


@some
@given(schedules, shapes, layouts, layouts)
@example(Preference(), (3, 2100, 2), LAYOUTS["contiguous"], LAYOUTS["contiguous"])
def test_int_mm(schedule, shape, left, right):
    m, k, n = shape
    a, b = left(integers(m, k)), right(integers(k, n))
    with forced(schedule):
        c = ops.int_mm(a, b)
    assert c.dtype == torch.int32
    assert torch.equal(c.double(), a.double() @ b.double())


@some
@given(schedules, shapes, st.sampled_from(FLOATS), st.sampled_from([torch.int8, torch.uint8, E4M3, E5M2]), layouts)
def test_mixed_mm(schedule, shape, dtype, weights, layout):
    m, k, n = shape
    a = randn(m, k, dtype=dtype)
    b = layout(randn(k, n, dtype=weights) if weights.is_floating_point else integers(k, n, dtype=weights))
    with forced(schedule):
        assert_close(ops.mixed_mm(a, b), a.double() @ b.double(), scale=100)


@some
@given(
    schedules,
    shapes,
    *[st.sampled_from([E4M3, E5M2])] * 2,
    st.booleans(),
    st.booleans(),
    st.sampled_from(FLOATS),
    layouts,
)
def test_scaled_mm(schedule, shape, left, right, per_row, fast, out, layout):
    m, k, n = shape
    a, b = randn(m, k, dtype=left), layout(randn(k, n, dtype=right))
    scale_a, scale_b = (randn(m, 1), randn(1, n)) if per_row else (randn(), randn())
    with forced(schedule):
        c = ops.scaled_mm(a, b, scale_a, scale_b, fast_accum=fast, Out=out)
    assert c.dtype == out
    assert_close(c, a.double() @ b.double() * scale_a * scale_b, 1e-2 if out == torch.bfloat16 else 2e-3, scale=1)


@some
@given(schedules, st.lists(st.integers(0, 5), max_size=3), sizes, sizes, dtypes, st.booleans())
def test_linear(schedule, leading, k, n, dtype, has_bias):
    x, w = randn(k, *leading, dtype=dtype).movedim(0, -1), randn(n, k, dtype=dtype)
    bias = randn(n, dtype=dtype) if has_bias else None
    want = x.double() @ w.double().T + (bias.double() if has_bias else 0)
    with forced(schedule):
        assert_close(ops.linear(x, w, bias), want, scale=1)
        assert_close(ops.linear_gelu(x, w, bias), F.gelu(want, approximate="tanh"), scale=1)


@pytest.mark.parametrize(("m", "k", "n"), NOTHING)
def test_products_of_nothing(m, k, n):
    a, b, one = randn(m, k), randn(k, n), torch.ones((), device=DEVICE)
    results = [
        ops.mm(a, b),
        ops.best_mm(a, b),
        ops.bmm(a[None], b[None])[0],
        ops.addmm(one, a, b) - 1,
        ops.int_mm(a.to(torch.int8), b.to(torch.int8)),
        ops.mixed_mm(a, b.to(torch.int8)),
        ops.scaled_mm(a.to(E4M3), b.to(E5M2), one, one),
        ops.linear(a, b.T),
        ops.linear_gelu(a, b.T),
    ]
    for result in results:
        assert result.tolist() == [[0] * n] * m


def test_the_library_is_reachable_from_tg():
    module = tgc.compile("""
        use ops::mm;
        pub fn square<N>(a: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32> { mm(a, a) }
    """)
    a = randn(9, 9)
    assert_close(module.square(a), a.double() @ a.double())


def test_fastest_on_a_gpu(gpu):
    a, b = randn(1024, 512, dtype=torch.bfloat16), integers(512, 768)
    for _ in range(2):
        assert_close(ops.mixed_mm(a, b), a.double() @ b.double())
        assert_close(ops.best_mm(a, a.T), a.double() @ a.double().T)
