"""Attention under masks in bf16, beside compiled FlexAttention, whose block mask is made beforehand and not timed."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.sdpa import Shape

MEAN_TARGET = 1.25
KERNELS = Path(__file__).parents[1] / "kernels" / "masks.tg"
SHAPE = Shape(4, 16, 16, 8192, 128)
WIDTH, CAP = 1024, 30.0
BAND = 16384
DOCUMENTS = 12
"""In each sequence, of random lengths."""


def rows() -> Iterator[Row]:
    contests: dict[str, Callable[[], Contest]] = {
        "causal": partial(_contest, "causal", _causal),
        "causal, ALiBi": _alibi,
        f"window of {WIDTH}": partial(_contest, "window", in_window, WIDTH),
        f"window of {WIDTH}, cap": partial(_contest, "capped_window", in_window, WIDTH, CAP, score=capped),
        f"window of {WIDTH}, cap, by hand": partial(_contest, "by_hand", in_window, WIDTH, CAP, score=capped),
        "prefix": _prefix,
        f"{DOCUMENTS} documents": _documents,
    }
    yield from (Row(f"{SHAPE} {name}", make, 1.0) for name, make in contests.items())
    yield Row(f"{BAND}x{SHAPE.width} band of {WIDTH}, no softmax", _band, 1.0)


def _contest(name: str, keep: Callable[..., Tensor], *more: Any, score: Callable[..., Tensor] | None = None) -> Contest:
    q, k, v = SHAPE.inputs()
    mask = create_block_mask(keep, SHAPE.batch, None, SHAPE.length, SHAPE.length, device=q.device)
    torch.compiler.reset()  # Each variant is another compilation of one function, and dynamo allows only a few.
    peer = partial(torch.compile(flex_attention, dynamic=False), q, k, v, score_mod=score, block_mask=mask)
    at = torch.arange(SHAPE.length, device=q.device)
    kept = sum(int(keep(b, 0, at[:, None], at).sum()) for b in range(SHAPE.batch))
    ours = partial(getattr(tgc.load(KERNELS), name), q, k, v, *more)
    return Contest(ours, {"FlexAttention": peer}, close_to(peer), 4 * kept * SHAPE.heads * SHAPE.width)


def _causal(b: Tensor, h: Tensor, m: Tensor, n: Tensor) -> Tensor:
    return n <= m


def in_window(b: Tensor, h: Tensor, m: Tensor, n: Tensor) -> Tensor:
    return (n <= m) & (m - n < WIDTH)


def capped(score: Tensor, b: Tensor, h: Tensor, m: Tensor, n: Tensor) -> Tensor:
    return CAP * torch.tanh(score / CAP)


def _alibi() -> Contest:
    slopes = torch.exp2(-8 * torch.arange(1, SHAPE.heads + 1, device="cuda") / SHAPE.heads)
    return _contest("alibi", _causal, slopes, score=lambda score, b, h, m, n: score - slopes[h] * (m - n))


def _prefix() -> Contest:
    lengths = torch.randint(SHAPE.length // 2, (SHAPE.batch,), dtype=torch.int32, device="cuda")
    return _contest("prefix", lambda b, h, m, n: (n <= m) | (n < lengths[b]), lengths)


def _documents() -> Contest:
    starts = torch.randint(SHAPE.length, (SHAPE.batch, 1, DOCUMENTS - 1), device="cuda")
    ids = (torch.arange(SHAPE.length, device="cuda")[:, None] >= starts).sum(-1, dtype=torch.int32)
    return _contest("documents", lambda b, h, m, n: (n <= m) & (ids[b, m] == ids[b, n]), ids)


def _band() -> Contest:
    """The peer has the same products, and a softmax."""
    (q, k), at = randn(2, 1, 1, BAND, SHAPE.width), torch.arange(BAND, device="cuda")
    mask = create_block_mask(in_window, None, None, BAND, BAND, device=q.device)
    torch.compiler.reset()
    peer = partial(torch.compile(flex_attention, dynamic=False), q, k, k, block_mask=mask)
    q, k = q[0, 0], k[0, 0]
    check = close_to(lambda: (q @ k.T * in_window(at, at, at[:, None], at)).float() @ k.float(), 1e-2)
    return Contest(partial(tgc.load(KERNELS).band, q, k, WIDTH), {"FlexAttention": peer}, check)
