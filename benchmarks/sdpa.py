"""The contest between `ops.attention` and torch's SDPA, which several suites use."""

from functools import partial
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    length: int
    width: int

    def __str__(self) -> str:
        heads = self.heads if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        return f"{self.batch}x{heads}x{self.length}x{self.width}"

    def inputs(self) -> list[Tensor]:
        counts = (self.heads, self.key_heads, self.key_heads)
        return [randn(self.batch, heads, self.length, self.width) for heads in counts]


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.size(1) != k.size(1))


def attention_contest(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Contest:
    """The peer is the cuDNN back end. The flash back end is reported too."""
    cudnn = partial(sdpa, SDPBackend.CUDNN_ATTENTION, q, k, v, causal)
    flash = partial(sdpa, SDPBackend.FLASH_ATTENTION, q, k, v, causal)
    flops = (2 if causal else 4) * q.numel() * k.size(2)
    return Contest(partial(ops.attention, q, k, v, causal), {"cuDNN": cudnn}, close_to(flash), flops, {"flash": flash})


def attention_row(shape: Shape, causal: bool, target: float) -> Row:
    return Row(f"{shape} causal" if causal else str(shape), lambda: attention_contest(*shape.inputs(), causal), target)
