"""Tile code means the same under every schedule."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import tgc
from tests.kernels.support import (
    DEVICE,
    E4M3,
    FLOATS,
    assert_close,
    examples,
    layouts,
    program,
    randn,
    schedules,
    sizes,
)
from tgc.runtime.schedules.preference import forced

some = settings(max_examples=examples(12))


def tensor(values, dtype):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


@pytest.fixture(scope="module")
def kernels():
    return program("meanings")


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_operation_rounds(kernels, dtype):
    a, b = randn(500, dtype=dtype), randn(500, dtype=dtype)
    a[0], b[0] = 0, 1
    y = kernels.rounds(a, b)
    assert torch.equal(y, -(a * b * tensor(0.1, dtype)) * 3)
    assert y[0].signbit()


def test_literals_have_full_precision(kernels):
    assert kernels.doubles(tensor([0.1, 0.1 + 1e-12, 7], torch.float64)).tolist() == [0.1, 0.3, 7 * 0.1]


@pytest.mark.parametrize(("n", "offset"), [(100, 0), (100, 2**40), (3000, -5)])
def test_positions_do_not_wrap(kernels, n, offset):
    y = torch.zeros(n, dtype=torch.int64, device=DEVICE)
    kernels.cubes(y, offset)
    assert y.tolist() == [i**3 * 1000 + offset for i in range(n)]


def test_only_real_lanes_divide(kernels):
    a, b = tensor([7, -7, 5], torch.int32), tensor([2, 2, 0], torch.int32)
    assert kernels.guarded_division(a, b).tolist() == [3, -3, -1]
    with pytest.raises(ZeroDivisionError, match=r"meanings\.tg"):
        kernels.division(a.cpu(), b.cpu())


def test_while_and_break(kernels):
    assert kernels.collatz(tensor([1, 6, 27], torch.int64), 100).tolist() == [0, 8, 100]


@some
@given(schedules, sizes, st.lists(st.integers(-3, 80) | st.just(2**32 + 1), min_size=1, max_size=3))
def test_ranges_are_clamped(kernels, schedule, n, lengths):
    x, filled = randn(len(lengths), n) * 2, torch.zeros(n, device=DEVICE)
    with forced(schedule):
        y = kernels.ranged_sums(x, tensor(lengths, torch.int64))
        kernels.fill_range(filled, lengths[0], lengths[-1])
    terms = F.huber_loss(x.double(), torch.zeros_like(x).double(), reduction="none") + 1
    assert_close(y, torch.stack([row[1 : max(length, 0)].sum() for row, length in zip(terms, lengths, strict=True)]))
    assert filled.tolist() == [lengths[0] <= i < lengths[-1] for i in range(n)]


@some
@given(schedules, st.integers(1, 70), st.sampled_from([1, 3, 7]))
def test_get_reads_past_the_ends(kernels, schedule, n, k):
    x, w = randn(n), randn(k)
    with forced(schedule):
        assert_close(
            kernels.convolve(x, w), F.conv1d(x.double()[None], w.double()[None, None], padding=k // 2)[0], scale=1
        )


@some
@given(schedules, sizes, sizes, st.sampled_from([*FLOATS, E4M3, torch.bool, torch.int64]), layouts)
def test_transpose(kernels, schedule, m, n, dtype, layout):
    x = layout((randn(m, n) * 3).round().to(dtype))
    with forced(schedule):
        assert torch.equal(kernels.transpose(x).double(), x.double().T)


@pytest.mark.parametrize("n", [5, 4000])
def test_a_statement_reads_before_it_writes(kernels, n):
    x = randn(50, n)
    want = F.pad(x[:, 1:], (0, 1), value=-1)
    kernels.shift_rows(x)
    assert torch.equal(x, want)


@some
@given(schedules, sizes, st.integers(1, 70), st.sampled_from([*FLOATS, torch.int8, torch.uint8, torch.int64]))
def test_padding_is_not_an_extreme(kernels, schedule, m, n, dtype):
    x = (torch.rand(m, n) * 100 + 0.7).to(dtype).to(DEVICE)
    with forced(schedule):
        low, positive = kernels.extremes(x)
    assert torch.equal(low, x.amin(1))
    assert torch.equal(positive, (x > 0).all(1))


@settings(max_examples=examples(24))
@given(schedules, sizes, sizes, st.sampled_from(FLOATS), layouts)
def test_deferred_and_gathered_sums(kernels, schedule, m, k, dtype, layout):
    a, x = layout(randn(m, k, dtype=dtype)), randn(k, dtype=dtype)
    with forced(schedule):
        assert_close(kernels.matvec(a, x), a.double() @ x.double(), scale=1)
        assert_close(kernels.column_sums(a), a.double().sum(0), scale=1)


@settings(max_examples=examples(24))
@given(schedules, sizes, sizes, st.integers(-40, 40))
def test_peeled_tiles(kernels, schedule, m, n, shift):
    a, b, c = (torch.randint(-2, 3, (rows, 16)).half().to(DEVICE) for rows in (m, n, n))
    with forced(schedule):
        assert torch.equal(
            kernels.banded(a, b, c, shift).double(), (a.double() @ b.double().T).tril(shift) @ c.double()
        )


def test_a_tile_has_a_stated_limit(kernels):
    with pytest.raises(tgc.LaunchError, match=r"at most 1048576 elements.*`n` spans 1048577"):
        kernels.shift_rows(torch.zeros(1, 2**20 + 1, device=DEVICE))
