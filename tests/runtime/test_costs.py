"""The cost model, against what Triton really compiles."""

import pytest
import torch

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import EXAMPLES
from tgc import ops
from tgc.runtime.compat.backend import compile_launch
from tgc.runtime.costs.model import Model

SQUARE, BYTES = meta(4096, 4096), meta(4096, 4096, dtype=torch.int8)
TWO_LOOPS = """
#[jit]
#[grid(1)]
pub fn twice(x: &DenseTensor<DynamicShape, f16>, y: &mut DenseTensor<DynamicShape, f32>, n: usize) {
    let at = triton::arange(0, 64)[:, None] * 64 + triton::arange(0, 64)[None, :];
    let mut acc = triton::zeros((64, 64), dtype = f32);
    for k in range(0, n) {
        acc = triton::dot(triton::load(x + at + k * 4096), triton::load(x + at + k * 8192), acc);
    }
    for k in range(0, n) {
        acc = triton::dot(triton::load(x + at + k * 8192), triton::load(x + at + k * 4096), acc);
    }
    triton::store(y + at, acc);
}"""


def shared(search, config):
    return compile_launch(search.recipe(config).launches[-1], search.device).metadata.shared


@pytest.mark.parametrize(
    ("target", "function", "args", "tma"),
    [
        ("sm_90", "mixed_mm", (SQUARE, BYTES.T), "halves"),
        ("sm_90", "int_mm", (BYTES, BYTES.T), "all"),
        ("sm_100", "mm", (SQUARE, SQUARE), "halves"),
    ],
    ids=["a converted operand", "a sum that is stored as it is", "halves on Blackwell"],
)
def test_candidates_fit_in_shared_memory(target, function, args, tma):
    [search] = searches(target, getattr(ops, function), *args)
    for config in [config for config in search.candidates() if config.kernels[0].tma == tma][:2]:
        assert search.device.shared_memory / 2 < shared(search, config) <= search.device.shared_memory


def test_a_pointer_kernel_is_not_ranked_on_tiles_that_cannot_fit():
    [search] = searches("sm_90", tgc.load(EXAMPLES / "pointer_matmul.tg").matmul, SQUARE, SQUARE)
    for config in map(search.encode, search.candidates()):
        stage = 2 * config["BLOCK_K"] * (config["BLOCK_M"] + config["BLOCK_N"])
        assert stage * config["num_stages"] <= search.device.shared_memory


def test_successive_loops_of_a_pointer_kernel_share_their_buffers():
    [search] = searches("sm_90", tgc.compile(TWO_LOOPS).twice, meta(8, dtype=torch.float16), meta(8).float(), 16)
    assert Model(search.program(0)).shared(4, 3, persistent=False) == shared(search, 0)
