"""Keeps a fault of Triton's cache of compiled kernels from failing a call."""

import atexit
import json
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable
from typing import TypeVar

import triton

T = TypeVar("T")
_moving = threading.Lock()
_private: list[str] = []
os.register_at_fork(before=_moving.acquire, after_in_parent=_moving.release, after_in_child=_moving.release)


def despite_cache(work: Callable[[], T]) -> T:
    """`work()`. If Triton cannot read or write its cache, this process goes on with a temporary one."""
    try:
        return work()
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        with _moving:
            if not _private:
                warnings.warn(f"tgc: Triton's cache failed ({error}), so this process uses a new one", stacklevel=2)
                _private.append(tempfile.mkdtemp(prefix="tgc-triton-"))
                atexit.register(_remove, _private[0], os.getpid())
            triton.knobs.cache.dir = _private[0]
    return work()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
