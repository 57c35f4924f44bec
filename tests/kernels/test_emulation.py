"""What a GPU has no instruction for works all the same."""

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta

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
@pytest.mark.parametrize(("target", "precision"), [("gfx942", "tf32x3"), ("gfx950", "tf32")])
def test_a_precision_that_the_gpu_lacks_is_exact_f32(style, target, precision):
    [kernel] = compiled(target, product(style, "f32", precision), *(meta(32, 32, dtype=torch.float32) for _ in "abc"))
    assert "v_mfma_f32" in kernel.asm["amdgcn"]
    assert "xf32" not in kernel.asm["amdgcn"]
