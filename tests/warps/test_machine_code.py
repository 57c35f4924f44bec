"""What makes the kernels fast survives Triton and ptxas."""

import re
from functools import cache

import pytest
import triton

from tests.kernels.compiling import compiled, meta, searches
from tgc import ops
from tgc.runtime.compat import backend, sass
from tgc.runtime.schedules.preference import Preference, forced

CALLS = {
    "matmul": ("specialised", lambda: ops.mm(meta(4096, 4096), meta(4096, 4096))),
    "attention": ("overlapped", lambda: ops.attention(*[meta(2, 32, 4096, 128)] * 3, causal=True)),
}
LETTERS = {
    "p": r"HGMMA(?!.*gsb0)",
    "P": r"HGMMA.*gsb0",
    "1": r"WARPGROUP\.DEPBAR\.LE gsb0, 0x1",
    "0": r"WARPGROUP\.DEPBAR\.LE gsb0, 0x0",
    "e": r"MUFU\.EX2",
}
"""A part of a product, its last part, a wait for all products but one, a wait for all, and an exponential."""


@cache
def machine_code(name):
    strategy, call = CALLS[name]
    with forced(Preference(strategy)):
        [kernel] = compiled("sm_90", call)
    return sass.disassemble(kernel.kernel)


def outline(name):
    pattern = "|".join(f"({instruction})" for instruction in LETTERS.values())
    return "".join(list(LETTERS)[found.lastindex - 1] for found in re.finditer(pattern, machine_code(name)))


@pytest.mark.parametrize("name", CALLS)
def test_nothing_spills(name):
    if name == "attention" and triton.__version__.startswith("3.7."):
        pytest.skip("Triton 3.7 spills five registers")
    assert not re.findall(r"\b(?:STL|LDL)\b", machine_code(name))


@pytest.mark.parametrize("name", CALLS)
def test_no_product_is_serialised(name):
    """ptxas would then end a group, and wait, after each instruction."""
    groups = re.findall("p*P", outline(name))
    assert groups and min(map(len, groups)) >= 4


@pytest.mark.parametrize("name", CALLS)
def test_no_operand_in_flight_is_overwritten(name):
    assert sass.overwritten_operands(machine_code(name)) == []


def test_a_turn_of_matmul_leaves_its_product_in_flight():
    assert set(re.findall("P(.)", outline("matmul"))) == {"1"}


def test_the_exponentials_of_attention_run_under_a_product():
    """Each thread has at least 32 scores."""
    between = re.findall("1(e*)0", outline("attention"))
    assert between and min(map(len, between)) >= 32


def test_the_search_of_a_binary_lets_the_backward_pass_of_attention_keep_its_roles():
    """One role's code must not be taken for a source of the other's operands."""
    q = meta(4, 32, 4096, 128).requires_grad_()
    *_, fused, _ = searches("sm_90", lambda: ops.attention(q, q, q, causal=True).backward(q))
    config = fused.candidates()[0]
    assert config.kernels[0].consumers
    kernel = backend.compile_launch(fused.recipe(config).launches[0], fused.device)
    assert "cp.reduce.async.bulk" in kernel.asm["ptx"]
