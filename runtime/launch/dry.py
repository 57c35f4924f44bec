"""A dry run: the launches that a call would make on a GPU that need not be there, to be compiled and read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tgc.runtime.devices import Device, absent_gpu
from tgc.runtime.tuning.search import Search


@dataclass(frozen=True, slots=True)
class DryRun:
    device: Device
    searches: list[Search[Any]] = field(default_factory=list)
    """One for each launch, in order."""


current: ContextVar[DryRun | None] = ContextVar("dry_run", default=None)


@contextmanager
def dry_run(gpu: str | Device) -> Iterator[list[Search[Any]]]:
    """Inside, a call on meta tensors lists the launches that it would make on a GPU such as `sm_90` or `gfx942`."""
    run = DryRun(absent_gpu(gpu) if isinstance(gpu, str) else gpu)
    token = current.set(run)
    try:
        yield run.searches
    finally:
        current.reset(token)
