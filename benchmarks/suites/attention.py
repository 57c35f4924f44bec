"""`ops.attention` in bf16, beside the flash back end of torch's SDPA. Its cuDNN back end is reported too."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops

BATCH, HEADS, LENGTH = 2, 32, 4096


def rows() -> Iterator[Row]:
    for d, causal in ((128, False), (128, True), (64, True), (96, True), (256, True)):
        name = f"{BATCH}x{HEADS}x{LENGTH}x{d}{' causal' * causal}"
        yield Row(name, partial(_attention, d, causal), 1.35 if d == 128 else None)


def _attention(d: int, causal: bool) -> Contest:
    q, k, v = (randn(BATCH, HEADS, LENGTH, d) for _ in range(3))

    def sdpa(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    flash = partial(sdpa, SDPBackend.FLASH_ATTENTION)
    flops = 4 * BATCH * HEADS * LENGTH**2 * d / (2 if causal else 1)
    others = {"cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION)}
    return Contest(partial(ops.attention, q, k, v, causal), {"flash": flash}, close_to(flash), flops, others)
