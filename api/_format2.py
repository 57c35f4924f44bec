"""What a generated file of format 2 calls. Stored files rely on `is_stale`, `stand_in` and `recompile` for ever.

Note [Stale files]
A file that `tgc compile` writes holds its source, and the stamp of the compiler that wrote it. Under another stamp its
code may name what the runtime no longer has. Python cannot leave a module early, so a stale file imports nothing, and
gives the names of its imports to an object that accepts any use. Its last statement compiles the source, and replaces
all that it has defined. The library is not carried: `use ops::..` means that of the running tgc, with its fixes.
"""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from glob import glob
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tgc

if TYPE_CHECKING:
    from tgc._files import Packed

_COMPILER = ("tgc.grammar", "tgc.dsl", "tgc.codegen", "tgc.ops")
_SUFFIXES = (".py", ".lark", ".jinja", ".tg")


@cache
def stamp() -> str:
    """A hash of the compiler's own text, since two checkouts may share a version number. It imports none of it."""
    digest = hashlib.sha256(tgc.__version__.encode())
    for path in _compiler_files():
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def is_as_imported() -> bool:
    """Whether the stamp is that of the compiler in this process. It is not after an upgrade under a running one."""
    return all(path.stat().st_ctime_ns < tgc.IMPORTED_AT for path in _compiler_files())


def _compiler_files() -> Iterator[Path]:
    for package in _COMPILER:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        names = sorted(glob("**", root_dir=folder, recursive=True))
        yield from (folder / name for name in names if name.endswith(_SUFFIXES))


def is_stale(written_by: str) -> bool:
    return written_by != stamp()


def stand_in() -> Any:
    from unittest.mock import MagicMock

    return MagicMock()


def recompile(namespace: dict[str, Any], carried: Sequence["Packed"]) -> None:
    """Fills the globals of a stale file with what its source compiles to now. Raises `CompileError`."""
    from tgc._errors import CompileError
    from tgc._files import Files
    from tgc._loader import build
    from tgc._modules import instantiate
    from tgc.runtime.errors import compile_command

    files, name = Files(), namespace.get("__name__", "")
    source, path = files.unpack(carried), namespace.get("__file__", name)
    try:
        loader, _ = build(source, files)
    except CompileError as error:
        error.add_note(f"This is the source that `{path}` holds. Another version of tgc wrote that file.")
        raise
    warnings.warn(
        f"another version of tgc wrote `{path}`, so each import compiles the source that it holds. "
        f"To spare that, run: {compile_command(source.name, path)}",
        stacklevel=2,
    )
    module = instantiate(f"stale_{name.replace('.', '_')}", loader)
    public = {each: getattr(module, each) for each in module.__all__}
    for function in public.values():
        # A pickle names a function by its module, and no other process can import the new one.
        function.__module__ = name
    own = {key: value for key, value in namespace.items() if key.startswith("__")}
    namespace.clear()
    namespace.update(vars(module) | own | public)
