"""examples/pointer_matmul.tg in bf16, beside the same kernel written by hand in Triton."""

from collections.abc import Iterator
from functools import partial

import tgc
from benchmarks import handwritten
from benchmarks.contest import Contest, Row, close_to
from benchmarks.products import EXAMPLES, operands, shape_name

SHAPES = [(1024, 1024, 1024, False), (4096, 4096, 4096, False), (4096, 14336, 4096, True), (16, 4096, 4096, True)]


def rows() -> Iterator[Row]:
    return (Row(shape_name(*shape), partial(_matmul, *shape), 0.97) for shape in SHAPES)


def _matmul(m: int, n: int, k: int, transposed: bool) -> Contest:
    a, b = operands(m, n, k, transposed)
    ours = partial(tgc.load(EXAMPLES / "pointer_matmul.tg").matmul, a, b)
    peers = {"by hand": partial(handwritten.matmul, a, b)}
    return Contest(ours, peers, close_to(lambda: a.float() @ b.float()), 2 * m * n * k)
