"""The cases whose dimensions are joined, or whose scatters are counted."""

from functools import cache, partial
from pathlib import Path

import torch

import tgc
from tests.exact.candidates import small
from tests.exact.light import indices

F32 = torch.float32


@cache
def lanes():
    return tgc.load(Path(__file__).with_name("lanes.tg"))


def marked(n, beyond=1, layout=lambda x: x, gains=None):
    shape = (n - 1, n + beyond)
    x, gain, rows, columns = layout(small(*shape)), small(*gains or shape), small(shape[0]), small(shape[1])
    more = None if gains else small(*shape, dtype=torch.int8)
    i, j = (torch.arange(size, device=x.device) for size in shape)
    i = i[:, None]
    want = x * gain + rows[:, None] + (j <= i) * columns + (i + 2 * j) % 16 + j % 4 // 2
    return partial(lanes().marked, x, gain, rows, columns, more), want if more is None else want + more


def updated(n, layout=lambda x: x):
    shape = (n // 64 + 1, 7, 4 * n + 1, 3)
    x, y, z = small(*shape, dtype=F32), small(*shape, dtype=torch.int8), small(*shape[2:], dtype=F32)
    odd = torch.arange(shape[0] * 7, device=x.device).view(-1, 7, 1, 1) % 2
    sums = x + z + 1 - 3 * odd

    def call():
        lanes().updated(first := layout(x.clone()), second := layout(y.clone()), z)
        return first, second

    return call, (sums, torch.where(sums > 0, sums + torch.arange(3, device=x.device), y))


def doubled(n):
    x = small(n * n - 1)
    return partial(lanes().doubled, x), 2 * x


def confusion(n, classes=10, layout=lambda x: x):
    a, b = indices(classes + 1, n * n // 4 + 5) - 1, indices(classes - 1, n * n // 4 + 5, dtype=torch.uint8)
    counts = small(classes, classes, dtype=F32)
    want = counts + 0.5 * torch.bincount((a * classes + b)[a >= 0], minlength=classes**2).view(classes, classes)

    def call():
        lanes().confusion(a, b, 0.5, result := layout(counts.clone()))
        return result

    return call, want


def tallies(n, width=6, bins=256):
    x = indices(bins, 4, n * n // 32 + 3, width, dtype=torch.uint8)
    values = torch.stack([(b - 1) * torch.bincount(x[b].flatten(), minlength=bins) for b in range(4)])
    return partial(lanes().tallies, x, bins), (values, torch.bincount(x.argmax(2).flatten(), minlength=width))


LANES = {case.__name__: case for case in (marked, updated, doubled, confusion, tallies)}
LANES["marked in fours"] = partial(marked, beyond=4, gains=(1,))
LANES["tallies of few"] = partial(tallies, width=16, bins=5)
