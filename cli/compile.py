"""Write the Python module for a .tg file.

The module holds its source too, which another version of tgc compiles on
import. It never replaces text that tgc did not generate.

examples:
  tgc compile matmul.tg
  tgc compile matmul.tg -o kernels/products.py
  tgc compile matmul.tg --check
  tgc compile matmul.tg --standalone
"""

import keyword
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from tgc._errors import UsageError
from tgc._files import Files
from tgc._pipeline import check, generate, is_generated
from tgc.cli.files import read_input, write_file
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, show

_DEPENDENCIES = frozenset({"numpy", "tgc", "torch", "triton"})


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the .tg file, or - to compile standard input to standard output")
    output = "the file to write, or - for standard output (default: NAME.py beside NAME.tg)"
    parser.add_argument("-o", "--output", metavar="OUTPUT", help=output)
    parser.add_argument("--standalone", action="store_true", help="include the runtime, so that the file needs no tgc")
    parser.add_argument("--check", action="store_true", help="write nothing; exit with 1 if the output is out of date")


def run(arguments: Namespace) -> int:
    output = arguments.output or ("-" if arguments.file == "-" else os.path.splitext(arguments.file)[0] + ".py")
    if arguments.check and output == "-":
        raise UsageError("`--check` compares with a file, so `-o` must name one")
    if os.path.isdir(output) or output.endswith(os.sep):
        raise UsageError(f"`{output}` is a folder; `-o` takes the name of a file")
    code = _module(arguments.file, standalone=arguments.standalone)
    if code is None:
        return SOURCE_ERRORS
    if arguments.check:
        return _compare(output, code)
    if output == "-":
        sys.stdout.buffer.write(code)
    elif Path(output).is_char_device() or Path(output).is_fifo():
        Path(output).write_bytes(code)
    else:
        _write(output, code)
    return SUCCESS


def _module(path: str, *, standalone: bool) -> bytes | None:
    """In UTF-8, as Python reads its source. None after errors."""
    from tgc._format2 import stamp
    from tgc.cli.standalone import with_runtime
    from tgc.codegen import Carried

    files = Files()
    source = files.read(*read_input(path))
    checked = check(source, files)
    show(checked.diagnostics)
    if checked.program is None:
        return None
    if standalone:
        return with_runtime(generate(checked.program)).encode()
    return generate(checked.program, Carried(stamp(), files.pack(source))).encode()


def _compare(output: str, code: bytes) -> int:
    """A checkout may have changed the file's line ends."""
    if os.path.isfile(output) and Path(output).read_bytes().splitlines() == code.splitlines():
        return SUCCESS
    state = "out of date" if os.path.exists(output) else "missing"
    print(f"error: `{output}` is {state}; run this command without `--check`", file=sys.stderr)
    return SOURCE_ERRORS


def _write(output: str, code: bytes) -> None:
    if os.path.isfile(output) and os.path.getsize(output) and not is_generated(output):
        raise UsageError(f"`{output}` exists, and tgc did not generate it; move it, or name another file with `-o`")
    write_file(output, code)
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
