"""The cases whose data is arranged in registers."""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import tgc
from tests.exact.candidates import small
from tests.kernels.support import DEVICE, program

MXFP4 = Path(__file__).parents[2] / "benchmarks" / "kernels" / "mxfp4.tg"


def mxfp4_mm(n, rows):
    """The codes 0, 2, 4, 5 and 6 stand for 0 to 4, and 8 more for their negatives."""
    x, w, powers = small(min(rows, n), 4 * n), small(n, 4 * n, dtype=torch.int64, most=4), small(n, n // 8, most=1)
    codes = torch.tensor([0, 2, 4, 5, 6], device=x.device)[w.abs()] + 8 * (w < 0)
    packed, scales = (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), (127 + powers).byte()
    want = x.double() @ (w * 2 ** powers.double().repeat_interleave(32, 1)).T
    return partial(tgc.load(MXFP4).mxfp4_mm, x, packed, scales), want


def with_levels(m, n, k):
    x, codes = small(m, k), torch.randint(16, (n, k), device=DEVICE)
    scales, levels = small(n, -(-k // 64), dtype=torch.float32), small(16, dtype=torch.float32, most=20)
    w = levels[codes] * scales.repeat_interleave(64, 1)[:, :k]
    args = x, (16 * codes[:, ::2] + codes[:, 1::2]).byte(), scales, levels
    return partial(program("tables").with_levels, *args), x.double() @ w.double().T


def with_zeros(m, n, k, group=32):
    x, codes = small(m, k), torch.randint(16, (k, n), device=DEVICE)
    scales, points = (small(-(-k // group), n, dtype=dtype) for dtype in (torch.float32, torch.int32))
    packed = sum(codes[at::8] << 4 * at for at in range(8)).int().T.contiguous().T
    w = (codes - points.repeat_interleave(group, 0)[:k]) * scales.repeat_interleave(group, 0)[:k]
    return partial(program("tables").with_zeros, x, packed, scales, points, group), w.double().T @ x.double().T


def causal_conv(n):
    x, w = small(n, n), small(n, 4)
    want = sum(F.pad(x, (3, 0))[:, j : j + n] * w[:, j, None] for j in range(4))
    return partial(program("windows").causal_conv, x, w), want


def interleaved_writes(n):
    x = small(4, n, n)
    return partial(program("windows").weave, x), x.permute(1, 2, 0).flatten(1)


def topk(n):
    x = small(n, 256, 1, dtype=torch.float32, most=100)
    values, positions = x.sort(dim=1, descending=True, stable=True)
    return partial(program("sorting").greatest, x, 8), (values[:, :8], positions[:, :8])


ARRANGED = {
    "mxfp4_mm few_rows": partial(mxfp4_mm, rows=16),
    "mxfp4_mm many_rows": partial(mxfp4_mm, rows=512),
    "with_levels": lambda n: with_levels(16, n, n),
    "with_zeros": lambda n: with_zeros(n // 8, n, n, 64),
    **{case.__name__: case for case in (causal_conv, interleaved_writes, topk)},
}
