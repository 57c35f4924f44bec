"""`fastest!`: times its arms once for each size class, and keeps the winner."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgc.runtime.devices import Device
from tgc.runtime.launch import backend
from tgc.runtime.schedules.problem import layout_class, layout_of, size_class
from tgc.runtime.specialise import remember
from tgc.runtime.tuning import store
from tgc.runtime.tuning.timing import may_time, measure


class Choice:
    """Where nothing can be timed, or the same bits are wanted each time, the first arm runs."""

    def __init__(self, where: str, digest: str) -> None:
        self._name, self._digest = f"fastest! ({where})", digest
        self._winners: dict[object, int] = {}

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
        stored = [timing.config for timing in store.read(key)[:1]]
        known = next((at for at in range(len(arms)) if [{"arm": at}] == stored), None)
        if known is not None or not may_time():
            return known
        for arm in arms:
            arm()  # Its own kernels tune first.
        times = measure(arms, device, lambda: None)
        order = sorted(range(len(arms)), key=times.__getitem__)
        store.write(key, [store.Timing({"arm": at}, max(times[at], 1e-3), None) for at in order])
        return order[0]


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
