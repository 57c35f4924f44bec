"""Kernels with several products do not run as ptxas 12.8 assembles them."""

import pytest
import torch
from triton.backends.nvidia.compiler import get_ptxas

from tests.kernels.compiling import compiled, meta
from tests.kernels.support import assert_close, randn
from tgc import ops
from tgc.runtime.launch import hopper
from tgc.runtime.schedules.preference import Preference, forced


@pytest.mark.parametrize("strategy", ["direct", "jam"])
def test_only_kernels_with_several_products_are_assembled_again(strategy):
    with forced(Preference(strategy, tile=64)):
        [kernel] = compiled("sm_90", ops.mixed_mm, meta(64, 512), meta(512, 768, dtype=torch.int8))
    binary = hopper.sound_binary(kernel)
    assert (binary != kernel.asm["cubin"]) == (strategy == "jam" and get_ptxas(90).version.startswith("12.8"))
    assert binary.startswith(b"\x7fELF")
    assert hopper.sound_binary(kernel) == binary


@pytest.mark.parametrize("tma", ["none", "all"])
def test_two_converted_operands_may_share_an_address(gpu, tma):
    a, b = randn(64, 512, dtype=torch.bfloat16), (randn(512, 768) * 30).to(torch.int8)
    with forced(Preference("jam", tile=64, tma=tma, num_stages=3)):
        assert_close(ops.mixed_mm(a, b), a.double() @ b.double())
