"""Compiles one function of the library with what it calls, and keeps the code for later processes.

It lies in `__pycache__`, which only those who can change tgc's code can write, under a checksum that covers the text of
the compiler and the library. A file that is missing, stale, damaged or read-only costs only time.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tgc import _format2, _modules
from tgc._writing import replace_file

FOLDER = Path(__file__).parent
KEPT = FOLDER / "__pycache__"
_KEEP = "from tgc.ops import _library; _library.keep({!r}, {!r})"
_SITES_AT_ONCE = 4

_keepers: dict[str, threading.Thread] = {}
"""For each function that another process was asked to compile, the thread that waits for that process."""


@cache
def homes() -> dict[str, str]:
    """The stem of the file behind each name."""
    from tgc._files import Files
    from tgc.grammar import parse, syntax

    indices = (parse(Files().read(str(FOLDER / name)))[0] for name in ("ops.tg", "saving.tg"))
    uses = (item for index in indices for item in index.items if isinstance(item, syntax.Use) and item.public)
    return {name.text: use.module.text for use in uses for name in use.names}


class _Loader(_modules.GeneratedLoader):
    """Has the host code of one function. A call needs few of its launch sites, so each is a module of its own."""

    def __init__(self, name: str, text: str) -> None:
        home, _, code = text.partition("\n")
        super().__init__(code)
        self._name, self._text, self.path = name, text, str(FOLDER / f"{home}.tg")

    def site(self, number: int) -> Any:
        with _modules.LOCK:
            key = f"{self._name}.{number}"
            code = _awaited(self._name, key) or _kept(key, self._sites()[number]())
            return _modules.instantiate(self.path, _modules.GeneratedLoader(code)).SITE

    def keep_all(self) -> None:
        for number in range(len(self._sites())):
            self.site(number)

    def _sites(self) -> list[Callable[[], str]]:
        text, sites = _compile(self._name)
        if text != self._text:
            raise ImportError(f"tgc has changed since this process loaded `ops.{self._name}`: restart the process")
        return sites


def module_of(name: str, whole: bool = False) -> ModuleType | None:
    """None for a name that the library lacks. If `whole`, no kernel is left to be generated at its first launch."""
    if not name.isidentifier():
        return None
    found = _awaited(name, name)
    if found is None and name not in homes():
        return None
    _modules.prepare_gpu(to_tune=found is None or name in _keepers)  # What has not been compiled has not been tuned.
    with _modules.LOCK:
        loader = _Loader(name, found or _kept(name, _compile(name)[0]))
        if whole:
            loader.keep_all()
        return _modules.instantiate(loader.path, loader, origin=loader.path)


def compile_apart(names: Iterable[str]) -> None:
    """Has other processes compile these functions side by side, if they are not kept. It does not wait for them."""
    from tgc.runtime.compat import workers

    if not workers.may_help() or not os.access(KEPT if KEPT.exists() else KEPT.parent, os.W_OK):
        return
    for name in names:
        if name not in _keepers and _format2.is_as_imported() and _read(name) is None:
            _modules.prepare_gpu(to_tune=True)
            _keepers[name] = threading.Thread(target=workers.run, args=[_KEEP.format(name, str(KEPT))], daemon=True)
            _keepers[name].start()


def keep(name: str, folder: str) -> None:
    """All that such a process does. Python waits for its forks before it exits."""
    from multiprocessing import get_context

    global KEPT
    KEPT = Path(folder)
    text, sites = _compile(name)
    _kept(name, text)
    # A pool's workers would wait for ever if this process were killed.
    for first in range(min(_SITES_AT_ONCE, len(sites))):
        get_context("fork").Process(target=_keep_sites, args=[name, range(first, len(sites), _SITES_AT_ONCE)]).start()


def _keep_sites(name: str, numbers: range) -> None:
    for number in numbers:
        _kept(f"{name}.{number}", _compile(name)[1][number]())


def _awaited(name: str, key: str) -> str | None:
    """What is kept, once any process that is compiling it has got so far."""
    while (keeper := _keepers.get(name)) and keeper.is_alive():
        if found := _read(key):
            return found
        keeper.join(0.03)
    return _read(key)


@cache
def _compile(name: str) -> tuple[str, list[Callable[[], str]]]:
    """The function's home on one line, and then its module; and what generates the module of each site."""
    from tgc import _pipeline
    from tgc._errors import CompileError
    from tgc._files import Files

    files, home = Files(), homes()[name]
    checked = _pipeline.check(files.add(str(FOLDER / f"ops.{name}"), f"pub use {home}::{name};"), files)
    if checked.program is None:
        raise CompileError(list(checked.diagnostics))
    code, sites = _pipeline.generate_in_parts(checked.program)
    return f"{home}\n{code}", sites


def _read(key: str) -> str | None:
    with suppress(OSError):
        checksum, _, data = (KEPT / f"{key}.tgc").read_bytes().partition(b"\n")
        if checksum == _checksum(key, data) and _format2.is_as_imported():
            return data.decode()
    return None


def _kept(key: str, text: str) -> str:
    with suppress(OSError):
        checksum = _checksum(key, text.encode())
        if _format2.is_as_imported():
            KEPT.mkdir(exist_ok=True)
            replace_file(KEPT / f"{key}.tgc", b"%s\n%s" % (checksum, text.encode()))
    return text


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(f"{_format2.stamp()}\n{key}\n".encode() + data).hexdigest().encode()
