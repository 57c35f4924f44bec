"""Holds each candidate's results to those of the plainest schedule, so that a miscompiled one cannot win.

Schedules round differently, and a sum that cancels, a near tie or the order of atomics can magnify that without limit.
So a candidate that differs is compared with how much plain schedules differ among themselves, on the same inputs.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from tgc.runtime import strays
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.plans import Plan
from tgc.runtime.tuning.scratch import Scratch
from tgc.runtime.tuning.search import C, Search

_FINEST, _COARSEST = 2.0**-9, 2.0**-5
"""Bounds on what the rounding of operands may do to a result, as a share of its size. The first allows for tf32."""
_TIES = 2**14
"""One element in so many may fall on the other side of a threshold."""
_MARGIN = 4
"""A candidate may differ by so many times as much as a plain schedule does, in so many times as many elements."""
_CHUNK = 2**23


def agreeing(
    search: Search[C], plans: dict[C, Plan], unpipelined: Callable[[C], Plan | None], scratch: Scratch
) -> dict[C, Plan]:
    """Those of `plans` that agree with the plainest schedule, or else that one. Each other gets a warning."""
    plain = next(((config, plan) for config in search.plainest() if (plan := unpipelined(config))), None)
    if plain is None:
        return {}
    wanted = [result.clone() for result in scratch.results_of(plain[1])]
    if search.device.torch.type == "cuda":
        torch.cuda.current_stream().synchronize()
    # After an index out of range, the spread of NaN depends on the tiles, and times mislead: the model's choice stands.
    if strays.alarm[0]:
        return {}
    floats = [t.dtype for t in scratch.tensors if t is not None and t.is_floating_point()]
    elements = sum(map(len, wanted))
    ties = elements // _TIES + min(elements // 256, 4) if floats else 0

    def differing(plan: Plan | None, strictness: int = 1) -> int:
        results = scratch.results_of(plan) if plan else wanted
        return sum(_count(got, want, floats, strictness) for got, want in zip(results, wanted, strict=True))

    @cache
    def noise(witness: C) -> int:
        return differing(unpipelined(witness), _MARGIN)

    kept = {}
    for config, plan in plans.items():
        count = differing(plan)
        if count <= ties or any(count <= ties + _MARGIN * noise(witness) for witness in search.witnesses(config)):
            kept[config] = plan
        else:
            _warn(search, config, count, elements)
    if plain[0] in plans and not kept:
        raise LaunchError(f"{search.name}: pipelining changes the results of every configuration, so none is run")
    return kept or dict([plain])


def _count(got: torch.Tensor, want: torch.Tensor, floats: Sequence[torch.dtype], strictness: int) -> int:
    """How many elements of two vectors differ beyond rounding, in a call whose float tensors have these types."""
    if not floats:
        return int((got.view(torch.uint8) != want.view(torch.uint8)).view(len(want), -1).any(1).sum())
    tolerance = min(max(_FINEST, *(2 * torch.finfo(dtype).eps for dtype in floats)), _COARSEST)
    step = 0.0
    if want.is_floating_point():
        own = torch.finfo(want.dtype)
        # Near zero, the steps of a narrow type do not shrink with the values.
        tolerance, step = max(tolerance, 2 * own.eps), own.tiny * own.eps
    tolerance /= strictness
    count = 0
    for ours, theirs in zip(torch.split(got, _CHUNK), torch.split(want, _CHUNK), strict=True):
        if not torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8)):
            ours, theirs = ours.double(), theirs.double()
            typical = float(theirs.nan_to_num(0, 0, 0).norm()) / len(theirs) ** 0.5
            close = torch.isclose(ours, theirs, tolerance, tolerance * typical + step, equal_nan=True)
            count += int((~close).sum())
    return count


def _warn(search: Search[Any], config: Any, count: int, elements: int) -> None:
    warnings.warn(
        f"tgc: a schedule of {search.name} is not used, since {count} of its {elements} results differ from those of "
        "the plainest schedule by more than rounding. Unless the kernel has a race, or breaks the promise of "
        "`#[any_tile_size]`, this is a fault in tgc, Triton or ptxas. Please report it, with the kernel's source and "
        f"this: {search.device.name}; {search.size_class()}; {search.encode(config)}",
        RuntimeWarning,
        stacklevel=2,
    )
