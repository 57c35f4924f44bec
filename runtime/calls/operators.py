"""ATen operators that `extern "torch"` declares. Kernels trust a declared type, so each result is checked."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from tgc.runtime.errors import LaunchError


class Operator:
    def __init__(self, where: str, name: str, params: Sequence[str]) -> None:
        self._where, self._name, self._params = f"{where}: `{name}`", name, params

    def call(self, args: Sequence[Any], expected: Any) -> Any:
        """`expected` is a dtype and a shape (or None), a list of those for a tuple, or None for a scalar."""
        operator, by_name = self._operator
        try:
            if by_name:
                named = dict(zip(self._params, args, strict=True))
                result = operator(*(v for k, v in named.items() if k not in by_name), **{k: named[k] for k in by_name})
            else:
                result = operator(*args)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, IndexError) as error:
            raise LaunchError(f"{self._where} failed: {error}") from None
        return self._checked(result, expected, args)

    @cached_property
    def _operator(self) -> tuple[Any, set[str]]:
        """The operator, and those of the parameters that it takes only by name."""
        operator = getattr(torch.ops.aten, self._name, None)
        if not isinstance(operator, torch._ops.OpOverloadPacket):
            raise LaunchError(f"{self._where} is not an ATen operator")
        schemas = [getattr(operator, overload)._schema for overload in operator]
        by_name = {argument.name for schema in schemas for argument in schema.arguments if argument.kwarg_only}
        return operator, by_name & {*self._params}

    def _checked(self, result: Any, expected: Any, args: Sequence[Any]) -> Any:
        if expected is None or expected == []:
            return result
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
        shared = any(isinstance(arg, torch.Tensor) and torch._C._is_alias_of(result, arg) for arg in args)  # type: ignore[attr-defined]
        return result.clone() if shared else result
