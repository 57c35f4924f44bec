"""Write the Python module for a .tg file.

The write is atomic, and never replaces a file that tgc did not generate.

examples:
  tgc compile matmul.tg
  tgc compile matmul.tg -o kernels/products.py
  tgc compile matmul.tg --standalone
"""

import keyword
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import cache_from_source

from tgc._files import Files
from tgc._pipeline import is_generated, translate
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, UsageError, show
from tgc.cli.writing import write_atomically

_DEPENDENCIES = frozenset({"numpy", "tgc", "torch", "triton"})


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the .tg file")
    output = "the file to write, or - for standard output (default: NAME.py beside NAME.tg)"
    parser.add_argument("-o", "--output", metavar="OUTPUT", help=output)
    parser.add_argument("--standalone", action="store_true", help="include the runtime, so that the file needs no tgc")


def run(arguments: Namespace) -> int:
    files = Files()
    code, diagnostics = translate(files.read(arguments.file), files)
    show(diagnostics)
    if code is None:
        return SOURCE_ERRORS
    if arguments.standalone:
        from tgc._tools.standalone import standalone

        code = standalone(code)
    if arguments.output == "-":
        # Python reads its source as UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(code.encode())
    else:
        _write(arguments.output or os.path.splitext(arguments.file)[0] + ".py", code)
    return SUCCESS


def _write(output: str, code: str) -> None:
    if os.path.isdir(output) or output.endswith(os.sep):
        raise UsageError(f"`{output}` is a folder; `-o` takes the name of a file")
    if os.path.exists(output) and not (os.path.isfile(output) and is_generated(output)):
        raise UsageError(f"`{output}` exists, and tgc did not generate it; move it, or name another file with `-o`")
    write_atomically(output, code.encode())
    # Python trusts its bytecode while the size and the second of the last change match, as after a quick edit.
    with suppress(OSError):
        os.unlink(cache_from_source(output))
    print(f"wrote {output}", file=sys.stderr)
    _note_awkward_name(output)


def _note_awkward_name(output: str) -> None:
    name, extension = os.path.splitext(os.path.basename(output))
    if extension != ".py":
        return
    if name in _DEPENDENCIES or name in sys.stdlib_module_names:
        print(f"note: it clashes with Python's module `{name}`; `-o` names another file", file=sys.stderr)
    elif not name.isidentifier() or keyword.iskeyword(name):
        print(f"note: `import` cannot spell `{name}`; `-o` names another file", file=sys.stderr)
