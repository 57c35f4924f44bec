"""The kernels for Hopper that are assembled again."""

import re
import subprocess

import pytest
import torch
import triton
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


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1100, 4096, 4096), (512, 4096, 4096), (2048, 2048, 2048)])
def test_the_products_of_a_step_do_not_wait_for_each_other(shape, transposed, tmp_path):
    m, n, k = shape
    [kernel] = compiled("sm_90", ops.mm, meta(m, k), meta(n, k).T if transposed else meta(k, n))
    (tmp_path / "kernel.cubin").write_bytes(hopper.sound_binary(kernel))
    command = [triton.knobs.nvidia.nvdisasm.path, "-c", tmp_path / "kernel.cubin"]
    products = re.findall(r"HGMMA[^;]*", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    # Only an instruction that names the scoreboard can be waited for.
    assert 0 < sum("gsb0" in product for product in products) <= len(products) // 4


def test_a_wait_is_repeated_only_where_another_block_joins_the_exit():
    wait = "\twgmma.wait_group.sync.aligned 0;\n"
    loop = "$L__BB0_1:\n\twgmma.mma_async;\n\t@%p1 bra $L__BB0_1;\n"
    jump, zero, end = "\tbra.uni $L__BB0_3;\n", "$L__BB0_2:\n\tmov.b32 %r1, 0;\n", f"$L__BB0_3:\n{wait}\tret;\n"
    assert hopper.with_early_waits(loop + jump + zero + end) == loop + wait + jump + zero + end
    assert hopper.with_early_waits(zero + jump + loop + end) == zero + jump + loop + wait + end
    assert hopper.with_early_waits(loop + end) == loop + end


@pytest.mark.parametrize("tma", ["none", "all"])
def test_two_converted_operands_may_share_an_address(gpu, tma):
    a, b = randn(64, 512, dtype=torch.bfloat16), (randn(512, 768) * 30).to(torch.int8)
    with forced(Preference("jam", tile=64, tma=tma, num_stages=3)):
        assert_close(ops.mixed_mm(a, b), a.double() @ b.double())
