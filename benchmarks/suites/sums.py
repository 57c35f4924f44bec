"""The kernels of examples/sums.tg, written the obvious way, in bf16 beside torch."""

from collections.abc import Iterator
from functools import partial

import torch

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.products import EXAMPLES


def rows() -> Iterator[Row]:
    for m, n in ((16384, 4096), (4096, 4096)):
        yield Row(f"matvec {m}x{n}", partial(_matvec, m, n), 0.95)
    for name in ("column_sums", "atomic_column_sums"):
        for m, n in ((16384, 4096), (262144, 256)):
            yield Row(f"{name} {m}x{n}", partial(_column_sums, name, m, n), 0.95)


def _matvec(m: int, n: int) -> Contest:
    a, x = randn(m, n), randn(n)
    ours = partial(tgc.load(EXAMPLES / "sums.tg").matvec, a, x)
    return Contest(ours, {"torch": partial(torch.mv, a, x)}, close_to(lambda: a.float() @ x.float()))


def _column_sums(name: str, m: int, n: int) -> Contest:
    x = randn(m, n)
    ours = partial(getattr(tgc.load(EXAMPLES / "sums.tg"), name), x)
    return Contest(ours, {"torch": partial(x.sum, 0, dtype=torch.float32)}, close_to(lambda: x.double().sum(0)))
