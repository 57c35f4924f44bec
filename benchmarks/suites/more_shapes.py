"""examples/matmul.tg in bf16, on shapes from other models and on awkward ones."""

from collections.abc import Iterator

from benchmarks.contest import Row
from benchmarks.products import matmul_row

SHAPES = [
    (512, 512, 512, False),
    (1000, 1000, 1000, False),
    (1536, 1536, 1536, False),
    (3000, 3000, 3000, False),
    (3072, 3072, 3072, False),
    (5000, 5000, 5000, False),
    (777, 4096, 4096, True),
    (1100, 4096, 4096, True),
    (1300, 4096, 4096, True),
    (8192, 3072, 768, True),
    (8192, 768, 3072, True),
    (2048, 11008, 4096, True),
    (1, 4096, 4096, True),
    (64, 8192, 8192, True),
    (128, 4096, 14336, True),
    (256, 6144, 4096, True),
    (32768, 128, 1024, False),
    (16384, 16384, 128, True),
    (256, 256, 32768, False),
]


def rows() -> Iterator[Row]:
    return (matmul_row(*shape, target=0.9) for shape in SHAPES)
