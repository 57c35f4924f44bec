"""Apply the compiler's edits to .tg files.

Turns a draft pointer kernel into the strict language. Comments, layout, line endings and encoding are kept, and
whatever the edits do not mend is reported.
"""

import re
import sys
from argparse import ArgumentParser, Namespace
from difflib import unified_diff

from tgc._files import Files, read_bytes
from tgc._pipeline import check
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, WRONG_CALL, UsageError, complain, show
from tgc.cli.writing import write_atomically
from tgc.grammar import Diagnostic, InternalError, Source, has_errors, parse
from tgc.grammar.edits import apply_edits
from tgc.grammar.encoding import decode, encode

# An edit can uncover the need for another, as when it mends a syntax error.
_MAX_ROUNDS = 10


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--diff", action="store_true", help="print the changes, and write nothing")


def run(arguments: Namespace) -> int:
    status = SUCCESS
    for path in arguments.files:
        try:
            status = max(status, _fix(path, only_show=arguments.diff))
        except (UsageError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            complain(error)
            status = WRONG_CALL
    return status


def _fix(path: str, *, only_show: bool) -> int:
    text, mark = decode(read_bytes(path))
    mended, remaining = _mend(path, text)
    if only_show:
        sys.stdout.write(_diff(path, text, mended))
    elif mended != text:
        write_atomically(path, encode(mended, mark))
        print(f"fixed {path}", file=sys.stderr)
    show(remaining)
    return SOURCE_ERRORS if has_errors(remaining) else SUCCESS


def _mend(path: str, text: str) -> tuple[str, list[Diagnostic]]:
    for _ in range(_MAX_ROUNDS):
        files = Files()
        source = files.add(path, text)
        diagnostics = list(check(source, files).diagnostics)
        text = apply_edits(source, diagnostics)
        if text == source.text:
            return text, diagnostics
        if parse(Source(path, text))[1] and not parse(source)[1]:
            raise InternalError("the edits would break the file's syntax, so it is left as it was")
    raise InternalError("the edits do not settle, so the file is left as it was")


def _diff(path: str, before: str, after: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = unified_diff(old, new, path, path)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
