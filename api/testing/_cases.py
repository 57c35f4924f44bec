"""The calls that hypothesis draws. The first choice of each draw is the plainest, so a failure shrinks towards it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from hypothesis import strategies as st

from tgc.comparing.results import Reference
from tgc.dsl.core.types import Tuple
from tgc.sampling.calls import Calls
from tgc.sampling.signature import DEFAULT, Unknown
from tgc.sampling.subject import Subject
from tgc.sampling.tensors import LAYOUTS, Distribution
from tgc.testing._gradients import WEIGHT_LAYOUTS

_EDGE_SIZES = (1, 2, 3, 5, 7, 16, 17, 31, 32, 33, 48, 63, 64, 65, 100, 127, 128, 129, 130, 200, 257)
_SCALARS: dict[str, Sequence[Any]] = {"bool": (False, True), "int": (1, 0, 2, 3, 7), "float": (1.0, 0.5, 2.5, -1.5)}
_BLOCKS = (16, 32, 64)
_TILES = (2, 4, 16, 32, 1, 8, 64)
_CONFIGURATIONS = 256
_DISTRIBUTIONS: tuple[Distribution, ...] = ("usual", "usual", "tied", "large")
_PICKS = range(60)
"""Each picks from a list whose length depends on the call."""


class Case(NamedTuple):
    requested: dict[str, Any]
    emptied: str | None
    """The size that is 0, if any."""
    stretch: int | None
    """Picks the size that is long, if any."""
    distribution: Distribution
    large: int
    """Picks the tensor that a large distribution applies to, and those that get finite differences."""
    layouts: dict[str, str]
    seed: int
    schedule: dict[str, Any] | None
    """The fields of a `Preference`, or None to leave the choice to the runtime."""
    training: dict[str, Any] | None
    """The fields of a `Training`, with a flag for each parameter as `frozen`. None tests no gradient."""


def plain_first(dtypes: Sequence[torch.dtype]) -> list[torch.dtype]:
    return sorted(dtypes, key=lambda dtype: (dtype.itemsize != 4, not dtype.is_floating_point, -dtype.itemsize))


def cases(
    calls: Calls, dims: Mapping[str, Sequence[Any]], reference: Reference | None, empty: bool, trains: bool
) -> st.SearchStrategy[Case]:
    """With `empty`, one size is 0 in each."""
    requested = {
        name: st.sampled_from(dims[name]) if name in dims else _values(unknown, not reference or reference.takes(name))
        for name, unknown in calls.unknowns.items()
    }
    sizes = [n for n, u in calls.unknowns.items() if u.is_size and n not in dims]
    sizes = [name for name in sizes if calls.unknowns[name].inferred or not calls.unknowns[name].const]
    layouts = {}
    for param in calls.subject.function.params:
        if (name := param.symbol.name) in calls.tensors:
            is_read_only = name not in calls.subject.written
            allowed = {"expanded": is_read_only, "broadcast": is_read_only and param.broadcast}
            layouts[name] = st.sampled_from([layout for layout in LAYOUTS if allowed.get(layout, True)])
    return st.builds(
        Case,
        st.fixed_dictionaries(requested),
        st.sampled_from([*sizes] if empty and sizes else [None]),
        st.none() if empty else st.sampled_from([*[None] * (3 * len(_PICKS)), *_PICKS]),
        st.sampled_from(_DISTRIBUTIONS[:1] if empty else _DISTRIBUTIONS),
        st.sampled_from(_PICKS),
        st.fixed_dictionaries(layouts),
        st.integers(0, 99),
        st.none() | _schedules() | _schedules() if reference else _schedules(),
        _trainings(calls.subject) if trains else st.none(),
    )


def _trainings(subject: Subject) -> st.SearchStrategy[dict[str, Any]]:
    result, backward = subject.function.result, subject.function.backward
    has_several = isinstance(result, Tuple) and len(result.items) - len(backward.saved if backward else ()) > 1
    return st.fixed_dictionaries(
        {
            "frozen": st.fixed_dictionaries(dict.fromkeys(subject.wrt, st.sampled_from([False, False, True]))),
            "layout": st.sampled_from(WEIGHT_LAYOUTS),
            "unused": st.sampled_from([None] * 6 + [0, 1, 2]) if has_several else st.none(),
        }
    )


def _values(unknown: Unknown, may_vary: bool) -> st.SearchStrategy[Any]:
    """What has a default keeps it, unless the reference can be told of another value."""
    is_fixed = unknown.default is not None and not may_vary and not (unknown.inferred and unknown.kind == "type")
    sizes = st.integers(1, 70) | st.sampled_from(_EDGE_SIZES)
    choices: list[st.SearchStrategy[Any]] = [st.just(DEFAULT)] if unknown.default is not None else []
    if is_fixed:
        return choices[0]
    if unknown.optional:
        choices.append(st.none())
    if unknown.kind == "type":
        choices.append(st.sampled_from(plain_first(unknown.types)))
    elif unknown.kind == "size":
        choices.append(st.sampled_from(_BLOCKS) if unknown.const and not unknown.inferred else sizes)
    elif unknown.kind == "pack":
        few = st.integers(1, 5)
        choices.append(st.tuples(sizes) | st.tuples(few, sizes) | st.tuples(few, few, few) | st.just(()))
    elif unknown.kind in _SCALARS:
        # A default such as an epsilon hints that a negative value is no use.
        choices.append(st.sampled_from([v for v in _SCALARS[unknown.kind] if v >= 0 or unknown.default is None]))
    elif unknown.kind == "tensor" or not choices:
        choices.append(st.just("some"))
    return st.one_of(choices)


def _schedules() -> st.SearchStrategy[dict[str, Any]]:
    tiles = st.sampled_from(_TILES)
    return st.fixed_dictionaries(
        {
            "tile": tiles | st.tuples(tiles, tiles, tiles),
            # A number, since the strategies depend on the sites that the call reaches.
            "strategy": st.integers(0, 11),
            "tail": st.sampled_from([2, 4]),
            "parts": st.sampled_from([3, 2, 5]),
            "tma": st.sampled_from(["none", "loads", "all", "halves"]),
            "persistent": st.booleans(),
            "group": st.sampled_from([8, 1, 2]),
            "repack": st.booleans(),
            "wide": st.booleans(),
            "configuration": st.integers(0, _CONFIGURATIONS - 1),
        }
    )
