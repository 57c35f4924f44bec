"""examples/matmul.tg in bf16, where rows of the operands or of the result do not start on 16 bytes."""

from collections.abc import Iterator

from benchmarks.contest import Row
from benchmarks.products import matmul_row

SHAPES = [(4095, 4097, 4099, False), (2048, 50257, 768, True)]


def rows() -> Iterator[Row]:
    return (matmul_row(*shape, target=2) for shape in SHAPES)
