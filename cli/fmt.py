"""Lay .tg files out in the one style.

Only white space, trailing commas and stray semicolons change. Comments, line
endings and encoding are kept, and a file with a syntax error is left as it is.

examples:
  tgc fmt matmul.tg
  tgc fmt --check kernels/
  tgc fmt - < matmul.tg
"""

import os
from argparse import ArgumentParser, Namespace
from functools import partial

from tgc._errors import UsageError
from tgc._pipeline import reformat
from tgc.cli.files import Editable
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, WRONG_CALL, for_each_file, print_error, show
from tgc.grammar import Source


def configure(parser: ArgumentParser) -> None:
    paths = "a file, a folder to search for .tg files, or - to format standard input"
    parser.add_argument("paths", nargs="+", metavar="PATH", help=paths)
    parser.add_argument("--check", action="store_true", help="write nothing; print any changes, and exit with 1")


def run(arguments: Namespace) -> int:
    return for_each_file(arguments.paths, partial(_format_path, only_check=arguments.check))


def _format_path(path: str, *, only_check: bool) -> int:
    if path == "-" or not os.path.isdir(path):
        return _format_file(path, only_check=only_check)
    files, unreadable = list[str](), list[OSError]()
    for parent, folders, names in os.walk(path, onerror=unreadable.append):
        # Hidden folders and virtual environments hold other people's files.
        own = (name for name in folders if not os.path.exists(os.path.join(parent, name, "pyvenv.cfg")))
        folders[:] = sorted(name for name in own if not name.startswith("."))
        files += (os.path.join(parent, name) for name in sorted(names) if name.endswith(".tg") and name[0] != ".")
    if not files and not unreadable:
        raise UsageError(f"`{path}` holds no .tg file")
    for error in unreadable:
        print_error(error)
    status = for_each_file(files, partial(_format_file, only_check=only_check))
    return WRONG_CALL if unreadable else status


def _format_file(path: str, *, only_check: bool) -> int:
    file = Editable(path)
    formatted, errors = reformat(Source(file.name, file.text))
    if formatted is None:
        show(errors)
        return SOURCE_ERRORS
    if only_check:
        file.show_diff(formatted)
        return SUCCESS if formatted == file.text else SOURCE_ERRORS
    file.save(formatted, "formatted")
    return SUCCESS
