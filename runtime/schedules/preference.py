"""Configurations by rule instead of by tuning: for the CPU, and for tests that must reach each schedule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tgc.runtime.launch.site import forget_plans
from tgc.runtime.schedules import role_times, roles
from tgc.runtime.schedules.config import Config, KernelConfig, Tma
from tgc.runtime.schedules.problem import Problem, next_power_of_two
from tgc.runtime.schedules.repack import repackable
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.space import smallest
from tgc.runtime.schedules.table import Strategy
from tgc.runtime.schedules.workload import Workload

# The interpreter pays for each tile, and hardly for its size.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**16, 2**12


@dataclass(frozen=True, slots=True)
class Preference:
    """Each wish is granted wherever it is legal."""

    strategy: str = "direct"
    tile: int | tuple[int, ...] = 2**16
    """The largest tile size of each free axis. Several are dealt out to the axes in turn."""
    tail: int = 2
    """How many times narrower than its tile a tail is."""
    parts: int = 3
    tma: Tma = "none"
    persistent: bool = False
    group: int = 8
    num_stages: int = 2
    repack: bool = False
    wide: bool = False
    """Whether to index in 64 bits where 32 would do."""
    configuration: int | None = None
    """For a pointer kernel or one with roles: which configuration, counting round those that suit the call."""


_forced: list[Preference] = []


@contextmanager
def forced(preference: Preference) -> Iterator[None]:
    """Overrides the tuner, in all threads."""
    _forced.append(preference)
    forget_plans()
    try:
        yield
    finally:
        _forced.pop()
        forget_plans()


def forced_preference() -> Preference | None:
    return _forced[-1] if _forced else None


def preferred(wish: Preference, problem: Problem, strategies: Sequence[Strategy], read_only: set[str]) -> Config:
    strategy = next((s for s in strategies if s.name == wish.strategy), strategies[0])
    repack = tuple(repackable(Workload(strategies[0].kernels[0], problem), read_only)) if wish.repack else ()
    schedule = Schedule(problem, strategy, repack, wish.parts)
    if strategy.kernels[0].roles:
        first, *later = schedule.workloads
        admitted = [each for each in roles.variants(first) if schedule.admits(each.blocks)]
        if fitting := sorted(admitted, key=partial(role_times.estimate, first)):
            chosen = fitting[(wish.configuration or 0) % len(fitting)]
            return schedule.config([chosen, *(_kernel(wish, workload) for workload in later)])
        schedule = Schedule(problem, strategies[0], repack)
    return schedule.config([_kernel(wish, workload) for workload in schedule.workloads])


def _kernel(wish: Preference, workload: Workload) -> KernelConfig:
    tiles = wish.tile if isinstance(wish.tile, tuple) else (wish.tile,)
    least = smallest(workload)
    sizes, most = dict(least.blocks), {}
    for at, name in enumerate(workload.free):
        allowed = workload.kernel.tuning.get(name, (tiles[at % len(tiles)],))
        most[name] = min(max(allowed), tiles[at % len(tiles)], next_power_of_two(workload.extents[name]))
    ceiling = _GPU_ELEMENTS if workload.device.target else _CPU_ELEMENTS
    while growing := [name for name in sizes if sizes[name] < most[name]]:
        name = min(growing, key=sizes.__getitem__)
        before = workload.largest(workload.blocks(sizes.items()))
        after = workload.blocks((sizes | {name: 2 * sizes[name]}).items())
        is_wide = any(
            name in parts and after[x] > max(*tiles, workload.least[x]) for x, parts in workload.merged.items()
        )
        if is_wide or workload.largest(after) > max(ceiling, before):
            most[name] = sizes[name]
        else:
            sizes[name] *= 2
    stages = wish.num_stages if workload.dots else 1
    blocks = workload.with_tail(tuple(sizes.items()), wish.tail)
    return KernelConfig(blocks, least.num_warps, stages, wish.tma, int(wish.persistent), wish.group)
