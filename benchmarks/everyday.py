"""The kernels of benchmarks/kernels/everyday: their inputs, and the same work in torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tgc
from benchmarks.contest import close_to
from benchmarks.products import EXAMPLES

KERNELS = Path(__file__).with_name("kernels") / "everyday"
BF16, F32 = torch.bfloat16, torch.float32


@dataclass(frozen=True)
class Kind:
    """`make` takes sizes. It gives the arguments, on the default device, and the function of torch."""

    file: Path
    function: str
    make: Callable[..., tuple[tuple[Any, ...], Callable[..., Any]]]
    sizes: tuple[int, ...]
    tiny: tuple[int, ...]
    tolerance: float | None
    compiles: bool
    """Whether `torch.compile` takes torch's function in a reasonable time."""

    @property
    def ours(self) -> Callable[..., Any]:
        return getattr(tgc.load(self.file), self.function)

    def check(self, args: tuple[Any, ...], reference: Callable[..., Any]) -> None:
        """A function that returns nothing is judged by its arguments."""
        outcomes = []
        for function in (self.ours, reference):
            own = [arg.clone() if isinstance(arg, Tensor) else arg for arg in args]
            result = function(*own)
            outcomes.append(own if result is None else result if isinstance(result, tuple) else [result])
        for got, wanted in zip(*outcomes, strict=True):
            if isinstance(got, Tensor):
                close_to(wanted.clone, self.tolerance)(got)


KINDS: dict[str, Kind] = {}


def kind(
    file: str | Path,
    *sizes: tuple[int, ...],
    tiny: tuple[int, ...],
    tolerance: float | None = None,
    compiles: bool = True,
) -> Callable[[Any], Any]:
    def register(make: Any) -> Any:
        for each in sizes:
            name = f"{make.__name__} {'x'.join(map(str, each))}"
            KINDS[name] = Kind(KERNELS / file, make.__name__, make, each, tiny, tolerance, compiles)
        return make

    return register


def normal(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape).to(dtype)


# Images


@kind("images.tg", (16, 320, 4096), (1, 128, 262144), tiny=(2, 64, 20))
def group_norm(n, c, pixels):
    return (normal(n, c, pixels), *normal(2, c), 32), lambda x, gain, bias, g: F.silu(F.group_norm(x, g, gain, bias))


@kind("images.tg", (128, 64, 3136), tiny=(3, 5, 20), tolerance=1e-3)
def channel_moments(n, c, pixels):
    return (normal(n, c, pixels) + 1,), lambda x: torch.var_mean(x.float(), (0, 2), correction=0)[::-1]


@kind("images.tg", (64, 64, 112), tiny=(2, 3, 9))
def max_pool(n, c, side):
    return (normal(n, c, side, side),), lambda x: F.max_pool2d(x, 3, 2, 1)


@kind("images.tg", (16, 128, 64, 128), tiny=(2, 3, 5, 12))
def resize(n, c, side, new):
    return (normal(n, c, side, side), new, new), lambda x, p, q: F.interpolate(x, (p, q), mode="bilinear")


@kind("images.tg", (64, 56, 128, 3), tiny=(2, 5, 8, 3))
def depthwise(n, side, c, k):
    w = normal(k, k, c)
    filters = w.permute(2, 0, 1)[:, None].contiguous()

    def reference(x, _):
        return F.conv2d(x.permute(0, 3, 1, 2), filters, padding=k // 2, groups=c).permute(0, 2, 3, 1)

    return (normal(n, side, side, c), w), reference


@kind("images.tg", (256, 224), tiny=(2, 5))
def standardise(n, side):
    def reference(x, mean, deviation):
        return ((x / 255 - mean) / deviation).to(BF16).permute(0, 3, 1, 2).contiguous()

    return (torch.randint(256, (n, side, side, 3), dtype=torch.uint8), *torch.rand(2, 3) + 0.1), reference


@kind("images.tg", (16, 32, 128), tiny=(2, 3, 5))
def pixel_shuffle(n, c, side):
    return (normal(n, 4 * c, side, side),), lambda x: F.pixel_shuffle(x, 2)


@kind("images.tg", (4096, 8192), tiny=(9, 20))
def box_iou(m, n):
    def reference(a, b):
        sides = (torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).clamp(min=0)
        first, second = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b))
        both = sides[..., 0] * sides[..., 1]
        return both / (first[:, None] + second - both)

    return tuple(torch.rand(count, 4) + torch.tensor([0, 0, 1.1, 1.1]) for count in (m, n)), reference


@kind(EXAMPLES / "conv2d.tg", (64, 56, 128, 2), tiny=(1, 7, 16, 2), compiles=False)
def conv2d(n, side, c, stride):
    def reference(x, w, stride, pad):
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, stride, pad).permute(0, 2, 3, 1)

    return (normal(n, side, side, c), normal(2 * c, 3, 3, c), stride, 1), reference


# Training


@kind("training.tg", (2048, 32000), tiny=(3, 50), tolerance=1e-4)
def distillation(m, v):
    def reference(student, teacher):
        q, p = student.float().log_softmax(1), teacher.float().log_softmax(1)
        return (p.exp() * (p - q)).sum(1)

    return (normal(m, v), normal(m, v)), reference


@kind("training.tg", (2**24,), tiny=(50,))
def adamw(n):
    def reference(p, g, m, v, rate):
        m.lerp_(g.float(), 0.1)
        v.lerp_(g.float().square(), 0.01)
        p.mul_(1 - rate * 0.1).addcdiv_(m, v.sqrt() + 1e-8, value=-rate)

    return (torch.randn(n), normal(n), torch.randn(n), torch.rand(n), 1e-3), reference


@kind("training.tg", (8192, 4096), tiny=(5, 20), tolerance=1e-4)
def squared_error(m, n):
    return (normal(m, n), normal(m, n)), lambda a, b: F.mse_loss(a.float(), b.float())


@kind("training.tg", (8192, 4096), tiny=(5, 20))
def transposed(m, n):
    return (torch.randn(m, n),), lambda x: x.t().to(BF16, memory_format=torch.contiguous_format)


@kind("training.tg", (4095, 4097), tiny=(5, 21))
def gated_residual(m, n):
    return (normal(m, n), normal(m, n), normal(m, n)), lambda x, update, gate: x + update * gate.sigmoid()


@kind("training.tg", (1024, 50257), tiny=(5, 21))
def biased_logits(m, v):
    return (normal(m, v), normal(v), 0.7), lambda logits, bias, scale: (logits + bias) * scale


@kind("training.tg", (4096, 4096, 16), tiny=(20, 24, 16), compiles=False)
def lora(m, n, rank):
    args = (normal(m, n), normal(n, n), normal(rank, n), normal(n, rank))
    return args, lambda x, w, down, up: F.linear(x, w).addmm_(F.linear(x, down), up.t())


@kind("training.tg", (500000, 128, 16384, 32), tiny=(20, 8, 5, 3), compiles=False)
def embedding_bag(v, d, bags, k):
    return (normal(v, d), torch.randint(v, (bags, k))), lambda table, ids: F.embedding_bag(ids, table, mode="sum")


@kind("training.tg", (262144, 128, 32768), tiny=(20, 8, 5))
def scatter_sum(edges, d, n):
    args = (torch.randn(edges, d), torch.randint(n, (edges,)), n)
    return args, lambda x, nodes, n: x.new_zeros(n, d).index_add_(0, nodes, x)


@kind("training.tg", (1024, 16384), tiny=(9, 5), compiles=False)
def returns(steps, batch):
    powers = 0.999 ** torch.arange(steps, dtype=torch.float64)[:, None]
    falling, rising = powers.float(), (1 / powers).float()
    return (torch.randn(steps, batch), 0.999), lambda x, _: (x * falling).flip(0).cumsum(0).flip(0) * rising


# Serving


@kind("serving.tg", (16384, 8, 128), tiny=(5, 2, 8))
def append(m, h, d):
    def reference(k, v, slots, keys, values):
        keys[slots], values[slots] = k, v

    args = (normal(m, h, d), normal(m, h, d), torch.randperm(2 * m)[:m], normal(2 * m, h, d), normal(2 * m, h, d))
    return args, reference


@kind("serving.tg", (32, 128256), tiny=(3, 50))
def greedy(m, v):
    return (torch.randn(m, v),), lambda logits: logits.argmax(1)


@kind("serving.tg", (8192, 32, 128), tiny=(3, 2, 12))
def head_norm(m, h, d):
    return (normal(m, h, d), normal(d)), lambda x, gain: F.rms_norm(x, (d,), gain, 1e-6)


@kind("serving.tg", (8192, 4096), tiny=(3, 256), tolerance=1e-2)
def quantise_groups(m, k):
    def reference(x):
        groups = x.float().unflatten(1, (-1, 128))
        scales = groups.abs().amax(2).clamp(min=1e-4) / 448
        return (groups / scales[..., None]).flatten(1).to(torch.float8_e4m3fn), scales

    return (normal(m, k),), reference


@kind("serving.tg", (32, 16, 8192, 16), tiny=(2, 5, 6, 4))
def selective_scan(b, length, d, n):
    def reference(x, step, decay, into, out):
        state, ys = 0, []
        for t in range(length):
            dt = step[:, t, :, None].float()
            state = state * (dt * decay).exp() + dt * x[:, t, :, None] * into[:, t, None]
            ys.append((state * out[:, t, None]).sum(2).to(x.dtype))
        return torch.stack(ys, 1)

    x, step = normal(b, length, d), normal(b, length, d).abs()
    return (x, step, -torch.rand(d, n), *normal(2, b, length, n)), reference


# Science


@kind("science.tg", (4096, 8192), tiny=(5, 20))
def diffuse(h, w):
    def reference(u):
        v = F.pad(u, (1, 1, 1, 1))
        return 0.6 * u + 0.1 * (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:])

    return (torch.randn(h, w),), reference


@kind("science.tg", (65536, 1024, 128), tiny=(20, 9, 16))
def nearest(m, n, d):
    centres = normal(n, d)
    points = centres[torch.randint(n, (m,))] + normal(m, d) / 8
    return (points, centres), lambda x, c: (c.float().square().sum(1) - 2 * (x @ c.t())).argmin(1)


@kind("science.tg", (2**24, 256), (2**24, 512), tiny=(50, 4), compiles=False)
def histogram(n, bins):
    return (torch.rand(n), bins), lambda x, bins: torch.histc(x, bins, 0, 1)


@kind("science.tg", (16384,), tiny=(20,))
def potential(n):
    def reference(at, mass):
        dx, dy, dz = (at[:, None, i] - at[:, i] for i in range(3))
        return (mass * (dx * dx + dy * dy + dz * dz + 0.01).rsqrt()).sum(1)

    return (torch.randn(n, 3), torch.rand(n)), reference


@kind("science.tg", (262144, 32), tiny=(9, 3), compiles=False)
def sparse_matvec(m, each):
    starts = torch.arange(m + 1, dtype=torch.int32) * each
    starts[1:-1] += torch.randint(each, (m - 1,), dtype=torch.int32)
    columns, values = torch.randint(m, (m * each,), dtype=torch.int32), torch.randn(m * each)
    matrix = partial(torch.sparse_csr_tensor, size=(m, m), check_invariants=False)
    return (starts, columns, values, torch.randn(m)), lambda *args: matrix(*args[:3]) @ args[3]
