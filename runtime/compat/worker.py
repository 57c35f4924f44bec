"""The processes that compile kernels into Triton's cache. See Note [Workers] in `workers.py`."""

import ast
import fcntl
import gc
import hashlib
import linecache
import os
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, NoReturn

import triton
from triton.runtime.cache import triton_key


class Code(NamedTuple):
    """A kernel, in a form that another process can define."""

    module: str
    name: str
    file: str = ""
    text: str = ""
    """The kernel and the functions that it names, each on the lines that it has in the file. Empty for tgc's own."""
    imports: tuple[tuple[str, str], ...] = ()


_codes: dict[object, Code] = {}


def code_of(kernel: triton.JITFunction) -> Code:
    if kernel.fn not in _codes:
        _codes[kernel.fn] = _extracted(kernel)
    return _codes[kernel.fn]


def _extracted(kernel: triton.JITFunction) -> Code:
    """Only what the kernel names is taken, since the rest of a generated module would import torch."""
    if kernel.__module__.startswith("tgc."):
        return Code(kernel.__module__, kernel.__name__)
    lines: dict[int, str] = {}
    imports, pending = {}, [kernel]
    for function in pending:
        lines.update(enumerate(function.raw_src, function.starting_line_number))
        tree = ast.parse("".join(function.raw_src))
        for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}:
            value = kernel.__globals__.get(name)
            if isinstance(value, ModuleType):
                imports[name] = value.__name__
            elif isinstance(value, triton.JITFunction) and value not in pending:
                pending.append(value)
    text = "".join(lines.get(number, "\n") for number in range(1, max(lines) + 1))
    return Code(kernel.__module__, kernel.__name__, kernel.fn.__code__.co_filename, text, tuple(imports.items()))


def serve() -> None:
    """Forks a worker for each socket that arrives on standard input. When that closes, nothing is left."""
    gc.disable()
    hashing = threading.Thread(target=triton_key)
    hashing.start()
    for name in "tgc.runtime.warps", "triton.compiler.code_generator", "tgc.runtime.compat.sources":
        import_module(name)
    hashing.join()
    sys.modules["tgc.runtime.compat.sources"].hash_compiler()
    gc.freeze()
    # Triton's front end resets the filters at each node of a tree, at a cost that grows with their number.
    warnings.resetwarnings()
    requests = socket.socket(fileno=sys.stdin.fileno())
    with tempfile.TemporaryDirectory(prefix="tgc-") as tempfile.tempdir:
        try:
            while arrived := socket.recv_fds(requests, 1, 1)[1]:
                if os.fork() == 0:
                    requests.close()
                    _work(Connection(arrived[0]))
                os.close(arrived[0])
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(os.getpid(), signal.SIGTERM)  # This process leads a session of its own.
            with suppress(ChildProcessError):
                while True:
                    os.wait()


def _work(connection: Connection) -> NoReturn:
    """Answers each job with whether it compiled."""
    from tgc.runtime.compat import sources

    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while True:
            code, variant, environment = connection.recv()
            os.environ.clear()
            os.environ.update(environment, TMPDIR=tempfile.gettempdir())
            try:
                with _alone(repr((code, variant))):
                    sources.compiled(_defined(code), variant)
            except Exception:
                connection.send(False)
            else:
                connection.send(True)
            gc.collect()
    finally:
        os._exit(0)


@contextmanager
def _alone(job: str) -> Iterator[None]:
    """Ranks that start together ask for the same kernels. One worker compiles each, and the others find it cached.

    `filelock` does not suit. It polls, and where `flock` is missing it locks by a file, which outlives a killed worker.
    """
    path = Path(os.environ["TRITON_CACHE_DIR"], f"tgc-{hashlib.sha256(job.encode()).hexdigest()[:32]}.lock")
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@cache
def _defined(code: Code) -> triton.JITFunction:
    if not code.text:
        return getattr(import_module(code.module), code.name)
    linecache.cache[code.file] = (len(code.text), None, [f"{line}\n" for line in code.text.split("\n")], code.file)
    names = {"__name__": code.module} | {name: import_module(module) for name, module in code.imports}
    exec(compile(code.text, code.file, "exec", dont_inherit=True), names)
    return names[code.name]
