"""Attention in bf16 with its options, and with derived gradients. A row times the forward and the backward pass."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.sdpa import Shape
from benchmarks.suites.masks import CAP, WIDTH, capped, in_window
from benchmarks.suites.ragged import SEQUENCES
from tgc import ops

KERNELS = Path(__file__).parents[1] / "kernels" / "derived_attention.tg"
SHAPE, LONG = Shape(4, 32, 8, 4096, 128), Shape(2, 16, 16, 8192, 128)
Function = Callable[..., Tensor]
sdpa = partial(F.scaled_dot_product_attention, enable_gqa=True)


def rows() -> Iterator[Row]:
    yield Row(f"derived: {SHAPE} causal", _derived_causal, 0.9)
    yield Row(f"derived: {LONG} window of {WIDTH}, cap", partial(_capped_window, derived=True), 1.0)
    yield Row(f"{LONG} window of {WIDTH}, cap", partial(_capped_window, derived=False), 1.0)
    yield Row(f"{SHAPE} causal, with a padding mask", _padded, 1.0)
    yield Row(f"{SHAPE} with a full mask", _masked, None)
    yield Row(f"{SHAPE} causal, dropout", _dropout, 1.0)
    yield Row("varlen_attention causal, 8 sequences of 96 to 4096", _packed, None)


def _gradients(function: Function, inputs: list[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    # New leaves each time, since autograd ties a leaf to the stream on which it first met it.
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(function(*leaves), leaves, grad)


def _contest(ours: Function, name: str, peer: Function, inputs: list[Tensor], tolerance: float = 2e-2) -> Contest:
    grad = torch.randn_like(inputs[0])
    theirs = partial(_gradients, peer, inputs, grad)

    def check(found: tuple[Tensor, ...]) -> None:
        for own, wanted in zip(found, theirs(), strict=True):
            close_to(wanted.detach, tolerance)(own)

    return Contest(partial(_gradients, ours, inputs, grad), {name: theirs}, check)


def _derived_causal() -> Contest:
    return _contest(tgc.load(KERNELS).causal, "by hand", partial(ops.attention, causal=True), SHAPE.inputs())


def _capped_window(derived: bool) -> Contest:
    mask = create_block_mask(in_window, None, None, LONG.length, LONG.length, device="cuda")
    peer = partial(torch.compile(flex_attention, dynamic=False), score_mod=capped, block_mask=mask)
    options: dict[str, Any] = {"causal": True, "window": WIDTH, "softcap": CAP}
    ours = (
        partial(tgc.load(KERNELS).capped_window, width=WIDTH, cap=CAP) if derived else partial(ops.attention, **options)
    )
    return _contest(ours, "FlexAttention", peer, LONG.inputs())


def _padded() -> Contest:
    """SDPA cannot take a mask beside `is_causal`, so it gets both as one, made beforehand."""
    at = torch.arange(SHAPE.length, device="cuda")
    mask = (at < torch.tensor([4096, 3900, 3000, 2500], device="cuda")[:, None])[:, None, None]
    peer = partial(sdpa, attn_mask=mask & (at <= at[:, None]))
    return _contest(partial(ops.attention, causal=True, mask=mask), "SDPA", peer, SHAPE.inputs())


def _masked() -> Contest:
    mask = torch.rand(SHAPE.batch, 1, SHAPE.length, SHAPE.length, device="cuda") < 0.5
    return _contest(partial(ops.attention, mask=mask), "SDPA", partial(sdpa, attn_mask=mask), SHAPE.inputs())


def _dropout() -> Contest:
    """The two drop other weights, so their gradients differ by about half of their norm."""
    ours, peer = partial(ops.attention, causal=True, dropout=0.1), partial(sdpa, is_causal=True, dropout_p=0.1)
    return _contest(ours, "SDPA", peer, SHAPE.inputs(), tolerance=0.7)


def _packed() -> Contest:
    cuts = [0, *accumulate(SEQUENCES)]

    def by_sequence(*tokens: Tensor) -> Tensor:
        parts = zip(*(x.transpose(0, 1)[None].split(SEQUENCES, 2) for x in tokens), strict=True)
        return torch.cat([sdpa(*part, is_causal=True)[0].transpose(0, 1) for part in parts])

    ours = partial(ops.varlen_attention, offsets=torch.tensor(cuts, device="cuda"), causal=True)
    inputs = [randn(cuts[-1], heads, SHAPE.width) for heads in (SHAPE.heads, SHAPE.key_heads, SHAPE.key_heads)]
    return _contest(ours, "SDPA for each sequence", by_sequence, inputs)
