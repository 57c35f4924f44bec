"""Softmaxes in bf16 with too few rows to fill the GPU, so that programs must share each row."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.sdpa import attention_contest
from benchmarks.suites.rows import softmax
from tgc import ops

KERNELS = Path(__file__).parents[1] / "kernels"


def rows() -> Iterator[Row]:
    for batch, keys in ((32, 4096), (1, 32768)):
        yield Row(f"attention {batch}x32/8, one query on {keys} keys", partial(_decode, batch, keys), 0.9)
    yield Row("attention 32x32/8, one query on 4096 keys, with padding", _padded_decode, None)
    yield Row("logit_sums 4096x128256x2048", partial(_logit_sums, 4096, 128256, 2048), 1.0)
    yield Row("softmax 16x151936", partial(_softmax, 16, 151936), 1.0)


def logit_sums(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x @ w.T).float().logsumexp(1)


def _decode(batch: int, keys: int) -> Contest:
    return attention_contest(randn(batch, 32, 1, 128), randn(batch, 8, keys, 128), randn(batch, 8, keys, 128), False)


def _padded_decode() -> Contest:
    q, (k, v) = randn(32, 32, 1, 128), randn(2, 32, 8, 4096, 128)
    mask = torch.arange(4096, device="cuda") >= torch.randint(512, (32, 1, 1, 1), device="cuda")
    peer = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, mask, enable_gqa=True)
    return Contest(partial(ops.attention, q, k, v, causal=True, offset=4095, mask=mask), {"SDPA": peer}, close_to(peer))


def _logit_sums(m: int, v: int, k: int) -> Contest:
    x, w = randn(m, k), randn(v, k) / k**0.5
    ours, peer = tgc.load(KERNELS / "logit_sums.tg").logit_sums, torch.compile(logit_sums, dynamic=False)
    check = close_to(partial(logit_sums, x, w), 1e-3)
    return Contest(partial(ours, x, w), {"compile": partial(peer, x, w)}, check, 2 * m * v * k)


def _softmax(m: int, n: int) -> Contest:
    x, peer = randn(m, n), torch.compile(softmax, dynamic=False)
    others = {"eager": partial(softmax, x), "copy": x.clone}
    check = close_to(partial(softmax, x.float()))
    return Contest(partial(ops.softmax, x), {"compile": partial(peer, x)}, check, others=others)
