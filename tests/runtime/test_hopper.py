"""The guard against descriptors that ptxas leaves unset."""

import pytest
import torch
from triton import knobs

from tests.kernels.compiling import meta, searches
from tgc import ops
from tgc.runtime.launch import hopper
from tgc.runtime.launch.backend import compile_launch
from tgc.runtime.schedules.config import Config, KernelConfig

SETS = ["UMOV UR4, 0x1", "UMOV UR5, 0x2", "UMOV UR6, 0x3"]
PRODUCT = "HGMMA.64x8x16.F32 R28, gdesc[UR4].tnspB, R28"


@pytest.mark.parametrize(
    ("code", "unset"),
    [
        ([*SETS, "UMOV UR7, 0x4", PRODUCT], False),
        ([*SETS, PRODUCT], True),
        ([*SETS, "UIADD3.X UR7, UR7, 0x1, URZ, UP0, !UPT", PRODUCT], True),
        ([*SETS, "@P0 BRA 0x50", "UMOV UR7, 0x4", PRODUCT], True),
        (["ULDC.64 UR6, c[0x0][0x208]", "HGMMA.64x8x16.F32 R24, R28, gdesc[UR4], R24"], False),
    ],
)
def test_reading_machine_code(code, unset):
    sass = "\n".join(f"/*{16 * at:04x}*/ {line} ;" for at, line in enumerate([*code, "EXIT"]))
    assert hopper.reads_unset_descriptor(sass) == unset


def test_a_kernel_that_ptxas_spoils_is_mended(tmp_path):
    search, *_ = searches("sm_90", ops.mixed_mm, meta(64, 512), meta(512, 768, dtype=torch.int8))
    config = Config("jam", (KernelConfig((("m", 64), ("n", 64), ("k", 128)), 4, 5, group=8),))
    [launch] = search.recipe(config).launches
    kernel = compile_launch(launch, search.device)
    for _ in ("checked", "remembered"):
        (tmp_path / "kernel.cubin").write_bytes(hopper.sound_binary(kernel))
    sass = hopper._run(knobs.nvidia.cuobjdump.path, "-sass", tmp_path / "kernel.cubin")
    assert "GMMA" in sass
    assert not hopper.reads_unset_descriptor(sass)
