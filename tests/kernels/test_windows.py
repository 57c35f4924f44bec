"""Accesses that move adjacent elements and arrange them in registers. See Note [Windows]."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, LAYOUTS, program
from tests.ptx import on_ptx
from tgc.runtime.compat import sass
from tgc.runtime.schedules.preference import Preference, forced

MXFP4 = Path(__file__).parents[2] / "benchmarks" / "kernels" / "mxfp4.tg"
# The wide forms need aligned rows, and a tile may be narrower than a vector.
CASES = [("contiguous", 48, 32), ("contiguous", 16, 2), ("transposed", 16, 16), ("offset", 13, 8)]
each_case = pytest.mark.parametrize(("layout", "length", "tile"), CASES)


def small(*shape, dtype=torch.float32):
    """Integers, so that all arithmetic is exact."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).to(dtype).to(DEVICE)


def convolved(x, w):
    return F.conv1d(F.pad(x.cpu().double(), (w.shape[1] - 1, 0)), w.cpu().double()[:, None], groups=len(x))


@pytest.mark.parametrize(("times", "tile"), [(2, 16), (32, 8), (3, 16)])
def test_repeats(times, tile):
    x, count = small(3, 9, dtype=torch.int8), 9 * times - 1
    with forced(Preference(tile=tile)):
        assert torch.equal(program("windows").repeated(x, count, times), x.repeat_interleave(times, 1)[:, :count])


def test_padding_does_not_repeat():
    x = small(9, 5, dtype=torch.int32)
    want = x[1:].repeat_interleave(4, 0)[:21].sum(0, dtype=torch.int32)
    assert torch.equal(program("windows").repeated_sums(x, 21), want)


def check_unpacking(length):
    bytes, halves = torch.randint(2**8, (3, length)), torch.randint(2**16, (3, length // 2))
    byte, half, k = bytes.repeat_interleave(2, 1), halves.repeat_interleave(4, 1), torch.arange(2 * length)
    nibble, field = byte >> 4 * (k % 2) & 15, (half >> 4 * (k % 4) << 13) % 2**16
    level = (byte > 10).long() + (byte > 100) + (nibble > 7)
    want = (field ^ (byte << 3) % 256) + (nibble - 8) % 256 + byte.to(torch.int8) + level
    got = program("windows").unpack(bytes.to(DEVICE, torch.uint8), halves.to(torch.uint16).to(DEVICE))
    assert torch.equal(got.cpu().long(), want)


@pytest.mark.parametrize(("length", "tile"), [(48, 64), (48, 4), (10, 16)])
def test_bit_fields(length, tile):
    with forced(Preference(tile=tile)):
        check_unpacking(length)


@each_case
@pytest.mark.parametrize("dtype", [torch.int8, torch.float64], ids=str)
def test_pairs(layout, length, tile, dtype):
    x = LAYOUTS[layout](small(16, 2 * length, dtype=dtype))
    want, count = x.clone(), length - 3
    want[:, 0 : 2 * count : 2], want[:, 1 : 2 * count : 2] = -x[:, 1 : 2 * count : 2], x[:, 0 : 2 * count : 2]
    with forced(Preference(tile=(16, tile))):
        program("windows").turn_pairs(x, count)
    assert torch.equal(x, want)


def test_four_writes():
    x = small(4, 3, 20, dtype=torch.bool)
    assert torch.equal(program("windows").weave(x), x.permute(1, 2, 0).flatten(1))


def test_strays_are_still_found():
    with pytest.raises(IndexError, match=r"index 16 is out of range 0..16"):
        program("windows").turn_pairs(small(2, 16), 9)
        tgc.check_indices()
    with pytest.raises(IndexError, match=r"index 4 is out of range 0..4"):
        program("windows").repeated(small(2, 4), 9, 2)
        tgc.check_indices()


@each_case
@pytest.mark.parametrize("width", [4, 9])
def test_convolution(layout, length, tile, width):
    x, w = LAYOUTS[layout](small(8, length, dtype=torch.bfloat16)), small(8, width, dtype=torch.bfloat16)
    with forced(Preference(tile=(8, tile))):
        assert torch.equal(program("windows").causal_conv(x, w).cpu().double(), convolved(x, w))


def neighbours(x):
    ahead, odd = F.pad(x, (0, 0, 0, 5), value=7)[5:], F.pad(x, (0, 0, 1, len(x) - 1))[::2]
    return F.pad(x, (0, 0, 1, 0))[:-1] + 2 * ahead + 4 * odd


@each_case
def test_neighbours(layout, length, tile):
    x = LAYOUTS[layout](small(4, length)).T
    with forced(Preference(tile=(tile, 4))):
        assert torch.equal(program("windows").neighbours(x), neighbours(x))


def test_after_the_optimisers():
    x, w, z = small(3, 80, dtype=torch.bfloat16), small(3, 4, dtype=torch.bfloat16), small(3, 48).T
    with nullcontext() if DEVICE.type == "cuda" else on_ptx():
        assert torch.equal(program("windows").causal_conv(x, w).cpu().double(), convolved(x, w))
        assert torch.equal(program("windows").neighbours(z), neighbours(z))
        want = torch.stack([-x[:, 1::2], x[:, ::2]], 2).flatten(1)
        program("windows").turn_pairs(x, 40)
        assert torch.equal(x, want)
        check_unpacking(48)


def accesses(kernel):
    """Its instructions that read or write global or local memory."""
    return re.findall(r"\b(?:LDG|STG|LDL|STL)\b[.\w]*", sass.disassemble(kernel.kernel))


def test_whole_vectors_move():
    [kernel] = compiled("sm_90", program("windows").turn_pairs, meta(4096, 4096), 2048)
    assert set(accesses(kernel)) == {"LDG.E.128", "STG.E.128"}
    [kernel] = compiled("sm_90", program("windows").causal_conv, meta(4096, 4096), meta(4096, 4))
    assert accesses(kernel).count("LDG.E.128") == 2 * accesses(kernel).count("STG.E.128") > 0


def test_packed_weights_move_in_words():
    weights = meta(14336, 2048, dtype=torch.uint8), meta(14336, 128, dtype=torch.uint8)
    kernel = compiled("sm_90", tgc.load(MXFP4).mxfp4_mm, meta(16, 4096), *weights)[0]
    assert not [access for access in accesses(kernel) if not access.startswith("STG")]
