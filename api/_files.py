"""Reads the `.tg` files of one compilation, and remembers what it read."""

import os
from functools import lru_cache
from importlib.util import find_spec

from tgc.grammar import Source
from tgc.grammar.encoding import MAX_BYTES, decode


def library_folder() -> str:
    """Where the `.tg` files of `ops` are installed."""
    spec = find_spec("tgc.ops")
    assert spec is not None and spec.origin is not None
    return os.path.dirname(spec.origin)


def read_bytes(path: str) -> bytes:
    """A file's bytes, but no more of them than show that it is too large."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES)


@lru_cache(maxsize=32)
def _decoded(path: str, data: bytes) -> Source:
    """The same object while the file is unchanged, so that the checker can keep its tree."""
    return Source(path, decode(data)[0])


class Files:
    """Gives one `Source` for each file, however it is reached."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._paths: dict[Source, str] = {}
        self._contents: dict[str, bytes] = {}

    def read(self, path: str) -> Source:
        """Raises `OSError` for a file that cannot be read."""
        known = self._sources.get(os.path.realpath(path))
        if known is not None:
            return known
        data = self._contents[os.path.abspath(path)] = read_bytes(path)
        return self._place(path, _decoded(path, data))

    def add(self, path: str, text: str) -> Source:
        """Has `text` stand for a file, as an editor's unsaved buffer does."""
        return self._place(path, Source(path, text))

    def _place(self, path: str, source: Source) -> Source:
        self._sources[os.path.realpath(path)] = source
        self._paths[source] = path
        return source

    def find(self, importer: Source, name: str) -> Source | None:
        """The module that `use name::..` means in `importer`. Text that came from no file reaches only `ops`."""
        if name == "ops":
            folder = library_folder()
        elif importer in self._paths:
            folder = os.path.dirname(self._paths[importer])
        else:
            return None
        path = os.path.join(folder, f"{name}.tg")
        return self.read(path) if os.path.isfile(path) else None

    def unchanged(self) -> bool:
        """Whether each file still holds what was read. Timestamps are too coarse to tell."""
        try:
            return all(read_bytes(path) == data for path, data in self._contents.items())
        except OSError:
            return False
