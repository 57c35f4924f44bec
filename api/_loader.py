"""Turns tg source into a Python module, in memory: nothing is written, so any readable folder will do."""

import builtins
import hashlib
import io
import linecache
import os
import re
import sys
import warnings
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NamedTuple

from tgc._errors import CompileError
from tgc._files import Files
from tgc._pipeline import LOCK, translate
from tgc.grammar import Source
from tgc.grammar.render import render


class _Loaded(NamedTuple):
    module: ModuleType
    warnings: list[str]
    files: Files
    source: Source


_loaded: dict[tuple[str, str], _Loaded] = {}


def load(path: str | os.PathLike[str]) -> ModuleType:
    """Compiles a `.tg` file, and returns the module of its `pub` functions.

    The same module comes back for as long as the file and those that it uses are unchanged. Raises `CompileError` for
    errors in the source, and `OSError` for a file that cannot be read. Warnings go through Python's `warnings`.
    """
    name = os.fsdecode(path)
    if "\n" in name and not os.path.exists(name):
        raise ValueError("tgc.load takes the path of a file; tgc.compile takes source text")
    return _cached(("file", os.path.abspath(name)), lambda files: files.read(name))


def compile(source: str) -> ModuleType:
    """Compiles tg source text, and returns the module of its `pub` functions.

    The text can `use` the `ops` library, but no files. Errors and warnings are as for `load`.
    """
    if not isinstance(source, str):
        raise TypeError(f"tgc.compile takes source text, not {type(source).__name__}; tgc.load takes a path")
    return _cached(("text", source), lambda files: Source("<source>", source))


def compile_cell(text: str) -> ModuleType:
    """Like `compile`, but `use` also reaches the files of the working folder."""
    return _cached((f"cell in {os.getcwd()}", text), lambda files: files.add("<cell>", text))


def origin(module: ModuleType) -> tuple[Source, Files] | None:
    """What a module was compiled from, if it came from here."""
    with LOCK:
        return next(((each.source, each.files) for each in _loaded.values() if each.module is module), None)


class GeneratedLoader(Loader):
    """Runs generated code that has no file. Triton reads a kernel's source, so `inspect` must be able to find it."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.digest = hashlib.sha256(code.encode()).hexdigest()[:16]

    def get_source(self, fullname: str) -> str:
        """What `linecache` falls back on once it has been cleared."""
        return self.code

    def exec_module(self, module: ModuleType) -> None:
        filename = f"<tgc>/{self.digest}/{module.__name__}.py"
        # Not `splitlines`, which also cuts at characters that Python's own reader keeps inside a line.
        linecache.cache[filename] = (len(self.code), None, io.StringIO(self.code).readlines(), filename)
        exec(builtins.compile(self.code, filename, "exec", dont_inherit=True), vars(module))


def build(source: Source, files: Files) -> tuple[GeneratedLoader, list[str]]:
    """A loader for the source's module, and its warnings as text. Raises `CompileError`."""
    code, diagnostics = translate(source, files)
    if code is None:
        raise CompileError(diagnostics)
    return GeneratedLoader(code), [f"\n{render(diagnostic)}" for diagnostic in diagnostics]


def _cached(key: tuple[str, str], read: Callable[[Files], Source]) -> ModuleType:
    with LOCK:
        loaded = _loaded.get(key)
        if loaded is None or not loaded.files.unchanged():
            files = Files()
            source = read(files)
            loader, messages = build(source, files)
            loaded = _loaded[key] = _Loaded(instantiate(source.name, loader), messages, files, source)
    for message in loaded.warnings:
        warnings.warn(message, stacklevel=3)
    return loaded.module


def instantiate(path: str, loader: GeneratedLoader) -> ModuleType:
    """`inspect` and `torch.compile` look in `sys.modules`, so the module goes there, under a hash of its code."""
    stem = re.sub(r"\W", "", os.path.splitext(os.path.basename(path))[0], flags=re.ASCII)
    name = f"tgc_{stem}_{loader.digest}"
    if name not in sys.modules:
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, loader))
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
