"""The matrix products of `tgc.ops`, each beside the torch function that it mirrors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.products import operands, shape_name
from tgc import ops

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
SIZE = 4096
CUBE = 2 * SIZE**3


def rows() -> Iterator[Row]:
    for name, dtype in (
        ("bf16", torch.bfloat16),
        ("f16", torch.float16),
        ("f32", torch.float32),
        ("f64", torch.float64),
    ):
        yield Row(f"mm {name} 4096^3", partial(_mm, dtype), 0.95)
    yield Row("mm f32 4096^3 T", partial(_mm, torch.float32, transposed=True), 0.95)
    for transposed in (False, True):
        yield Row(f"mm tf32 4096^3{' T' if transposed else ''}", partial(_tf32, transposed), 0.95)
    yield Row("bmm 32x1024x1024x1024", _bmm, 0.95)
    yield Row("addmm 4096^3", _addmm, 0.95)
    for transposed in (True, False):
        yield Row(f"int_mm 4096^3{' T' if transposed else ''}", partial(_int_mm, transposed), 1.1)
    yield Row("mixed_mm i8 16x14336x4096 T", partial(_mixed_mm, 16, 14336, torch.int8), 5)
    yield Row("mixed_mm e4m3 16x14336x4096 T", partial(_mixed_mm, 16, 14336, E4M3), 5)
    yield Row("mixed_mm i8 4096^3 T", partial(_mixed_mm, SIZE, SIZE, torch.int8), 0.95)
    yield Row("scaled_mm per tensor, fast 4096^3", partial(_scaled_mm, E4M3, False, True), 0.95)
    yield Row("scaled_mm per tensor 4096^3", partial(_scaled_mm, E4M3, False, False), 0.97)
    yield Row("scaled_mm per row, fast 4096^3", partial(_scaled_mm, E4M3, True, True), 0.95)
    yield Row("scaled_mm e5m2 x e4m3, fast 4096^3", partial(_scaled_mm, E5M2, False, True), 0.95)
    yield Row("block_scaled_mm 4096^3", _block_scaled_mm, 0.83)
    yield Row("linear 8192x3072x768", partial(_linear, False), 0.95)
    yield Row("linear_gelu 8192x3072x768", partial(_linear, True), 1.05)
    for shape in ((1024, 1024, 1024, False), (SIZE, SIZE, SIZE, False), (16, SIZE, SIZE, True)):
        yield Row(f"best_mm {shape_name(*shape)}", partial(_best_mm, *shape), 0.98)


def _mm(dtype: torch.dtype, transposed: bool = False) -> Contest:
    a, b = operands(SIZE, SIZE, SIZE, transposed, dtype)
    return Contest(
        partial(ops.mm, a, b), {"torch": partial(torch.mm, a, b)}, close_to(lambda: a.double() @ b.double()), CUBE
    )


def _tf32(transposed: bool) -> Contest:
    a, b = operands(SIZE, SIZE, SIZE, transposed, torch.float32)

    def allowed(function: Callable[..., Any]) -> Any:
        torch.set_float32_matmul_precision("high")
        try:
            return function(a, b)
        finally:
            torch.set_float32_matmul_precision("highest")

    check = close_to(lambda: a.double() @ b.double(), 2e-3)
    return Contest(partial(allowed, ops.mm), {"torch": partial(allowed, torch.mm)}, check, CUBE)


def _bmm() -> Contest:
    a, b = randn(32, 1024, 1024), randn(32, 1024, 1024)
    check = close_to(lambda: a.float() @ b.float())
    return Contest(partial(ops.bmm, a, b), {"torch": partial(torch.bmm, a, b)}, check, 64 * 1024**3)


def _addmm() -> Contest:
    c, (a, b) = randn(SIZE, SIZE), operands(SIZE, SIZE, SIZE, False)
    check = close_to(lambda: 0.5 * c.float() + 2 * a.float() @ b.float())
    peer = partial(torch.addmm, c, a, b, beta=0.5, alpha=2)
    return Contest(partial(ops.addmm, c, a, b, beta=0.5, alpha=2), {"torch": peer}, check, CUBE)


def _int_mm(transposed: bool) -> Contest:
    a, b = (torch.randint(-128, 128, (SIZE, SIZE), dtype=torch.int8, device="cuda") for _ in range(2))
    b = b.t() if transposed else b
    check = close_to(lambda: a.double() @ b.double())
    return Contest(partial(ops.int_mm, a, b), {"torch": partial(torch._int_mm, a, b)}, check, CUBE)


def _mixed_mm(m: int, n: int, dtype: torch.dtype) -> Contest:
    a, b = randn(m, SIZE), (randn(n, SIZE) * 20).to(dtype).t()
    check = close_to(lambda: a.float() @ b.float())
    return Contest(partial(ops.mixed_mm, a, b), {"cast + mm": lambda: a @ b.to(a.dtype)}, check, 2 * m * n * SIZE)


def _scaled_mm(left: torch.dtype, per_row: bool, fast: bool) -> Contest:
    a, b = randn(SIZE, SIZE, dtype=left), randn(SIZE, SIZE, dtype=E4M3).t()
    scale_a, scale_b = (torch.rand(shape if per_row else (), device="cuda") + 0.5 for shape in ((SIZE, 1), (1, SIZE)))
    ours = partial(ops.scaled_mm, a, b, scale_a, scale_b, fast_accum=fast)
    peer = partial(torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=torch.bfloat16, use_fast_accum=fast)
    return Contest(ours, {"torch": peer}, close_to(lambda: a.float() @ b.float() * scale_a * scale_b), CUBE)


def _block_scaled_mm() -> Contest:
    a, b = randn(SIZE, SIZE, dtype=E4M3), randn(SIZE, SIZE, dtype=E4M3)
    scale_a, scale_b = (torch.rand(count, SIZE // 128, device="cuda") + 0.5 for count in (SIZE, SIZE // 128))

    def reference() -> torch.Tensor:
        right = b.float() * scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * scale_a.repeat_interleave(128, 1)) @ right.t()

    # torch takes only column-major scales.
    peer = partial(torch._scaled_mm, a, b.t(), scale_a.t().contiguous().t(), scale_b.t(), out_dtype=torch.bfloat16)
    return Contest(partial(ops.block_scaled_mm, a, b, scale_a, scale_b), {"torch": peer}, close_to(reference), CUBE)


def _linear(gelu: bool) -> Contest:
    x, w, bias = randn(8, 1024, 768), randn(3072, 768) / 28, randn(3072)

    def eager(*args: torch.Tensor) -> torch.Tensor:
        return F.gelu(F.linear(*args), approximate="tanh") if gelu else F.linear(*args)

    ours = partial(ops.linear_gelu if gelu else ops.linear, x, w, bias)
    check = close_to(lambda: eager(x.float(), w.float(), bias.float()))
    plain, flops = partial(eager, x, w, bias), 2 * 8192 * 3072 * 768
    if not gelu:
        return Contest(ours, {"torch": plain}, check, flops)
    fused = partial(torch._addmm_activation, bias, x.flatten(0, 1), w.t(), use_gelu=True)
    return Contest(ours, {"`_addmm_activation`": fused}, check, flops, {"linear + gelu": plain})


def _best_mm(m: int, n: int, k: int, transposed: bool) -> Contest:
    a, b = operands(m, n, k, transposed)
    peers = {"ops.mm": partial(ops.mm, a, b), "torch": partial(torch.mm, a, b)}
    return Contest(partial(ops.best_mm, a, b), peers, close_to(lambda: a.float() @ b.float()), 2 * m * n * k)
