"""The exception for a program that does not compile."""

from collections.abc import Iterable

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
        count = "1 error" if len(errors) == 1 else f"{len(errors)} errors"
        return "\n\n".join([f"the source has {count}", *map(render, errors)])
