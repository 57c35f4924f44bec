"""Element types: the primitive ones, and those that depend on a generic."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import assert_never

from tgc.dsl.core.symbols import Symbol


class Prim(Enum):
    """A row for each: its name, its width in memory, and the names by which authors know it in Triton and in torch.

    A float also has the least magnitude that does not round to a finite value.
    """

    BOOL = "bool", 8, "int1", "bool"
    I8 = "i8", 8, "int8", "int8"
    I16 = "i16", 16, "int16", "int16"
    I32 = "i32", 32, "int32", "int32"
    I64 = "i64", 64, "int64", "int64"
    U8 = "u8", 8, "uint8", "uint8"
    U16 = "u16", 16, "uint16", "uint16"
    U32 = "u32", 32, "uint32", "uint32"
    U64 = "u64", 64, "uint64", "uint64"
    USIZE = "usize", 64, "int64", "int64"
    F8E4M3 = "f8e4m3", 8, "float8e4nv", "float8_e4m3fn", 464
    F8E5M2 = "f8e5m2", 8, "float8e5", "float8_e5m2", 61440
    F16 = "f16", 16, "float16", "float16", 65520
    BF16 = "bf16", 16, "bfloat16", "bfloat16", 2**128 - 2**119
    F32 = "f32", 32, "float32", "float32", 2**128 - 2**103
    F64 = "f64", 64, "float64", "float64", 2**1024 - 2**970

    def __new__(cls, name: str, *_: object) -> "Prim":
        member = object.__new__(cls)
        member._value_ = name
        return member

    def __init__(self, _: str, bits: int, triton: str, torch: str, overflow: int = 0) -> None:
        self.bits, self.triton, self.torch, self.overflow = bits, triton, torch, overflow

    def holds(self, number: float) -> bool:
        """Whether a literal may have this type."""
        if self is Prim.BOOL:
            return number in (0, 1)
        return abs(number) < self.overflow if self in FLOATING else self.wrapped(int(number)) == number

    def wrapped(self, value: int) -> int:
        """The number of this integer type that has the low bits of `value`."""
        half = 0 if self in UNSIGNED else 1 << self.bits - 1
        return (value + half) % (1 << self.bits) - half

    def __str__(self) -> str:
        return str(self.value)


PRIMS = {str(prim): prim for prim in Prim}
FP8 = frozenset({Prim.F8E4M3, Prim.F8E5M2})
HALVES = frozenset({Prim.F16, Prim.BF16})
FLOAT = HALVES | {Prim.F32}
"""The bound `Float`."""
REAL = FLOAT | {Prim.F64}
"""The floats that have arithmetic."""
FLOATING = REAL | FP8
WITH_INFINITY = FLOATING - {Prim.F8E4M3}
UNSIGNED = frozenset({Prim.U8, Prim.U16, Prim.U32, Prim.U64})
INT = UNSIGNED | {Prim.I8, Prim.I16, Prim.I32, Prim.I64}
"""The bound `Int`."""
INTEGRAL = INT | {Prim.USIZE}
WORDS = frozenset(prim for prim in INT if prim.bits >= 32)
NUMBER = REAL | INTEGRAL
ANY = REAL | FP8 | INT | {Prim.BOOL}
"""The bound `Any`: all that a tensor can hold."""


@dataclass(frozen=True, slots=True)
class TypeVar:
    """A generic element type, or a `const` of type `dtype`. At run time `symbol` holds a dtype."""

    symbol: Symbol
    among: frozenset[Prim]

    def __str__(self) -> str:
        return self.symbol.name


@dataclass(frozen=True, slots=True)
class Acc:
    """`T::Acc`, where the bound of `T` does not settle it. Build it with `acc`."""

    of: "Elem"

    def __str__(self) -> str:
        return f"{self.of}::Acc"


@dataclass(frozen=True, slots=True)
class Promote:
    """`Promote<A, B>`, where the bounds do not settle it. Build it with `promote`."""

    left: "Elem"
    right: "Elem"

    def __str__(self) -> str:
        return f"Promote<{self.left}, {self.right}>"


Elem = Prim | TypeVar | Acc | Promote

PROMOTION_ORDER = (Prim.I8, Prim.F16, Prim.BF16, Prim.F32, Prim.F64)
PROMOTABLE = frozenset(PROMOTION_ORDER) | FP8


def possible(elem: Elem) -> frozenset[Prim]:
    """Each primitive type that `elem` is in some instance."""
    match elem:
        case Prim():
            return frozenset({elem})
        case TypeVar(among=among):
            return among
        case Acc(of):
            return frozenset(map(_accumulator, possible(of)))
        case Promote(left, right):
            return frozenset(_higher(a, b) for a in possible(left) for b in possible(right))
        case _:
            assert_never(elem)


def acc(elem: Elem) -> Elem:
    """`elem::Acc`, in its simplest form."""
    if all(_accumulator(prim) is prim for prim in possible(elem)):
        return elem
    return _settled(Acc(elem))


def promote(left: Elem, right: Elem) -> Elem:
    """`Promote<left, right>`, in its simplest form. Both must lie in `PROMOTABLE`."""
    if left == right and not possible(left) & FP8:
        return left
    return _settled(Promote(*sorted((left, right), key=str)))


def substitute(elem: Elem, values: Mapping[Symbol, Elem]) -> Elem:
    match elem:
        case Prim():
            return elem
        case TypeVar(symbol):
            return values.get(symbol, elem)
        case Acc(of):
            return acc(substitute(of, values))
        case Promote(left, right):
            return promote(substitute(left, values), substitute(right, values))
        case _:
            assert_never(elem)


def symbols(elem: Elem) -> set[Symbol]:
    """The generics that `elem` depends on."""
    return {variable.symbol for variable in variables(elem)}


def variables(elem: Elem) -> set[TypeVar]:
    match elem:
        case TypeVar():
            return {elem}
        case Acc(of):
            return variables(of)
        case Promote(left, right):
            return variables(left) | variables(right)
    return set()


def _settled(elem: Elem) -> Elem:
    first, *others = possible(elem)
    return elem if others else first


def _accumulator(prim: Prim) -> Prim:
    if prim in FLOAT | FP8:
        return Prim.F32
    return Prim.I32 if prim.bits < 32 else prim


def _higher(left: Prim, right: Prim) -> Prim:
    return max((Prim.F16 if prim in FP8 else prim for prim in (left, right)), key=PROMOTION_ORDER.index)
