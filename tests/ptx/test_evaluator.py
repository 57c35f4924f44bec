"""The evaluator of PTX gives right results, catches bad accesses, and leaves nothing behind."""

import pytest
import torch

import tgc
from tests.ptx import Fault, Unsupported, on_ptx
from tgc.runtime.schedules.preference import Preference, forced

SOURCE = """
pub fn scale<N>(x: &DenseTensor<[N], f32>, by: f32, y: &mut DenseTensor<[N], bf16>) {
    par for n in tiles(N) { y[n] = (x[n] * by) as bf16; }
}

pub fn column_sums<M, N>(x: &DenseTensor<[M, N], i32>, y: &mut DenseTensor<[N], i32>) {
    par for (m, n) in tiles(M, N) { y[n].atomic_add((x[m, n] / 3).sum(m)); }
}

pub fn matmul<M, K, N>(a: &DenseTensor<[M, K], f16>, b: &DenseTensor<[K, N], f16>, y: &mut DenseTensor<[M, N], f32>) {
    par for (m, n) in tiles(M, N) {
        let mut acc = zeros::<f32>([m, n]);
        for k in tiles(K) { acc += dot(a[m, k], b[k, n]); }
        y[m, n] = acc;
    }
}

#[jit]
#[grid(1)]
pub fn window(x: &DenseTensor<DynamicShape, i32>, start: usize, y: &mut DenseTensor<DynamicShape, i32>) {
    let i = triton::arange(0, 1024);
    triton::store(y + i, triton::load(x + triton::multiple_of(start + 1, 16) + i));
}
"""


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return tgc.compile(SOURCE)


def operands():
    a, b = torch.randint(-4, 5, (70, 48)).half(), torch.randint(-4, 5, (48, 80)).half()
    return a, b, torch.zeros(70, 80)


def test_floats_are_rounded_and_the_last_tile_is_masked(module):
    x, y = torch.randn(3001), torch.zeros(3001, dtype=torch.bfloat16)
    with on_ptx() as launched:
        module.scale(x, 0.3, y)
    assert len(launched) == 1
    assert torch.equal(y, (x * 0.3).bfloat16())


def test_reductions_and_atomics(module):
    x, y = torch.randint(-99, 99, (100, 48), dtype=torch.int32), torch.zeros(48, dtype=torch.int32)
    with forced(Preference(tile=32)), on_ptx():
        module.column_sums(x, y)
    assert torch.equal(y, x.div(3, rounding_mode="trunc").sum(0).int())


def test_tensor_cores_and_pipelined_loads(module):
    a, b, y = operands()
    with on_ptx("sm_80") as launched, forced(Preference(tile=32, num_stages=3)):
        module.matmul(a, b, y)
    assert all(name in launched[0].asm["ptx"] for name in ("sm_80", "mma.sync", "ldmatrix", "cp.async"))
    assert torch.equal(y, a.float() @ b.float())


@pytest.mark.parametrize(("tma", "what"), [("loads", "TMA"), ("none", "wgmma")])
def test_what_is_not_modelled_is_refused(module, tma, what):
    with forced(Preference(tile=64, tma=tma)), on_ptx("sm_90"), pytest.raises(Unsupported, match=what):
        module.matmul(*operands())


@pytest.mark.parametrize(("start", "complaint"), [(1, "misaligned"), (32, "out of bounds"), (-16, "out of bounds")])
def test_a_bad_access_is_a_fault(module, start, complaint):
    x, y = torch.arange(1040, dtype=torch.int32), torch.zeros(1024, dtype=torch.int32)
    with on_ptx():
        module.window(x, 16 - 1, y)
        assert torch.equal(y, x[16:])
        with pytest.raises(Fault, match=complaint):
            module.window(x, start - 1, y)


def test_afterwards_the_cpu_runs_kernels_again(module):
    x, y = torch.arange(1040, dtype=torch.int32), torch.zeros(1024, dtype=torch.int32)
    with pytest.raises(Fault), on_ptx() as launched:
        module.window(x, 31, y)
    with pytest.raises(IndexError):
        module.window(x, 31, y)
    [kernel] = launched
    assert kernel.asm["cubin"].startswith(b"\x7fELF"), "the caches hold a kernel that no GPU could run"
