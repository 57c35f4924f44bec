"""A seeded share of the long run of `mutants.py`."""

from collections import Counter

from tests.robustness.mutants import mutant, outcome


def test_a_mutant_gives_a_diagnostic_or_runs():
    counts = Counter()
    for seed in range(120):
        try:
            counts[outcome(seed)] += 1
        except BaseException as error:
            error.add_note(f"seed {seed}:\n{mutant(seed)}")
            raise
    assert counts["diagnostic"] >= 40 and counts["ran"] >= 10
