"""The kernel library, written in tg: `tgc.ops.mm(a, b)` from Python, and `use ops::mm;` from a `.tg` file.

`ops.tg` names the file behind each function, and `saving.tg` overrides it for Python. A function is compiled when it is
first asked for, and each of its kernels when that is first launched.
"""

from typing import Any as _Any

from tgc.ops import _library


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return [name for name in _library.homes() if hasattr(_library.module_of(name, whole=True), name)]
    if name.startswith("_") or (module := _library.module_of(name)) is None:
        raise AttributeError(f"module 'tgc.ops' has no attribute {name!r}")
    if not hasattr(module, name):
        raise AttributeError(f"`ops::{name}` serves tg code alone, and cannot be used from Python")
    function = globals()[name] = getattr(module, name)
    # A pickle names a function by its module, and no other process can import the generated one.
    function.__module__ = __name__
    return function


def __dir__() -> list[str]:
    return sorted(_library.homes())
