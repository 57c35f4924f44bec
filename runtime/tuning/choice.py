"""`fastest!`: times its arms once for each size class, and keeps the winner."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from tgc.runtime.compat import backend
from tgc.runtime.devices import Device
from tgc.runtime.schedules.problem import layout_class, layout_of, size_class
from tgc.runtime.specialise import remember
from tgc.runtime.tuning import pins, results, store, timing

_choices: "weakref.WeakSet[Choice]" = weakref.WeakSet()


class Choice:
    """Where nothing can be timed, or the same bits are wanted each time, the first arm runs."""

    def __init__(self, where: str, digest: str) -> None:
        self._name, self._digest = f"fastest! ({where})", digest
        self._winners: dict[object, int] = {}
        _choices.add(self)
        pins.loaded.add(digest)

    def run(self, device: Device, arms: Sequence[Callable[[], Any]], inputs: Sequence[Any]) -> Any:
        if device.gpu is None or backend.is_deterministic():
            return arms[0]()
        key = (device, backend.matmul_precision(), *map(_exactly, inputs))
        winner = self._winners.get(key)
        if winner is None and (winner := self._choose(device, arms, inputs)) is not None:
            remember(self._winners, key, winner)
        return arms[winner or 0]()

    def _choose(self, device: Device, arms: Sequence[Callable[[], Any]], inputs: Sequence[Any]) -> int | None:
        described = ", ".join([*filter(None, map(_roughly, inputs)), backend.matmul_precision()])
        key = store.Key(self._name, self._digest, device.name, described)
        rank = partial(_ranked, len(arms))
        order = results.known(key, rank) or results.timed(key, rank, partial(_timings, device, arms))
        return None if order is None else next(iter(order), 0)


def forget_winners() -> None:
    for choice in list(_choices):
        choice._winners.clear()


def _ranked(count: int, timings: list[store.Timing]) -> list[int]:
    return [at for first in timings[:1] for at in range(count) if first.config == {"arm": at}]


def _timings(device: Device, arms: Sequence[Callable[[], Any]]) -> list[store.Timing]:
    with suppress(torch.OutOfMemoryError):
        for arm in arms:
            arm()  # Its own kernels tune first.
        times = timing.measure(arms, device, lambda: None)
        order = sorted(range(len(arms)), key=times.__getitem__)
        return [store.Timing({"arm": at}, max(times[at], 1e-3), None) for at in order]
    return []


def _exactly(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.data_ptr() & 15
    return None if isinstance(value, float) else value


def _roughly(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{layout_class(layout_of(value, value.ndim, None))} {list(map(size_class, value.shape))}"
    if isinstance(value, int) and not isinstance(value, bool):
        return str(size_class(value))
    return "" if isinstance(value, float | tuple) else str(value)
