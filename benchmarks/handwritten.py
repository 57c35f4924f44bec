"""A hand-written Triton matmul with masked pointers and 32-bit offsets: the peer of examples/pointer_matmul.tg."""

import torch
import triton
import triton.language as tl

# BM, BN, BK, warps, stages.
_CONFIGS = [
    (128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 128, 64, 8, 4), (128, 128, 64, 4, 4),
    (64, 128, 64, 4, 4), (64, 128, 128, 4, 4), (16, 32, 256, 4, 4), (16, 64, 128, 4, 5), (16, 128, 128, 4, 4),
]  # fmt: skip


@triton.autotune(
    [triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=w, num_stages=s) for m, n, k, w, s in _CONFIGS],
    key=["M", "N", "K"],
)
@triton.heuristics({"EVEN_K": lambda args: args["K"] % args["BK"] == 0})
@triton.jit
def matmul_pointers(
    a, b, c, M, N, K, sam, sak, sbk, sbn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EVEN_K: tl.constexpr
):
    tile, width = tl.program_id(0), 8 * tl.cdiv(N, BN)
    first = tile // width * 8
    size = tl.minimum(tl.cdiv(M, BM) - first, 8)
    rm = (first + tile % size) * BM + tl.arange(0, BM)
    rn = tile % width // size * BN + tl.arange(0, BN)
    rk = tl.arange(0, BK)
    a += rm[:, None] * sam + rk[None, :] * sak
    b += rk[:, None] * sbk + rn[None, :] * sbn
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        in_a, in_b = rm[:, None] < M, rn[None, :] < N
        if not EVEN_K:
            in_a &= rk[None, :] < K - k
            in_b &= rk[:, None] < K - k
        acc = tl.dot(tl.load(a, in_a, 0.0), tl.load(b, in_b, 0.0), acc)
        a += BK * sak
        b += BK * sbk
    tl.store(c + rm[:, None] * N + rn[None, :], acc.to(c.dtype.element_ty), (rm[:, None] < M) & (rn[None, :] < N))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_pointers[lambda c: (triton.cdiv(m, c["BM"]) * triton.cdiv(n, c["BN"]),)](
        a, b, c, m, n, k, *a.stride(), *b.stride()
    )
    return c
