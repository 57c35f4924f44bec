"""How an index out of range on a GPU becomes an `IndexError`.

Note [Strays]
Each check of a kernel has a slot in pinned host memory. A lane that strays writes its index and the limit there, in
one store, and then sets the alarm. Both keep their addresses for the life of the process, so a CUDA graph may hold
them. Each call reads the alarm before it does anything else, and so does the exit.

A launch makes only the checks that its sizes do not settle. Where they settle all, as for `x[h / shared]`, the kernel
has no test of an index at all.
"""

import atexit
import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from tgc.runtime.devices import Device
from tgc.runtime.schedules.table import Check

_EMPTY = -1
"""The limit in a slot that no lane has written."""
_RELAXED_CAPTURE = 2
_NOTE = "A kernel that was launched earlier met this index, on a GPU."

_QUIET = ctypes.c_int64()
alarm = ctypes.pointer(_QUIET)
"""`alarm[0]` is not 0 once a kernel has strayed."""
_memory: list[torch.Tensor] = []
"""Never freed, not even in a forked child, which may not call into CUDA."""


class _Record:
    def __init__(self) -> None:
        self.slots: dict[tuple[Check, ...], ctypes.Array[ctypes.c_int64]] = {}
        self.gpus: set[int] = set()
        self.lock = threading.Lock()


_record = _Record()


def addresses(checks: tuple[Check, ...], device: Device) -> tuple[int, int]:
    """Where the alarm is, and where the slots of a kernel's checks start."""
    if device.torch.type == "meta":
        return 0, 0
    with _record.lock:
        if not _record.slots:
            alarm.contents = ctypes.c_int64.from_buffer(_allocate(1, 0, device))
        if checks not in _record.slots:
            _record.slots[checks] = _allocate(2 * len(checks), _EMPTY, device)
        if device.gpu is not None:
            _record.gpus.add(device.gpu)
        return ctypes.addressof(alarm.contents), ctypes.addressof(_record.slots[checks])


def check_indices() -> None:
    """Waits for the kernels that have been launched, and raises `IndexError` if one has met an index out of range.

    Any call of a tg function does the same for the kernels that have ended. So this serves where none follows, as
    after the replay of a CUDA graph.
    """
    if error := _take(wait=True):
        raise error


def _take(wait: bool) -> IndexError | None:
    """Empties the slots. Without `wait`, a kernel that still runs could report its mistake a second time."""
    found: dict[str, IndexError] = {}
    with _record.lock:
        # A context that has failed says so to its own users.
        with suppress(RuntimeError):
            if wait and _record.gpus and not torch.cuda.is_current_stream_capturing():
                for gpu in _record.gpus:
                    torch.cuda.synchronize(gpu)
        alarm[0] = 0
        for checks, words in _record.slots.items():
            for at, check in enumerate(checks):
                if (limit := words[2 * at + 1]) != _EMPTY:
                    found.setdefault(check.where, check.error(words[2 * at], limit))
                    words[2 * at + 1] = _EMPTY
    if not found:
        return None
    first, *others = found.values()
    first.add_note(_NOTE)
    for other in others:
        first.add_note(f"Also: {other}")
    return first


def _allocate(count: int, fill: int, device: Device) -> "ctypes.Array[ctypes.c_int64]":
    """Pinned memory has the same address on the host and on every GPU."""
    with _despite_capture(device):
        tensor = torch.empty(count, dtype=torch.int64, device="cpu", pin_memory=device.gpu is not None)
    _memory.append(tensor.fill_(fill))
    return (ctypes.c_int64 * count).from_address(tensor.data_ptr())


@contextmanager
def _despite_capture(device: Device) -> Iterator[None]:
    """While any thread captures a graph, CUDA pins memory only for a thread in the relaxed mode."""
    if device.gpu is None or not device.capability:
        yield
        return
    exchange, mode = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED_CAPTURE)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


def _start_afresh() -> None:
    """A forked child cannot read its parent's pinned memory, and has made none of its mistakes."""
    global _record
    _record = _Record()
    alarm.contents = _QUIET


def _report_at_exit() -> None:
    # After an uncaught exception or an interrupt, a kernel may never end.
    if error := _take(wait=not hasattr(sys, "last_value")):
        traceback.print_exception(error)
        # Python ignores what a handler raises. C's handlers run after it has closed its files, and may set the status.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc._exit, ctypes.c_void_p(1), None)


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(_report_at_exit)
