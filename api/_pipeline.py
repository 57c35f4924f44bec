"""Runs the compiler's stages on a source. Code generation is not even loaded until it is needed."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tgc._files import Files
from tgc._modules import LOCK
from tgc.dsl import Checked
from tgc.dsl import check as check_source
from tgc.dsl.ir import Program
from tgc.grammar import Diagnostic, Source

if TYPE_CHECKING:
    from tgc.codegen import Carried

# The passes recurse, through many frames for each level of a tree whose depth the parser and checker bound.
_FRAMES = 20_000


def check(source: Source, files: Files, derives: bool = True) -> Checked:
    with _deep_stack():
        return check_source(source, files.find, derives)


def translate(source: Source, files: Files) -> tuple[str | None, list[Diagnostic]]:
    """The generated Python module, or None after errors, and the diagnostics."""
    checked = check(source, files)
    if checked.program is None:
        return None, list(checked.diagnostics)
    return generate(checked.program), list(checked.diagnostics)


def generate(program: Program, carried: "Carried | None" = None) -> str:
    from tgc import codegen

    with _deep_stack():
        return codegen.generate(program, carried)


def generate_in_parts(program: Program) -> tuple[str, list[Callable[[], str]]]:
    from tgc import codegen

    with _deep_stack():
        hosts, sites = codegen.generate_in_parts(program)
    return hosts, [_deep_stack()(site) for site in sites]


def derived_text(checked: Checked, name: str) -> tuple[str | None, list[Diagnostic]]:
    """The formatted file that `tgc derive` prints, or None and the reason."""
    with _deep_stack():
        text, errors = checked.derived_text(name)
    return (None, errors) if text is None else reformat(Source(f"the gradient of `{name}`", text))


def reformat(source: Source) -> tuple[str | None, list[Diagnostic]]:
    """The formatted text, or None and the syntax errors."""
    from tgc.grammar.format import format_source

    with _deep_stack():
        return format_source(source)


def is_generated(path: str) -> bool:
    """Whether tgc wrote this file."""
    from tgc.codegen import MARKER

    with open(path, "rb") as file:
        return file.read(len(MARKER)) == MARKER.encode()


@contextmanager
def _deep_stack() -> Iterator[None]:
    """Gives the passes a deep stack, and pauses the cycle collector, whose sweeps make large files cost more a line."""
    with LOCK:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(max(limit, _FRAMES))
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()
