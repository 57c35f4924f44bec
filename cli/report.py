"""How commands speak: diagnostics for people go to stderr, and JSON to stdout."""

import json
import os
import sys
from collections.abc import Sequence

from tgc.grammar import Diagnostic
from tgc.grammar.render import render

SUCCESS, SOURCE_ERRORS, WRONG_CALL, INTERNAL_ERROR = 0, 1, 2, 101


class UsageError(Exception):
    """The command cannot do what it was asked. The message says why."""


def complain(error: UsageError | OSError) -> None:
    if isinstance(error, OSError) and error.filename:
        print(f"error: cannot read `{error.filename}`: {error.strerror}", file=sys.stderr)
    else:
        print(f"error: {error}", file=sys.stderr)


def show(diagnostics: Sequence[Diagnostic]) -> None:
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for diagnostic in diagnostics:
        print(render(diagnostic, colour=colour), end="\n\n", file=sys.stderr)
    severities = [diagnostic.severity for diagnostic in diagnostics]
    counts = [(severities.count(severity), severity) for severity in ("error", "warning")]
    if diagnostics:
        print(" and ".join(f"{count} {word}{'s' * (count > 1)}" for count, word in counts if count), file=sys.stderr)


def show_json(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        fields = ("file", "line", "column", "severity", "code", "message", "help")
        print(json.dumps({field: getattr(diagnostic, field) for field in fields}))
