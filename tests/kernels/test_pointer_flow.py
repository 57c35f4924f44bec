"""A pointer kernel runs, compiles and checks only the code that it reaches, and reads each value at its time."""

from functools import cache

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, program

I64 = torch.int64


@cache
def kernels():
    return program("pointer_flow")


def results(name, *args):
    """What the kernel leaves in eight zeros. It must also compile for a GPU."""
    kernel, out = getattr(kernels(), name), torch.zeros(8, dtype=I64, device=DEVICE)
    compiled("sm_90", kernel, *(meta(8, dtype=I64) if isinstance(arg, torch.Tensor) else arg for arg in (out, *args)))
    kernel(out, *args)
    return out.tolist()


def test_a_range_is_read_once(device):
    assert results("moving_bounds") == [1, 0, 1, 0, 1, 0, 2, 2]


def test_constants_decide_their_part_of_a_condition(device):
    assert results("optional", None, None, None, None) == [0, 0, 2, 0, 0, 0, 0, 2]
    assert results("optional", torch.tensor([5, 6], device=device), 3, torch.int8, 3) == [5, 3, 7, 44, 18, 20, 0, 13]


def test_block_sizes_in_an_arm_that_constants_rule_out(device):
    assert results("sized", 0) == [0] * 8
    assert results("sized", 2, 3) == [4, 4, 3, 3, 1, 1, 1, 1]
    with pytest.raises(tgc.LaunchError, match="power of two, but is 3"):
        results("sized", 3)


def test_a_jump_narrows_an_option(device):
    b = torch.tensor([5, 6], device=device)
    assert results("early", None, 0) == [0] * 8
    assert results("early", b, 4) == [5, 0, 5, 6, 0, 0, 0, 0]
    with pytest.raises(tgc.LaunchError, match="`n` is 0"):
        results("early", b, 0)


def test_faults_in_code_that_is_not_reached(device):
    assert results("unreached", 0, 0) == [0] * 8
    assert results("unreached", 5, 2) == [6, 6, 6, 12, 0, 1, 0, 0]


@pytest.mark.parametrize(("n", "error"), [(5, ZeroDivisionError), (1, IndexError)])
def test_the_cpu_reports_such_faults_once_reached(n, error):
    with pytest.raises(error, match=r"pointer_flow\.tg:\d+: "):
        kernels().unreached(torch.zeros(8, dtype=I64), n, 0)


def test_zeros_like_runs_its_operand(device):
    assert results("only_a_shape")[:4] == [2, 2, 5, 5]


@pytest.mark.parametrize(("back", "sums"), [(False, [0, 1, 3, 6]), (True, [6, 6, 5, 3])])
def test_idioms_from_triton(device, back, sums):
    assert results("idioms", 8, back) == [1, 3, 3, 40, *sums]


def test_an_odd_size_has_no_halves(device):
    with pytest.raises(tgc.LaunchError, match="`B` must be a multiple of 2"):
        results("idioms", 9, False)


def test_adding_through_a_descriptor():
    [kernel] = compiled("sm_90", kernels().added, meta(2, 8, dtype=torch.float32), 4)
    assert "cp.reduce.async.bulk.tensor" in kernel.asm["ptx"]
    x = torch.zeros(2, 8)
    kernels().added(x, 4)
    assert x.tolist() == [[0] * 4 + [2] * 4] * 2
    with pytest.raises(IndexError, match=r"pointer_flow\.tg:\d+: a descriptor's last offset"):
        kernels().added(x, 1)


def test_an_access_takes_one_option_for_caches(device):
    for options in (".cg", "", False), (None, "evict_last", False), ("", "", True):
        results("cached", *options)
    for options in (".cg", "evict_last", False), (".cv", "", True), (None, "evict_first", True):
        with pytest.raises(tgc.LaunchError, match="cannot be combined"):
            results("cached", *options)
