"""Compiles a launch, or says in one line why Triton will not. Not for use beside other threads that print."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import IO

from triton import CompilationError, OutOfResources

from tgc.runtime.compat.backend import compile_launch
from tgc.runtime.compat.compiler import CompiledKernel
from tgc.runtime.devices import Device
from tgc.runtime.launch.recipe import Launch

_STDERR = 2


@dataclass(frozen=True, slots=True)
class CompileFailure:
    reason: str
    """Words that follow the kernel's name."""
    is_error: bool


def try_compile(launch: Launch, device: Device) -> CompiledKernel | CompileFailure:
    # On a failure Triton prints all the PTX, or its passes write all the IR to standard error, from C++.
    with tempfile.TemporaryFile("w+", errors="replace") as log, redirect_stdout(io.StringIO()) as printed:
        try:
            with _errors_into(log):
                kernel = compile_launch(launch, device)
        except OutOfResources as error:
            return CompileFailure(f"needs more {error.name} than there is, so the tuner would skip it", is_error=False)
        except Exception as error:  # Each of Triton's stages has errors of its own.
            return CompileFailure(f"does not compile: {_cause(error, log.read())}", is_error=True)
        # These are warnings, or dumps that one of Triton's environment variables asked for.
        sys.stderr.write(printed.getvalue() + log.read())
        return kernel


@contextmanager
def _errors_into(log: IO[str]) -> Iterator[None]:
    original = os.dup(_STDERR)
    try:
        os.dup2(log.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)
        log.seek(0)


def _cause(error: BaseException, log: str) -> str:
    """Triton wraps an error in an excerpt of each calling function, and ptxas's in a command to repeat it."""
    while isinstance(error, CompilationError) and error.__cause__:
        error = error.__cause__
    text = (error.error_message if isinstance(error, CompilationError) else str(error)) or type(error).__name__
    if found := re.search(r"^ptxas\b.*?\b(?:error|fatal) *: (.*)", text, re.MULTILINE):
        return f"ptxas: {found[1]}"
    if found := re.search(r"\berror: (.*)", log):
        return f"Triton: {found[1]}"
    return " ".join(text.partition("Repro command:")[0].split())
