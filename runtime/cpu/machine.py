"""The meaning of Python's syntax in a kernel, as Triton's code generator gives it, but with control flow really taken.

Literals and what is computed from them alone are `tl.constexpr`s. A variable, a loop's counter included, is a tensor.
"""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any

import triton.language as tl
from triton import JITFunction
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

from tgc.runtime.compat.compiler import ConstexprFunction, base_value, builtin_max, builtin_min, is_builtin
from tgc.runtime.compat.interpreter import InterpretedFunction
from tgc.runtime.constexpr import plain
from tgc.runtime.cpu.rewriting import rewritten
from tgc.runtime.cpu.semantic import Divergent, Semantic

# `@triton.jit` makes the second of these where TRITON_INTERPRET is set.
_JITTED = (JITFunction, InterpretedFunction)


def _static_assert(condition: object, message: str = "") -> None:
    if not condition:
        raise AssertionError(message)


_REPLACED: dict[object, Callable[..., Any]] = {
    range: tl.range,
    min: builtin_min,
    max: builtin_max,
    print: tl.device_print,
    tl.static_print: print,
    tl.static_assert: _static_assert,
}


def _wrapped(value: Any) -> Any:
    if isinstance(value, builtins.tuple | list):
        return tl.tuple([_wrapped(item) for item in value])
    return value if isinstance(value, base_value) else tl.constexpr(value)


@functools.cache
def _takes_generator(builtin: Callable[..., Any]) -> bool:
    return "_generator" in inspect.signature(builtin).parameters


class Machine:
    """What a function from `rewriting` calls. Triton's builtins also get it, in the place of their code generator."""

    constant = tl.constexpr

    def __init__(self, semantic: Semantic) -> None:
        self.semantic = semantic

    def tuple(self, items: Sequence[Any]) -> Any:
        return _wrapped(items)

    def variable(self, value: Any) -> Any:
        if isinstance(value, tl.tensor):
            return value
        if isinstance(value, tl.tuple):
            return tl.tuple([self.variable(item) for item in value])
        number = plain(value)
        return self.semantic.to_tensor(number) if isinstance(number, int | float) else value

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, tl.tensor):
            if name == "T":
                return self.semantic.permute(owner, (1, 0))
            if isinstance(function := vars(tl).get(name), _JITTED):
                return MethodType(function, owner)
        elif name not in ("value", "type"):
            owner = plain(owner)
        return getattr(owner, name)

    def item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, tl.tensor):
            return owner.__getitem__(index, _semantic=self.semantic)
        return owner[index]

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = plain(function)
        if isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        if isinstance(function, _JITTED):
            return self.call_JitFunction(function, args, kwargs)
        if isinstance(function, ConstexprFunction):
            return tl.constexpr(function(*args, **kwargs))
        function = _REPLACED.get(function, function)
        if getattr(function, "__module__", None) == libdevice.__name__:
            function = getattr(cuda_libdevice, function.__name__)
        if is_builtin(function):
            if _takes_generator(function):
                kwargs["_generator"] = self
            result = function(*args, **kwargs, _semantic=self.semantic)
            return _wrapped(result) if isinstance(result, builtins.tuple) else result
        if function is tl.range or function is tl.static_range:
            return function(*map(_wrapped, args), **kwargs)
        return _wrapped(function(*map(plain, args), **kwargs))

    def call_JitFunction(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = {name: _wrapped(value) for name, value in kwargs.items()}
        return rewritten(plain(function))(self, *map(_wrapped, args), **named)

    def unary(self, method: str, operand: Any) -> Any:
        if isinstance(operand, tl.tensor):
            return getattr(operand, method)(_semantic=self.semantic)
        return tl.constexpr(not operand) if method == "__not__" else getattr(_wrapped(operand), method)()

    def binary(self, method: str, left: Any, right: Any) -> Any:
        if isinstance(left, tl.tensor):
            return getattr(left, method)(right, _semantic=self.semantic)
        if isinstance(right, tl.tensor):
            return getattr(right, f"__r{method[2:]}")(left, _semantic=self.semantic)
        return getattr(_wrapped(left), method)(_wrapped(right))

    def identical(self, left: Any, right: Any, expected: bool) -> Any:
        return tl.constexpr((plain(left) is plain(right)) == expected)

    def logical(self, is_and: bool, *operands: Callable[[], Any]) -> Any:
        """`and` or `or`. Only a constant cuts it short."""
        tensors = []
        for operand in operands:
            value = operand()
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) != is_and:
                return value
        combine = self.semantic.logical_and if is_and else self.semantic.logical_or
        return functools.reduce(combine, tensors) if tensors else value

    def truth(self, condition: Any) -> bool:
        if not isinstance(condition, tl.tensor):
            return bool(condition)
        lanes = self.semantic.numbers(condition)
        if lanes.size != 1:
            raise Divergent("the condition of a branch must be a scalar")
        return bool(lanes.item())

    def iterate(self, loop: Any) -> Iterator[Any]:
        parts = loop.start, loop.end, loop.step
        if isinstance(loop, tl.static_range):
            return map(tl.constexpr, range(*map(plain, parts)))
        bounds = [self.semantic.to_tensor(part) for part in parts]
        dtype = functools.reduce(self.semantic.integer_promote_impl, (bound.dtype for bound in bounds))
        counts = range(*(self.semantic.numbers(bound).item() for bound in bounds))
        return (self.semantic.scalar_argument(count, dtype) for count in counts)
