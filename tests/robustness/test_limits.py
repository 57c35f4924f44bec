"""No short source costs much time or memory, and below the limits cost grows with length alone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.scaling import PROGRAMS
from tests.robustness.extremes import CASES, outcome


def test_extreme_sources_end_under_a_cap():
    command = [sys.executable, "-m", "tests.robustness.extremes"]
    lines = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout.splitlines()
    found = {report["name"]: report["outcome"] for report in map(json.loads, lines)}
    assert found == {name: due for name, (due, _) in CASES.items()}


def calls_to_compile(text):
    """A cost that, unlike time, is the same on each run."""
    count = 0

    def tick(frame, event, argument):
        nonlocal count
        count += 1

    before = sys.gettrace()
    sys.settrace(tick)
    try:
        assert outcome(text)[0] == "compiled"
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("program", PROGRAMS)
def test_cost_is_linear(program):
    outcome(program(15))
    one, two, three = (calls_to_compile(program(lines)) for lines in (20, 80, 140))
    assert three - two < 1.04 * (two - one)
