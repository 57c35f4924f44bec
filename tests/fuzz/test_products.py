"""A few of the random products. `python -m tests.fuzz --exact` runs many, under every candidate."""

from random import Random

import pytest

from tests.fuzz.products import Products, check


@pytest.mark.parametrize("seed", range(12))
def test_a_random_product_is_exact(device, seed):
    assert check(Products(Random(seed)), most=1)["programs"] == 1
