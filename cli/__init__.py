"""The `tgc` command.

Each command is a module with `configure(parser)` and `run(arguments) -> int`. Its docstring's first line is its entry
in `tgc --help`, and the whole is its own help, so it keeps to 80 columns. All are imported on every run, so each loads
its heavy dependencies only in `run`.
"""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence

from tgc import __version__
from tgc._errors import CompileError, UsageError
from tgc.cli import bench, check, compile, derive, explain, fix, fmt, inspect, lsp, test, tune
from tgc.cli.report import INTERNAL_ERROR, SOURCE_ERRORS, WRONG_CALL, print_error, show

_COMMANDS = {
    "compile": compile,
    "check": check,
    "fix": fix,
    "fmt": fmt,
    "explain": explain,
    "derive": derive,
    "test": test,
    "bench": bench,
    "inspect": inspect,
    "tune": tune,
    "lsp": lsp,
}
_EXIT_STATUS = "Exit status: 0 for success, 1 for errors in the source, 2 for a wrong call."


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
        # The language server closes it on the way out.
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
        return status
    except CompileError as error:
        show(error.diagnostics)
        return SOURCE_ERRORS
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as in `tgc check .. | head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UsageError, OSError) as error:
        print_error(error)
        return WRONG_CALL
    except Exception:
        traceback.print_exc()
        print(f"error: this is a bug in tgc {__version__}; please report it, with the source", file=sys.stderr)
        return INTERNAL_ERROR


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Compiles tg, a typed tile language, to Triton."
    parser = argparse.ArgumentParser(prog="tgc", description=description, epilog=_EXIT_STATUS, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tgc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        doc = module.__doc__ or ""
        summary = doc.partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=doc, epilog=_EXIT_STATUS, allow_abbrev=False)
        command.formatter_class = argparse.RawDescriptionHelpFormatter
        module.configure(command)
    # Only intermixed parsing takes positionals on both sides of an option. It refuses subcommands, and loses a `--`.
    if argv and argv[0] in _COMMANDS and "--" not in argv:
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))
    return parser.parse_args(argv)
