"""tgc compiles tg, a typed tile language, to Triton.

    kernels = tgc.load("matmul.tg")
    c = kernels.matmul(a, b)

Each name here loads its code on first use, so a check never loads torch, and a generated file never loads the compiler.
"""

from importlib import import_module
from time import time_ns
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["CompileError", "LaunchError", "check_indices", "compile", "install", "load", "patch", "pin", "tune"]

IMPORTED_AT = time_ns()
_HOMES = {
    "CompileError": "tgc._errors",
    "LaunchError": "tgc.runtime.errors",
    "check_indices": "tgc.runtime.strays",
    "compile": "tgc._loader",
    "install": "tgc._hook",
    "load": "tgc._loader",
    "load_ipython_extension": "tgc._magic",
    "patch": "tgc.patching",
    "pin": "tgc.runtime.tuning.deployment",
    "tune": "tgc.runtime.tuning.deployment",
}
_SUBPACKAGES = ("ops", "testing")

if TYPE_CHECKING:
    from tgc._errors import CompileError
    from tgc._hook import install
    from tgc._loader import compile, load
    from tgc.patching import patch
    from tgc.runtime.errors import LaunchError
    from tgc.runtime.strays import check_indices
    from tgc.runtime.tuning.deployment import pin, tune
else:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"tgc.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tgc' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "__version__"])
