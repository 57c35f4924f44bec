"""An exported function, seen from both sides: as Python calls it, and as the checker typed it."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tgc import _loader, _modules, _pipeline, ops
from tgc._errors import UsageError
from tgc._files import Files, library_folder
from tgc.codegen.plan.interface import unwrapped
from tgc.codegen.text import place
from tgc.dsl import ir
from tgc.dsl.checker.errors import listing
from tgc.dsl.checker.functions import python_can_give
from tgc.dsl.core.elements import FLOATING, INTEGRAL, possible
from tgc.dsl.core.types import Borrow, Option, Tensor
from tgc.dsl.ir.analysis import reached
from tgc.grammar import Source
from tgc.runtime.dtypes import NAMES


@dataclass(frozen=True)
class Subject:
    python: Callable[..., Any]
    function: ir.Function
    program: ir.Program
    source: Source
    trains: bool = False
    """Whether `needs_grad` is to hold of each argument, as in a backward pass that wants all gradients."""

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
    def wrt(self) -> list[str]:
        """The parameters that it has a gradient for."""
        gradient = self.function.backward or self.function.derive
        return [symbol.name for symbol in gradient.wrt] if gradient else []

    @cached_property
    def reached(self) -> list[ir.Function]:
        """The function and all that it calls."""
        return reached([self.function], self.program)

    @cached_property
    def cast_types(self) -> list[torch.dtype]:
        """The float types that its casts name."""
        named = {str(cast.elem) for cast in ir.find(self.reached, ir.Cast) if cast.elem in FLOATING}
        return [dtype for dtype, name in NAMES.items() if name in named]

    @cached_property
    def has_stairs(self) -> bool:
        """Whether it rounds a float to a whole number."""
        casts = (cast for cast in ir.find(self.reached, ir.Cast) if possible(cast.operand.elem) & FLOATING)
        rounds = (each.name in ("floor", "ceil", "round") for each in ir.find(self.reached, ir.Apply))
        return any(rounds) or any(possible(cast.elem) <= INTEGRAL for cast in casts)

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
        named = {self.spellings.get(name, name): value for name, value in arguments.items()}
        if not self.trains:
            return function(**named)
        floats = {n: v for n, v in named.items() if isinstance(v, torch.Tensor) and v.is_floating_point()}
        with torch.no_grad():
            return function(**named | {name: tensor.detach().requires_grad_() for name, tensor in floats.items()})


def subject_of(python: Callable[..., Any]) -> Subject:
    # Not `__module__`, which for a function of the library is `tgc.ops`.
    module = sys.modules.get(getattr(inspect.unwrap(python), "__globals__", {}).get("__name__", ""))
    source, program = _checked(module) if module else (None, None)
    for function in program.functions.values() if program else ():
        if source and program and function.exported and getattr(module, function.symbol.name, None) is python:
            return Subject(python, function, program, source)
    raise UsageError(
        f"{getattr(python, '__name__', python)!r} has no tg source here: "
        "pass a function from tgc.load, tgc.compile, tgc.install or tgc.ops"
    )


@lru_cache(maxsize=1)
def _checked(module: ModuleType) -> tuple[Source | None, ir.Program | None]:
    """Each function of a file asks in turn, and a check derives the gradients of all."""
    origin = _loader.origin(module)
    if not origin and (path := getattr(module.__spec__, "origin", None) or "").endswith(".tg"):
        files = Files()
        origin = files.read(path), files
    return (origin[0], _pipeline.check(*origin).program) if origin else (None, None)


def module_of(file: str) -> ModuleType:
    """The file `ops` is the library. Raises as `tgc.load` does."""
    return ops if file == "ops" and not os.path.isfile(file) else _loader.load(file)


def subjects_in(file: str, name: str | None) -> list[Subject]:
    """One function of a file, or all that it exports."""
    module = module_of(file)
    if name is not None and module is ops and hasattr(module, name) and not name.startswith("_"):
        return [subject_of(getattr(module, name))]
    names = list(module.__all__)
    if not names:
        raise UsageError(f"`{file}` exports no function to Python: mark one that runs on the host `pub`")
    if name is not None and name not in names:
        raise UsageError(f"`{file}` exports no function `{name}`; it has {listing(names)}")
    return [subject_of(getattr(module, each)) for each in ([name] if name else names)]


def private_subject(file: str, name: str) -> Subject | None:
    """A host function that the file reaches, such as a backward one, compiled as if only it were exported."""
    files, paths = Files(), [file]
    if module_of(file) is ops:
        paths = [str(path) for path in sorted(Path(library_folder()).glob("*.tg")) if name in path.read_text("utf-8")]
    for source in map(files.read, paths):
        program = _pipeline.check(source, files).program
        written = [each for each in program.functions.values() if not each.caller] if program else []
        found = [each for each in written if each.symbol.name == name]
        if program is None or not found:
            continue
        function = min(found, key=lambda each: each.span.source is not source)
        if not all(python_can_give(param.type) for param in function.params):
            raise UsageError(f"Python cannot give `{name}` its arguments: name a function that calls it")
        functions = {symbol: replace(each, exported=each is function) for symbol, each in program.functions.items()}
        function, program = functions[function.symbol], replace(program, functions=functions)
        module = _modules.instantiate(source.name, _modules.GeneratedLoader(_pipeline.generate(program)))
        return Subject(getattr(module, name), function, program, source, trains=True)
    return None
