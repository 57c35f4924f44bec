"""Lets `import name` find `name.tg`."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from tgc._files import Files
from tgc._loader import build
from tgc._modules import GeneratedLoader
from tgc._pipeline import is_generated


def install() -> None:
    """Has `import name` compile `name.tg` from `sys.path`, or from a package's folder.

    Any other module of that name wins, except a `name.py` that tgc generated beside it, which may be out of date.
    """
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        filename = fullname.rpartition(".")[2] + ".tg"
        folders = (folder for folder in (sys.path if path is None else path) if isinstance(folder, str))
        found = next(filter(os.path.isfile, (os.path.join(folder, filename) for folder in folders)), None)
        if found is None:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        rival = next(filter(None, (finder.find_spec(fullname, path, target) for finder in others)), None)
        # A bare folder, which has no origin, gives way to a `.tg` file as it would to a `.py` file.
        if rival is not None and (rival.origin is not None or rival.submodule_search_locations is None):
            stem, extension = os.path.splitext(rival.origin or "")
            found = stem + ".tg"
            if not (extension == ".py" and os.path.isfile(found) and is_generated(stem + extension)):
                return None
        spec = ModuleSpec(fullname, _TgLoader(os.path.abspath(found)), origin=os.path.abspath(found))
        spec.has_location = True
        return spec


class _TgLoader(Loader):
    def __init__(self, path: str) -> None:
        self.path = path
        self.generated: GeneratedLoader | None = None

    def get_source(self, fullname: str) -> str | None:
        return self.generated.code if self.generated else None

    def exec_module(self, module: ModuleType) -> None:
        files = Files()
        self.generated, messages = build(files.read(self.path), files)
        for message in messages:
            warnings.warn(message, stacklevel=2)
        self.generated.exec_module(module)
