"""What the kernel tests share: layouts, schedules to force, and comparison."""

import os
from pathlib import Path

import torch
from hypothesis import strategies as st

import tgc
from tgc.runtime.schedules.preference import Preference

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EXAMPLES = Path(__file__).parents[2] / "examples"
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def examples(count):
    """How many cases hypothesis draws. On a GPU each costs a compilation."""
    return max(count // 4, 3) if DEVICE.type == "cuda" and not os.environ.get("TGC_LONG_TESTS") else count


def program(name):
    return tgc.load(Path(__file__).with_name("programs") / f"{name}.tg")


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).to(DEVICE)


def _inside(x, before, after):
    """`x` as a view of wider rows whose other elements would spoil any result that read them."""
    wide = torch.full((*x.shape[:-1], before + x.shape[-1] + after), 113.0 if x.dtype.itemsize == 1 else torch.nan)
    view = (
        (wide if x.is_floating_point() else wide.nan_to_num(113))
        .to(x.dtype)
        .to(x.device)[..., before:][..., : x.shape[-1]]
    )
    return view.copy_(x)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "padded": lambda x: _inside(x, 0, -x.shape[-1] % 16 + 16),
    "padded columns": lambda x: _inside(x.mT, 0, -x.shape[-2] % 16 + 16).mT,
    "offset": lambda x: _inside(x, 1, 2),
    "every other": lambda x: torch.stack([x, x], -1)[..., 0],
}

layouts = st.sampled_from(sorted(LAYOUTS)).map(LAYOUTS.get)
sizes = st.one_of(st.sampled_from([0, 1, 16, 32, 48, 64]), st.integers(1, 70))
schedules = st.builds(
    Preference,
    strategy=st.sampled_from(["direct", "jam", "split", "gather", "bundle"]),
    tile=st.tuples(*[st.sampled_from([16, 32, 64])] * 3),
    tail=st.sampled_from([2, 4]),
    parts=st.integers(1, 5),
    tma=st.sampled_from(["none", "loads", "all", "halves"]),
    persistent=st.booleans(),
    group=st.sampled_from([1, 2, 8]),
    repack=st.booleans(),
    wide=st.booleans(),
)


def assert_close(got, want, tolerance=None, scale=0.0):
    """By relative norm. `scale` is the size of the terms, where a sum of them may cancel."""
    assert got.shape == want.shape
    tolerance = TOLERANCES[got.dtype] if tolerance is None else tolerance
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    assert (got - want).norm() <= tolerance * (want.norm() + scale)
