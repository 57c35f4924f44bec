"""Generated kernels compile for each supported GPU, to the instructions that make them fast."""

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import EXAMPLES, program
from tgc import ops
from tgc.measuring.schedules import resources
from tgc.runtime.compat.backend import compile_launch
from tgc.runtime.devices import absent_gpu
from tgc.runtime.launch.recipe import Described
from tgc.runtime.schedules.preference import Preference, forced

TENSOR_CORES = {"sm_80": "mma.sync", "sm_90": "wgmma", "sm_100": "tcgen05.mma", "gfx942": "v_mfma"}


def matmul(a, b):
    return tgc.load(EXAMPLES / "matmul.tg").matmul(a, b)


def assembly(kernel):
    return kernel.asm["ptx" if "ptx" in kernel.asm else "amdgcn"]


@pytest.mark.parametrize("target", TENSOR_CORES)
def test_matmul_uses_the_tensor_cores(target):
    [search] = searches(target, matmul, meta(1024, 1024), meta(1024, 1024))
    [kernel] = compiled(target, matmul, meta(1024, 1024), meta(1024, 1024))
    assert TENSOR_CORES[target] in assembly(kernel)
    assert kernel.metadata.shared <= search.device.shared_memory


@pytest.mark.parametrize("target", TENSOR_CORES)
def test_each_strategy_compiles(target):
    products, x = program("products"), meta(200, 1001)
    with forced(Preference("split", tile=32, tma="all", repack=True, wide=True)):
        kernels = compiled(target, products.linear_relu, x, meta(72, 1001), meta(72))
    assert [kernel.name for kernel in kernels][-2:] == ["_linear_relu_split", "_linear_relu_finish"]
    with forced(Preference("gather", tile=32, persistent=True)):
        [kernel] = compiled(target, ops.amax, x)
    assert kernel.name == "_amax_gather"


@pytest.mark.parametrize("name", ["linear_relu", "batched_update"])
def test_hopper_gets_wgmma_and_tma_for_any_product(name):
    big = (4096, 4096)
    args = {
        "linear_relu": (meta(*big), meta(*big), meta(4096)),
        "batched_update": (meta(2, *big, dtype=torch.float32), meta(2, *big), meta(2, *big)),
    }
    [kernel] = compiled("sm_90", getattr(program("products"), name), *args[name])
    assert "wgmma" in assembly(kernel)
    assert "cp.async.bulk.tensor" in assembly(kernel)


def test_misaligned_operands_are_repacked_for_tma():
    *copies, product = compiled("sm_90", matmul, meta(4095, 4099), meta(4099, 4097))
    assert [kernel.name for kernel in copies] == ["copy_rows"] * 2
    assert "cp.async.bulk.tensor" in assembly(product)


@pytest.mark.parametrize(
    ("target", "size", "described"), [("sm_90", 100, True), ("sm_100", 100, False), ("sm_100", 500, True)]
)
def test_blackwell_gets_no_descriptor_of_a_small_tensor(target, size, described):
    with forced(Preference(tile=64, tma="all", repack=True)):
        [search] = searches(target, matmul, meta(size, size), meta(size, size))
        product = search.recipe(search.settled()).launches[-1]
    assert any(isinstance(arg, Described) for arg in product.args) == described


def test_each_amd_gpu_has_its_own_shared_memory():
    assert [absent_gpu(name).shared_memory // 1024 for name in ("gfx942", "gfx950")] == [64, 160]


@pytest.mark.parametrize(
    ("target", "fits", "too_large"), [("sm_90", (65535, 32768), (65536, 32768)), ("gfx942", (2**24 - 1,), (2**24,))]
)
def test_a_grid_that_would_wrap_is_refused(target, fits, too_large):
    add, tensors = tgc.load(EXAMPLES / "pointer_add.tg").add_kernel, [meta(8) for _ in range(3)]
    assert searches(target, add[fits], *tensors, 8, BLOCK=8)
    with pytest.raises(tgc.LaunchError, match="takes at most"):
        searches(target, add[too_large], *tensors, 8, BLOCK=8)


def test_f32_operands_are_turned_for_the_arithmetic_units():
    square = meta(4096, 4096, dtype=torch.float32)
    [search] = searches("sm_90", ops.mm, square, square.T)
    assert dict(search.candidates()[0].repack) == {"a": 0, "b": 1}
    [search] = searches("sm_90", ops.mm, square.T, square)
    assert not any(config.repack for config in search.candidates())


@pytest.mark.parametrize("causal", [False, True])
def test_keys_need_no_mask_for_padding_where_a_condition_skips_tiles(causal):
    with forced(Preference(tile=(16, 64))):
        [search] = searches("sm_90", ops.attention, *[meta(1, 1, 256, 16)] * 3, causal=causal)
        [launch] = search.recipe(search.settled()).launches
    args = dict(zip(launch.kernel.arg_names, launch.args, strict=True))
    assert (args["BLOCK_M"], args["BLOCK_N"], args["EVEN_N"]) == (16, 64, True)


def test_a_limit_on_registers_lets_three_programs_share_a_multiprocessor():
    [search] = searches("sm_90", ops.attention, *[meta(2, 32, 4096, 64)] * 3, causal=True)
    plain = next(config for config in search.candidates() if not config.kernels[0].consumers)
    kernel = compile_launch(*search.recipe(plain).launches, search.device)
    needs = resources(kernel)
    assert kernel.metadata.maxnreg and 3 * needs.shared < 227 * 1024
    assert 3 * 32 * kernel.metadata.num_warps * needs.registers <= 2**16


def test_a_long_thin_product_is_split():
    [search] = searches("sm_90", matmul, meta(64, 65536), meta(65536, 64))
    assert search.candidates()[0].strategy == "split"


def test_rows_of_1000_move_16_bytes_at_a_time():
    [kernel] = compiled("sm_90", ops.softmax, meta(32768, 1000))
    assert "ld.global.v4.b32" in assembly(kernel)
    assert "ld.global.b16" not in assembly(kernel)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_of_halves_is_not_fused_into_a_sum(dtype):
    module = tgc.compile("""
        pub fn update<T: Float, N>(y: &mut DenseTensor<[N], T>, a: &DenseTensor<[N], T>, b: &DenseTensor<[N], T>) {
            par for n in tiles(N) {
                y[n] -= a[n] * b[n];
            }
        }
    """)
    [kernel] = compiled("sm_90", module.update, *(meta(4096, dtype=dtype) for _ in range(3)))
    assert "fma." not in assembly(kernel)
    assert "sub.f32" in assembly(kernel)
