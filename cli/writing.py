"""Writes a file whole or not at all, whether the process is killed or the disk fills."""

import os
import stat
from contextlib import suppress

from tgc.cli.report import UsageError


def write_atomically(path: str, data: bytes) -> None:
    """A link is written through, and a file keeps its permissions. Raises `UsageError` if the write fails."""
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".tgc-{os.urandom(6).hex()}.tmp")
    try:
        mode = os.stat(target).st_mode if os.path.exists(target) else None
        if mode is not None and not (stat.S_ISREG(mode) and os.access(target, os.W_OK)):
            raise UsageError(f"cannot write `{path}`: it is not a writable file")
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise UsageError(f"cannot write `{path}`: {error.strerror}") from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)
