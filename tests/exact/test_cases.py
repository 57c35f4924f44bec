"""The cases at a small size, so that the run of every candidate can trust what they expect."""

import pytest
import torch

from tests.exact.candidates import try_all
from tests.exact.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_exact(device, name):
    assert try_all(*CASES[name](128), most=1)[1] == []


def test_one_wrong_element_is_a_failure(device):
    call, want = CASES["squared f32_result"](128)
    want[3, 5] += 1
    [failure] = try_all(call, want.to(torch.float32), most=1)[1]
    assert failure.startswith("0.006% of the elements are wrong")
