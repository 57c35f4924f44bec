"""What generated files import, as `rt`."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from tgc.runtime.calls.arguments import DEFAULT, GridParam, ScalarParam, TensorParam
from tgc.runtime.calls.autocast import Autocast
from tgc.runtime.calls.function import Function
from tgc.runtime.calls.gradients import Backward
from tgc.runtime.calls.host import (
    capability,
    carried,
    counting,
    failure,
    is_deterministic,
    needs_grad,
    num_sms,
    shape_at,
    stride_at,
    turns,
    with_grad,
)
from tgc.runtime.calls.operators import Operator, Perhaps
from tgc.runtime.calls.schema import Schema
from tgc.runtime.calls.splits import Split, Splits
from tgc.runtime.calls.tensors import (
    converted,
    copied,
    empty,
    empty_like,
    expand,
    filled,
    permute,
    reshape,
    reshape_in_place,
    shaped,
)
from tgc.runtime.dtypes import FP8, NAMES, acc_type, promote
from tgc.runtime.errors import compile_command
from tgc.runtime.launch.site import Deferred
from tgc.runtime.pointers.grids import Grid, Launchable
from tgc.runtime.pointers.site import PointerKernel
from tgc.runtime.pointers.table import Setup
from tgc.runtime.schedules.loop import Loop
from tgc.runtime.schedules.table import (
    Access,
    Axis,
    Check,
    Descriptor,
    Dot,
    Join,
    Kernel,
    Ring,
    Roles,
    Run,
    Sort,
    Strategy,
    Tensor,
    Workspace,
)
from tgc.runtime.tuning.choice import Choice

__all__ = [
    "ANY",
    "DEFAULT",
    "FLOAT",
    "FP8",
    "INF",
    "INT",
    "NAN",
    "Access",
    "Autocast",
    "Axis",
    "Backward",
    "Check",
    "Choice",
    "Deferred",
    "Descriptor",
    "Dot",
    "Function",
    "Grid",
    "GridParam",
    "Join",
    "Kernel",
    "Launchable",
    "Loop",
    "Operator",
    "Perhaps",
    "PointerKernel",
    "Ring",
    "Roles",
    "Run",
    "ScalarParam",
    "Schema",
    "Setup",
    "Sort",
    "Split",
    "Splits",
    "Strategy",
    "Tensor",
    "TensorParam",
    "Workspace",
    "acc_type",
    "capability",
    "carried",
    "converted",
    "copied",
    "counting",
    "empty",
    "empty_like",
    "expand",
    "failure",
    "filled",
    "is_deterministic",
    "needs_grad",
    "num_sms",
    "permute",
    "product",
    "promote",
    "publish",
    "refusing",
    "require_format",
    "reshape",
    "reshape_in_place",
    "shape_at",
    "shaped",
    "stride_at",
    "turns",
    "with_grad",
]  # fmt: skip

INF, NAN = math.inf, math.nan
ANY = frozenset(NAMES)
FLOAT = frozenset({torch.float16, torch.bfloat16, torch.float32})
INT = frozenset(dtype for dtype in ANY if not dtype.is_floating_point and dtype is not torch.bool)
product = math.prod


def require_format(version: int) -> NoReturn:
    """Only a file of format 1 calls this. It holds no source, and its kernels may give wrong results."""
    caller = inspect.stack(0)[1]
    header = caller.frame.f_globals.get("__doc__") or "FILE.tg"
    source = header.removeprefix("The functions of ").removesuffix(", compiled to Triton.")
    raise ImportError(
        f"`{caller.filename}` has format {version}, which this tgc does not run. "
        f"Compile its source again: {compile_command(source, caller.filename)}"
    )


def refusing(module: str, skeletons: Sequence[str]) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module whose source has these functions that take closures."""

    def missing(name: str) -> NoReturn:
        if name in skeletons:
            raise AttributeError(f"`{name}` takes a closure, which Python cannot give: call it from a tg function")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return missing


def publish(function: Callable[..., Any], name: str) -> None:
    """Exports a function under a name that no `def` can have, such as `lambda`."""
    function.__name__ = function.__qualname__ = name
    inspect.unwrap(function).__globals__[name] = function
