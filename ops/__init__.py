"""The kernel library, written in tg: `tgc.ops.mm(a, b)` from Python, and `use ops::mm;` from a `.tg` file.

`ops.tg` names the file behind each function, and `saving.tg` overrides it for Python. A file is compiled when one of
its functions is first asked for.
"""

import os as _os
from functools import cache as _cache
from typing import Any as _Any

from tgc import _files, _loader
from tgc import grammar as _grammar


@_cache
def _homes() -> dict[str, str]:
    folder = _files.library_folder()
    indices = (_grammar.parse(_files.Files().read(_os.path.join(folder, f)))[0] for f in ("ops.tg", "saving.tg"))
    uses = (item for index in indices for item in index.items if isinstance(item, _grammar.syntax.Use) and item.public)
    return {name.text: _os.path.join(folder, f"{use.module.text}.tg") for use in uses for name in use.names}


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return [name for name, home in _homes().items() if hasattr(_loader.load(home), name)]
    if name.startswith("_") or name not in _homes():
        raise AttributeError(f"module 'tgc.ops' has no attribute {name!r}")
    module = _loader.load(_homes()[name])
    if not hasattr(module, name):
        raise AttributeError(f"`ops::{name}` serves tg code alone, and cannot be used from Python")
    function = globals()[name] = getattr(module, name)
    # A pickle names a function by its module, and no other process can import the generated one.
    function.__module__ = __name__
    return function


def __dir__() -> list[str]:
    return sorted(_homes())
