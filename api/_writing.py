"""Writes a file whole, so that a kill or a full disk loses nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one."""
    with draft(path, data) as written:
        os.replace(written, path)


@contextmanager
def draft(path: Path, data: bytes) -> Iterator[Path]:
    """A temporary file beside `path`, with its permissions, that holds `data` on disk."""
    temporary = path.with_name(f".tgc-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), path.stat().st_mode & 0o7777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()
