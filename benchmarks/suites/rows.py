"""Softmax, the norms, cross-entropy and embedding in bf16, beside torch, `torch.compile` and Liger if installed."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops

SHAPES = [(16384, 4096), (32768, 1000), (4096, 16384)]
EPS = 1e-5


def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def rms_norm(x: torch.Tensor, w: torch.Tensor, eps: float) -> torch.Tensor:
    return F.rms_norm(x, w.shape, w, eps)


def layer_norm(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor, eps: float) -> torch.Tensor:
    return F.layer_norm(x, w.shape, w, b, eps)


def layer_norm_fp8(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor, scale: torch.Tensor) -> tuple[torch.Tensor, ...]:
    y = layer_norm(x.float(), w.float(), b.float(), EPS)
    return (y * scale).clamp(-448, 448).to(torch.float8_e4m3fn), y.abs().amax()


def cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.float(), target, reduction="none")


def rows() -> Iterator[Row]:
    for eager in (softmax, rms_norm, layer_norm):
        for m, n in SHAPES:
            yield Row(f"{eager.__name__} {m}x{n}", partial(_plain, eager, m, n), 0.97)
    for m, n in SHAPES:
        yield Row(f"layer_norm_fp8 {m}x{n}", partial(_quantising, m, n), 1.5 if (m, n) == SHAPES[0] else 0.97)
    yield Row("cross_entropy 4096x128256", _cross_entropy, 1.5)
    yield Row("embedding 16384 rows of 128256x4096", _embedding, 0.97)


def _torch_peers(eager: Callable[..., Any], *args: Any) -> dict[str, Callable[[], Any]]:
    return {"eager": partial(eager, *args), "compile": partial(torch.compile(eager, dynamic=False), *args)}


def _plain(eager: Callable[..., torch.Tensor], m: int, n: int) -> Contest:
    name, x = eager.__name__, randn(m, n)
    args = {"softmax": (x,), "rms_norm": (x, randn(n), EPS), "layer_norm": (x, randn(n), randn(n), EPS)}[name]
    peers = _torch_peers(eager, *args)
    if find_spec("liger_kernel"):
        peers["Liger"] = partial(getattr(import_module("liger_kernel.transformers.functional"), f"liger_{name}"), *args)
    check = close_to(lambda: eager(*(arg.float() if isinstance(arg, torch.Tensor) else arg for arg in args)))
    return Contest(partial(getattr(ops, name), *args), peers, check, others={"copy": x.clone})


def _quantising(m: int, n: int) -> Contest:
    args = (randn(m, n), randn(n), randn(n), torch.tensor(16.0, device="cuda"))

    def check(results: tuple[torch.Tensor, ...]) -> None:
        for result, wanted in zip(results, layer_norm_fp8(*args), strict=True):
            close_to(wanted.float, 1e-2)(result.float())

    return Contest(partial(ops.layer_norm_fp8, *args), _torch_peers(layer_norm_fp8, *args), check)


def _cross_entropy() -> Contest:
    args = (randn(4096, 128256), torch.randint(128256, (4096,), device="cuda"))
    return Contest(
        partial(ops.cross_entropy, *args), _torch_peers(cross_entropy, *args), close_to(partial(cross_entropy, *args))
    )


def embedding(ids: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.embedding(ids, weight)


def _embedding() -> Contest:
    args = (torch.randint(128256, (16384,), device="cuda"), randn(128256, 4096))
    check = close_to(partial(embedding, *args), 0)
    return Contest(partial(ops.embedding, *args), _torch_peers(embedding, *args), check)
