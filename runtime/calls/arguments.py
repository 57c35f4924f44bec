"""Checks a call's arguments against a signature. Each failure is a `LaunchError` with the argument and both values."""

import numbers
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime import scalars
from tgc.runtime.calls.aliasing import overlaps_itself
from tgc.runtime.compat.pytorch import is_zero_tensor
from tgc.runtime.devices import default_device
from tgc.runtime.dtypes import NAMES, as_torch
from tgc.runtime.errors import LaunchError


class Default:
    def __repr__(self) -> str:
        return "<default>"


DEFAULT: Any = Default()
"""Stands for an argument that was left out, where its default depends on the others."""


@dataclass(frozen=True, slots=True)
class TensorParam:
    """`element` and `shape` are as the signature spells them. A `shape` of None admits any."""

    name: str
    element: str
    shape: tuple[str, ...] | None
    optional: bool = False
    mutable: bool = False
    broadcast: bool = False

    @property
    def pack(self) -> int | None:
        return next((at for at, entry in enumerate(self.shape or ()) if entry.startswith("..")), None)


@dataclass(frozen=True, slots=True)
class ScalarParam:
    """With a `dtype` it is converted at each call. With none, the function's `bind` reads and converts it."""

    name: str
    dtype: torch.dtype | None
    optional: bool = False


class GridParam(ScalarParam):
    """The grid of `kernel[grid](...)`, which goes to the launch site as it is."""


def scalar(name: str, value: object, dtype: torch.dtype, optional: bool = False) -> Any:
    """`value` as a number of type `dtype`. Nothing is truncated or wrapped."""
    if value is None and optional:
        return None
    is_bool = isinstance(value, (bool, torch.SymBool, getattr(sys.modules.get("numpy"), "bool_", bool)))
    if dtype is torch.bool:
        if is_bool:
            return bool(value)
    elif dtype.is_floating_point:
        if isinstance(value, numbers.Real) and not is_bool:
            return scalars.fit(value if isinstance(value, int) else float(value), dtype)
    elif isinstance(value, torch.SymInt):
        return value
    elif isinstance(value, numbers.Integral) and not is_bool:
        if scalars.lowest(dtype) <= int(value) <= scalars.highest(dtype):
            return int(value)
        raise LaunchError(f"`{name}` is {value}, which does not fit its type, {NAMES[dtype]}")
    wanted = "a bool" if dtype is torch.bool else "a number" if dtype.is_floating_point else "an integer"
    raise LaunchError(f"`{name}` must be {wanted}, but is {_described(value)}")


def surely(condition: bool | torch.SymBool) -> bool:
    """False where a tracer cannot tell, since a size depends on data. The real call checks again."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # It loads sympy, which only a tracer needs.

    return guard_or_false(condition)


class Arguments:
    """One call's arguments, as a generated `bind` function sees them. Kinds, ranks and devices are checked at once."""

    def __init__(self, params: Sequence[TensorParam | ScalarParam], values: Sequence[Any]) -> None:
        self._tensors: dict[str, tuple[TensorParam, torch.Tensor]] = {}
        self._origins: dict[str, str] = {}
        for param, value in zip(params, values, strict=False):
            if isinstance(param, TensorParam) and not (value is None and param.optional):
                _check_tensor(param, value)
                self._tensors[param.name] = (param, value)
        self.device = self._common_device()

    def dtype_of(self, generic: str, name: str, among: Collection[torch.dtype]) -> torch.dtype:
        dtype = self._tensors[name][1].dtype
        if dtype not in among:
            raise LaunchError(f"`{name}` has dtype {dtype}, but `{generic}` must be {_one_of(among)}")
        self._origins[generic] = f"`{generic}` is {dtype}, from `{name}`"
        return dtype

    def size_of(self, generic: str, name: str, entry: int, factor: int = 1, rest: int = 0) -> int:
        param, tensor = self._tensors[name]
        at = entry if param.pack is None or entry < param.pack else entry + tensor.ndim - len(param.shape or ())
        size = tensor.shape[at]
        if factor != 1 or rest != 0:
            if factor == 0 or surely((size - rest) % factor != 0) or surely((size - rest) // factor < 0):
                spelling = (param.shape or ())[entry]
                raise LaunchError(
                    f"dimension {at} of `{name}` is {size}, but must be `{spelling}` for some size `{generic}`"
                )
            size = (size - rest) // factor
        self._origins[generic] = f"`{generic}` is {_shown(size)}, from dimension {at} of `{name}`"
        return size

    def pack_of(self, generic: str, name: str) -> tuple[int, ...]:
        param, tensor = self._tensors[name]
        first = param.pack or 0
        sizes = tuple(tensor.shape[first : first + tensor.ndim - len(param.shape or ()) + 1])
        self._origins[generic] = f"`..{generic}` is [{', '.join(map(_shown, sizes))}], from `{name}`"
        return sizes

    def tensor(self, name: str, dtype: torch.dtype, shape: Sequence[int] | None) -> None:
        """Checks a tensor, now that its type is known."""
        if name not in self._tensors:
            return
        param, tensor = self._tensors[name]
        if tensor.dtype != dtype:
            raise LaunchError(f"`{name}` has dtype {tensor.dtype}, but must have {dtype}{self._why(param.element)}")
        if shape is None or param.shape is None:
            return
        pack, missing = param.pack, len(shape) - tensor.ndim
        if missing < 0 or (missing and not param.broadcast):
            spelling = ", ".join(param.shape)
            raise LaunchError(
                f"`{name}` has shape {list(tensor.shape)}, but must have {list(shape)}{self._why(spelling)}"
            )
        for at, (size, wanted) in enumerate(zip(tensor.shape, shape[missing:], strict=True)):
            if surely(size != wanted) and (not param.broadcast or surely(size != 1)):
                entry = at + missing
                entry = entry if pack is None or entry < pack else max(pack, entry + len(param.shape) - len(shape))
                spelling = param.shape[entry]
                allowed = spelling if spelling == str(wanted) else f"`{spelling}`, which is {wanted}"
                if param.broadcast and str(wanted) != "1":
                    allowed += ", or 1"
                raise LaunchError(f"dimension {at} of `{name}` is {size}, but must be {allowed}{self._why(spelling)}")

    def scalar(self, name: str, value: object, dtype: torch.dtype, optional: bool = False) -> Any:
        return scalar(name, _given(name, value), dtype, optional)

    def size(self, name: str, value: object) -> int:
        size: int = self.scalar(name, value, torch.int64)
        if surely(size < 0):
            raise LaunchError(f"the dimension `{name}` is {size}, but cannot be negative")
        return size

    def sizes(self, name: str, value: object) -> tuple[int, ...]:
        if not isinstance(sizes := _given(name, value), tuple):
            raise LaunchError(f"`{name}` must be a tuple of sizes, but is {_described(value)}")
        return tuple(self.size(name, size) for size in sizes)

    def dtype(
        self, name: str, value: object, among: Collection[torch.dtype] = NAMES.keys(), optional: bool = False
    ) -> torch.dtype | None:
        dtype = as_torch(_given(name, value))
        if dtype not in among and not (value is None and optional):
            raise LaunchError(f"`{name}` must be {_one_of(among)}, but is {_described(value)}")
        return dtype

    def text(self, name: str, value: object, optional: bool = False) -> object:
        if not isinstance(_given(name, value), str) and not (value is None and optional):
            raise LaunchError(f"`{name}` must be a string, but is {_described(value)}")
        return value

    def _why(self, spelling: str) -> str:
        reasons = [self._origins[word] for word in dict.fromkeys(re.findall(r"\w+", spelling)) if word in self._origins]
        return f" ({'; '.join(reasons)})" if reasons else ""

    def _common_device(self) -> torch.device:
        devices = {name: tensor.device for name, (_, tensor) in self._tensors.items()}
        if not devices:
            return default_device()
        (first, device), *others = devices.items()
        for name, other in others:
            if other != device:
                raise LaunchError(
                    f"`{name}` is on {other}, but `{first}` is on {device}: all tensors must be on one device"
                )
        return device


def _check_tensor(param: TensorParam, value: object) -> None:
    name = param.name
    if not isinstance(value, torch.Tensor):
        raise LaunchError(f"`{name}` must be a torch.Tensor, but is {_described(value)}")
    if value.layout != torch.strided or value.is_nested:
        raise LaunchError(f"`{name}` must be a dense tensor, but is {'nested' if value.is_nested else value.layout}")
    if value.is_neg():
        raise LaunchError(f"`{name}` is a lazily negated view: pass `{name}.resolve_neg()`")
    if is_zero_tensor(value):
        raise LaunchError(f"`{name}` is autograd's stand-in for zeros, which has no memory: pass `{name}.clone()`")
    if param.shape is not None and not param.broadcast:
        rank = len(param.shape) - (param.pack is not None)
        if value.ndim < rank or (value.ndim > rank and param.pack is None):
            wanted = f"{'' if param.pack is None else 'at least '}{rank}, as in [{', '.join(param.shape)}]"
            raise LaunchError(
                f"`{name}` has {value.ndim} dimensions (shape {list(value.shape)}), but must have {wanted}"
            )
    if param.mutable and all(type(n) is int for n in (*value.shape, *value.stride())) and overlaps_itself(value):
        layout = f"shape {list(value.shape)}, strides {list(value.stride())}"
        raise LaunchError(f"`{name}` is written, but its elements may share memory with each other ({layout})")


def _given(name: str, value: object) -> object:
    if value is DEFAULT:
        raise LaunchError(f"no argument determines `{name}`: pass `{name}=...`")
    return value


def _shown(size: int) -> str:
    """Formatting a symbolic size would make torch specialise on it."""
    return str(size) if isinstance(size, int) else "a symbolic size"


def _one_of(dtypes: Collection[torch.dtype]) -> str:
    *most, last = (str(dtype) for dtype in NAMES if dtype in dtypes)
    return f"{', '.join(most)} or {last}" if most else last


def _described(value: object) -> str:
    if value is None or isinstance(value, torch.dtype):
        return str(value)
    kind = type(value).__name__
    return f"the {kind} {value!r}" if isinstance(value, int | float | str) else f"of type {kind}"
