"""Has the workers compile what a call will need, before it is made. A wrong guess costs only their time."""

import gc
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tgc.runtime.compat import backend, workers
from tgc.runtime.devices import Device
from tgc.runtime.launch.dry import dry_run
from tgc.runtime.launch.recipe import Launch
from tgc.runtime.tuning import tuner
from tgc.runtime.tuning.search import Search

log = logging.getLogger("tgc")

_THREADS = min(max(len(os.sched_getaffinity(0)) - 1, 1), 32)
"""One core is this process's. Each thread has a worker, which takes some hundred megabytes."""

_waiting: deque[tuple[Launch, Device]] = deque()
_threads: set[threading.Thread] = set()
_lock = threading.Lock()


def compile_for(body: Callable[..., Any], device: Device, args: Sequence[Any]) -> None:
    """`body` is host code, which takes a `Device` and `args`. It runs on meta tensors, and nothing is waited for."""
    with torch.no_grad():
        _follow(lambda: body(replace(device, torch=torch.device("meta"), gpu=None), *map(on_meta, args)), device)


def rehearse(work: Callable[[], object], device: Device) -> None:
    """`work` makes calls on meta tensors. It has a thread to itself, so no mode or hook of the caller's sees them."""

    def apart() -> None:
        with torch.cuda.device(-1 if device.gpu is None else device.gpu):
            _follow(work, device)

    collecting = gc.isenabled()
    gc.disable()  # The searches make many small objects, and each sweep would walk all of the user's.
    try:
        (thread := threading.Thread(target=apart, daemon=True)).start()
        thread.join()
    finally:
        if collecting:
            gc.enable()


def on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    made = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return made.requires_grad_(value.requires_grad)


def _follow(work: Callable[[], object], device: Device) -> None:
    if not workers.are_ready():
        return
    try:
        with dry_run(device, _queue):
            work()
    except Exception as error:  # Such as host code that reads a tensor's value.
        log.debug("cannot compile ahead: %r", error)


def _queue(search: Search[Any]) -> None:
    launches = tuner.launches_to_compile(search)
    with _lock:
        _waiting.extend((launch, search.device) for launch in launches)
        for _ in range(min(len(_waiting), _THREADS - len(_threads))):
            _threads.add(thread := threading.Thread(target=_work, daemon=True))
            thread.start()


def _work() -> None:
    while True:
        with _lock:
            if not _waiting:
                _threads.remove(threading.current_thread())
                return
            job = _waiting.popleft()
        try:
            backend.compile_ahead(*job)
        except Exception as error:  # Whoever needs the kernel meets the error.
            log.debug("cannot compile ahead: %r", error)


def _forget() -> None:
    """A fork has none of its parent's threads."""
    _waiting.clear()
    _threads.clear()
    _lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_forget)
