"""No kernel of digits that the checker accepts has a race, at any small size."""

from random import Random

import pytest
import torch

import tgc
from tests.checker.support import check_text
from tests.fuzz import races
from tests.fuzz.digits import draw_kernel
from tgc.dsl.safety.digits import Solver


def accepted(seeds):
    kernels = (draw_kernel(Random(seed)) for seed in seeds)
    return (kernel for kernel in kernels if check_text(str(kernel)).program)


def first_race(kernel):
    return next((sizes for sizes in kernel.instances() if kernel.races(sizes)), None)


def test_accepted_digits_never_meet():
    kernels = list(accepted(range(100)))
    assert len(kernels) > 30
    for kernel in kernels:
        assert first_race(kernel) is None, str(kernel)


def test_the_oracle_finds_a_digit_that_reaches_the_next_factor(monkeypatch):
    less = Solver._less
    monkeypatch.setattr(Solver, "_less", lambda self, left, right: less(self, left, right and right + 1))
    assert any(map(first_race, accepted(range(100))))


def test_a_store_that_repeats_an_address_is_a_race():
    source = """pub fn f(y: &mut DenseTensor<[8], f32>) {
        par for b in 0..1 { let (i, j) = (whole(2), whole(4)); unsafe { y[3 * i + j] = 1.0; } }
    }"""
    with races.watching(), pytest.raises(races.Race, match="two lanes"):
        tgc.compile(source).f(torch.zeros(8))
