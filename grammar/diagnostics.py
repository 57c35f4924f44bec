"""What the compiler says about a program, as plain data. `render` draws it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tgc.grammar.source import Span

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Label:
    """A remark on a stretch of source."""

    span: Span
    text: str


@dataclass(frozen=True, slots=True)
class Edit:
    """Replaces `span` with `text`. An empty span inserts, and an empty text deletes."""

    span: Span
    text: str


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One error or warning.

    `label` goes under `span`, and `labels` mark further places. `tgc fix` applies `edits` unasked and all together,
    so a diagnostic carries them only where they are certainly what the author means.
    """

    severity: Severity
    code: str
    message: str
    span: Span
    label: str = ""
    labels: tuple[Label, ...] = ()
    help: str | None = None
    edits: tuple[Edit, ...] = ()

    @property
    def file(self) -> str:
        return self.span.source.name

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)


class InternalError(Exception):
    """A bug in the compiler, never a mistake in the program."""
