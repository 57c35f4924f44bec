"""Keeps apart the C launchers that Triton 3.6 builds, one for each signature.

All have one name. When Python loads such a file a second time, it gives the module of that name in `sys.modules`, with
its functions overwritten. A thread that has yet to read `launch` then gets another kernel's, which takes other
arguments. tgc loads kernels in many threads, some beside the caller's own Triton, so this holds for the whole process.
"""

import os
import sys
import threading
from types import ModuleType

from triton.runtime import build

_load = build._load_module_from_path
_loading = threading.RLock()
os.register_at_fork(after_in_child=_loading._at_fork_reinit)  # type: ignore[attr-defined]


def load_apart() -> None:
    build._load_module_from_path = _new_module


def _new_module(name: str, path: str) -> ModuleType:
    with _loading:
        sys.modules.pop(name, None)
        module: ModuleType = _load(name, path)
    return module
