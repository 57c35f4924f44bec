"""Products of tiles with more than two axes, in bf16: convolutions, heads that share their keys, and batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import conv2d

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.products import EXAMPLES
from benchmarks.sdpa import attention_contest

KERNELS = Path(__file__).parents[1] / "kernels"


def rows() -> Iterator[Row]:
    convolutions = KERNELS / "convolutions.tg"
    for name, path, function, target in (
        ("over tiles of rows and columns", convolutions, "by_rows", 0.8),
        ("over tiles of images too", EXAMPLES / "conv2d.tg", "conv2d", 0.8),
        ("through a flattened index", convolutions, "flattened", 0.6),
    ):
        yield Row(f"conv 3x3 32x56x56x128, {name}", partial(_convolution, path, function, 32, 56, 128), target)
    yield Row("conv 3x3 64x14x14x512", partial(_convolution, EXAMPLES / "conv2d.tg", "conv2d", 64, 14, 512), None)
    yield Row("banded 32x32/8, one query on 4096 keys", partial(_banded, 32, 1, 4096), 0.9)
    yield Row("banded 2x32/8x4096, causal", partial(_banded, 2, 4096, 4096), None)
    yield Row("small_products 65536x16x16", partial(_batch, "small_products", 65536, 16), None)
    yield Row("batched 32x1024x1024", partial(_batch, "batched", 32, 1024), None)
    yield Row("in_groups 4096x4096x4096", partial(_in_groups, 4096), None)


def in_groups(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    groups = (a @ b).float().unflatten(1, (-1, 32))
    return (groups / groups.abs().amax(2, keepdim=True)).flatten(1).to(a.dtype)


def _convolution(path: Path, function: str, batch: int, side: int, channels: int) -> Contest:
    x, w = randn(batch, side, side, channels), randn(channels, 3, 3, channels)
    peer = partial(conv2d, x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1)
    ours = partial(getattr(tgc.load(path), function), x, w, pad=1)
    return Contest(ours, {"cuDNN": peer}, close_to(lambda: peer().permute(0, 2, 3, 1)), 2 * x.numel() * 9 * channels)


def _banded(batch: int, queries: int, keys: int) -> Contest:
    """The window is as long as the keys, so that cuDNN can do the same work."""
    q, k, v = randn(batch, 32, queries, 128), randn(batch, 8, keys, 128), randn(batch, 8, keys, 128)
    banded, grouped = tgc.load(KERNELS / "ranks.tg").banded, q.unflatten(1, (8, 4))
    contest = attention_contest(q, k, v, queries > 1)
    return replace(contest, ours=lambda: banded(grouped, k, v, keys).flatten(1, 2))


def _batch(function: str, count: int, side: int) -> Contest:
    a, b = randn(count, side, side), randn(count, side, side)
    ours = partial(getattr(tgc.load(KERNELS / "ranks.tg"), function), a, b)
    check = close_to(lambda: a.float() @ b.float())
    return Contest(ours, {"cuBLAS": partial(torch.bmm, a, b)}, check, 2 * count * side**3)


def _in_groups(side: int) -> Contest:
    a, b = randn(side, side), randn(side, side)
    ours, peer = tgc.load(KERNELS / "ranks.tg").in_groups, torch.compile(in_groups, dynamic=False)
    check = close_to(partial(in_groups, a, b))
    return Contest(partial(ours, a, b), {"compile": partial(peer, a, b)}, check, 2 * side**3)
