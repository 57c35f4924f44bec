"""Makes a Python module of generated code, in memory. It does not need the compiler."""

import builtins
import hashlib
import io
import linecache
import logging  # noqa: F401 (see `LOCK`)
import os
import re
import sys
import threading
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

LOCK = threading.RLock()
"""Held while a source is compiled or loaded. A fork waits for it, so that a child inherits no half-done work.

Hooks run last first, and that of `logging` takes a lock which a load may need. So it is imported first.
"""
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class GeneratedLoader(Loader):
    """Runs generated code that has no file. Triton reads a kernel's source, so `inspect` must be able to find it."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.digest = hashlib.sha256(code.encode()).hexdigest()[:16]

    def get_source(self, fullname: str) -> str:
        """What `linecache` falls back on once it has been cleared."""
        return self.code

    def exec_module(self, module: ModuleType) -> None:
        filename = f"<tgc>/{self.digest}/{module.__name__}.py"
        # Not `splitlines`, which also cuts at characters that Python's own reader keeps inside a line.
        linecache.cache[filename] = (len(self.code), None, io.StringIO(self.code).readlines(), filename)
        exec(builtins.compile(self.code, filename, "exec", dont_inherit=True), vars(module))


def instantiate(path: str, loader: GeneratedLoader, origin: str | None = None) -> ModuleType:
    """`inspect` and `torch.compile` look in `sys.modules`, so the module goes there, under a hash of its code."""
    stem = re.sub(r"\W", "", os.path.splitext(os.path.basename(path))[0], flags=re.ASCII)
    name = f"tgc_{stem}_{loader.digest}"
    if name not in sys.modules:
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, loader, origin=origin))
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def prepare_gpu(to_tune: bool) -> None:
    """In a process that already uses a GPU, starts what a first call would wait for. Not for use under `LOCK`."""
    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        from tgc.runtime.compat import backend

        backend.prepare(to_tune)
