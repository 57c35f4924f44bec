"""The errors that generated code raises. This module imports no torch, so `tgc` can name them cheaply."""

import os
import shlex


class LaunchError(ValueError):
    """The arguments of a call do not fit the function's signature, its assertions or the device."""

    __module__ = "tgc"


def compile_command(source: str, output: str) -> str:
    """The command that writes a generated file again. The file knows only the name of its source, not the folder."""
    beside = os.path.join(os.path.dirname(output), source)
    return shlex.join(["tgc", "compile", beside if os.path.exists(beside) else source, "-o", output])
