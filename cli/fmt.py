"""Lay .tg files out in the one style.

Only white space, trailing commas and stray semicolons change. Comments, line
endings and encoding are kept, and a file with a syntax error is left as it is.

examples:
  tgc fmt matmul.tg
  tgc fmt --check kernels/
  tgc fmt - < matmul.tg
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tgc._files import read_bytes
from tgc._pipeline import reformat
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, UsageError, for_each_file, show, show_diff
from tgc.cli.writing import write_atomically
from tgc.grammar import Source
from tgc.grammar.encoding import MAX_BYTES, decode, encode


def configure(parser: ArgumentParser) -> None:
    paths = "a file, a folder to search for .tg files, or - to format standard input"
    parser.add_argument("paths", nargs="+", metavar="PATH", help=paths)
    parser.add_argument("--check", action="store_true", help="write nothing; print any changes, and exit with 1")


def run(arguments: Namespace) -> int:
    def format_all(path: str) -> int:
        files = list(_sources_in(path)) if path != "-" and os.path.isdir(path) else [path]
        if not files:
            raise UsageError(f"`{path}` holds no .tg file")
        return for_each_file(files, lambda file: _format(file, only_check=arguments.check))

    return for_each_file(arguments.paths, format_all)


def _sources_in(folder: str) -> Iterator[str]:
    """Hidden folders and virtual environments hold other people's files."""
    for parent, folders, names in os.walk(folder):
        own = (name for name in folders if not os.path.exists(os.path.join(parent, name, "pyvenv.cfg")))
        folders[:] = sorted(name for name in own if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(names) if name.endswith(".tg") and name[0] != ".")


def _format(path: str, *, only_check: bool) -> int:
    piped = path == "-"
    text, mark = decode(sys.stdin.buffer.read(MAX_BYTES) if piped else read_bytes(path))
    source = Source("<stdin>" if piped else path, text)
    formatted, errors = reformat(source)
    if formatted is None:
        show(errors)
        return SOURCE_ERRORS
    if only_check:
        show_diff(source.name, text, formatted)
        return SUCCESS if formatted == text else SOURCE_ERRORS
    if piped:
        sys.stdout.buffer.write(encode(formatted, mark))
    elif formatted != text:
        write_atomically(path, encode(formatted, mark))
        print(f"formatted {path}", file=sys.stderr)
    return SUCCESS
