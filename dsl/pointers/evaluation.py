"""Evaluates constants as far as their symbols are known. An element type is a `Prim`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from tgc.dsl import elements, folds, ir
from tgc.dsl.dims import dim, operate
from tgc.dsl.elements import Prim
from tgc.dsl.flatten.folding import as_arithmetic
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import BOOL, USIZE

UNKNOWN: Any = object()

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **folds.ARITHMETIC,
    **folds.COMPARISONS,
    "<<": lambda a, b: a << b if 0 <= b < 64 else UNKNOWN,
    ">>": lambda a, b: a >> b if 0 <= b < 64 else UNKNOWN,
    "/": lambda a, b: operate("/", dim(a), dim(b)).constant if b else UNKNOWN,
    "%": lambda a, b: operate("%", dim(a), dim(b)).constant if b else UNKNOWN,
    "cdiv": lambda a, b: -(-a // b) if b else UNKNOWN,
    "tg.among": lambda value, *choices: value in choices,
    "tg.bits": lambda prim: 1 if prim is Prim.BOOL else prim.bits,
    "tg.is_power_of_2": lambda n: n > 0 and n & (n - 1) == 0,
    "tg.next_power_of_2": lambda n: 1 << max(n - 1, 0).bit_length(),
}


def evaluate(node: ir.Expr, known: Mapping[Symbol, Any]) -> Any:
    match node:
        case ir.Const(value):
            return UNKNOWN if isinstance(value, float) else value
        case ir.Var(symbol):
            return known.get(symbol, UNKNOWN)
        case ir.Size(size):
            return evaluate(as_arithmetic(size, node.span), known)
        case ir.TypeValue(of):
            elem = elements.substitute(of, {s: value for s, value in known.items() if isinstance(value, Prim)})
            return Prim.I64 if elem is Prim.USIZE else elem if isinstance(elem, Prim) else UNKNOWN
        case ir.IsSome(option):
            return _applied(lambda value: value is not None, [evaluate(option, known)])
        case ir.Unary(op, operand) if node.type in (BOOL, USIZE):
            function = operator.not_ if node.type == BOOL else operator.neg if op == "-" else operator.invert
            return _applied(function, [evaluate(operand, known)])
        case ir.Intrinsic("choose"):
            test, then, otherwise = node.operands
            return _applied(lambda chosen: evaluate(then if chosen else otherwise, known), [evaluate(test, known)])
        case ir.Intrinsic(function) if function in _OPERATIONS:
            return _applied(_OPERATIONS[function], [evaluate(operand, known) for operand in node.operands])
        case ir.Binary(op, a, b) | ir.Apply(op, (a, b)) if op in _OPERATIONS and node.type in (BOOL, USIZE):
            values = [evaluate(a, known), evaluate(b, known)]
            if node.type == BOOL and op in ("&", "|") and any(value is (op == "|") for value in values):
                return op == "|"
            return _applied(_OPERATIONS[op], values)
    return UNKNOWN


def _applied(function: Callable[..., Any], values: list[Any]) -> Any:
    result = UNKNOWN if any(value is UNKNOWN for value in values) else function(*values)
    return UNKNOWN if isinstance(result, int) and result.bit_length() > 64 else result


def message_of(rule: ir.Assert, known: Mapping[Symbol, Any]) -> str:
    parts = (part if isinstance(part, str) else evaluate(part, known) for part in rule.message)
    return "".join("not yet known" if part is UNKNOWN else str(part) for part in parts)
