"""Chooses the plan for a call that its site has not seen.

A size class is tuned once: a few candidates are compiled side by side, checked and timed. All their times are kept,
beside the model's. Another call of the class scales each time by how the model's estimate changes, so it gets the
candidate that suits its own number of tiles, with no timing.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils import model_zoo

from tgc.runtime.compat import backend
from tgc.runtime.devices import Device
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.plans import Plan, make_plan
from tgc.runtime.launch.recipe import Launch, Recipe
from tgc.runtime.tuning import pins, results, store, timing
from tgc.runtime.tuning.agreement import agreeing
from tgc.runtime.tuning.scratch import Scratch
from tgc.runtime.tuning.search import C, Search, Unfit

log = logging.getLogger("tgc")

_TRIVIAL = 6.0
"""Microseconds. Under this a kernel takes less time than its launch, whatever its configuration."""
_LONGEST_ROUND = 1.5e6
"""Microseconds for one run of all candidates. A long kernel gets fewer."""
_PATIENCE = 1.0
"""Seconds before a terminal shows that tuning is under way."""

watching: ContextVar[list[tuple[Search[Any], Any]] | None] = ContextVar("watching", default=None)
"""A list to which each choice of a configuration is added."""
before_tuning: ContextVar[Callable[[Device], None] | None] = ContextVar("before_tuning", default=None)
"""Set by a caller that knows which calls will follow. It is called once, and only if something must be timed."""

searched = [0]
"""How many size classes this process has met that no cache knew."""

_untimed: dict[store.Key, list[dict[str, Any]]] = {}
_foreseen: dict[store.Key, list[Any]] = {}
"""The candidates that were compiled ahead for a size class, until it is tuned."""


def choose_plan(search: Search[C], tensors: Sequence[Any], values: Sequence[Any]) -> tuple[Plan, bool]:
    """The plan, and whether it is final. It is not if timing was wanted and must wait, as during a graph's capture."""
    if (settled := search.settled()) is not None:
        return _first_that_fits(search, [settled]), search.is_typical
    # Timings vary and configurations round differently, so only the model's choice gives each process the same bits.
    if backend.is_deterministic() or search.device.gpu is None:
        return _first_that_fits(search, search.untimed()), True
    key, rank = _key(search), partial(_ranked, search)
    if known := results.known(key, rank) or [search.decode(data) for data in _untimed.get(key, [])]:
        return _first_that_fits(search, known), True
    if pins.is_tuning_forbidden() or not timing.may_time():
        log.info("%s: %s cannot be timed now", search.name, key.size_class)
        return _first_that_fits(search, search.untimed()), pins.is_tuning_forbidden()
    backend.prepare(to_tune=True)
    searched[0] += 1
    candidates = _foreseen.get(key) or search.candidates()
    if len(few := _worth_timing(search, candidates)) < 2:
        _untimed[key] = [search.encode(config) for config in candidates]
        _foreseen.pop(key, None)
        return _first_that_fits(search, candidates), True
    if foresee := before_tuning.get():
        before_tuning.set(None)
        foresee(search.device)
    _foreseen.pop(key, None)
    timed = results.timed(key, rank, partial(_tune, search, few, tensors, values))
    return _first_that_fits(search, timed or candidates), timed is not None


def launches_to_compile(search: Search[C]) -> list[Launch]:
    """Those that `choose_plan` would compile to tune this call."""
    if search.settled() is not None or (key := _key(search)) in _untimed or key in _foreseen:
        return []
    if store.read(key) or ((pinned := pins.pinned()) and pinned.find(key)):
        return []
    _foreseen[key] = search.candidates()
    few = _worth_timing(search, _foreseen[key])
    launches = [launch for config in few for launch in search.recipe(config).launches]
    return launches if len(few) < 2 else [*launches, *_without_pipelines(search.recipe(search.plainest()[0])).launches]


def _key(search: Search[C]) -> store.Key:
    return store.Key(search.name, search.digest, search.device.name, search.size_class())


def _worth_timing(search: Search[C], candidates: list[C]) -> list[C]:
    estimate = search.estimate(candidates[0]) if candidates else None
    is_trivial = estimate is not None and estimate < _TRIVIAL
    return candidates[: 1 if is_trivial else max(2, int(_LONGEST_ROUND / (estimate or 1)))]


def _ranked(search: Search[C], timings: list[store.Timing]) -> list[C]:
    """The stored configurations, the best for this call first; or none if the record is damaged."""
    try:
        configs = [search.decode(t.config) for t in timings]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
    scaled = [
        t.microseconds * (search.estimate(c) or 1) / (t.estimate or 1) for t, c in zip(timings, configs, strict=True)
    ]
    return [configs[at] for at in sorted(range(len(configs)), key=scaled.__getitem__)]


def _first_that_fits(search: Search[C], configs: list[C]) -> Plan:
    failure = None
    for config in _then_fallbacks(search, configs):
        result = _attempt(search, config)
        if not isinstance(result, Exception):
            if (choices := watching.get()) is not None:
                choices.append((search, config))
            return result
        failure = result
    reason = str(failure).strip().split("\n")[-1]
    raise LaunchError(
        f"{search.name}: no configuration runs on {search.device.name} at these sizes: {reason}"
    ) from failure


def _then_fallbacks(search: Search[C], configs: list[C]) -> Iterator[C]:
    """Finding the fallbacks takes time, and each step of decoding comes here with a new length."""
    yield from configs
    yield from (config for config in dict.fromkeys(search.fallbacks()) if config not in configs)


def _attempt(search: Search[C], config: C, pipelined: bool = True) -> Plan | Exception:
    try:
        recipe = search.recipe(config)
    except Unfit as error:
        return error
    try:
        return make_plan(recipe if pipelined else _without_pipelines(recipe), search.device)
    except Exception as error:  # Triton reports what does not fit in many ways, from each of its stages.
        log.info("%s: skipped %s: %s", search.name, search.encode(config), error)
        return error


def _without_pipelines(recipe: Recipe) -> Recipe:
    return replace(recipe, launches=tuple(replace(launch, num_stages=1) for launch in recipe.launches))


def _unpipelined(search: Search[C], config: C) -> Plan | None:
    result = _attempt(search, config, pipelined=False)
    return None if isinstance(result, Exception) else result


def compile_all(search: Search[C], configs: list[C]) -> dict[C, Plan]:
    """The configurations that fit, with their plans. The plainest schedule compiles beside them."""
    plans = {}
    # This is tqdm's, or torch's stand-in where a standalone file runs with nothing but torch and Triton.
    progress = model_zoo.tqdm(  # type: ignore[attr-defined]
        total=len(configs),
        desc=f"tgc: tuning {search.name}",
        delay=_PATIENCE,
        leave=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )
    with progress, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        pool.submit(_unpipelined, search, search.plainest()[0])
        for config, result in zip(configs, pool.map(partial(_attempt, search), configs), strict=True):
            progress.update(1)
            if not isinstance(result, Exception):
                plans[config] = result
    return plans


def _tune(search: Search[C], configs: list[C], tensors: Sequence[Any], values: Sequence[Any]) -> list[store.Timing]:
    """Checks and times the configurations. Where memory is short there are no timings: the model's choice stands."""
    with suppress(torch.OutOfMemoryError):
        scratch = Scratch(search, tensors, values)
        compiled = compile_all(search, configs)
        plans = agreeing(search, compiled, partial(_unpipelined, search), scratch)
        times = timing.measure(
            [partial(plan, *scratch.args) for plan in plans.values()], search.device, scratch.restore
        )
        timings = [store.Timing(search.encode(c), t, search.estimate(c)) for c, t in zip(plans, times, strict=True)]
        log.info("%s: tuned %s", search.name, search.size_class())
        return sorted(timings, key=lambda t: t.microseconds)
    return []
