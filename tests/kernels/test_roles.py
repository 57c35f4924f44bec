"""Warp-specialised kernels compile for Hopper. Gluon changes between releases, so this runs under each Triton."""

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta, searches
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


PRODUCT = """
pub fn f<M, K, N>(a: &DenseTensor<[K, M], bf16>, w: &DenseTensor<[K, 2, N], bf16>, c: &mut DenseTensor<[M, N], f32>) {
    par for (m, n) in tiles(M, N) {
        let mut acc = zeros::<f32>([m, n]);
        for k in tiles(K) {
            acc += dot(a[k, m], w[k, 0, n]);
        }
        c[m, n] = acc;
    }
}
"""
ARGUMENTS = (meta(4096, 4096), meta(4096, 2, 4096), meta(4096, 4096, dtype=torch.float32))


def test_two_tiles_of_one_tensor_both_count_towards_shared_memory():
    source = PRODUCT.replace("w[k, 0, n]);", "w[k, 0, n]); acc += dot(a[k, m], w[k, 1, n]);")
    with forced(Preference("specialised")):
        [kernel] = compiled("sm_90", tgc.compile(source).f, *ARGUMENTS)
    assert "setmaxnreg" in kernel.asm["ptx"] and kernel.metadata.shared <= 227 * 1024


@pytest.mark.parametrize(
    "source",
    [
        PRODUCT.replace("tiles(K)", "tiles(K, size = 8)"),
        PRODUCT.replace("c[m, n] = acc", "let d = whole(K); c[m, n] = acc + (a[d, m] as f32).sum(d)"),
    ],
    ids=["a short product", "a huge value"],
)
def test_what_no_consumer_can_hold_has_no_candidate_with_roles(source):
    [search] = searches("sm_90", tgc.compile(source).f, *ARGUMENTS)
    assert not any(config.kernels[0].consumers for config in search.candidates())
