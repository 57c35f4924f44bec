"""ATen operators that `extern "torch"` declares. Kernels trust a declaration, so writes and results are checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from tgc.runtime.calls.arguments import scalar
from tgc.runtime.compat.pytorch import is_alias_of, schemas_of, without_autocast
from tgc.runtime.errors import LaunchError


@dataclass(frozen=True, slots=True)
class Perhaps:
    """What is expected of an `Option`."""

    expected: Any


class Operator:
    """`shared` are the parameters that are borrowed for reading."""

    def __init__(self, where: str, name: str, params: Sequence[str], shared: Sequence[str] = ()) -> None:
        self._where, self._name, self._params, self._shared = f"{where}: `{name}`", name, params, shared

    def call(self, args: Sequence[Any], expected: Any) -> Any:
        """`expected` is a dtype and a shape (or None) for a tensor, a dtype for a number, and a list for a tuple."""
        operator, by_name, written = self._operator
        shapes = [(at, args[at].shape) for at in written if isinstance(args[at], torch.Tensor)]
        try:
            # The declaration gives the types, under `torch.autocast` too.
            with without_autocast():
                if by_name:
                    named = dict(zip(self._params, args, strict=True))
                    in_order = [arg for name, arg in named.items() if name not in by_name]
                    result = operator(*in_order, **{name: named[name] for name in by_name})
                else:
                    result = operator(*args)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, IndexError) as error:
            raise LaunchError(f"{self._where} failed: {error}") from None
        for at, shape in shapes:
            if args[at].shape != shape:
                change = f"from {list(shape)} to {list(args[at].shape)}"
                raise LaunchError(f"{self._where} has changed the shape of `{self._params[at]}`, {change}")
        return self._checked(result, expected, args)

    @cached_property
    def _operator(self) -> tuple[Any, set[str], list[int]]:
        """The operator, those of the parameters that it takes only by name, and the positions of those it may write."""
        operator = getattr(torch.ops.aten, self._name, None)
        if not (schemas := schemas_of(operator)):
            raise LaunchError(f"{self._where} is not an ATen operator")
        by_name = {argument.name for schema in schemas for argument in schema.arguments if argument.kwarg_only}
        in_order = [param for param in self._params if param not in by_name]
        written = set[str]()
        for schema in schemas:
            for at, argument in enumerate(schema.arguments):
                if argument.alias_info and argument.alias_info.is_write and "Tensor" in str(argument.type):
                    written.update([argument.name] if argument.kwarg_only else in_order[at : at + 1])
        if param := next((param for param in self._shared if param in written), None):
            raise LaunchError(f"{self._where} writes `{param}`, which is declared with `&`: declare it with `&mut`")
        return operator, by_name & {*self._params}, [at for at, param in enumerate(self._params) if param in written]

    def _checked(self, result: Any, expected: Any, args: Sequence[Any]) -> Any:
        if expected is None or expected == []:
            return result
        if isinstance(expected, Perhaps):
            return None if result is None else self._checked(result, expected.expected, args)
        if isinstance(expected, torch.dtype):
            try:
                return scalar("result", result, expected)
            except LaunchError as error:
                raise LaunchError(f"{self._where} does not return what is declared: {error}") from None
        if isinstance(expected, list):
            if not isinstance(result, tuple | list) or len(result) != len(expected):
                raise LaunchError(f"{self._where} does not return {len(expected)} results, as declared")
            return tuple(self._checked(item, wanted, args) for item, wanted in zip(result, expected, strict=True))
        dtype, shape = expected
        if not isinstance(result, torch.Tensor):
            raise LaunchError(f"{self._where} returns a {type(result).__name__}, but is declared to return a tensor")
        if result.dtype != dtype or (shape is not None and result.shape != shape):
            declared = f"{dtype} of shape {list(result.shape if shape is None else shape)}"
            raise LaunchError(f"{self._where} returns {result.dtype} of shape {list(result.shape)}, not {declared}")
        # The caller owns the result and may write it, so it must not be a view of an argument.
        shared = any(isinstance(arg, torch.Tensor) and is_alias_of(result, arg) for arg in args)
        return result.clone() if shared else result
