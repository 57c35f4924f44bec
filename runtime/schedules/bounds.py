"""Which checks a launch's sizes settle, by interval arithmetic on their `Bounds`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from tgc.runtime.pointers import intervals
from tgc.runtime.pointers.intervals import Interval
from tgc.runtime.schedules.table import Bounds, Check

_ANY = Interval(-(2**63), 2**63 - 1)
_OPERATIONS: dict[str, Callable[[Interval, Interval], Interval]] = {
    **intervals.OPERATIONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "..": lambda start, stop: Interval(start.low, max(start.low, stop.high - 1)),
}


def may_fail(check: Check, known: Mapping[str, Any]) -> bool:
    index = _interval(check.index, known)
    return index.low < 0 or index.high >= _interval(check.size, known).low


def _interval(bounds: Bounds, known: Mapping[str, Any]) -> Interval:
    if bounds is None:
        return _ANY
    if isinstance(bounds, tuple):
        op, left, right = bounds[0], _interval(bounds[1], known), _interval(bounds[2], known)
        if op in ("/", "%", "cdiv") and right.low <= 0:
            return _ANY
        found = _OPERATIONS[op](left, right)
    else:
        found = intervals.interval(known[bounds] if isinstance(bounds, str) else bounds)
    # What may have wrapped may be anything.
    return found if _ANY.low <= found.low and found.high <= _ANY.high else _ANY
