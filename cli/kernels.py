"""What the commands that work on a file's functions have in common. Importing this loads no torch."""

import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Sequence

import tgc
from tgc.cli.report import SOURCE_ERRORS, UsageError, show, takes_colour

_COLOURS = {"bold": "1", "red": "1;31", "green": "32", "yellow": "33", "dim": "2"}


def add_subject(parser: ArgumentParser, function: str, dims: str) -> None:
    parser.add_argument("file", metavar="FILE", help="the .tg file, or `ops` for the library")
    parser.add_argument("function", metavar="FUNCTION", nargs="?", help=function)
    values = "a value, a list, or LOW..HIGH for both ends and the powers of two between"
    parser.add_argument("--dims", action="append", default=[], metavar="NAME=VALUES,...", help=f"{dims}: {values}")


def reporting(action: Callable[[], int]) -> int:
    """Runs a command, and words what the user can mend as the other commands do."""
    from tgc._tools.limits import within_limits
    from tgc._tools.subject import Unfit

    try:
        with within_limits(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(str(message).strip(), file=sys.stderr)
            return action()
    except tgc.CompileError as error:
        show(error.diagnostics)
        return SOURCE_ERRORS
    except Unfit as error:
        raise UsageError(str(error)) from None


def painted(text: str, colour: str) -> str:
    """For standard output."""
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if takes_colour(sys.stdout) else text


def table(rows: Sequence[Sequence[str]], left: Sequence[int], indent: str = "") -> str:
    """The first row is the heading. Columns align to the right, but for those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = [[c.ljust(widths[at]) if at in left else c.rjust(widths[at]) for at, c in enumerate(row)] for row in rows]
    head, *rest = (indent + "  ".join(row).rstrip() for row in cells)
    return "\n".join([painted(head, "bold"), *rest])
