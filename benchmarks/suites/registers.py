"""Kernels that arrange their data in registers, written the obvious way: sorts, packed weights, neighbours, dropout."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from benchmarks.products import EXAMPLES

KERNELS = Path(__file__).parents[1] / "kernels"
LEVELS = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
RATE = 0.1


def rows() -> Iterator[Row]:
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        yield Row(f"top 8 of 256 experts, 16384 tokens, {name}", partial(_route, dtype), 1.5)
    yield Row("mxfp4_mm 16x14336x4096", _mxfp4_mm, 1.5)
    yield Row("mxfp4 quantiser 14336x4096", _quantiser, 0.8)
    yield Row("causal convolution 16384x4096, width 4", _convolution, 0.95)
    yield Row("interleaved rotation 16384x4096", _rotation, 0.9)
    yield Row("attention with dropout 2x32x4096x128 causal", _dropout, 1.0)


def _route(dtype: torch.dtype) -> Contest:
    logits = randn(16384, 256, dtype=dtype)

    def check(result: tuple[torch.Tensor, torch.Tensor]) -> None:
        best, experts = logits.sort(descending=True, stable=True)
        close_to(lambda: best[:, :8].double().softmax(1))(result[0])
        close_to(lambda: experts[:, :8])(result[1])

    ours = partial(tgc.load(EXAMPLES / "routing.tg").route, logits, 8)
    return Contest(ours, {"torch.topk": partial(logits.topk, 8)}, check)


def _mxfp4_weights() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Weights that MXFP4 holds exactly, their codes and their scales. Each group has the largest level, and no -0."""
    codes = torch.randint(16, (14336, 4096), device="cuda")
    codes[codes == 8], codes[:, ::32] = 0, 7
    scales = torch.randint(124, 130, (14336, 128), device="cuda")
    w = torch.tensor(LEVELS, device="cuda")[codes] * torch.exp2(scales - 127.0).repeat_interleave(32, 1)
    return w.bfloat16(), (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), scales.byte()


def _mxfp4_mm() -> Contest:
    x, (w, packed, scales) = randn(16, 4096), _mxfp4_weights()
    ours = partial(tgc.load(KERNELS / "mxfp4.tg").mxfp4_mm, x, packed, scales)
    check = close_to(lambda: x.float() @ w.float().t())
    return Contest(ours, {"torch bf16": partial(torch.matmul, x, w.t())}, check, 32 * w.numel())


def _quantiser() -> Contest:
    w, packed, scales = _mxfp4_weights()

    def check(result: tuple[torch.Tensor, torch.Tensor]) -> None:
        close_to(lambda: packed)(result[0])
        close_to(lambda: scales)(result[1])

    return Contest(partial(tgc.load(KERNELS / "mxfp4.tg").quantize, w), {"copy": w.clone}, check)


def _shifted_sum(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    padded, length = F.pad(x, (w.size(1) - 1, 0)).float(), x.size(1)
    terms = [padded[:, j : j + length] * w[:, j, None].float() for j in range(w.size(1))]
    return F.silu(sum(terms[1:], terms[0])).to(x.dtype)


def _convolution() -> Contest:
    x, w = randn(16384, 4096), randn(16384, 4)
    ours = partial(tgc.load(KERNELS / "neighbours.tg").causal_conv, x, w)
    peer = partial(torch.compile(_shifted_sum, dynamic=False), x, w)
    return Contest(ours, {"compile": peer}, close_to(partial(_shifted_sum, x, w)), others={"copy": x.clone})


def _rotation() -> Contest:
    x, (cosine, sine) = randn(16384, 4096), randn(2, 2048, dtype=torch.float32)

    def reference() -> torch.Tensor:
        turned = torch.view_as_complex(x.float().unflatten(1, (-1, 2))) * torch.complex(cosine, sine)
        return torch.view_as_real(turned).flatten(1)

    ours = partial(tgc.load(KERNELS / "neighbours.tg").rotate_pairs, x, cosine, sine)
    return Contest(ours, {"copy": x.clone}, close_to(reference))


def _dropout() -> Contest:
    (q, k, v), kernels = randn(3, 2, 32, 4096, 128), tgc.load(KERNELS / "dropout.tg")

    def first_head() -> torch.Tensor:
        kept = torch.empty(4096, 4096, dtype=torch.bool, device="cuda")
        kernels.kept(kept, RATE, 1)
        scores = q[0, 0].float() @ k[0, 0].float().t() / 128**0.5
        weights = scores.masked_fill(torch.ones_like(kept).triu(1), -torch.inf).softmax(1)
        return (weights * kept / (1 - RATE)) @ v[0, 0].float()

    def sdpa(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, dropout_p=RATE, is_causal=True)

    peers: dict[str, Callable[[], torch.Tensor]] = {
        "cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
        "flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
    }
    ours = partial(kernels.attention, q, k, v, RATE, 1)
    return Contest(ours, peers, lambda result: close_to(first_head)(result[0, 0]), 2 * q.numel() * 4096)
