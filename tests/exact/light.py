"""The cases with no product, or little work for each iteration."""

from functools import cache, partial
from pathlib import Path

import torch

import tgc
from tests.exact.candidates import small

F32 = torch.float32
TWINS = Path(__file__).parents[2] / "benchmarks" / "kernels" / "everyday" / "twins.tg"


@cache
def light():
    return tgc.load(Path(__file__).with_name("light.tg"))


def indices(limit, *shape, dtype=torch.int32):
    return torch.randint(limit, shape, dtype=dtype, device=small().device)


def ragged_sums(n):
    lengths, x = indices(12, n // 4 + 1), small(n, 3, dtype=F32)
    starts = torch.cat([lengths[:1], lengths[0] + lengths.cumsum(0)]).int()
    columns = indices(n, int(starts[-1]) + 2, dtype=torch.int64)
    runs = x[columns[starts[0] : starts[-1]]].split(lengths.tolist())
    want = torch.stack([run.sum(0) + torch.cat([run, x.new_full((1, 3), -9)]).amax(0) for run in runs])
    want[1:, 1] += starts[:-2]
    return partial(light().ragged_sums, starts, columns, x), want


def centred(n):
    x = small(5, 2, n * n // 64 + 3, dtype=F32)
    return partial(light().centred, x), x - x.sum((0, 2), keepdim=True) - 1


def class_sums(n):
    x, classes, y = small(n * n // 128 + 1, 5, dtype=F32), indices(7, n * n // 128 + 1), small(7, 10, dtype=F32)
    want = y.clone()
    want[:, :5].index_add_(0, classes, x)

    def call():
        light().class_sums(x, classes, result := y.clone())
        return result

    return call, want


def steps(n):
    x, gain, mix = small(3, 16, n), small(n, 16, dtype=F32), small(3, 16, 16)
    return partial(light().steps, x, gain, mix), 2 * x.float().cumsum(1) * (mix.float() @ gain.T)


def resampled(n):
    x, rows, columns = small(n // 64, 20, 24), indices(20, n // 2 + 1), indices(24, 40)
    want = x[:, rows][:, :, columns]
    return partial(light().resampled, x, rows, columns), (want, want.float().sum(2))


def resized(n):
    """At twice the size, all weights are sixteenths."""
    x = small(n // 256 + 2, n // 32 + 1, 20, 24)
    want = torch.nn.functional.interpolate(x.double(), (40, 48), mode="bilinear")
    return partial(tgc.load(TWINS.with_name("images.tg")).resize, x, 40, 48), want


def block_sparse(n):
    blocks, b, columns, counts = (
        small(n // 64, 6, 128, 64),
        small(9, 64, n),
        indices(9, n // 64, 6),
        indices(7, n // 64),
    )
    used = torch.arange(6, device=b.device) < counts[:, None]
    want = torch.einsum("rcmk,rckn->rmn", blocks.double() * used[..., None, None], b[columns].double())
    return partial(tgc.load(TWINS).block_sparse, blocks, columns, counts, b), want


LIGHT = {case.__name__: case for case in (ragged_sums, centred, class_sums, steps, resampled, resized, block_sparse)}
