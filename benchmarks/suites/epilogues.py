"""examples/epilogue.tg in bf16: `ops::gemm` with a closure that reads a bias and a residual, beside `torch.compile`."""

from collections.abc import Iterator
from functools import partial

import torch

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.products import EXAMPLES, operands, shape_name


def rows() -> Iterator[Row]:
    for shape in ((8192, 4096, 1024, False), (16384, 1024, 1024, True)):
        yield Row(f"residual_relu {shape_name(*shape)}", partial(_residual_relu, *shape), 1.15)


def _eager(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return (a @ b + bias).relu() + residual


def _residual_relu(m: int, n: int, k: int, transposed: bool) -> Contest:
    args = (*operands(m, n, k, transposed), randn(n), randn(m, n))
    return Contest(
        partial(tgc.load(EXAMPLES / "epilogue.tg").residual_relu, *args),
        {"compile": partial(torch.compile(_eager, dynamic=False), *args)},
        close_to(lambda: _eager(*(each.float() for each in args))),
        2 * m * n * k,
        others={"the product alone": partial(torch.matmul, *args[:2])},
    )
