"""Has the workers compile what a call will need, before it is made. A wrong guess costs only their time."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from tgc.runtime.compat import backend, workers
from tgc.runtime.devices import Device
from tgc.runtime.launch.dry import dry_run
from tgc.runtime.launch.recipe import Launch
from tgc.runtime.tuning import tuner

log = logging.getLogger("tgc")

_THREADS = max(len(os.sched_getaffinity(0)) * 3 // 4, 1)
"""The other cores are for what is needed sooner."""

_waiting: deque[tuple[Launch, Device]] = deque()
_threads: list[threading.Thread] = []


def compile_for(body: Callable[..., Any], device: Device, args: Sequence[Any]) -> None:
    """`body` is host code, which takes a `Device` and `args`. It runs on meta tensors, and nothing is waited for."""
    if not workers.are_ready():
        return
    try:
        with dry_run(device) as searches, torch.no_grad():
            body(replace(device, torch=torch.device("meta"), gpu=None), *map(_on_meta, args))
        for search in {(each.digest, each.size_class()): each for each in searches}.values():
            _waiting.extend((launch, device) for launch in tuner.launches_to_compile(search))
    except Exception as error:  # Such as host code that reads a tensor's value.
        log.debug("cannot compile ahead: %r", error)
    _threads[:] = [thread for thread in _threads if thread.is_alive()]
    for _ in range(min(len(_waiting), _THREADS - len(_threads))):
        _threads.append(thread := threading.Thread(target=_work, daemon=True))
        thread.start()


def _work() -> None:
    with suppress(IndexError):
        while True:
            backend.compile_ahead(*_waiting.popleft())


def _on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    made = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return made.requires_grad_(value.requires_grad)
