"""Launches small Triton kernels on the GPU if there is one, and holds exact references for what they compute."""

import itertools
import linecache
import math
from fractions import Fraction

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tgc.runtime import cpu, device
from tgc.runtime.dtypes import FP8, NAMES

INF, NAN = math.inf, math.nan
GPU = torch.cuda.is_available()
LACKING = {torch.float8_e4m3fn} if GPU and torch.cuda.get_device_capability() < (8, 9) else set()
TYPES = [dtype for dtype in NAMES if dtype not in LACKING]
FLOATS = [dtype for dtype in TYPES if dtype.is_floating_point]
INTEGERS = [dtype for dtype in TYPES if dtype not in FLOATS and dtype is not torch.bool]

_serial = itertools.count()


def each(dtypes, name="dtype"):
    return pytest.mark.parametrize(name, dtypes, ids=NAMES.get)


def jit(parameters, *lines, **scope):
    """A kernel made from text, as a generated module's is."""
    source = f"def kernel({parameters}):\n" + "".join(f"    {line}\n" for line in lines)
    name = f"<kernel {next(_serial)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = {"__name__": "made", "tl": tl, "tg": device, "libdevice": libdevice, **scope}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["kernel"])


def launch(kernel, *args, grid=(1,)):
    """Runs `kernel` on CPU tensors, or on copies of them on the GPU, which it copies back."""
    if not GPU:
        return cpu.run(kernel, grid, args)
    moved = [arg.cuda() if isinstance(arg, torch.Tensor) else arg for arg in args]
    kernel[grid](*moved)
    for arg, copy in zip(args, moved, strict=True):
        if isinstance(arg, torch.Tensor):
            arg.copy_(copy)


def apply(expression, out, **scope):
    """`expression` for each element of the tensors in `scope`, which has the type `out`."""
    inputs = {name: scope.pop(name) for name in list(scope) if isinstance(scope[name], torch.Tensor)}
    count = len(next(iter(inputs.values())))
    kernel = jit(
        ", ".join(["out", *(f"{name}_at" for name in inputs)]),
        f"i = tl.arange(0, {triton.next_power_of_2(count)})",
        *(f"{name} = tl.load({name}_at + i, mask=i < {count})" for name in inputs),
        "T: tl.constexpr = out.dtype.element_ty",
        f"result = {expression}",
        "tl.static_assert(result.dtype == T)",
        f"tl.store(out + i, result, mask=i < {count})",
        **scope,
    )
    result = torch.empty(count, dtype=out)
    launch(kernel, result, *(tensor.contiguous() for tensor in inputs.values()))
    return result


def assert_same(got, want):
    """Exact equality, where NaN equals NaN and the two zeros differ."""
    got, want = (values.tolist() if isinstance(values, torch.Tensor) else values for values in (got, want))
    assert [repr(value) for value in got] == [repr(value) for value in want]


def samples(dtype):
    """Values of `dtype` at and beside the limits and the rounding ties of every type. All of an 8-bit type."""
    if dtype is torch.bool:
        return torch.tensor([False, True])
    if dtype.itemsize == 1:
        return torch.arange(256).byte().view(dtype)
    ties = [Fraction(2**bits + odd, 2**bits) for bits in (3, 4, 8, 11, 24, 53) for odd in (1, 3)]
    if not dtype.is_floating_point:
        centres = [int(tie * 2**power) for tie in (1, *ties) for power in (0, 7, 8, 15, 16, 24, 30, 31, 32, 53, 62, 63)]
        values = {sign * centre + step for centre in [*centres, 2**64] for sign in (1, -1) for step in (-1, 0, 1)}
        limits = torch.iinfo(dtype)
        return torch.tensor([value for value in sorted(values) if limits.min <= value <= limits.max], dtype=dtype)
    centres = [float(tie) * 2.0**power for tie in (1, *ties) for power in (-127, -15, -7, 0, 8)]
    centres += [
        scale * 2.0**power for scale in (1, 1.5, 3) for power in (-150, -134, -25, -17, -10, 7, 15, 31, 63, 127)
    ]
    centres += [2.0**16, 2.0**32, 2.0**64, 448, 464, 57344, 61440, 65520, 1.97, 31.9, 2.9, 0.5, 1e300]
    bits = torch.tensor(centres, dtype=torch.float64).to(dtype).view(getattr(torch, f"int{8 * dtype.itemsize}"))
    values = torch.cat([bits - 1, bits, bits + 1]).view(dtype)
    values = torch.cat([values, torch.tensor([0, INF, NAN], dtype=dtype)])
    return torch.cat([values, -values])


def exact_cast(value, dtype):
    """`value as dtype`, worked out in fractions."""
    if dtype is torch.bool:
        return value != 0
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))
        return (value - limits.min) % 2**limits.bits + limits.min
    if value == 0 or math.isnan(value):
        return float(value)
    limits = torch.finfo(dtype)
    beyond = limits.max if dtype in FP8 else INF
    if math.isinf(value):
        return math.copysign(beyond, value)
    size = abs(Fraction(value))
    binade = Fraction(2) ** (size.numerator.bit_length() - size.denominator.bit_length())
    binade = max(binade / 2 if binade > size else binade, Fraction(limits.smallest_normal))
    # torch.finfo misstates the spacing of e5m2.
    step = binade * Fraction(0.25 if dtype is torch.float8_e5m2 else limits.eps)
    size = round(size / step) * step
    return math.copysign(float(size) if size <= limits.max else beyond, value)
