"""The model's choice for a call, where nothing may be timed.

A search takes a few tenths of a second, so one serves a whole size class. Its best are ranked again for each
neighbourhood in that class. Both steps see only a rounded call, which is their cache's key. So the choice depends on
the call alone, and never on which calls came before it, as deterministic mode needs.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial

from tgc.runtime.schedules.candidates import best_of_each_tiling, rank
from tgc.runtime.schedules.config import Config
from tgc.runtime.schedules.problem import Problem
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.table import Strategy
from tgc.runtime.specialise import TABLE_SIZE

_STEPS = 32
"""Sizes are neighbours if they round up to the same 32nd of a power of two."""
_POOL = 100
_KEPT = 8
"""All but the first are in case Triton refuses it."""


class Untimed:
    """One for each launch site."""

    def __init__(self, strategies: dict[str, Strategy], sizes: Sequence[str], read_only: set[str]) -> None:
        self._strategies, self._sizes, self._read_only = strategies, sizes, read_only
        self._of_class = lru_cache(TABLE_SIZE)(self._search)
        self._of_neighbours = lru_cache(TABLE_SIZE)(self._rank)

    def choices(self, call: Problem) -> list[Config]:
        return self._of_neighbours(call.rounded(self._sizes, _STEPS))

    def _search(self, largest: Problem) -> list[Config]:
        return best_of_each_tiling(rank(largest, list(self._strategies.values()), self._read_only))[:_POOL]

    def _rank(self, call: Problem) -> list[Config]:
        schedule = cache(partial(Schedule, call))

        def estimate(config: Config) -> float:
            return schedule(self._strategies[config.strategy], config.repack, config.parts).estimate(config.kernels)

        return sorted(self._of_class(call.rounded(self._sizes, 1)), key=estimate)[:_KEPT]
