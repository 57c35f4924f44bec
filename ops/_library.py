"""Compiles one function of the library with what it calls, and keeps the code for later processes.

It lies in `__pycache__`, which only those who can change tgc's code can write, under a checksum that covers the text of
the compiler and the library. A file that is missing, stale, damaged or read-only costs only time.
"""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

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


def module_of(name: str) -> ModuleType | None:
    """None for a name that the library lacks."""
    if not name.isidentifier():
        return None
    found = _read(name)
    if found is None and name not in homes():
        return None
    _modules.prepare_gpu(to_tune=found is None)  # What has not been compiled has not been tuned.
    home, _, code = (found or _compile(name)).partition("\n")
    path = str(FOLDER / f"{home}.tg")
    with _modules.LOCK:
        return _modules.instantiate(path, _modules.GeneratedLoader(code), origin=path)


def _read(name: str) -> str | None:
    with suppress(OSError):
        checksum, _, data = (KEPT / f"{name}.tgc").read_bytes().partition(b"\n")
        if checksum == _checksum(name, data) and _format2.is_as_imported():
            return data.decode()
    return None


def _compile(name: str) -> str:
    """The function's home on one line, and then its module."""
    from tgc._files import Files
    from tgc._loader import build

    files, home = Files(), homes()[name]
    loader, _ = build(files.add(str(FOLDER / f"ops.{name}"), f"pub use {home}::{name};"), files)
    found = f"{home}\n{loader.code}"
    with suppress(OSError):
        checksum = _checksum(name, found.encode())
        if _format2.is_as_imported():
            KEPT.mkdir(exist_ok=True)
            replace_file(KEPT / f"{name}.tgc", b"%s\n%s" % (checksum, found.encode()))
    return found


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(f"{_format2.stamp()}\n{name}\n".encode() + data).hexdigest().encode()
