"""What a signature leaves open, and ways to close it that satisfy its `where` facts.

An assignment has a value for each generic and scalar parameter, by name; an `Option` tensor that is left out has
`None`. Expressions are evaluated as the generated module would: by the same Python text.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal

import torch

from tgc._errors import UsageError
from tgc.codegen.host.expressions import HostExpressions
from tgc.codegen.plan.interface import type_symbols, unwrapped
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import ANY, INTEGRAL, PRIMS, Elem, Prim, possible
from tgc.dsl.core.types import USIZE, Option, Plain, Tensor, Tile
from tgc.dsl.ir import analysis
from tgc.runtime import generated, scalars
from tgc.runtime.dtypes import NAMES
from tgc.runtime.errors import LaunchError
from tgc.sampling.limits import LARGEST_SIZE
from tgc.sampling.subject import Subject

TYPES = {name: dtype for dtype, name in NAMES.items()}
DEFAULT: Any = generated.DEFAULT
_NEAR = 256
"""How far from a requested size the search for a legal one goes, apart from the numbers in the facts."""
_MOST_TRIES = 20_000

Kind = Literal["type", "size", "pack", "bool", "int", "float", "text", "tensor", "other"]
Assignment = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Unknown:
    name: str
    kind: Kind
    default: ir.Expr | None
    optional: bool
    const: bool
    inferred: bool
    """Whether some tensor's type spells it."""
    types: tuple[torch.dtype, ...] = ()

    @property
    def is_size(self) -> bool:
        return self.kind in ("size", "pack")

    @property
    def is_settable(self) -> bool:
        return self.kind != "tensor" or self.optional

    def validate(self, value: Any) -> Any:
        """`value` as an assignment holds it. Raises `UsageError` if it is of another kind."""
        if self.kind == "pack" and type(value) is int:
            value = (value,)
        if self.kind == "float" and type(value) is int:
            with suppress(OverflowError):
                value = float(value)
        fits, wanted = {
            "type": (value in self.types, " or ".join(NAMES[dtype] for dtype in self.types)),
            "size": (type(value) is int and value >= 0, "a size"),
            "pack": (type(value) is tuple and all(type(n) is int and n >= 0 for n in value), "a size"),
            "bool": (type(value) is bool, "true or false"),
            "int": (type(value) is int, "an integer"),
            "float": (type(value) is float, "a number"),
            "text": (type(value) is str, "a word"),
            "tensor": (value == "some" and self.optional, "some or none" if self.optional else "left to its shape"),
            "other": (True, ""),
        }[self.kind]
        if not fits and not (value is None and self.optional):
            raise UsageError(f"`{self.name}` must be {wanted}, but is given as {format_value(value)}")
        sizes = {"size": (value,), "pack": value}.get(self.kind, ()) if fits else ()
        if math.prod(sizes) > LARGEST_SIZE:
            raise UsageError(f"`{self.name}` must be less than 2^63, but is given as {format_value(value)}")
        return value


class Signature:
    def __init__(self, subject: Subject) -> None:
        self.subject, function = subject, subject.function
        self._host = HostExpressions(function)
        self._symbols = {
            item.symbol.name: item.symbol for items in (function.generics, function.params) for item in items
        }
        self._compiled: dict[object, CodeType] = {}
        types = {param.symbol.name: unwrapped(param.type) for param in function.params}
        self.tensors = {name: of for name, of in types.items() if isinstance(of, Tensor)}
        spelled = {s.name for of in self.tensors.values() for entry in of.shape or () for s in entry.size.symbols()}
        spelled |= {found.generic.name for found in function.inferences}
        items: list[ir.Generic | ir.Param] = [*function.generics, *function.params]
        self.unknowns = {item.symbol.name: _unknown(item, item.symbol.name in spelled) for item in items}
        self._facts = [
            (fact.condition, {symbol.name for symbol in analysis.used(fact.condition) | type_symbols(fact.condition)})
            for fact in function.facts
        ]

    def shape(self, name: str, values: Assignment) -> tuple[int, ...]:
        shape, span = self.tensors[name].shape or (), self.subject.function
        result: tuple[int, ...] = self._evaluate(shape, values, lambda: self._host.shape(shape, span))
        return result

    def size(self, size: Dim, values: Assignment) -> int:
        return int(self._evaluate(size, values, lambda: self._host.size(size, self.subject.function)))

    def dtype(self, elem: Elem, values: Assignment) -> torch.dtype:
        result: torch.dtype = self._evaluate(elem, values, lambda: self._host.type(elem))
        return result

    def with_defaults(self, requested: Mapping[str, Any]) -> Assignment:
        """Each `DEFAULT` becomes its value, or is dropped if that depends on what is not here."""
        values = {name: value for name, value in requested.items() if value is not DEFAULT}
        for name, request in requested.items():
            if request is DEFAULT and (default := self.unknowns[name].default) is not None:
                with suppress(NameError, LaunchError):
                    values[name] = self._value(default, values)
        return values

    def solve(self, requested: Mapping[str, Any], fixed: Sequence[str] = ()) -> Assignment | None:
        """The request, with those sizes that are not `fixed` moved as little as the facts need, upwards first."""
        free = [
            n for n, request in requested.items() if self.unknowns[n].kind in ("size", "int") and type(request) is int
        ]
        free = [name for name in free if name not in fixed and any(name in used for _, used in self._facts)]
        free.sort(key=lambda name: not self.unknowns[name].const)
        numbers = {n for condition, _ in self._facts for node in ir.walk(condition) for n in _numbers(node) if n > 1}
        boundaries = {factor * n + shift for n in numbers for factor in (1, 2, 3) for shift in (-1, 0, 1)}
        values = self.with_defaults({name: request for name, request in requested.items() if name not in free})
        tries = iter(range(_MOST_TRIES))

        def search(at: int) -> bool:
            if at == len(free):
                return True
            name, request = free[at], requested[free[at]]
            choices = {*range(max(request - _NEAR, 0), request + _NEAR), request, *boundaries}
            choices |= {values[earlier] for earlier in free[:at]}
            for choice, _ in zip(sorted(choices, key=lambda n: (n < request, abs(n - request))), tries, strict=False):
                values[name] = choice
                if self._holds(values, name) and search(at + 1):
                    return True
            values.pop(name, None)
            return False

        return self.with_defaults({**requested, **{name: values[name] for name in free}}) if search(0) else None

    def _holds(self, values: Assignment, name: str) -> bool:
        """Whether the facts about `name` hold, as far as they can be judged yet."""
        try:
            return all(
                self._value(fact, values) for fact, used in self._facts if name in used and used <= values.keys()
            )
        except LaunchError:
            return False
        except (AttributeError, TypeError):
            return True  # It is about a tensor itself, and the call will judge it.

    def _value(self, node: ir.Expr, values: Assignment) -> Any:
        return self._evaluate(node, values, lambda: self._host.expression(node))

    def _evaluate(self, key: object, values: Assignment, spell: Any) -> Any:
        if key not in self._compiled:
            self._compiled[key] = compile(f"({spell()})", "<signature>", "eval")
        scope: dict[str, Any] = {"torch": torch, "scalars": scalars, "rt": generated}
        for name, value in values.items():
            variable = self._host.names[self._symbols[name]]
            is_pack = self.unknowns[name].kind == "pack"
            scope |= {variable: math.prod(value), f"{variable}_shape": value} if is_pack else {variable: value}
        return eval(self._compiled[key], scope)


def format_value(value: Any) -> str:
    """A value as `--dims` takes it."""
    if isinstance(value, tuple):
        return str(value[0]) if len(value) == 1 else str(list(value))
    if isinstance(value, torch.dtype):
        return NAMES.get(value, str(value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _unknown(item: ir.Generic | ir.Param, inferred: bool) -> Unknown:
    of, role = unwrapped(item.type), item.kind if isinstance(item, ir.Generic) else None
    const = item.const if isinstance(item, ir.Param) else role is ir.GenericKind.CONST
    kind: Kind = "other"
    among: frozenset[Prim] = frozenset()
    if role is ir.GenericKind.ELEMENT or of is Plain.DTYPE:
        kind, among = "type", possible(of.elem) if isinstance(of, Tile) else ANY
    elif role is ir.GenericKind.PACK:
        kind = "pack"
    elif role is ir.GenericKind.DIMENSION or of == USIZE:
        kind = "size"
    elif isinstance(of, Tile):
        kind = "bool" if of.elem == Prim.BOOL else "int" if possible(of.elem) & INTEGRAL else "float"
    elif isinstance(of, Tensor) or of is Plain.STR:
        kind = "text" if of is Plain.STR else "tensor"
    types = tuple(dtype for name, dtype in TYPES.items() if PRIMS[name] in among)
    return Unknown(item.symbol.name, kind, item.default, isinstance(item.type, Option), const, inferred, types)


def _numbers(node: ir.Node) -> Iterator[int]:
    if isinstance(node, ir.Const) and type(node.value) is int:
        yield node.value
    elif isinstance(node, ir.Size):
        yield from _coefficients(node.size)


def _coefficients(size: Dim) -> Iterator[int]:
    for monomial, coefficient in size.terms:
        yield abs(coefficient)
        for atom in monomial:
            for side in ("left", "right"):
                yield from _coefficients(getattr(atom, side)) if hasattr(atom, side) else ()
