"""Apply the compiler's edits to .tg files.

Turns a draft pointer kernel into the strict language. Comments, layout, line
endings and encoding are kept, and whatever the edits do not fix is reported.

examples:
  tgc fix draft.tg --diff
  tgc fix draft.tg
"""

from argparse import ArgumentParser, Namespace

from tgc._files import Files
from tgc._pipeline import check
from tgc.cli.files import Editable
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, for_each_file, show
from tgc.grammar import Diagnostic, InternalError, Source, has_errors, parse
from tgc.grammar.edits import apply_edits

# An edit can uncover the need for another, as when it fixes a syntax error.
_MAX_ROUNDS = 10


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .tg file to edit in place, or - for standard input")
    parser.add_argument("--diff", action="store_true", help="print the changes, and write nothing")


def run(arguments: Namespace) -> int:
    return for_each_file(arguments.files, lambda path: _fix(path, only_show=arguments.diff))


def _fix(path: str, *, only_show: bool) -> int:
    file = Editable(path)
    fixed, remaining = _edited(file.name, file.text)
    if only_show:
        file.show_diff(fixed)
    else:
        file.save(fixed, "fixed")
    show(remaining)
    return SOURCE_ERRORS if has_errors(remaining) else SUCCESS


def _edited(path: str, text: str) -> tuple[str, list[Diagnostic]]:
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
