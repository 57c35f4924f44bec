"""How commands speak: diagnostics for people go to stderr, and JSON to stdout."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from difflib import unified_diff
from typing import TextIO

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


def for_each_file(paths: Iterable[str], action: Callable[[str], int]) -> int:
    """The worst exit status of the actions. A file that cannot be read or written does not stop the others."""
    status = SUCCESS
    for path in paths:
        try:
            status = max(status, action(path))
        except BrokenPipeError:
            raise
        except (UsageError, OSError) as error:
            complain(error)
            status = WRONG_CALL
    return status


def takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show(diagnostics: Sequence[Diagnostic]) -> None:
    colour = takes_colour(sys.stderr)
    for diagnostic in diagnostics:
        print(render(diagnostic, colour=colour), end="\n\n", file=sys.stderr)
    severities = [diagnostic.severity for diagnostic in diagnostics]
    counts = [(severities.count(severity), severity) for severity in ("error", "warning")]
    if diagnostics:
        total = " and ".join(f"{count} {word}{'s' * (count > 1)}" for count, word in counts if count)
        first = min(diagnostics, key=lambda diagnostic: diagnostic.severity != "error")
        print(f"{total}; for an example, run `tgc explain {first.code}`", file=sys.stderr)


def show_diff(path: str, before: str, after: str) -> None:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    for line in unified_diff(old, new, path, path):
        sys.stdout.write(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")


def show_json(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        fields = ("file", "line", "column", "severity", "code", "message", "help")
        print(json.dumps({field: getattr(diagnostic, field) for field in fields}))
