"""Kernels with roles give exact results on the CPU, under random interleavings."""

import zlib

import pytest
import torch

from tests.exact.candidates import try_all
from tests.exact.cases import CASES
from tests.warps.emulator import emulated
from tgc.runtime.schedules.preference import Preference, forced

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, `python -m tests.exact` runs them")

PRODUCTS = [
    "matmul bf16",
    "mm weights",
    "bmm",
    "grouped_mm",
    "linear_with_gradients",
    "scaled_mm fast",
    "scaled_mm exact",
]
PRODUCTS += ["block_scaled_mm", "squared bf16", "squared ragged", "squared transposed", "converted i8", "weighted"]
PRODUCTS += ["triangular", "gathered", "two_products"]
CHAINS = ["chained", "attention_with_gradients full", "attention_with_gradients causal", "varlen_attention"]


@pytest.mark.parametrize("configuration", [0, 3])
@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        *((name, "specialised") for name in PRODUCTS + CHAINS),
        *((name, "overlapped") for name in CHAINS),
    ],
)
def test_the_result_is_exact(device, name, strategy, configuration):
    call, want = CASES[name](384)
    seed = zlib.crc32(f"{name}{strategy}{configuration}".encode())
    with emulated(seed) as programs, forced(Preference(strategy, configuration=configuration)):
        assert try_all(call, want)[1] == []
    assert programs
