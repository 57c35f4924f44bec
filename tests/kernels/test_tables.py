"""Operands that are looked up by their 4-bit codes, and conditions that are counted in floats."""

import re
from contextlib import nullcontext

import pytest
import torch

import tgc
from tests.exact.arranged import MXFP4, with_levels, with_zeros
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE
from tests.ptx import on_ptx
from tgc.runtime.compat import sass
from tgc.runtime.schedules.config import Config, KernelConfig
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.preference import Preference, forced


def as_on_a_gpu():
    return nullcontext() if torch.cuda.is_available() else on_ptx("sm_90")


@pytest.mark.parametrize(
    ("case", "has_table"),
    [
        (lambda: with_levels(5, 19, 86), True),
        (lambda: with_zeros(5, 19, 72), True),
        (lambda: with_zeros(5, 19, 72, 6), False),
    ],
    ids=["levels", "zeros", "short runs"],
)
def test_a_table_gives_the_plain_values(case, has_table):
    call, want = case()
    with forced(Preference(tile=32)):
        assert torch.equal(call().double(), want)
        with as_on_a_gpu():
            assert torch.equal(call().double(), want)
        shapes = [x.to("meta") if torch.is_tensor(x) else x for x in call.args]
        [kernel] = compiled("sm_90", lambda: call.func(*shapes))
    assert ("0x7531" in sass.disassemble(kernel.kernel)) == has_table


def test_an_operand_for_few_rows_stays_in_registers(monkeypatch):
    config = Config("direct", (KernelConfig((("m", 16), ("n", 32), ("k", 128)), 2, 3, "none"),))
    monkeypatch.setattr(LoopSearch, "settled", lambda self: config)
    call, want = with_levels(5, 32, 192)
    with as_on_a_gpu():
        assert torch.equal(call().double(), want)
    [kernel] = compiled(
        "sm_90", tgc.load(MXFP4).mxfp4_mm, meta(16, 4096), *[meta(64, n, dtype=torch.uint8) for n in (2048, 128)]
    )
    code = sass.disassemble(kernel.kernel)
    assert "HMMA" in code and not re.search(r"\b(STS|SHFL)", code[: code.rindex("HMMA")])


def test_a_table_sees_no_later_assignment():
    source = """pub fn f<M, K>(x: &DenseTensor<[M, K], f16>, y: &mut DenseTensor<[M, M], f32>) {
        par for (m, n) in tiles(M, M) {
            for k in tiles(K, size = 32) {
                let mut gain = x[n, 0];
                let w = (x[n, k] as u8 & 15) as f16 * gain;
                gain = 0.0;
                let product = dot(x[m, k], w);
                y[m, n] = product;
            }
        }
    }"""
    x, y = torch.ones(16, 32, dtype=torch.float16, device=DEVICE), torch.zeros(16, 16, device=DEVICE)
    with forced(Preference(tile=16)), as_on_a_gpu():
        tgc.compile(source).f(x, y)
    assert (y == 32).all()


def test_conditions_are_counted():
    source = """pub fn f<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[N], i8>) {
        par for n in tiles(N) { y[n] = (x[n] > 0.0) as i8 + (x[n] >= 1.0) as i8 + (x[n] != 2.0) as i8; }
    }"""
    x = torch.tensor([-1, 0, 0.5, 1, 2, 3, torch.nan], device=DEVICE)
    y = torch.empty(7, dtype=torch.int8, device=DEVICE)
    with as_on_a_gpu():
        tgc.compile(source).f(x, y)
    assert y.tolist() == [1, 1, 2, 3, 2, 3, 1]
