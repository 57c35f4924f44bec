"""Warp-specialised kernels compile for Hopper. Gluon changes between releases, so this runs under each Triton."""

import pytest
import torch

from tests.kernels.compiling import compiled, meta
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

FP8 = meta(1024, 1024, dtype=torch.float8_e4m3fn)
SCALE, OFFSETS = meta(dtype=torch.float32), meta(5, dtype=torch.int32)
CALLS = {
    "mm": ("specialised", lambda: ops.mm(meta(4096, 4096), meta(4096, 4096))),
    "fp8": ("specialised", lambda: ops.scaled_mm(FP8, FP8.T, SCALE, SCALE)),
    "segments": ("overlapped", lambda: ops.varlen_attention(*[meta(1024, 4, 64)] * 3, OFFSETS)),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_compiles_with_roles(name):
    strategy, call = CALLS[name]
    with forced(Preference(strategy)):
        ptx = compiled("sm_90", call)[-1].asm["ptx"]
    assert all(instruction in ptx for instruction in ("setmaxnreg", "wgmma.mma_async", "cp.async.bulk.tensor"))
