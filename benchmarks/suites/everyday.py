"""Kernels of many kinds, written the obvious way, beside the better of eager torch and `torch.compile`.

Torch calls cuDNN, cuBLAS or cuSPARSE where they serve. The last rows time a kernel beside a plainer twin.
"""

from collections.abc import Iterator
from functools import partial

import torch

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.everyday import KERNELS, KINDS, Kind


def rows() -> Iterator[Row]:
    for name, kind in KINDS.items():
        yield Row(name, partial(_contest, kind), 0.8)
    yield Row("block-sparse product, a loaded bound beside a known one", _loaded_bound, 0.95)
    yield Row("product with an addend, optional beside required", _optional_addend, 0.97)


def _contest(kind: Kind) -> Contest:
    with torch.device("cuda"):
        args, reference = kind.make(*kind.sizes)
    peers = {"eager": partial(reference, *args)}
    if kind.compiles:
        peers["compile"] = partial(torch.compile(reference, dynamic=False), *args)
    return Contest(partial(kind.ours, *args), peers, lambda _: kind.check(args, reference))


def _loaded_bound() -> Contest:
    blocks, b = randn(64, 32, 128, 64), randn(128, 64, 4096)
    columns = torch.randint(128, (64, 32), dtype=torch.int32, device="cuda")
    kernels = tgc.load(KERNELS / "twins.tg")
    check = close_to(lambda: blocks.transpose(1, 2).flatten(2) @ b[columns].flatten(1, 2))
    ours = partial(kernels.block_sparse, blocks, columns, torch.full_like(columns[:, 0], 32), b)
    twin = partial(kernels.block_sparse_full, blocks, columns, b)
    return Contest(ours, {"twin": twin}, check, 2 * blocks.numel() * 4096)


def _optional_addend() -> Contest:
    (a, b, c), kernels = (randn(8192, 1024), randn(1024, 4096), randn(8192, 4096)), tgc.load(KERNELS / "twins.tg")
    library, twin = partial(torch.addmm, c, a, b), partial(kernels.required, a, b, c)
    ours = partial(kernels.optional, a, b, c)
    return Contest(ours, {"twin": twin}, close_to(library), 2 * a.numel() * 4096, {"cuBLAS": library})
