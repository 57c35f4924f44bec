"""Reads the `.tg` files of one compilation, and remembers what it read."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec

from tgc.dsl.checker.modules import OWN_OPS
from tgc.grammar import Source
from tgc.grammar.encoding import MAX_BYTES, decode

Packed = tuple[str, Mapping[str, int], Sequence[str]]
"""One of a list of files: its name with no folder, where in the list its imports are, and its lines."""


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
    """The same object while the file is unchanged, so that the checker can keep its tree. Lines end in LF."""
    return Source(path, re.sub(r"\r\n?", "\n", decode(data)))


class Files:
    """Gives one `Source` for each file, however it is reached."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._paths: dict[Source, str] = {}
        self._contents: dict[str, bytes] = {}
        self._imports: dict[Source, dict[str, Source]] = defaultdict(dict)

    def read(self, path: str, data: bytes | None = None) -> Source:
        """`data` is the file's, if that has been read. Raises `OSError` for a file that cannot be read."""
        known = self._sources.get(os.path.realpath(path))
        if known is not None:
            return known
        data = self._contents[os.path.abspath(path)] = read_bytes(path) if data is None else data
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
            return self.read(os.path.join(library_folder(), "ops.tg"))
        if name == OWN_OPS:
            path = self._beside(importer, "ops.tg")
            return self.read(path) if path and os.access(path, os.R_OK) else None
        imports = self._imports[importer]
        if name not in imports and (path := self._beside(importer, f"{name}.tg")):
            imports[name] = self.read(path)
        return imports.get(name)

    def _beside(self, importer: Source, name: str) -> str | None:
        """A link's imports lie beside its target. A store that links each file on its own has them beside the link."""
        if (path := self._paths.get(importer)) is None:
            return None
        places = (os.path.realpath(path), path) if os.path.islink(path) else (path,)
        return next(filter(os.path.isfile, (os.path.join(os.path.dirname(place), name) for place in places)), None)

    def pack(self, root: Source) -> list[Packed]:
        """`root` and the files that its check has reached, apart from the library."""
        sources, packed = [root], list[Packed]()
        for source in sources:
            imports = dict(sorted(self._imports[source].items()))
            sources += [each for each in dict.fromkeys(imports.values()) if each not in sources]
            uses = {name: sources.index(each) for name, each in imports.items()}
            packed.append((os.path.basename(source.name), uses, source.text.removesuffix("\n").split("\n")))
        return packed

    def unpack(self, packed: Sequence[Packed]) -> Source:
        """The root of what `pack` gave. Its imports are then found with no folder."""
        sources = [Source(name, "\n".join([*lines, ""])) for name, _, lines in packed]
        for source, (_, uses, _) in zip(sources, packed, strict=True):
            self._imports[source] = {name: sources[at] for name, at in uses.items()}
        return sources[0]

    def unchanged(self) -> bool:
        """Whether each file still holds what was read. Timestamps are too coarse to tell."""
        try:
            return all(read_bytes(path) == data for path, data in self._contents.items())
        except OSError:
            return False
