"""Where the result for a size class comes from: the pinned file, then the cache, then timing, if that is allowed."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tgc.runtime.tuning import pins, store, timing
from tgc.runtime.tuning.store import Key, Timing

log = logging.getLogger("tgc")
C = TypeVar("C")
Rank = Callable[[list[Timing]], list[C]]
"""The configurations of some timings, the best first; or none if the timings are damaged."""


def known(key: Key, rank: Rank[C]) -> list[C]:
    if (pinned := pins.pinned()) and (timings := pinned.find(key)):
        if ranked := _used(key, timings, rank):
            return ranked
        pinned.warn(f"its entry for {key.site} is damaged")
    return _used(key, store.read(key), rank)


def timed(key: Key, rank: Rank[C], measure: Callable[[], list[Timing]]) -> list[C] | None:
    """Empty if this class cannot be timed, and None if it cannot be yet, as during a graph's capture."""
    if pins.is_tuning_forbidden():
        log.info("%s: TGC_TUNE forbids timing %s", key.site, key.size_class)
        return []
    if not timing.may_time():
        return None
    with store.locked(key):
        # Another process may have tuned while this one waited.
        if ranked := _used(key, store.read(key), rank):
            return ranked
        store.write(key, timings := measure())
    return _used(key, timings, rank)


def _used(key: Key, timings: list[Timing], rank: Rank[C]) -> list[C]:
    if ranked := rank(timings):
        pins.record(key, timings)
    return ranked
