"""Random programs against the evaluator. To show that this test can fail, the compiler's safeguards are dropped."""

from random import Random

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from tests.fuzz.harness import check
from tests.fuzz.programs import draw_program
from tests.kernels.support import DEVICE, examples
from tgc import _loader
from tgc.codegen import schedule
from tgc.codegen.plan.values import Values
from tgc.codegen.triton import accesses
from tgc.dsl import pipeline
from tgc.runtime.schedules import recipes

programs = st.randoms(use_true_random=False, note_method_calls=False).map(draw_program)


def passes(program, seed, **options):
    try:
        assume(check(program, Random(seed), DEVICE.type, **options)["programs"])
    except AssertionError as error:
        error.add_note(str(program))
        raise


@settings(max_examples=examples(60))
@given(programs, st.integers(0, 2**32))
def test_programs_agree_with_the_evaluator(program, seed):
    passes(program, seed)


@settings(max_examples=examples(8), phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_programs_compile_for_sm_90(seed):
    passes(draw_program(Random(seed)), seed, compile_for="sm_90")


def without_masks(printer, route, found, *window, address=accesses.address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(printer, "masks", lambda axes: [])
        return address(printer, route, found, *window)


def always_narrow(self, op, operands):
    return operands[0].bound


def without(name, passes):
    return [each for each in passes if each.__name__ != name]


WITHOUT_BARRIERS = [stage._replace(rewrites=without("place_barriers", stage.rewrites)) for stage in schedule.STAGES]

# What is replaced, by what, a text that a program needs to show it, and the complaint.
SABOTAGE = {
    "a mask": (accesses, "address", without_masks, "tiles", "wrong result|changed|outside|two lanes"),
    "a padding fill": (Values, "filled", lambda self, known, axis, op: known, ".min(", "wrong result"),
    "a barrier": (schedule, "STAGES", WITHOUT_BARRIERS, "] += ", "no barrier"),
    "widening a sum": (pipeline, "REWRITES", without("widen_sums", pipeline.REWRITES), ") as i64)", "wrong result"),
    "widening a value": (Values, "_bound", always_narrow, "* 536870913", "wrong result"),
    "widening a launch": (recipes, "_is_wide", lambda workload, tiles: False, "* 536870913", "wrong result"),
}


@pytest.mark.parametrize("dropped", SABOTAGE)
def test_a_dropped_safeguard_is_caught(dropped, monkeypatch):
    owner, name, fake, needed, complaint = SABOTAGE[dropped]
    drawn = (draw_program(Random(seed)) for seed in range(2000))
    likely = (program for program in drawn if needed in (source := str(program)) and len(source) < 800)
    with monkeypatch.context() as patch, pytest.raises((AssertionError, IndexError), match=complaint):
        patch.setattr(owner, name, fake)
        patch.setattr(_loader, "_loaded", {})
        for program in likely:
            check(program, Random(0), "cpu")
    assert check(program, Random(0), "cpu")["programs"], "the safeguard's absence is not what failed"
