"""How commands speak: diagnostics for people go to stderr, and JSON to stdout."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from tgc._errors import UsageError
from tgc.dsl.checker.errors import counted
from tgc.grammar import Diagnostic
from tgc.grammar.render import render

SUCCESS, SOURCE_ERRORS, WRONG_CALL, INTERNAL_ERROR = 0, 1, 2, 101
_COLOURS = {"bold": "1", "red": "1;31", "green": "32", "yellow": "33", "dim": "2"}


def print_error(error: UsageError | OSError) -> None:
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
            print_error(error)
            status = WRONG_CALL
    return status


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def coloured(text: str, colour: str) -> str:
    """For standard output."""
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if _takes_colour(sys.stdout) else text


def table(rows: Sequence[Sequence[str]], left: Sequence[int], indent: str = "") -> str:
    """The first row is the heading. Columns align to the right, but for those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = [[c.ljust(widths[at]) if at in left else c.rjust(widths[at]) for at, c in enumerate(row)] for row in rows]
    head, *rest = (indent + "  ".join(row).rstrip() for row in cells)
    return "\n".join([coloured(head, "bold"), *rest])


def show(diagnostics: Sequence[Diagnostic]) -> None:
    colour = _takes_colour(sys.stderr)
    for diagnostic in diagnostics:
        print(render(diagnostic, colour=colour), end="\n\n", file=sys.stderr)
    severities = [diagnostic.severity for diagnostic in diagnostics]
    counts = [(severities.count(severity), severity) for severity in ("error", "warning")]
    if diagnostics:
        total = " and ".join(counted(count, word) for count, word in counts if count)
        first = min(diagnostics, key=lambda diagnostic: diagnostic.severity != "error")
        print(f"{total}; for an example, run `tgc explain {first.code}`", file=sys.stderr)


def show_json(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        fields = ("file", "line", "column", "severity", "code", "message", "help")
        print(json.dumps({field: getattr(diagnostic, field) for field in fields}))
