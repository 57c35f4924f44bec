"""The cases whose data is arranged in registers."""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import tgc
from tests.exact.candidates import small
from tests.kernels.support import program

MXFP4 = Path(__file__).parents[2] / "benchmarks" / "kernels" / "mxfp4.tg"


def mxfp4_mm(n, rows):
    """The codes 0, 2, 4, 5 and 6 stand for 0 to 4, and 8 more for their negatives."""
    x, w, powers = small(min(rows, n), 4 * n), small(n, 4 * n, dtype=torch.int64, most=4), small(n, n // 8, most=1)
    codes = torch.tensor([0, 2, 4, 5, 6], device=x.device)[w.abs()] + 8 * (w < 0)
    packed, scales = (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), (127 + powers).byte()
    want = x.double() @ (w * 2 ** powers.double().repeat_interleave(32, 1)).T
    return partial(tgc.load(MXFP4).mxfp4_mm, x, packed, scales), want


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
    **{case.__name__: case for case in (causal_conv, interleaved_writes, topk)},
}
