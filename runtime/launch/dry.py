"""A dry run: the launches that a call would make on a GPU that need not be there, to be compiled and read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tgc.runtime.devices import Device, absent_gpu
from tgc.runtime.tuning.search import Search


@dataclass(frozen=True, slots=True)
class DryRun:
    device: Device
    meet: Callable[[Search[Any]], None]
    """Takes the search of each launch, in order."""


current: ContextVar[DryRun | None] = ContextVar("dry_run", default=None)


@contextmanager
def dry_run(gpu: str | Device, meet: Callable[[Search[Any]], None] | None = None) -> Iterator[list[Search[Any]]]:
    """Inside, a call on meta tensors lists the launches that it would make on a GPU such as `sm_90` or `gfx942`.

    If there is a `meet`, that takes each instead, at once.
    """
    searches: list[Search[Any]] = []
    token = current.set(DryRun(absent_gpu(gpu) if isinstance(gpu, str) else gpu, meet or searches.append))
    try:
        yield searches
    finally:
        current.reset(token)
