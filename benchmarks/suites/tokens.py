"""examples/matmul.tg in bf16, on any number of tokens and the weights of 7B models."""

from collections.abc import Iterator

from benchmarks.contest import Row
from benchmarks.products import matmul_row

MEAN_TARGET = 0.97
SHAPES = [
    (48, 4096, 4096),
    (200, 4096, 14336),
    (330, 28672, 4096),
    (650, 6144, 4096),
    (2500, 4096, 11008),
    (5200, 12288, 4096),
]


def rows() -> Iterator[Row]:
    return (matmul_row(*shape, transposed=True, target=0.9) for shape in SHAPES)
