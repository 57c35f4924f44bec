"""Compiles one function of the library with what it calls, and keeps the code for later processes.

It lies in `__pycache__`, which only those who can change tgc's code can write, under a checksum that covers the text of
the compiler and the library. A file that is missing, stale, damaged or read-only costs only time.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tgc import _format2, _modules
from tgc._writing import replace_file

FOLDER = Path(__file__).parent
KEPT = FOLDER / "__pycache__"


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
            code = _read(key) or _kept(key, self._sites()[number]())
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
    found = _read(name)
    if found is None and name not in homes():
        return None
    _modules.prepare_gpu(to_tune=found is None)  # What has not been compiled has not been tuned.
    with _modules.LOCK:
        loader = _Loader(name, found or _kept(name, _compile(name)[0]))
        if whole:
            loader.keep_all()
        return _modules.instantiate(loader.path, loader, origin=loader.path)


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
