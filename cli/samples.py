"""Calls as `tgc tune` takes them: Python's syntax, read and never evaluated. Each mistake is a `UsageError`."""

import ast
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc._errors import UsageError
from tgc.runtime.calls.gradients import TrainedWrite
from tgc.runtime.calls.missing import MissingGradient
from tgc.runtime.compat.pytorch import tree_leaves
from tgc.sampling.limits import LARGEST_SIZE, within_limits
from tgc.sampling.signature import TYPES

WORDS = {"true": True, "false": False, "none": None, "nan": math.nan, "inf": math.inf, **TYPES}
"""What names mean, in a call as in `--dims`."""
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


@dataclass(frozen=True, slots=True)
class _Tensor:
    dtype: torch.dtype
    shape: tuple[int, ...]
    transposed: bool = False

    def make(self, device: str) -> torch.Tensor:
        stored = (*self.shape[:-2], self.shape[-1], self.shape[-2]) if self.transposed else self.shape
        if self.dtype.is_floating_point:
            drawn = self.dtype if self.dtype.itemsize > 1 else torch.float16
            tensor = torch.randn(stored, dtype=drawn, device=device).to(self.dtype)
        else:
            tensor = torch.zeros(stored, dtype=self.dtype, device=device)
        return tensor.mT if self.transposed else tensor


@dataclass(frozen=True, slots=True)
class Call:
    text: str
    function: Callable[..., Any]
    args: dict[int | str, Any]
    """By position or name."""

    def run(self, device: str, backward: bool) -> None:
        try:
            with within_limits():
                args = {key: arg.make(device) if isinstance(arg, _Tensor) else arg for key, arg in self.args.items()}
                self._call(args)
                if backward:
                    self._differentiate(args)
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"in `{self.text}`: {error}") from None

    def _call(self, args: dict[int | str, Any]) -> Any:
        named = {key: arg for key, arg in args.items() if isinstance(key, str)}
        return self.function(*(arg for key, arg in args.items() if isinstance(key, int)), **named)

    def _differentiate(self, args: dict[int | str, Any]) -> None:
        """For all the arguments that have a gradient, together."""
        floats = [key for key, arg in args.items() if isinstance(arg, torch.Tensor) and arg.is_floating_point()]
        shapes = {key: arg.to("meta") if isinstance(arg, torch.Tensor) else arg for key, arg in args.items()}
        trained, failure = [], MissingGradient("it has no floating tensor argument")
        for key in floats:
            try:
                self._backward(shapes, [key])
                trained.append(key)
            except TrainedWrite:
                continue
            except MissingGradient as error:
                failure = error
        if not trained:
            raise failure
        self._backward(args, trained)

    def _backward(self, args: dict[int | str, Any], trained: Sequence[int | str]) -> None:
        leaves = {key: args[key].detach().requires_grad_() for key in trained}
        results = [r for r in tree_leaves(self._call(args | leaves)) if isinstance(r, torch.Tensor) and r.requires_grad]
        torch.autograd.backward(results, [torch.ones_like(result) for result in results])


def parse(text: str, sizes: Mapping[str, Sequence[Any]], module: object) -> list[Call]:
    """One call for each combination of the values of the `sizes` that it names."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name) or not all(k.arg for k in tree.keywords):
        raise UsageError(f"`{text}` is not a call, such as `matmul(bf16[64, 128], bf16[128, 256])`")
    function = None if tree.func.id.startswith("_") else getattr(module, tree.func.id, None)
    if not callable(function):
        raise UsageError(f"there is no exported function `{tree.func.id}`")
    nodes: dict[int | str, ast.expr] = dict(enumerate(tree.args))
    nodes |= {str(keyword.arg): keyword.value for keyword in tree.keywords}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    lists = {name: values for name, values in sizes.items() if name in names}
    for name, given in lists.items():
        if not all(type(value) is int and value >= 0 for value in given):
            raise UsageError(f"`{name}` stands in a call, so its values must be sizes")
    calls = []
    for values in itertools.product(*lists.values()):
        known = dict(zip(lists, values, strict=True))
        shown = text + "".join(f", {name} = {value}" for name, value in known.items())
        calls.append(Call(shown, function, {key: _value(node, known) for key, node in nodes.items()}))
    return calls


def gpu() -> str:
    if not torch.cuda.is_available():
        raise UsageError("tuning needs a GPU, and torch finds none; on the CPU there is nothing to tune")
    return "cuda"


def _value(node: ast.expr, known: dict[str, int]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            if isinstance(number := _value(operand, known), int | float):
                return -number
        case ast.Name(name) if name in known or name in WORDS:
            return known.get(name, WORDS.get(name))
        case ast.Name(name):
            raise UsageError(f"`{name}` has no value: give it one with `--dims {name}=...`")
        case ast.Tuple(items):
            return tuple(_value(item, known) for item in items)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            a, b = _value(left, known), _value(right, known)
            if isinstance(a, int) and isinstance(b, int) and (b or not isinstance(op, ast.FloorDiv)):
                return _ARITHMETIC[type(op)](a, b)
        case ast.Subscript(ast.Name(name), index) if name in TYPES:
            shape = sizes if isinstance(sizes := _value(index, known), tuple) else (sizes,)
            if all(type(size) is int and size >= 0 for size in shape):
                if math.prod(max(size, 1) for size in shape) * TYPES[name].itemsize > LARGEST_SIZE:
                    raise UsageError(f"`{ast.unparse(node)}` is too large: it would take 2^63 bytes or more")
                return _Tensor(TYPES[name], shape)
        case ast.Call(ast.Attribute(inner, "t"), [], []):
            if isinstance(tensor := _value(inner, known), _Tensor) and len(tensor.shape) >= 2:
                shape = (*tensor.shape[:-2], tensor.shape[-1], tensor.shape[-2])
                return _Tensor(tensor.dtype, shape, not tensor.transposed)
    raise UsageError(f"`{ast.unparse(node)}` is not a tensor such as `bf16[64, 128]`, an element type or a constant")
