"""Kernels with roles give exact results on the CPU, under random interleavings."""

import zlib
from itertools import count
from random import Random

import pytest
import torch

from tests.exact.candidates import small, try_all
from tests.exact.cases import CASES, EXAMPLES
from tests.fuzz.products import Products, check
from tests.warps.emulator import emulated
from tgc import load
from tgc.runtime.schedules.preference import Preference, forced

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, `python -m tests.exact` runs them")

PRODUCTS = [
    *("matmul bf16", "bmm", "grouped_mm", "scaled_mm fast", "scaled_mm exact", "block_scaled_mm", "squared ragged"),
    *("squared transposed", "converted i8", "weighted", "triangular", "gathered", "two_products", "epilogue scaled"),
    *("update", "ranged", "nested", "nearest", "grouped_outer", "added", "blended bf16", "blended f32"),
]
CHAINS = ["chained", "windowed", "attention_with_gradients causal", "varlen_attention"]
OTHERS = [
    ("both_ways wide", "overlapped"),
    ("both_ways tall", "specialised"),
    ("both_ways transposed", "specialised"),
    ("matmul bf16", "split_specialised"),
]


@pytest.mark.parametrize(
    ("name", "strategy"),
    [*((name, "specialised") for name in PRODUCTS + CHAINS), *((name, "overlapped") for name in CHAINS), *OTHERS],
)
def test_the_result_is_exact(device, name, strategy):
    seed = zlib.crc32(f"{name}{strategy}".encode())
    with emulated(seed) as programs, forced(Preference(strategy, configuration=seed % 4)):
        assert try_all(*CASES[name](256))[1] == []
    assert programs


@pytest.mark.parametrize(("name", "strategy"), [("window", "overlapped"), ("documents", "survey_overlapped")])
def test_the_roles_skip_the_same_tiles(device, name, strategy):
    with emulated(0) as programs, forced(Preference(strategy, configuration=1)):
        assert try_all(*CASES[f"masked {name}"](512))[1] == []
    assert programs


@pytest.mark.parametrize(
    ("name", "strategy", "configuration"),
    [
        *(("conv2d square", "specialised", configuration) for configuration in range(2)),
        ("merged_heads grouped", "overlapped", 0),
        ("merged_heads long", "specialised", 1),
        ("two_sums", "specialised", 0),
        ("batches large", "walk_specialised", 0),
    ],
)
def test_merged_axes_and_nests_have_roles(device, name, strategy, configuration):
    with emulated(configuration) as programs, forced(Preference(strategy, configuration=configuration)):
        assert try_all(*CASES[name](128))[1] == []
    assert programs


@pytest.mark.parametrize("inner", [0, 8, 648])
@pytest.mark.parametrize("configuration", range(3))
def test_a_loop_has_no_turn_or_one_or_laps_its_ring(device, inner, configuration):
    a, b = small(200, 648)[:, :inner], small(648, 72)[:inner]
    with emulated(inner) as programs, forced(Preference("specialised", configuration=configuration)):
        got = load(EXAMPLES / "matmul.tg").matmul(a, b)
    assert torch.equal(got, (a.double() @ b.double()).to(got.dtype))
    assert programs or not inner  # TMA takes no empty tensor.


def test_random_products_are_exact(device):
    with_roles = 0
    for seed in count():
        program = Products(Random(seed))
        if program.prim not in ("bf16", "f16"):
            continue
        # On the CPU, `check` divides them by 29. TMA needs rows that are multiples of 16 bytes.
        program.sizes = {axis: 29 * (size // 29 // 8 * 8 + 8) for axis, size in program.sizes.items()}
        with emulated(seed) as programs, forced(Preference("specialised", configuration=seed)):
            check(program)
        with_roles += bool(programs)
        if with_roles == 6:
            break
        assert seed < 60, "too few of the programs get roles"


def test_a_release_that_is_lost_hangs(device, monkeypatch):
    monkeypatch.setattr("tests.warps.emulator.Hopper.arrive", lambda *args, **named: None)
    with emulated(0), forced(Preference("specialised")), pytest.raises(Exception, match="every role waits"):
        CASES["matmul bf16"](640)[0]()
