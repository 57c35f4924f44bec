"""Turns tg source into a Python module, in memory: nothing is written, so any readable folder will do."""

import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from tgc._errors import CompileError
from tgc._files import Files
from tgc._modules import LOCK, GeneratedLoader, instantiate, prepare_gpu
from tgc._pipeline import translate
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


def build(source: Source, files: Files) -> tuple[GeneratedLoader, list[str]]:
    """A loader for the source's module, and its warnings as text. Raises `CompileError`."""
    code, diagnostics = translate(source, files)
    if code is None:
        raise CompileError(diagnostics)
    return GeneratedLoader(code), [f"\n{render(diagnostic)}" for diagnostic in diagnostics]


def _cached(key: tuple[str, str], read: Callable[[Files], Source]) -> ModuleType:
    prepare_gpu(to_tune=False)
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
