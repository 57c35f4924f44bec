"""Random programs and index expressions as a GPU's code. To show that this can fail, Triton is told a falsehood."""

from random import Random

import pytest

from tests.fuzz import harness, indexing
from tests.fuzz.positions import draw_kernel
from tests.fuzz.programs import draw_program
from tests.kernels.support import DEVICE
from tests.ptx import Fault
from tgc.runtime.schedules import recipes


@pytest.mark.parametrize("seed", range(1, 13))
def test_the_ptx_of_a_program_agrees_with_the_evaluator(seed):
    program = draw_program(Random(seed))
    print(program)
    if not (counts := harness.check(program, Random(seed), "sm_90"))["programs"]:
        pytest.skip(", ".join(counts))


@pytest.mark.parametrize("seed", range(10, 34))
def test_index_expressions_agree_with_numpy(seed):
    kernel = draw_kernel(Random(seed))
    print(kernel, kernel.facts())
    assert indexing.check(kernel, "cuda" if DEVICE.type == "cuda" else "sm_90")["programs"], "its PTX is not modelled"


def test_a_false_promise_of_alignment_is_caught(monkeypatch):
    monkeypatch.setattr(recipes, "divisor_of", lambda value: 16)
    with pytest.raises((AssertionError, Fault), match=r"wrong result|changed|misaligned|out of bounds"):
        for seed in range(12):
            harness.check(draw_program(Random(seed)), Random(seed), "sm_90")
