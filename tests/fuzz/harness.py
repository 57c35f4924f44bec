"""Holds a random program to the evaluator, under several schedules, on awkward layouts between guard bytes."""

import math
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch

import tgc
from tests.fuzz import numbers, races
from tests.fuzz.evaluator import Undecided, evaluate
from tests.kernels.compiling import compiled
from tests.ptx import Unsupported, on_ptx
from tgc.runtime.schedules.loop import Loop
from tgc.runtime.schedules.preference import Preference, forced

DTYPES = {
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "bool": torch.bool,
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_GUARD_ELEMENTS = 64
_FEATURES = {"a scatter": "unsafe", "a view": "let w", "a tile's number": ".tile()"}


def check(program, random, device, compile_for=None):
    """Raises if the program does not compile, or does what the language forbids. Returns counts of what was tested.

    A GPU compiles for each schedule, so there a program gets one. `compile_for` names a GPU to compile for as well.
    A device such as `sm_90` evaluates the PTX for that target on the CPU.
    """
    gpu = device != "cpu"
    module = tgc.compile(str(program))
    counts = Counter()
    schedules = _schedules(module, program, random)
    layouts = [{tensor: _layout(tensor, random) for tensor in program.tensors} for _ in schedules]
    try:
        outcome = evaluate(program, gpu)
    except Undecided:
        return Counter(undecided=1)
    if is_ptx(device):
        schedules = [replace(schedule, tma="none") for schedule in schedules]
    for schedule, layout in list(zip(schedules, layouts, strict=True))[: 1 if gpu else None]:
        try:
            with forced(schedule), races.watching(), running_on(device):
                _run(program, module.kernel, layout, device, outcome)
        except Unsupported as error:
            return unsupported(error)
        except Exception as error:
            error.add_note(f"under {schedule}")
            raise
        counts.update({"runs": 1, f"runs as {schedule.strategy}": 1, "runs that stray": int(outcome.must_raise)})
    if compile_for:
        views = {tensor: layout.view(layout.buffer(tensor, "meta"), tensor) for tensor, layout in layouts[0].items()}
        with forced(schedules[0]):
            compiled(compile_for, module.kernel, **_arguments(program, views))
        counts[f"compiled for {compile_for}"] += 1
    for tensor, span in outcome.tensors.items():
        if tensor.written:
            counts.update({"elements": span.lo.size, "exact elements": int((span.exact | (span.lo == span.hi)).sum())})
            counts["unconstrained elements"] += int(span.unknown.sum())
    source = str(program)
    counts.update(f"programs with {feature}" for feature, text in _FEATURES.items() if text in source)
    return counts + Counter(programs=1)


def unsupported(error):
    """The counts for a program that has neither passed nor failed."""
    return Counter({"unsupported": 1, f"stopped by {error.subject}": 1})


def is_ptx(device):
    return device.startswith("sm_")


def running_on(device):
    return on_ptx(device) if is_ptx(device) else nullcontext()


def home_of(device):
    """Where tensors lie."""
    return "cpu" if is_ptx(device) else device


def _schedules(module, program, random):
    """One for each legal strategy, the rarest first, and at least two in all."""
    [loop] = (value for value in vars(module).values() if isinstance(value, Loop))
    names = [strategy.name for strategy in reversed(loop.strategies)]
    if random.random() < 0.25:
        names.reverse()
    scale, tall = program.scale, any(dim.size >= 64 for dim in program.dims)

    def tiles(fine):
        sizes = [random.choice([scale] * 5 + [scale // 2] if fine else [2 * scale, 64]) for _ in range(4)]
        return (64, *sizes[1:]) if tall else tuple(sizes)

    return [
        Preference(
            strategy=name,
            tile=tiles(fine=at == 0),
            parts=(parts := random.randint(1, 4)),
            tail=2 + parts % 2 * 2,
            tma=random.choice(["none", "loads", "all", "halves"]),
            persistent=random.random() < 0.3,
            group=random.choice([1, 2, 8]),
            num_stages=random.randint(1, 3),
            repack=random.random() < 0.2,
            wide=random.random() < 0.2,
        )
        for at, name in enumerate(names if len(names) > 1 else names * 2)
    ]


@dataclass
class _Layout:
    shape: list
    strides: list
    offset: int
    guard: int
    """The byte that fills all else. Either makes NaN of most floats, and they make a huge integer and -1."""

    def buffer(self, tensor, device):
        span = sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        length = (self.offset + span + _GUARD_ELEMENTS) * DTYPES[tensor.type.prim].itemsize
        return torch.full([length], 1 if tensor.type.prim == "bool" else self.guard, dtype=torch.uint8, device=device)

    def view(self, buffer, tensor):
        return buffer.view(DTYPES[tensor.type.prim]).as_strided(self.shape, self.strides, self.offset)


def _layout(tensor, random):
    shape = [extent.size for extent in tensor.shape]
    if tensor.packed:
        shape[:1] = tensor.shape[0].dim.pack
    order = list(reversed(range(len(shape))))
    if random.random() < 0.5:
        random.shuffle(order)
    style = random.choice(["dense", "aligned", "aligned", "ragged", "spaced"])
    strides, step = [0] * len(shape), 2 if style == "spaced" else 1
    for at in order:
        strides[at], step = step, step * max(shape[at], 1)
        step = {"aligned": math.ceil(step / 16) * 16, "ragged": step + 3}.get(style, step)
    if tensor.data.size and tensor.data.strides[-1:] == (0,):
        strides[-1] = 0
    return _Layout(shape, strides, _GUARD_ELEMENTS + (style == "ragged"), random.choice([0xFF, 0x7F]))


def _arguments(program, views):
    arguments = {dim.name: dim.size for dim in program.dims if dim not in program.inferred}
    arguments |= {var.name: value for var, value, _ in program.scalars}
    return arguments | {tensor.name: None if tensor.absent else view for tensor, view in views.items()}


def _run(program, kernel, layouts, device, outcome):
    before = {tensor: layout.buffer(tensor, "cpu") for tensor, layout in layouts.items()}
    for tensor, layout in layouts.items():
        distinct = (..., slice(1)) if layout.strides[-1:] == [0] else ...
        layout.view(before[tensor], tensor)[distinct].copy_(torch.tensor(tensor.data).reshape(layout.shape)[distinct])
    after = {tensor: buffer.to(home_of(device), copy=True) for tensor, buffer in before.items()}
    strayed = False
    try:
        kernel(**_arguments(program, {tensor: layouts[tensor].view(after[tensor], tensor) for tensor in layouts}))
        tgc.check_indices()
    except IndexError as error:
        if not (strayed := outcome.may_raise and "is out of range" in str(error)):
            raise
    assert strayed or not outcome.must_raise, "an index out of range raised no IndexError"
    if strayed and device == "cpu":
        return
    # How far NaN spreads from a read that feeds a product depends on the tiles.
    is_open = strayed and "dot(" in str(program)
    for tensor, layout in layouts.items():
        buffer = after[tensor].cpu()
        if tensor.written:
            got = layout.view(buffer, tensor)
            if not is_open:
                _compare(tensor, got.double() if got.is_floating_point() else got, outcome.tensors[tensor])
            for either in (buffer, before[tensor]):
                layout.view(either, tensor).copy_(torch.zeros(()))
        assert torch.equal(buffer, before[tensor]), (
            f"bytes that the program may not write changed, around {tensor.name}"
        )


def _compare(tensor, got, span):
    got = got.numpy().reshape(tensor.data.shape)
    wrong = ~numbers.Span(*map(np.asarray, span)).admits(got)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        allowed = repr(span.lo[at].item()) + ("" if span.exact[at] else f" to {span.hi[at].item()!r}")
        share = f"{wrong.sum()} of {wrong.size} are wrong"
        raise AssertionError(f"wrong result: {tensor.name}{list(at)} is {got[at].item()!r}, not {allowed} ({share})")
