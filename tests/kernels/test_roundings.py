"""Each operation on f16 and bf16 rounds, whatever LLVM could fuse it with."""

import re

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE
from tests.ptx import on_ptx

# Each is `a * b + c`.
FORMS = [
    "a * b + c",
    "fma(a * b, 1.0, c)",
    "fma(1.0, c, a * b)",
    "fma(-a * b, -1.0, c)",
    "fma(fma(a, b, -0.0), (a == a || true) as T, c)",
    "((a * b) as f32 + c as f32) as T",
    "((a as f32 * b as f32) as T as f32 + c as f32) as T",
    "fma((a * b) as f32, 1.0, c as f32) as T",
    "{ let mut p = a; let mut s = c; for _ in 0..2 { s = fma(p, 1.0, c); p *= b; } s }",
]
SOURCE = """
pub fn tile<T: f16 | bf16>(x: &DenseTensor<[3, 256], T>, y: &mut DenseTensor<[256], T>) {
    par for n in tiles(256) { let (a, b, c) = (x[0, n], x[1, n], x[2, n]); y[n] = FORM; }
}

#[jit] #[grid(1)]
pub fn pointers<T: f16 | bf16>(x: &DenseTensor<[3, 256], T>, y: &mut DenseTensor<[256], T>) {
    let n = triton::arange(0, 256);
    let (a, b, c) = (triton::load(x + n), triton::load(x + 256 + n), triton::load(x + 512 + n));
    triton::store(y + n, FORM);
}
"""


@pytest.mark.parametrize(("style", "dtype"), [("tile", torch.bfloat16), ("pointers", torch.float16)])
@pytest.mark.parametrize("form", FORMS)
def test_a_product_is_rounded_before_it_is_added(form, style, dtype):
    f = getattr(tgc.compile(SOURCE.replace("FORM", form)), style)
    x, y = torch.randn(3, 256).to(DEVICE, dtype), torch.zeros(256, dtype=dtype, device=DEVICE)
    with on_ptx("sm_90"):  # It leaves a call on a GPU alone.
        f(x, y)
    assert torch.equal(y, x[0] * x[1] + x[2])


@pytest.mark.parametrize("form", ["a * b + c", "fma(a * b, 1.0, c)", "((a * b) as f32 + c as f32) as T"])
def test_a_product_stays_apart_on_amd(form):
    f = tgc.compile(SOURCE.replace("FORM", form)).tile
    [kernel] = compiled("gfx942", f, meta(3, 256, dtype=torch.float16), meta(256, dtype=torch.float16))
    assert re.search(r"v_(pk_)?mul_f16", kernel.asm["amdgcn"])


def test_an_fma_of_what_was_read_takes_two_halves_at_once():
    [kernel] = compiled("sm_90", tgc.compile(SOURCE.replace("FORM", "fma(a, b, c)")).pointers, meta(3, 256), meta(256))
    assert "fma.rn.bf16x2" in kernel.asm["ptx"]
