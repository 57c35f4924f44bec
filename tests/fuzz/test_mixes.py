"""A few of the random programs around a `Softmax`. `python -m tests.fuzz --softmax` runs many."""

from random import Random

import pytest

from tests.fuzz.mixes import Mixes, check
from tests.kernels.support import DEVICE


@pytest.mark.parametrize("seed", range(12))
def test_a_random_softmax_is_right(seed):
    assert check(Mixes(Random(seed)), Random(seed), DEVICE.type)["programs"] == 1
