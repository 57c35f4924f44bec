"""Attention in bf16 at each head size, and as an author would write it, beside cuDNN."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import tgc
from benchmarks.contest import Contest, Row
from benchmarks.sdpa import Shape, attention_contest, attention_row

KERNELS = Path(__file__).parents[1] / "kernels"


def rows() -> Iterator[Row]:
    yield attention_row(Shape(2, 32, 32, 4096, 128), causal=False, target=1.0)
    for width, target in ((128, 1.05), (64, 0.92), (96, 0.9), (256, 0.9)):
        yield attention_row(Shape(2, 32, 32, 4096, width), causal=True, target=target)
    yield Row("flash_attention.tg 2x32x4096x128 causal", _own_softmax, 0.97)


def _own_softmax() -> Contest:
    inputs = Shape(2, 32, 32, 4096, 128).inputs()
    kernel = partial(tgc.load(KERNELS / "flash_attention.tg").flash_attention, *inputs)
    return replace(attention_contest(*inputs, causal=True), ours=lambda: kernel()[0])
