"""Calls whose results are exact. Each takes a size, a multiple of 128, and gives the call and what it must return."""

import traceback
from collections import Counter
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

import tgc
from tests.exact.arranged import ARRANGED
from tests.exact.candidates import small, try_all, with_gradients
from tests.exact.lanes import LANES
from tests.exact.light import LIGHT
from tests.exact.mlps import MLPS
from tgc import ops

BF16, F16, F32, E4M3 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn
EXAMPLES = Path(__file__).parents[2] / "examples"
CASES = ARRANGED | LANES | LIGHT | MLPS


def operands():
    return tgc.load(Path(__file__).with_name("operands.tg"))


def fused():
    return tgc.load(Path(__file__).with_name("fused.tg"))


def ranks():
    return tgc.load(Path(__file__).parents[1] / "kernels" / "programs" / "ranks.tg")


def case(**variants):
    """Registers a case, or one for each named set of keyword arguments."""

    def register(function):
        for name, arguments in (variants or {"": {}}).items():
            CASES[f"{function.__name__} {name}".strip()] = partial(function, **arguments)

    return register


def run_case(name, size):
    torch.manual_seed(0)
    try:
        return try_all(*CASES[name](size))
    except Exception:
        return Counter(), [traceback.format_exc(limit=-3)]
    finally:
        torch.cuda.empty_cache()


def product(a, b):
    return a.double() @ b.double()


# Users' kernels


@case(bf16={}, f32_result={"out": F32}, f16={"dtype": F16}, ragged={"less": 8}, transposed={"transposed": True})
def squared(n, dtype=BF16, out=BF16, less=0, transposed=False):
    a, b = small(2, n - less, n - less, dtype=dtype)
    a, b = (a.T, b.T) if transposed else (a, b)
    return partial(operands().squared, a, b, Out=out), product(a * a, b)


@case(i8={"dtype": torch.int8}, e4m3={"dtype": E4M3}, f32={"dtype": F32})
def converted(n, dtype):
    a, b = small(n, n, dtype=dtype), small(n, n)
    return partial(operands().converted, a, b, Out=F32), product(a, b)


@case()
def both_computed(n):
    a, b = small(2, n, n)
    return partial(operands().both_computed, a, b), product(a.relu(), b.abs())


@case()
def weighted(n):
    a, b, w = small(2 * n, n // 2), small(n // 2, n // 2), small(n // 2)
    return partial(operands().weighted, a, b, w), product(a * w, b)


@case()
def triangular(n):
    a, b = small(2, n, n)
    return partial(operands().triangular, a, b), product(a.tril(), b)


@case()
def gathered(n):
    a, b = small(2, n, n)
    rows = torch.randint(n, (n,), dtype=torch.int32, device=a.device)
    return partial(operands().gathered, a, b, rows), product(-a[rows], b)


@case()
def two_products(n):
    a, b, d = small(3, n, n)
    return partial(operands().two_products, a, b, d, Out=F32), product(a, b) + product(a * a, d)


@case()
def chained(n):
    x, up, down = small(4 * n, 128, most=1), small(128, n, most=1), small(n, 128)
    return partial(operands().chained, x, up, down), product(product(x, up).relu(), down)


@case()
def scaled_queries(n):
    """Each query is a key, whose score beats all others by so much that they weigh 0."""
    k, v = 2 * (small(n, 128) > 0).to(BF16) - 1, small(n, 128)
    chosen = torch.randint(n, (8 * n,), device=k.device)
    return partial(operands().scaled_queries, k[chosen], k, v + 4), v[chosen] + 4


@case()
def squared_by_pointers(n):
    a, b = small(2, n, n)
    return partial(operands().squared_by_pointers, a, b), product(a * a, b)


@case(scaled={"scaled": True}, plain={"scaled": False})
def epilogue(n, scaled):
    a, b = small(2, n - 8, n - 8)
    (bias, scale), residual = small(2, n - 8, dtype=F32), small(n - 8, n - 8, dtype=F32)
    want = (product(a, b) * (scale[:, None] if scaled else 1) + bias).relu() + residual
    return partial(fused().epilogue, a, b, bias, scale if scaled else None, residual), (want, product(a, b).T)


@case()
def update(n):
    (a, b), before = small(2, n - 8, n - 8), small(n - 8, n - 8, dtype=F32)

    def call():
        c = before.clone()
        return fused().update(a, b, c), c

    return call, (product(a, b).amax(1), before + product(a, b))


@case()
def ranged(n):
    """Just beyond each range lie values that would spoil any sum."""
    a, b = small(2, n, n // 2)
    ranges = [(3, n // 2 + 5), (n // 2, n // 2), (n - 9, 7), (n // 2 + 6, n - 1)]
    a[[2, n // 2 + 5, n - 1]], b[[2, n // 2 + 5, n - 1]] = torch.nan, torch.inf
    want = torch.stack([product(a[lo:hi].T, b[lo:hi]) for lo, hi in ranges])
    return partial(fused().ranged, a, b, torch.tensor(ranges, device=a.device)), want


@case()
def nested(n):
    a, w = small(n, n // 2), small(3, n // 2, n)
    return partial(fused().nested, a, w), product(a, w.sum(0))


@case()
def nearest(n):
    q, keys = small(2 * n, 64), small(n - 5, 64)
    scores = product(q, keys.T)
    return partial(fused().nearest, q, keys), (scores.amax(1), scores.argmax(1))


@case()
def windowed(n):
    (q, k, v), width, length = small(3, n, 64, most=1), 100, n - 37
    k[length:], v[length:] = torch.inf, torch.nan
    want = product(product(q, k[:length].T).tril().triu(1 - width), v[:length])
    return partial(fused().windowed, q, k, v, width, length), want


def masked_sums(q, k, v, keep):
    scores = product(q, k.mT).masked_fill(~keep, -torch.inf)
    return ((scores == scores.amax(-1, keepdim=True)) & keep).double() @ v.double()


def masked_inputs(queries, keys):
    """Each score is 0 or -1024."""
    k, v = -1024 * small(2, keys, 64, most=1).abs(), small(2, keys, 64)
    return torch.eye(64, dtype=BF16, device=k.device)[small(2, queries, dtype=torch.int64, most=31) + 32], k, v


@case(**{kind: {"kind": kind} for kind in ("window", "prefix", "documents", "given")})
def masked(n, kind):
    queries, keys = (n - 24, n - 24) if kind == "documents" else (n, n + n // 2 - 8)
    q, k, v = masked_inputs(queries, keys)
    m, at = torch.arange(queries, device=q.device)[:, None], torch.arange(keys, device=q.device)
    if kind == "window":
        more, gap = (n // 3, 5), m + keys - queries - at
        keep = (gap >= 0) & ((at < 5) | (gap < n // 3))
    elif kind == "prefix":
        more = (torch.tensor([n // 2 + 3, 0], dtype=torch.int32, device=q.device),)
        keep = (at <= m) | (at < more[0][:, None, None])
    elif kind == "documents":
        more = (torch.stack([at // (n // 2 + 9), at // 100]).int(),)
        keep = (at <= m) & (more[0][:, :, None] == more[0][:, None, :])
    else:
        keep = ((m // (n // 4) + at // (n // 4)) % 3 == 0) | (at == m + 7) & (m < n // 2)
        more = (keep,)
    function = getattr(tgc.load(Path(__file__).with_name("masks.tg")), kind)
    return partial(function, q, k, v, *more), masked_sums(q, k, v, keep)


@case(**{kind: {"kind": kind} for kind in ("two_bands", "grouped_windows", "ragged_window")})
def combined(n, kind):
    q, k, v = (x[0] for x in masked_inputs(n - 24, n + 40))
    m, at = torch.arange(len(q), device=q.device)[:, None], torch.arange(len(k), device=q.device)
    call, width = getattr(tgc.load(Path(__file__).with_name("combined.tg")), kind), n // 8 + 3
    if kind == "two_bands":
        want = masked_sums(q, k, v, at + width < m) - masked_sums(q, k, v, at > m + width)
        return partial(call, q, k, v, width), want
    if kind == "grouped_windows":
        gap, widths = m[: len(q) // 4] - at, width * torch.arange(4, device=q.device)[:, None, None]
        q, keep = q.view(4, -1, 64), (at >= len(q)) | (gap >= 0) & (gap < widths)
        return partial(call, q, k, v, width), masked_sums(q, k, v, keep)
    offsets, live = torch.tensor([0, 5, 5, n // 2 + 1, len(q)], device=q.device), at % 7 != 3
    runs = torch.bucketize(at, offsets, right=True)
    keep = (runs[m] == runs) & live & (at <= m) & (m - at < width)
    return partial(call, q, k, v, offsets.int(), live, width), masked_sums(q, k, v, keep)


@case()
def added(n):
    (a, b), before = small(2, 2, n - 8, n - 8), small(n - 8, n - 8, dtype=F32)

    def call():
        c = before.clone()
        fused().added(a, b, c)
        return c

    return call, before + product(a, b).sum(0)


@case(bf16={"dtype": BF16}, f16={"dtype": F16}, f32={"dtype": F32})
def blended(n, dtype):
    (a, b), (gains, before) = small(2, n - 8, n - 8), small(2, n - 8, n - 8, dtype=dtype)
    bias = small(n - 8, dtype=F32)
    sums = product(a, b) + bias

    def call():
        c = before.clone()
        return fused().blended(a, b, gains, bias, c), c

    return call, ((sums * gains).tril(), before + sums.clamp(-64, 64))


@case()
def hinges(n):
    def plain(a, b, scale, margin):
        return (a @ b.T * scale + margin).relu().sum(1)

    a, b, grad = small(n - 8, n // 8, most=1), small(n - 24, n // 8, most=1), small(n - 8, most=1)
    inputs = (a, b, *torch.tensor([2.0, 1.0], device=a.device))
    want = with_gradients(plain, [x.double() for x in inputs], grad)
    return partial(with_gradients, fused().hinges, inputs, grad), want


@case(wide={"features": 128}, tall={"features": 64}, transposed={"features": 96, "transposed": True})
def both_ways(n, features, transposed=False):
    shape = (max(n // 512, 1), n - 20, features)
    (q, k), gains = small(2, *shape, most=1), small(*shape[:2], dtype=F32, most=1)
    scores = (product(q, k.mT) * gains[..., None]).tril()

    def call():
        sums = torch.zeros(shape, device=q.device)
        sums = sums.mT.contiguous().mT if transposed else sums
        return fused().both_ways(q, k, gains, sums), sums

    return call, (scores.mT @ q.double(), 2 * scores @ k.double())


# The examples


@case(bf16={}, misaligned={"less": 1})
def matmul(n, less=0):
    a, b = small(n - less, n + 3 * less), small(n + 3 * less, n + less)
    return partial(tgc.load(EXAMPLES / "matmul.tg").matmul, a, b), product(a, b)


@case(bf16={"dtype": BF16}, i8={"dtype": torch.int8})
def pointer_matmul(n, dtype):
    a, b = small(n, n, dtype=dtype), small(n, n)
    return partial(tgc.load(EXAMPLES / "pointer_matmul.tg").matmul, a, b), product(a, b)


@case(loop={"name": "column_sums"}, atomics={"name": "atomic_column_sums"})
def column_sums(n, name):
    x = small(4 * n, n)
    return partial(getattr(tgc.load(EXAMPLES / "sums.tg"), name), x), x.double().sum(0)


# The library


@case(weights={"rows": 1100}, few_rows={"rows": 16})
def mm(n, rows):
    a, b = small(min(rows, n), n), small(n, n).T
    return partial(ops.mm, a, b), product(a, b)


@case()
def bmm(n):
    a, b = small(2, 8, n // 4, n // 4)
    return partial(ops.bmm, a, b), product(a, b)


@case()
def linear_with_gradients(n):
    inputs, grad = (small(n, n // 4), small(n // 2, n // 4), small(n // 2)), small(n, n // 2)
    want = with_gradients(torch.nn.functional.linear, [x.double() for x in inputs], grad)
    return partial(with_gradients, ops.linear, inputs, grad), want


@case()
def int_mm(n):
    a, b = small(2, n, n, dtype=torch.int8)
    return partial(ops.int_mm, a, b.T), product(a, b.T)


@case(square={"rows": 4096}, few_rows={"rows": 16})
def mixed_mm(n, rows):
    a, b = small(min(rows, n), n), small(n, n, dtype=torch.int8).T
    return partial(ops.mixed_mm, a, b), product(a, b)


@case(fast={"fast": True}, exact={"fast": False})
def scaled_mm(n, fast):
    a, b = small(2, n, n, dtype=E4M3, most=1)
    two = torch.tensor(2.0, device=a.device)
    return partial(ops.scaled_mm, a, b.T, two, two, fast_accum=fast), 4 * product(a, b.T)


@case()
def block_scaled_mm(n):
    a, b = small(2, n, n, dtype=E4M3, most=1)
    scale_a, scale_b = small(n, n // 128, dtype=F32), small(n // 128, n // 128, dtype=F32)
    left = a.double() * scale_a.repeat_interleave(128, 1)
    right = b.double() * scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return partial(ops.block_scaled_mm, a, b, scale_a, scale_b), left @ right.T


@case(few_rows={"rows": 16}, many_rows={"rows": 1024})
def int4_mm(n, rows):
    x, w = small(min(rows, n), n), small(n, n, most=7)
    w[::128] = 7  # So each group's scale is 1.
    return partial(ops.int4_mm, x, *ops.quantize_int4(w)), product(x, w)


@case()
def grouped_mm(n):
    cuts = [0, n // 3, n // 3, n + 5, 2 * n]
    x, w = small(2 * n, n // 2), small(4, n // 2, n // 2)
    want = torch.cat([product(x[lo:hi], w[e]) for e, (lo, hi) in enumerate(pairwise(cuts))])
    return partial(ops.grouped_mm, x, w, torch.tensor(cuts, device=x.device)), want


@case(bias={"adds": False}, residual={"adds": True})
def projected(n, adds):
    x, w, bias, residual = (
        small(2, n // 2 - 4, n // 2),
        small(n // 2, n // 2),
        small(n // 2),
        small(2, n // 2 - 4, n // 2),
    )
    function = tgc.load(Path(ops.__file__).with_name("residual.tg")).projected
    call = partial(function, x, w, None, residual) if adds else partial(function, x, w, bias, None)
    return call, product(x, w.T) + (residual if adds else bias)


@case()
def grouped_outer(n):
    """The rows in no run hold NaN."""
    cuts = [3, n // 3, n // 3, n + 5, 2 * n - 7]
    x, dy = small(2, 2 * n, n // 2)
    x[:3] = x[-7:] = dy[:3] = dy[-7:] = torch.nan
    want = torch.stack([product(x[lo:hi].T, dy[lo:hi]) for lo, hi in pairwise(cuts)])
    return partial(fused().grouped_outer, x, dy, torch.tensor(cuts, device=x.device)), want


@case(square={}, strided={"stride": 2}, wide={"channels": 136, "pad": 2})
def conv2d(n, stride=1, channels=64, pad=1):
    """Tiles span images, rows and columns."""
    x, w = small(n // 64, 11, 24, channels, most=1), small(72, 3, 3, channels, most=1)
    want = torch.conv2d(*(t.cpu().double().permute(0, 3, 1, 2) for t in (x, w)), stride=stride, padding=pad)
    call = partial(tgc.load(EXAMPLES / "conv2d.tg").conv2d, x, w, stride=stride, pad=pad)
    return call, want.permute(0, 2, 3, 1).to(x.device)


@case(grouped={"heads": 16, "share": 16}, long={"heads": 2, "share": 1})
def merged_heads(n, heads, share):
    q, (k, v) = small(heads, n // share + 8, 128), small(2, 2 * n, 128)
    scores = product(q, k.T).clamp(-2, 2).tril(len(k) - q.size(1))
    return partial(ranks().heads, q, k, v), (product(scores, v), scores.sum(-1))


@case()
def two_sums(n):
    a, b = small(n, 3, n // 2 + 8), small(3, n // 2 + 8, n)
    return partial(ranks().two_sums, a, b), product(a.flatten(1), b.flatten(0, 1))


@case(large={}, small={"side": 24})
def batches(n, side=None):
    a, b = small(2, n // 16 if side else 2, 3, side or n // 2, side or n // 2)
    return partial(ranks().batches, a, b), product(a, b)


@case()
def in_groups(n):
    a, b = small(2, n, n)
    want = product(a, b).view(n, -1, 32)
    return partial(ranks().in_groups, a, b), (want - want.amax(2, keepdim=True), want.amax(2))


@case()
def cumsum(n):
    x = small(n // 64, 64 * n, dtype=F32)
    return partial(ops.cumsum, x), x.double().cumsum(1)


def _lookups(batch, length, features):
    """Each query equals one key, no later than itself, and under a scale of 8 sees no other. Also their positions."""
    k = torch.where(small(batch, length, features, dtype=F32, most=1000) > 0, 1.0, -1.0).to(BF16)
    which = (torch.rand(batch, length, device=k.device) * torch.arange(1, length + 1, device=k.device)).long()
    which = which.clamp(max=length - 1)[..., None].expand(k.shape)
    return k.gather(1, which), k, small(*k.shape), which


@case(full={"causal": False, "features": 128}, causal={"causal": True, "features": 64})
def attention_with_gradients(n, causal, features):
    q, k, v, which = (x[None] for x in _lookups(max(n // 256, 1), n, features))
    grad = small(*v.shape, most=1)
    zeros = torch.zeros_like(q, dtype=torch.float64)
    want = (v.gather(2, which), zeros, zeros, zeros.scatter_add(2, which, grad.double()))
    return partial(with_gradients, partial(ops.attention, causal=causal, scale=8.0), (q, k, v), grad), want


@case(padding={"kind": "padding"}, full_mask={"kind": "full"}, derived={"kind": "derived"})
def attention_options(n, kind):
    """The queries are the last of the tokens. Masks hide only keys that their queries do not look up."""
    q, k, v, which = (x[None] for x in _lookups(max(n // 256, 1), n, 128))
    first = 0 if kind == "derived" else n // 4 + 3
    q, which = q[:, :, first:], which[:, :, first:]
    mask = (small(n - first, n, dtype=F32) > 0).scatter(1, which[0, :, :, 0].T, True)
    options = {
        "padding": {"mask": torch.zeros_like(mask[0]).scatter(0, which[..., 0].flatten(), True)},
        "full": {"mask": mask, "window": n, "bias": mask.to(BF16).log()},
    }
    ours = partial(ops.attention, causal=True, scale=8.0, offset=first, **options.get(kind, {}))
    if kind == "derived":
        ours = tgc.load(Path(__file__).with_name("masks.tg")).trained
    grad, zeros = small(*q.shape, most=1), torch.zeros_like(k, dtype=torch.float64)
    want = (v.gather(2, which), zeros[:, :, first:], zeros, zeros.scatter_add(2, which, grad.double()))
    return partial(with_gradients, ours, (q, k, v), grad), want


@case()
def decoding(n):
    """Four heads share the keys, and each has two queries."""
    q, k, v, which = (x[:, None] for x in _lookups(2, n, 128))
    q, want = (x[:, :, n // 2 : n // 2 + 8].reshape(2, 4, 2, 128) for x in (q, v.gather(2, which)))
    k[:, :, n - 9 :] = v[:, :, n - 9 :] = torch.nan
    return partial(ops.attention, q, k, v, causal=True, scale=8.0, offset=n - 11), want


@case()
def varlen_attention(n):
    lengths = [n, n // 3, 7, n // 2 + 1]
    sequences = [_lookups(max(n // 256, 1), length, 128) for length in lengths]
    q, k, v = (torch.cat([each[at] for each in sequences], 1).transpose(0, 1).contiguous() for at in range(3))
    offsets = torch.tensor([0, *lengths], device=q.device).cumsum(0)
    which = torch.cat([each[3] + first for each, first in zip(sequences, offsets, strict=False)], 1).transpose(0, 1)
    grad, zeros = small(*v.shape, most=1), torch.zeros_like(q, dtype=torch.float64)
    want = (v.gather(0, which), zeros, zeros, zeros.scatter_add(0, which, grad.double()))
    ours = partial(ops.varlen_attention, offsets=offsets, causal=True, scale=8.0)
    return partial(with_gradients, ours, (q, k, v), grad), want


@case()
def paged_attention(n):
    batch = max(n // 128, 2)
    q, k, v, which = _lookups(batch, n, 128)
    table = torch.arange(batch * n // 16, device=q.device).view(batch, -1)
    pages = (x.view(-1, 16, 1, 128) for x in (k, v))
    lengths = torch.full((batch,), n, device=q.device)
    return partial(ops.paged_attention, q[:, -4:], *pages, table, lengths, scale=8.0), v.gather(1, which)[:, -4:]
