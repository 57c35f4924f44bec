"""`ops.attention` in bf16 from short sequences to long ones, with and without grouped heads, beside cuDNN."""

from collections.abc import Iterator

from benchmarks.contest import Row
from benchmarks.sdpa import Shape, attention_row

MEAN_TARGET = 1.0
CASES = [
    (Shape(32, 32, 32, 512, 128), True),
    (Shape(16, 32, 32, 1024, 64), False),
    (Shape(8, 32, 8, 2048, 128), True),
    (Shape(2, 32, 8, 8192, 64), True),
    (Shape(1, 32, 8, 16384, 128), True),
]


def rows() -> Iterator[Row]:
    return (attention_row(shape, causal, target=0.92) for shape, causal in CASES)
