"""The ragged and recurrent kernels of `tgc.ops`. One that memory bounds runs beside a copy of the same bytes."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops

GROUPS = (7001, 0, 3500, 123, 2900, 0, 1860, 1000)
SEQUENCES = (4096, 1000, 3000, 517, 2048, 3579, 96, 2048)
HEADS, KEY_HEADS, FEATURES, CONTEXT, PAGE = 32, 8, 128, 4096, 16


def rows() -> Iterator[Row]:
    yield Row("grouped_mm 16384x4096x4096, 8 skewed groups", _grouped_mm, 0.95)
    yield Row("grouped_mm and its weights' gradient, 8 skewed groups", _grouped_gradient, None)
    yield Row("moe_dispatch 16384 tokens, 8 of 64 experts", _moe_dispatch, None)
    for causal in (True, False):
        yield Row(
            f"varlen_attention{' causal' if causal else ''}, 8 sequences of 96 to 4096", partial(_varlen, causal), 0.9
        )
    yield Row("paged_attention batch 32, context 4096", partial(_paged, 32), 0.8)
    yield Row("paged_attention batch 1, context 4096", partial(_paged, 1), 0.7)
    yield Row("int4_mm 16x14336x4096", _int4_mm, 2)
    for count, length in ((4096, 16384), (512, 131072), (4, 2**24)):
        yield Row(f"cumsum {count}x{length}", partial(_cumsum, count, length), 0.8)
        yield Row(f"linear_recurrence {count}x{length}", partial(_recurrence, count, length), 0.8)


def _cuts(sizes: tuple[int, ...]) -> tuple[list[tuple[int, int]], torch.Tensor]:
    offsets = [0, *accumulate(sizes)]
    return list(pairwise(offsets)), torch.tensor(offsets, dtype=torch.int32, device="cuda")


def _grouped_mm() -> Contest:
    (runs, offsets), x, w = _cuts(GROUPS), randn(sum(GROUPS), 4096), randn(len(GROUPS), 4096, 4096)
    check = close_to(lambda: torch.cat([x[lo:hi].float() @ w[e].float() for e, (lo, hi) in enumerate(runs)]))
    peer = partial(torch._grouped_mm, x, w, offsets[1:].clone())
    return Contest(partial(ops.grouped_mm, x, w, offsets), {"torch": peer}, check, 2 * x.numel() * 4096)


def _grouped_gradient() -> Contest:
    (runs, offsets), (x, dy) = _cuts(GROUPS), randn(2, sum(GROUPS), 4096)
    w = randn(len(GROUPS), 4096, 4096)

    def ours() -> torch.Tensor:
        leaf = w.detach().requires_grad_()
        return torch.autograd.grad(ops.grouped_mm(x, leaf, offsets), leaf, dy)[0]

    def by_run() -> object:
        return [(x[lo:hi] @ w[e], x[lo:hi].T @ dy[lo:hi]) for e, (lo, hi) in enumerate(runs)]

    check = close_to(lambda: torch.stack([x[lo:hi].T.float() @ dy[lo:hi].float() for lo, hi in runs]))
    return Contest(ours, {"cuBLAS for each run": by_run}, check, 4 * x.numel() * 4096)


def _moe_dispatch() -> Contest:
    experts = torch.randint(64, (16384, 8), dtype=torch.int32, device="cuda")
    order = partial(torch.argsort, experts.flatten(), stable=True)
    check = close_to(lambda: order() // 8)
    return Contest(partial(ops.moe_dispatch, experts, 64), {"argsort": order}, lambda result: check(result[2]))


def _attended(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    """torch's attention, for tensors of a batch, tokens, heads and features."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True).transpose(1, 2)


def _varlen(causal: bool) -> Contest:
    runs, offsets = _cuts(SEQUENCES)
    q, k, v = (randn(sum(SEQUENCES), HEADS, FEATURES) for _ in range(3))
    dense = partial(ops.attention, *(randn(3, HEADS, CONTEXT, FEATURES) for _ in range(3)), causal=causal)
    pairs = sum(length**2 for length in SEQUENCES)

    def reference() -> torch.Tensor:
        return torch.cat([_attended(q[None, lo:hi], k[None, lo:hi], v[None, lo:hi], causal)[0] for lo, hi in runs])

    ours = partial(ops.varlen_attention, q, k, v, offsets, causal=causal)
    flops = (2 if causal else 4) * pairs * HEADS * FEATURES
    return Contest(ours, {"dense 3x4096": dense}, close_to(reference), flops, scale=pairs / (3 * CONTEXT**2))


def _paged(batch: int) -> Contest:
    pages = batch * CONTEXT // PAGE
    q, (k, v) = randn(batch, HEADS, FEATURES), randn(2, pages, PAGE, KEY_HEADS, FEATURES)
    table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(batch, -1)
    lengths = torch.full((batch,), CONTEXT, dtype=torch.int32, device="cuda")
    check = close_to(lambda: _attended(q[:, None], k[table].flatten(1, 2), v[table].flatten(1, 2))[:, 0])
    return Contest(partial(ops.paged_attention, q, k, v, table, lengths), {"copy": k.clone}, check)


def _int4_mm() -> Contest:
    # Each group spans -7..=7 in whole numbers, so packing loses nothing.
    x, w = randn(16, 4096), torch.randint(-7, 8, (14336, 4096), device="cuda").bfloat16().t()
    w[::128] = 7
    w *= 2 ** torch.randint(-3, 3, (32, 14336), device="cuda").repeat_interleave(128, 0).bfloat16()
    ours = partial(ops.int4_mm, x, *ops.quantize_int4(w))
    check = close_to(lambda: x.float() @ w.float())
    return Contest(ours, {"torch bf16": partial(torch.matmul, x, w)}, check, 32 * w.numel())


def _cumsum(count: int, length: int) -> Contest:
    x = randn(count, length)
    return Contest(partial(ops.cumsum, x), {"copy": x.clone}, close_to(lambda: x.double().cumsum(1)))


def _recurrence(count: int, length: int) -> Contest:
    a, b = (randn(count, length) + 2).sigmoid(), randn(count, length)

    def reference() -> torch.Tensor:
        gain, h = a.float(), b.float()
        for step in (2**power for power in range((length - 1).bit_length())):
            h[:, step:] += gain[:, step:] * h[:, :-step]
            gain[:, step:] = gain[:, step:] * gain[:, :-step]
        return h

    return Contest(partial(ops.linear_recurrence, a, b), {"copy": b.clone}, close_to(reference), scale=1.5)
