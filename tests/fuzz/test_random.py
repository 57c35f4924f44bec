"""Random programs against the evaluator, and proof that this test can fail: each of the compiler's safeguards is dropped in turn."""

from random import Random

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from tests.fuzz.harness import check
from tests.fuzz.programs import draw_program
from tests.fuzz.races import Race
from tests.kernels.support import DEVICE, examples
from tgc import _loader
from tgc.codegen import schedule
from tgc.codegen.lower.accesses import Accesses
from tgc.codegen.lower.elementwise import Elementwise
from tgc.codegen.lower.tiles import Tiles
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


@settings(max_examples=examples(12), phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_programs_compile_for_sm_90(seed):
    passes(draw_program(Random(seed)), seed, compile_for="sm_90")


def without_masks(self, access, indices, order, address=Accesses._address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(self, "masks", lambda axes: [])
        return address(self, access, indices, order)


SABOTAGE = {
    "a mask": (Accesses, "_address", without_masks, (AssertionError, IndexError), "wrong result|changed|outside"),
    "a padding fill": (Tiles, "_filled", lambda self, value, axis, op: value, AssertionError, "wrong result"),
    "a barrier": (schedule, "place_barriers", lambda kernel: kernel, Race, "no barrier"),
    "widening a value": (
        Elementwise,
        "_magnitude",
        lambda self, op, values: values[0].magnitude,
        AssertionError,
        "wrong",
    ),
    "widening a launch": (recipes, "_is_wide", lambda workload, tiles: False, AssertionError, "wrong result"),
}


@pytest.mark.parametrize("dropped", SABOTAGE)
def test_a_dropped_safeguard_is_caught(dropped, monkeypatch):
    owner, name, fake, error, message = SABOTAGE[dropped]
    monkeypatch.setattr(owner, name, fake)
    monkeypatch.setattr(_loader, "_loaded", {})
    with pytest.raises(error, match=message):
        for seed in range(100):
            check(draw_program(Random(seed)), Random(seed), "cpu")
