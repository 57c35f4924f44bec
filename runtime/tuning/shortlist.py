"""Picks, among the configurations that the model has ranked, those that are worth timing."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

C = TypeVar("C")

_CROWDING = 0.025
"""By how much each pick makes those like it look slower."""


def shortlist(ranked: Iterable[tuple[float, C]], count: int, families: Callable[[C], Sequence[object]]) -> list[C]:
    """The model errs alike on configurations that are alike, so each pick counts against the rest of its families."""
    pool = [(time, config, families(config)) for time, config in ranked]
    picks: Counter[object] = Counter()
    chosen: list[C] = []
    while pool and len(chosen) < count:
        times = [time * (1 + _CROWDING * sum(picks[family] for family in own)) for time, _, own in pool]
        _, config, own = pool.pop(times.index(min(times)))
        chosen.append(config)
        picks.update(own)
    return chosen
