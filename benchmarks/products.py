"""The contest between examples/matmul.tg and `torch.matmul`, which several suites use."""

from functools import partial
from pathlib import Path

import torch

import tgc
from benchmarks.contest import Contest, Row, close_to, randn

EXAMPLES = Path(__file__).parent.parent / "examples"


def operands(m: int, n: int, k: int, transposed: bool, dtype: torch.dtype = torch.bfloat16) -> tuple[torch.Tensor, ...]:
    """If `transposed`, the right operand is a transposed `[N, K]` weight."""
    return randn(m, k, dtype=dtype), randn(n, k, dtype=dtype).t() if transposed else randn(k, n, dtype=dtype)


def shape_name(m: int, n: int, k: int, transposed: bool) -> str:
    return f"{m}x{n}x{k} T" if transposed else f"{m}x{n}x{k}"


def matmul_row(m: int, n: int, k: int, transposed: bool, target: float) -> Row:
    def make() -> Contest:
        a, b = operands(m, n, k, transposed)
        ours = partial(tgc.load(EXAMPLES / "matmul.tg").matmul, a, b)
        return Contest(
            ours, {"torch": partial(torch.matmul, a, b)}, close_to(lambda: a.float() @ b.float()), 2 * m * n * k
        )

    return Row(shape_name(m, n, k, transposed), make, target)
