"""An operator's schema, and how a function's arguments and results pass through it.

Dynamo traces `encode_arguments` and `decode_result`, so they keep to plain Python.

Note [Scalar results]
An operator that writes may return only tensors. A scalar result depends on shapes and scalars alone, so it travels as
the shape of an empty tensor, where tracers follow it exactly; to them an element would be an unknown. An integer's
sizes are its positive and negative parts, and a float's are the three fields of an f64.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime import scalars
from tgc.runtime.calls.arguments import DEFAULT, Default
from tgc.runtime.dtypes import as_torch
from tgc.runtime.errors import LaunchError

Result = str | tuple["Result", ...]
_SPELLINGS = {"Grid": "SymInt[]", "u64": "SymInt"}


@dataclass(frozen=True)
class Schema:
    """Types have torch's names, and `!` marks a tensor that is written.

    `u64` travels as a SymInt's bits, `Grid` is a kernel's grid, and `other` is a type that no operator has.
    """

    args: Sequence[str]
    result: Result
    omissible: Sequence[int] = ()
    """The arguments that may be `DEFAULT`. The operator takes None for each, and their positions in `omitted`."""
    asks: bool = False
    """Whether the code asks `needs_grad`. A graph's tensors forget, so the operator takes positions in `trained`."""
    contiguous: bool = False
    """Whether the operator makes its results contiguous, since timing or a loop hides their strides from a tracer."""
    multiplies: bool = False
    """Whether it may have FLOPs to count."""

    def text(self) -> str | None:
        """The schema in torch's syntax, if there is one."""
        if "other" in (*self.args, *leaves(self.result)):
            return None
        args = []
        for at, kind in enumerate(self.args):
            optional = "?" if kind.endswith("?") or at in self.omissible else ""
            base = kind.removesuffix("?")
            args.append(f"{_SPELLINGS.get(base, base).replace('!', f'(t{at}!)')}{optional} a{at}")
        if self.omissible:
            args.append("int[]? omitted=None")
        if self.asks:
            args.append("int[]? trained=None")
        return f"({', '.join(args)}) -> ({', '.join('Tensor' for _ in leaves(self.result))})"

    def encode_arguments(self, args: Sequence[Any]) -> list[Any]:
        encoded = [_encoded(self.args[at], arg) for at, arg in enumerate(args)]
        if self.omissible:
            encoded.append([at for at in self.omissible if isinstance(args[at], Default)] or None)
        if self.asks:
            encoded.append(_trained(args) or None)
        return encoded

    def trained(self, encoded: Sequence[Any]) -> list[int]:
        at = len(self.args) + bool(self.omissible)
        return list(encoded[at] or ()) if at < len(encoded) else []

    def also_trained(self, encoded: Sequence[Any], trained: Sequence[int]) -> Sequence[Any]:
        """Each level of torch.func's transforms has its own tensors that require a gradient."""
        if not self.asks:
            return encoded
        before = [*encoded, None][: len(self.args) + bool(self.omissible)]
        return [*before, sorted({*trained, *_trained(before)}) or None]

    def decode_arguments(self, encoded: Sequence[Any], mark: bool) -> list[Any]:
        """With `mark`, just the tensors in `trained` require a gradient."""
        args, extras = list(encoded[: len(self.args)]), [*encoded[len(self.args) :], None, None]
        for at, kind in enumerate(self.args):
            if kind.startswith("u64") and isinstance(args[at], int):
                args[at] %= 2**64
            elif isinstance(args[at], list):
                args[at] = tuple(args[at])
        for at in (extras.pop(0) or ()) if self.omissible else ():
            args[at] = DEFAULT
        for at, arg in enumerate(args) if self.asks and mark else ():
            if isinstance(arg, torch.Tensor) and arg.requires_grad != (at in (extras[0] or ())):
                args[at] = arg.detach().requires_grad_(not arg.requires_grad)
        return args

    def encode_result(self, result: Any) -> Any:
        return _packed([self._as_tensor(kind, value) for kind, value in _flat(self.result, result)])

    def encode_beside_result(self, items: Any) -> Any:
        """From an item for each result, in their structure, one for each tensor that the operator gives."""
        return _packed([item for _, item in _flat(self.result, items)])

    def decode_result(self, encoded: Any) -> Any:
        return _decoded(self.result, list(encoded) if isinstance(encoded, (tuple, list)) else [encoded])

    def by_result(self, flat: Sequence[Any]) -> list[Any]:
        """From an item for each tensor that the operator gives, one for each result. That of a nested tuple is None."""
        found, at = [], 0
        for part in self.result if isinstance(self.result, tuple) else (self.result,):
            found.append(flat[at] if isinstance(part, str) else None)
            at += len(leaves(part))
        return found

    def _as_tensor(self, kind: str, value: Any) -> torch.Tensor | None:
        """See Note [Scalar results]."""
        if value is None or isinstance(value, torch.Tensor):
            return value.contiguous() if self.contiguous and value is not None else value
        sizes = (0, *_as_sizes(kind, value))
        return torch.empty_strided(sizes, [0] * len(sizes), dtype=torch.uint8, device="cpu")


def _flat(kind: Result, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, str):
        yield kind, value
    else:
        for part, item in zip(kind, value or (), strict=True):
            yield from _flat(part, item)


def _packed(items: list[Any]) -> Any:
    return tuple(items) if len(items) > 1 else items[0] if items else None


def _trained(args: Sequence[Any]) -> list[int]:
    return [at for at, arg in enumerate(args) if isinstance(arg, torch.Tensor) and arg.requires_grad]


def leaves(result: Result) -> list[str]:
    return [result] if isinstance(result, str) else [leaf for part in result for leaf in leaves(part)]


def _encoded(kind: str, value: Any) -> Any:
    if value is None or isinstance(value, Default):  # Dynamo in torch 2.11 cannot ask whether a SymInt `is` an object.
        return None
    if kind.startswith("u64"):
        if value < 0:
            raise LaunchError("an argument of type u64 is negative")
        return value - 2**64 if value >= 2**63 else value
    return as_torch(value) if kind.startswith("ScalarType") and not isinstance(value, torch.dtype) else value


def _as_sizes(kind: str, value: Any) -> tuple[int, ...]:
    if kind.startswith("float"):
        [bits] = struct.unpack("Q", struct.pack("d", value))
        return bits >> 63, (bits >> 52) % 2**11, bits % 2**52
    number = int(bool(value)) if kind.startswith("bool") else value
    return scalars.max(number, 0), scalars.max(-number, 0)


def _float_of(sign: int, exponent: int, fraction: int) -> float:
    if exponent == 2**11 - 1:
        size = math.nan if fraction else math.inf
    else:
        size = (2**52 + fraction) * 2.0 ** (exponent - 1075) if exponent else fraction * 2.0**-1074
    return -size if sign else size


def _decoded(kind: Result, tensors: list[Any]) -> Any:
    if isinstance(kind, tuple):
        return tuple([_decoded(part, tensors) for part in kind]) if kind else None
    tensor = tensors.pop(0)
    if tensor is None or kind.startswith("Tensor"):
        return tensor
    if kind.startswith("float"):
        return _float_of(*tensor.shape[1:])
    return tensor.shape[1] == 1 if kind.startswith("bool") else tensor.shape[1] - tensor.shape[2]
