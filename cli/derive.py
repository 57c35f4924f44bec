"""Print a function's derived gradient, as a .tg file that stands alone.

The function stands under #[backward(..)], beside its backward function and the
items that they use. Read it, or keep it and make it your own. The function
needs no #[derive(Backward)], but the `wrt` of one is followed.

examples:
  tgc derive layers.tg gated
  tgc derive layers.tg gated > gated.tg
"""

import sys
from argparse import ArgumentParser, Namespace

from tgc._errors import CompileError, UsageError
from tgc._files import Files
from tgc._pipeline import check, derived_text
from tgc.cli.files import read_input
from tgc.cli.report import SUCCESS
from tgc.dsl.checker.errors import listing


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .tg file, or - for standard input")
    parser.add_argument("function", metavar="FUNCTION", help="a host function of that file")


def run(arguments: Namespace) -> int:
    files = Files()
    checked = check(files.read(*read_input(arguments.file)), files, derives=False)
    if checked.program is None:
        raise CompileError(checked.diagnostics)
    if arguments.function not in (names := checked.derivable()):
        message = f"`{arguments.file}` has no host function `{arguments.function}` that reads a floating tensor"
        raise UsageError(message + (f"; it has {listing(names)}" if names else ""))
    text, errors = derived_text(checked, arguments.function)
    if text is None:
        raise CompileError(errors)
    sys.stdout.write(text)
    return SUCCESS
