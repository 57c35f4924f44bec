"""How commands read and write files. A path of `-` is standard input."""

import io
import os
import sys
from difflib import unified_diff
from pathlib import Path

from tgc._errors import UsageError
from tgc._files import read_bytes
from tgc._writing import draft
from tgc.grammar.encoding import MAX_BYTES, decode, encode


def read_input(path: str) -> tuple[str, bytes]:
    """The name for messages, and the bytes. The imports of standard input lie in the working folder."""
    return ("<stdin>", sys.stdin.buffer.read(MAX_BYTES)) if path == "-" else (path, read_bytes(path))


class Editable:
    """A source file that a command changes. Its encoding is kept."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.name, self._data = read_input(path)
        self.text = decode(self._data)

    def save(self, text: str, verb: str) -> None:
        if self._path == "-":
            sys.stdout.buffer.write(encode(text, like=self._data))
        elif text != self.text:
            write_file(self._path, encode(text, like=self._data))
            print(f"{verb} {self.name}", file=sys.stderr)

    def show_diff(self, text: str) -> None:
        old, new = (io.StringIO(each).readlines() for each in (self.text, text))
        for line in unified_diff(old, new, self.name, self.name):
            sys.stdout.write(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")


def write_file(path: str, data: bytes) -> None:
    """Loses nothing to a kill or a full disk. The file keeps its links, owner and permissions. Raises `UsageError`."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise UsageError(f"cannot write `{path}`: it is not a writable file")
        with draft(target, data) as temporary:
            if not target.exists() or _identity(target) == _identity(temporary):
                os.replace(temporary, target)
            else:
                # A rename would change the owner, or split hard links. A kill from here on leaves the temporary file.
                with open(target, "r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, max(len(data), 1))
                    file.write(data)
                    file.truncate()
    except OSError as error:
        raise UsageError(f"cannot write `{path}`: {error.strerror}") from error


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_nlink
