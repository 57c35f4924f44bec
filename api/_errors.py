"""The exceptions for a program that does not compile, and for a request that cannot be met."""

from collections.abc import Iterable

from tgc.dsl.checker.errors import counted
from tgc.grammar import Diagnostic
from tgc.grammar.render import render


class CompileError(Exception):
    """The source has errors.

    `diagnostics` lists them, with any warnings. Each has a `severity`, `code`, `message`, `file`, `line` and `column`.
    """

    __module__ = "tgc"

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        errors = [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]
        return "\n\n".join([f"the source has {counted(len(errors), 'error')}", *map(render, errors)])


class UsageError(ValueError):
    """A command or `tgc.testing` cannot do what it was asked. The message says what to change."""
