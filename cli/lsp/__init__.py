"""Run the language server, for an editor.

Speaks the Language Server Protocol on standard input and output: diagnostics,
hover, inlay hints, go to definition, completion, quick fixes and formatting.
Needs the `lsp` extra of tgc-lang.
"""

import gc
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from tgc._errors import UsageError
from tgc.cli.report import SUCCESS

_NOT_SHUT_DOWN = 1
"""The status that the protocol asks for."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="changes nothing; some editors always pass it")


def run(arguments: Namespace) -> int:
    if find_spec("pygls") is None:
        raise UsageError("the language server needs pygls, which the `lsp` extra installs: pip install 'pygls>=2,<4'")
    from tgc.cli.lsp.server import server

    # A sweep over all that the imports made would take longer than a check.
    gc.freeze()
    server.start_io()
    return SUCCESS if server.was_shut_down else _NOT_SHUT_DOWN
