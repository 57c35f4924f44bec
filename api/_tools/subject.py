"""An exported function, seen from both sides: as Python calls it, and as the checker typed it."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from tgc import _loader, _pipeline
from tgc._files import Files
from tgc.codegen.host.schema import reached
from tgc.codegen.interface import unwrapped
from tgc.codegen.text import place
from tgc.dsl import ir
from tgc.dsl.types import Borrow, Option, Tensor
from tgc.grammar import Source


class Unfit(ValueError):
    """A tool cannot work with this function, or with what it was told about it. The message says what to do."""


@dataclass(frozen=True)
class Subject:
    python: Callable[..., Any]
    function: ir.Function
    program: ir.Program
    source: Source

    @property
    def name(self) -> str:
        return self.function.symbol.name

    @cached_property
    def names(self) -> list[str]:
        """Those of its generics and parameters."""
        return [item.symbol.name for items in (self.function.generics, self.function.params) for item in items]

    @cached_property
    def given(self) -> list[ir.Generic]:
        """The generics that a caller may pass by name."""
        optional = {param.symbol for param in self.function.params if isinstance(param.type, Option)}
        certain = {found.generic for found in self.function.inferences if found.param not in optional}
        return [generic for generic in self.function.generics if generic.symbol not in certain]

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Python's name for each parameter, and then for each generic in `given`."""
        names = [item.symbol.name for items in (self.function.params, self.given) for item in items]
        return dict(zip(names, inspect.signature(self.python).parameters, strict=True))

    @cached_property
    def written(self) -> list[str]:
        types = {param.symbol.name: unwrapped(param.type) for param in self.function.params}
        return [name for name, of in types.items() if isinstance(of, Tensor) and of.borrow is Borrow.MUTABLE]

    @cached_property
    def reached(self) -> list[ir.Function]:
        """The function and all that it calls."""
        return reached([self.function], self.program)

    @property
    def promises(self) -> list[str]:
        """The places of the loops that are marked `#[any_tile_size]`."""
        loops = (node for node in ir.walk(self.reached) if isinstance(node, ir.For | ir.ParFor))
        return list(dict.fromkeys(place(loop.span) for loop in loops if loop.any_tile_size))

    @property
    def takes_grid(self) -> bool:
        return self.function.launch is not None and self.function.launch.grid is None

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """A kernel with no `#[grid]` takes its grid as its first parameter."""
        function = inspect.unwrap(self.python) if self.takes_grid else self.python
        return function(**{self.spellings.get(name, name): value for name, value in arguments.items()})


def subject_of(python: Callable[..., Any]) -> Subject:
    # Not `__module__`, which for a function of the library is `tgc.ops`.
    module = sys.modules.get(getattr(inspect.unwrap(python), "__globals__", {}).get("__name__", ""))
    origin = module and _loader.origin(module)
    if module and not origin and (path := getattr(module.__spec__, "origin", None) or "").endswith(".tg"):
        files = Files()
        origin = files.read(path), files
    program = _pipeline.check(*origin).program if origin else None
    for function in program.functions.values() if program else ():
        if origin and program and function.exported and getattr(module, function.symbol.name, None) is python:
            return Subject(python, function, program, origin[0])
    raise Unfit(
        f"{getattr(python, '__name__', python)!r} has no tg source here: "
        "pass a function from tgc.load, tgc.compile, tgc.install or tgc.ops"
    )


def subjects_in(file: str, name: str | None) -> list[Subject]:
    """One function of a file, or all that it exports. The file `ops` is the library. Raises as `tgc.load` does."""
    module = import_module("tgc.ops") if file == "ops" and not os.path.isfile(file) else _loader.load(file)
    if name is not None and module.__name__ == "tgc.ops" and hasattr(module, name) and not name.startswith("_"):
        return [subject_of(getattr(module, name))]
    names = list(module.__all__)
    if not names:
        raise Unfit(f"`{file}` exports no function to Python: mark one that runs on the host `pub`")
    if name is not None and name not in names:
        raise Unfit(f"`{file}` exports no function `{name}`; it has {listed(names)}")
    return [subject_of(getattr(module, each)) for each in ([name] if name else names)]


def listed(names: list[str]) -> str:
    *most, last = (f"`{name}`" for name in names)
    return f"{', '.join(most)} and {last}" if most else last
