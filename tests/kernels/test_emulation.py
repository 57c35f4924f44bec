"""What a GPU has no instruction for works all the same."""

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import E4M3
from tests.ptx import on_ptx
from tgc.runtime.schedules.preference import Preference, forced

CASTS = """type Row<T: Any> = DenseTensor<[256], T>;

pub fn tile<A: Any, B: Any>(x: &Row<A>, y: &mut Row<B>) {
    par for n in tiles(256) { y[n] = (if n < 255 { x[n] as f8e4m3 } else { 1.5 }) as B; }
}

#[jit] #[grid(1)]
pub fn pointers<A: Any, B: Any>(x: &Row<A>, y: &mut Row<B>) {
    let n = triton::arange(0, 256);
    triton::store(y + n, triton::where(n < 255, triton::load(x + n, mask = n < 255) as f8e4m3, 1.5) as B);
}"""
PRODUCTS = """type Square<T: Any> = DenseTensor<[32, 32], T>;

pub fn tile<T: Fp8 | f32>(a: &Square<T>, b: &Square<T>, c: &mut Square<f32>) {
    par for (m, n) in tiles(32, 32) {
        let mut acc = zeros::<f32>([m, n]);
        for k in tiles(32) { acc += dot(a[m, k] as ELEM, b[k, n] as ELEM, precision = "PRECISION"); }
        c[m, n] = acc;
    }
}

#[jit] #[grid(1)]
pub fn pointers<T: Fp8 | f32>(a: &Square<T>, b: &Square<T>, c: &mut Square<f32>) {
    let at = triton::arange(0, 32)[:, None] * 32 + triton::arange(0, 32)[None, :];
    let (x, y) = (triton::load(a + at) as ELEM, triton::load(b + at) as ELEM);
    triton::store(c + at, triton::dot(x, y, input_precision = "PRECISION"));
}"""
styles = pytest.mark.parametrize("style", ["tile", "pointers"])


def product(style, elem, precision):
    return getattr(tgc.compile(PRODUCTS.replace("ELEM", elem).replace("PRECISION", precision)), style)


@styles
@pytest.mark.parametrize(
    ("given", "result"), [(torch.float32, torch.float32), (E4M3, torch.bfloat16), (torch.float16, E4M3)], ids=str
)
def test_every_e4m3_converts_on_sm_80(style, given, result):
    every = torch.arange(256, dtype=torch.uint8).view(E4M3).float()
    y = torch.zeros(256, dtype=result)
    with on_ptx("sm_80"):
        getattr(tgc.compile(CASTS), style)((every * 1.01).clamp(-448, 448).to(given), y)
    every[255] = 1.5
    torch.testing.assert_close(y.float(), every, rtol=0, atol=0, equal_nan=True)
    assert y.float()[128].signbit()


@styles
@pytest.mark.parametrize("given", [E4M3, torch.float32], ids=str)
def test_e4m3_multiplies_on_sm_80(style, given):
    (a, b), c = torch.randint(-8, 9, (2, 32, 32)) / 4, torch.zeros(32, 32)
    with on_ptx("sm_80") as launched, forced(Preference()):
        product(style, "f8e4m3", "ieee")(a.to(given), b.to(given), c)
    assert torch.equal(c, a @ b)
    assert "mma.sync" in launched[0].asm["ptx"]


@styles
@pytest.mark.parametrize(("target", "precision"), [("gfx942", "tf32x3"), ("gfx950", "tf32")])
def test_a_precision_that_the_gpu_lacks_is_exact_f32(style, target, precision):
    [kernel] = compiled(target, product(style, "f32", precision), *(meta(32, 32, dtype=torch.float32) for _ in "abc"))
    assert "v_mfma_f32" in kernel.asm["amdgcn"]
    assert "xf32" not in kernel.asm["amdgcn"]
