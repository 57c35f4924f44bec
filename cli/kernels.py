"""What the commands that work on a file's functions have in common. Importing this loads no torch."""

import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from tgc.sampling.limits import within_limits


def add_subject(parser: ArgumentParser, function: str, dims: str) -> None:
    parser.add_argument("file", metavar="FILE", help="the .tg file, or `ops` for the library")
    parser.add_argument("function", metavar="FUNCTION", nargs="?", help=function)
    values = "a value, a list, or LOW..HIGH for both ends and the powers of two between"
    parser.add_argument("--dims", action="append", default=[], metavar="NAME=VALUES,...", help=f"{dims}: {values}")


@contextmanager
def plain_messages() -> Iterator[None]:
    """Prints warnings with no Python location, and makes a `UsageError` of sizes that are too large."""
    with within_limits(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(str(message).strip(), file=sys.stderr)
        yield
