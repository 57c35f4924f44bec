"""`#[derive(Backward)]` in bf16, beside hand-written gradients and `torch.compile`. A row times both passes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import tgc
from benchmarks.contest import Contest, Row, close_to, randn
from tgc import ops

KERNELS = Path(__file__).parents[1] / "kernels"
Function = Callable[..., Tensor | tuple[Tensor, ...]]
Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Layer:
    """A function of kernels/derived.tg. The first `trained` arguments get gradients, and the first form is exact."""

    name: str
    shapes: Shapes
    forms: dict[str, Function]
    target: float | None = None
    trained: int | None = None

    def __str__(self) -> str:
        return _title(self.name, self.shapes)

    def contest(self) -> Contest:
        peers = {name: torch.compile(form, dynamic=False) for name, form in self.forms.items()}
        exact = next(iter(self.forms.values()))
        return _contest(_derived(self.name), peers, exact, _inputs(self.shapes), self.trained)


def _add_norm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x.float() + residual.float()
    return F.rms_norm(total, w.shape, 1 + w.float(), 1e-6).to(x.dtype), total.to(x.dtype)


def _gated(x: Tensor, w_gate: Tensor, w_up: Tensor, bias: Tensor) -> Tensor:
    return torch.tanh(F.linear(x, w_gate, bias)) * F.linear(x, w_up)


def _shifted_sum(x: Tensor, w: Tensor) -> Tensor:
    padded, length = F.pad(x.float(), (w.shape[1] - 1, 0)), x.shape[1]
    terms = [padded[:, j : j + length] * w[:, j, None] for j in range(w.shape[1])]
    return F.silu(sum(terms[1:], terms[0])).to(x.dtype)


def _conv1d(x: Tensor, w: Tensor) -> Tensor:
    return F.silu(F.conv1d(x, w[:, None], padding=w.shape[1] - 1, groups=len(w))[:, : x.shape[1]])


def _group_norm(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.group_norm(x.flatten(1, 2), len(w), w.flatten(), bias.flatten()).view_as(x)


def _divergence(student: Tensor, teacher: Tensor) -> Tensor:
    own, wanted = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return (wanted.exp() * (wanted - own)).sum(-1)


def _average_pool(x: Tensor) -> Tensor:
    """With its own padding, torch 2.11 gives a wrong gradient on CUDA where the channels are last."""
    return F.avg_pool2d(F.pad(x, (0, 0, 1, 1, 1, 1)).permute(0, 3, 1, 2), 3, 2).permute(0, 2, 3, 1)


LAYERS = [
    Layer("add_norm", [(16384, 4096), (16384, 4096), (4096,)], {"compile": _add_norm}, 1.0),
    Layer("gated", [(8192, 4096), (11008, 4096), (11008, 4096), (11008,)], {"compile": _gated}, 1.0),
    Layer("causal_conv", [(8192, 8192), (8192, 4)], {"compile": _shifted_sum, "compile conv1d": _conv1d}, 1.0),
]
_OTHERS = [
    Layer("group_norm", [(32, 32, 16, 4096), (32, 16), (32, 16)], {"compile": _group_norm}),
    Layer("divergence", [(4096, 32000), (4096, 32000)], {"compile": _divergence}, trained=1),
    Layer("average_pool", [(128, 112, 112, 64)], {"compile": _average_pool}),
]
_LIBRARY: dict[str, Shapes] = {
    "mm": [(4096, 4096), (4096, 4096)],
    "bmm": [(32, 1024, 1024), (32, 1024, 1024)],
    "addmm": [(4096,), (4096, 4096), (4096, 4096)],
    "linear": [(4096, 4096), (4096, 4096), (4096,)],
    "linear_gelu": [(8192, 1024), (4096, 1024), (4096,)],
    "swiglu": [(4096, 4096), (11008, 4096), (11008, 4096)],
    "silu_mul": [(8192, 11008), (8192, 11008)],
    "grouped_mm": [(16384, 4096), (8, 4096, 4096)],
    "rope": [(128, 4096, 128), (4096, 64), (4096, 64)],
}
_ROWS: dict[str, Shapes] = {
    "softmax": [(32768, 4096)],
    "rms_norm": [(32768, 4096), (4096,)],
    "layer_norm": [(32768, 4096), (4096,), (4096,)],
    "cross_entropy": [(4096, 128256)],
}


def rows() -> Iterator[Row]:
    for name, shapes in _LIBRARY.items():
        yield Row(_title(name, shapes), partial(_library_function, name, shapes), 0.95)
    for name, shapes in _ROWS.items():
        yield Row(_title(name, shapes), partial(_row_function, name, shapes), 0.95)
    for layer in (*LAYERS, *_OTHERS):
        yield Row(str(layer), layer.contest, layer.target)
    yield Row("recurrent 64x4096x128, beside 5 times its forward pass", partial(_recurrent, (64, 4096, 128)), 1.0)


def _title(name: str, shapes: Shapes) -> str:
    return f"{name} {', '.join(dict.fromkeys('x'.join(map(str, shape)) for shape in shapes if len(shape) > 1))}"


def _derived(name: str) -> Function:
    function: Function = getattr(tgc.load(KERNELS / "derived.tg"), name)
    return function


def _inputs(shapes: Shapes) -> list[Tensor]:
    """A weight is scaled so that its products are of the order of 1."""
    return [randn(*shape) * (shape[-1] ** -0.5 if at and shape != shapes[0] else 1) for at, shape in enumerate(shapes)]


def _library_function(name: str, shapes: Shapes) -> Contest:
    peer = getattr(tgc.load(KERNELS / "by_hand.tg"), f"{name}_by_hand")
    inputs = _inputs(shapes)
    if name == "grouped_mm":
        inputs.append(torch.linspace(0, shapes[0][0], shapes[1][0] + 1, device=inputs[0].device).int())
    return _contest(getattr(ops, name), {"by hand": peer}, None, inputs, 1 if name == "rope" else len(shapes))


def _row_function(name: str, shapes: Shapes) -> Contest:
    inputs = _inputs(shapes)
    if name == "cross_entropy":
        inputs.append(torch.randint(shapes[0][1], shapes[0][:1], device=inputs[0].device))
    trained = 1 if name == "cross_entropy" else None
    return _contest(_derived(name), {"by hand": getattr(ops, name)}, None, inputs, trained)


def _recurrent(shape: tuple[int, ...]) -> Contest:
    def exact(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return (q @ k.mT).tril() @ v

    recurrent, inputs = _derived("recurrent"), _inputs([shape] * 3)
    contest = _contest(recurrent, {}, exact, inputs, None)
    return replace(contest, peers={"forward": partial(recurrent, *inputs)}, scale=5)


def _contest(
    ours: Function, peers: dict[str, Function], exact: Function | None, inputs: list[Tensor], trained: int | None
) -> Contest:
    """`exact` runs in f32. Without it, the gradients are checked against the first peer's."""

    def listed(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return result if isinstance(result, tuple) else (result,)

    def gradients(function: Function, tensors: list[Tensor], given: list[Tensor]) -> tuple[Tensor, ...]:
        # New leaves each time, since autograd ties a leaf to the stream on which it first met it.
        leaves = [tensor.detach().requires_grad_() for tensor in tensors[:trained]]
        return torch.autograd.grad(listed(function(*leaves, *tensors[len(leaves) :])), leaves, given)

    def check(found: tuple[Tensor, ...]) -> None:
        if exact:
            expected = gradients(exact, [each.float() for each in inputs], [each.float() for each in grads])
        else:
            expected = gradients(next(iter(peers.values())), inputs, grads)
        for own, wanted in zip(found, expected, strict=True):
            close_to(wanted.detach, 2e-2)(own)

    # The results of a call that trains, since one that does not may be another kernel to compile.
    grads = [torch.randn_like(each) for each in listed(ours(inputs[0].detach().requires_grad_(), *inputs[1:]))]
    contenders = {name: partial(gradients, peer, inputs, grads) for name, peer in peers.items()}
    return Contest(partial(gradients, ours, inputs, grads), contenders, check)
