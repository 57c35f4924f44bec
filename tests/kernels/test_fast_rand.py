"""`fast_rand` is a function of its arguments alone, and looks random. Each statistic is in standard deviations."""

from functools import cache

import pytest
import torch

import tgc
from tests.kernels.support import DEVICE
from tgc.runtime import scalars
from tgc.runtime.schedules.preference import Preference, forced

SOURCE = """
pub fn noise<M, N>(y: &mut DenseTensor<[M, N], f32>, seed: i64, row: usize, column: usize) {
    par for (m, n) in tiles(M, N) {
        y[m, n] = fast_rand(seed, row + m, column + n);
    }
}
"""
LIMIT = 5


@cache
def noise(rows, columns, seed=0, row=0, column=0):
    y = torch.empty(rows, columns, device=DEVICE)
    tgc.compile(SOURCE).noise(y, seed, row, column)
    return y.cpu().double()


def correlation(a, b):
    return abs((a - a.mean()).mul(b - b.mean()).sum() / (a.std() * b.std() * a.numel() ** 0.5))


def unevenness(*samples, bins):
    """Chi-squared, over the cells of a grid with a side for each sample."""
    cells = sum((sample * bins).long() * bins**at for at, sample in enumerate(samples))
    counts = cells.flatten().bincount(minlength=bins ** len(samples)).double()
    return abs(((counts - counts.mean()) ** 2 / counts.mean()).sum() - len(counts) + 1) / (2 * len(counts)) ** 0.5


def test_it_is_the_same_everywhere():
    seed, row, column = -(2**62) - 5, 2**40, 2**31 - 3
    want = [[scalars.fast_rand(seed, row + m, column + n) for n in range(7)] for m in range(5)]
    for tile in (2, 8):
        with forced(Preference(tile=tile)):
            assert noise.__wrapped__(5, 7, seed, row, column).tolist() == want


@pytest.mark.parametrize("shape", [(1024, 1024), (1, 2**20), (2**20, 1)])
def test_neighbours_are_independent(shape):
    u = noise(*shape).flatten()
    assert u.min() >= 0 and u.max() < 1
    assert unevenness(u, bins=4096) < LIMIT
    assert unevenness(u[:-2], u[1:-1], u[2:], bins=16) < LIMIT
    for lag in (1, 2, 8, 64, 1023, 1024, 1025, 2**16):
        assert unevenness(u[:-lag], u[lag:], bins=32) < LIMIT


def test_seeds_are_independent():
    first, second = noise(1024, 1024), noise(1024, 1024, seed=1)
    assert correlation(first, second) < LIMIT
    assert correlation(first[1:], second[:-1]) < LIMIT


@pytest.mark.parametrize("rate", [0.1, 0.5])
@pytest.mark.parametrize("turned", [False, True])
def test_a_mask_is_like_independent_draws(rate, turned):
    dropped = ((noise(1024, 1024) < rate).double() - rate) / (rate * (1 - rate)) ** 0.5
    dropped = dropped.T if turned else dropped
    # Each row's count, and the agreement of each two rows, are standard normal.
    counts, pairs = dropped.sum(1) / 32, (dropped @ dropped.T / 32)[*torch.triu_indices(1024, 1024, 1)]
    for sample in (counts, pairs):
        assert abs(sample.mean()) * len(sample) ** 0.5 < LIMIT
        assert abs(sample.var() - 1) * (len(sample) / 2) ** 0.5 < 2 * LIMIT
        assert sample.abs().max() < 7
