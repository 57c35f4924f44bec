"""examples/matmul.tg in bf16, on the ten aligned shapes of the headline."""

from collections.abc import Iterator

from benchmarks.contest import Row
from benchmarks.products import matmul_row

MEAN_TARGET = 1.02
SHAPES = [
    *((size, size, size, False) for size in (1024, 2048, 4096, 8192)),
    (4096, 14336, 4096, True),
    (4096, 4096, 14336, True),
    (512, 4096, 4096, True),
    (16, 4096, 4096, True),
    (16, 14336, 4096, True),
    (64, 64, 65536, False),
]


def rows() -> Iterator[Row]:
    return (matmul_row(*shape, target=0.98) for shape in SHAPES)
