"""Report the errors and warnings of .tg files.

Needs no GPU, runs nothing, and prints nothing if all is well.

examples:
  tgc check matmul.tg
  tgc check kernels/*.tg --deny-warnings --format json
"""

from argparse import ArgumentParser, Namespace

from tgc._files import Files
from tgc._pipeline import check
from tgc.cli.files import read_input
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, for_each_file, show, show_json
from tgc.grammar import Diagnostic, has_errors


def configure(parser: ArgumentParser) -> None:
    files = "a .tg file, or - for standard input; the files that it uses are checked with it"
    parser.add_argument("files", nargs="+", metavar="FILE", help=files)
    parser.add_argument("--format", choices=("text", "json"), default="text", help="json prints one object a line")
    parser.add_argument("--deny-warnings", action="store_true", help="exit with 1 if there is a warning")


def run(arguments: Namespace) -> int:
    files, found = Files(), list[Diagnostic]()

    def check_file(path: str) -> int:
        found.extend(check(files.read(*read_input(path)), files).diagnostics)
        return SOURCE_ERRORS if has_errors(found) or (found and arguments.deny_warnings) else SUCCESS

    status = for_each_file(arguments.files, check_file)
    # A file that several others use is checked with each of them.
    diagnostics = list({(each.span, each.code, each.message): each for each in found}.values())
    (show_json if arguments.format == "json" else show)(diagnostics)
    return status
