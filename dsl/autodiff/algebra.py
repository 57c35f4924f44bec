"""Constructors of graph values, which simplify as they go. A value stands for its broadcast along any further axis."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any

from tgc.dsl import ir
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables, make, ordered
from tgc.dsl.core import elements
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import FLOAT, FLOATING, FP8, INTEGRAL, Elem, Prim, acc, possible
from tgc.dsl.ir.evaluate import OPERATIONS

Number = bool | int | float
Mask = tuple[Value, ...]
"""Conditions that must all hold."""

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_JOINS = {"sum": "+", "any": "|", "all": "&"}
_MOST_ATOMS = 6
_SMALL = frozenset(halves / 2 for halves in range(-32, 33))
"""Each float type holds these, and their sums."""
FP8_HOLDER = Prim.BF16
"""What an fp8 operand becomes in a product with a value that fp8 is too coarse for."""

# Leaves


def const(number: Number, elem: Elem) -> Value:
    number = int(number) if isinstance(number, bool) else number
    plain = bool(number) if elem is Prim.BOOL else float(number) if possible(elem) <= FLOATING else number
    return make("const", (), repr(plain), elem)


TRUE, FALSE = const(True, Prim.BOOL), const(False, Prim.BOOL)


def number_of(value: Value) -> Number | None:
    if value.op != "const":
        return None
    if value.elem is Prim.BOOL:
        return value is TRUE
    return int(value.detail) if value.detail.lstrip("-").isdigit() else float(value.detail)


def is_zero(value: Value) -> bool:
    return number_of(value) == 0


def size(extent: Dim | int) -> Value:
    extent = dim(extent)
    return make("size", (), extent, Prim.USIZE) if extent.constant is None else const(extent.constant, Prim.USIZE)


def index(variable: Variable) -> Value:
    return make("index", (variable.turns,) if variable.turns else (), variable, Prim.USIZE)


def tile_number(variable: Variable) -> Value:
    return make("tile", (), variable, Prim.USIZE)


def load(tensor: ir.Var, indices: Iterable[Value]) -> Value:
    of = getattr(tensor.type, "of", tensor.type)
    return make("load", tuple(indices), tensor, getattr(of, "elem"))  # noqa: B009


def run_ends(offsets: ir.Var, run: Value) -> tuple[Value, Value]:
    first, stop = (cast(load(offsets, [at]), Prim.USIZE) for at in (run, add(run, size(1))))
    return first.called("first"), stop.called("stop")


def in_run(axis: Variable) -> Mask:
    """What holds of each position of an axis that lies within a run."""
    if not axis.within:
        return ()
    first, stop = run_ends(axis.within.offsets, index(axis.within.counter))
    return binary(">=", index(axis), first), binary("<", index(axis), stop)


def identity(op: str, elem: Elem) -> Value:
    if op in _JOINS:
        return const(op == "all", elem)
    if possible(elem) <= elements.WITH_INFINITY:
        return const(-math.inf if op == "max" else math.inf, elem)
    return make("limit", (), "MIN" if op == "max" else "MAX", elem)


# Element by element


def binary(op: str, left: Value, right: Value) -> Value:
    a, b = number_of(left), number_of(right)
    if left.elem is Prim.USIZE and a is not None and b is not None and (op in ("+", "-", "*") or op in _OPPOSITE):
        folded = OPERATIONS[op](a, b)
        return const(folded, Prim.BOOL) if op in _OPPOSITE else const(Prim.USIZE.wrapped(folded), Prim.USIZE)
    if a in _SMALL and b in _SMALL and possible(left.elem) <= elements.REAL and op in ("+", "-", *_OPPOSITE):
        return const(OPERATIONS[op](a, b), Prim.BOOL if op in _OPPOSITE else left.elem)
    match op:
        case "+" if a == 0 or b == 0:
            return right if a == 0 else left
        case "+" if left is right and possible(left.elem) <= FLOATING:
            return mul(left, const(2, left.elem))
        case "+" if left.op == "+" and left.args[1] is right and possible(left.elem) <= FLOATING:
            return add(left.args[0], add(right, right))
        case "+" if right.op == "neg":
            return binary("-", left, right.args[0])
        case "+" if left.op == right.op == "fold" and left.detail == right.detail and left.detail[0] == "sum":
            if left.args[1:] == right.args[1:]:
                return make("fold", (add(left.args[0], right.args[0]), *left.args[1:]), left.detail, left.elem)
        case "-" if b == 0 or (a == 0 and possible(left.elem) <= FLOATING):
            return left if b == 0 else neg(right)
        case "*" if a in (0, 1) or b in (0, 1):
            return left if a == 0 or b == 1 else right
        case "*" if -1 in (a, b) and possible(left.elem) <= FLOATING:
            return neg(right if a == -1 else left)
        case "/" if b == 1:
            return left
        case "*" | "/" if left.op == "neg" and possible(left.elem) <= FLOATING:
            return neg(binary(op, left.args[0], right))
        case "*" if right.op == "neg":
            return neg(mul(left, right.args[0]))
        case "&" | "|" if left.elem is Prim.BOOL:
            neutral, decisive = (TRUE, FALSE) if op == "&" else (FALSE, TRUE)
            if decisive in (left, right) or left is negation(right):
                return decisive
            if neutral in (left, right) or left is right:
                return right if left is neutral else left
        case "==" | "!=" if left is right and possible(left.elem) <= INTEGRAL:
            return const(op == "==", Prim.BOOL)
    return make(op, (left, right), None, Prim.BOOL if op in _OPPOSITE else left.elem)


def add(left: Value, right: Value) -> Value:
    return binary("+", left, right)


def sub(left: Value, right: Value) -> Value:
    return binary("-", left, right)


def mul(left: Value, right: Value) -> Value:
    return binary("*", left, right)


def neg(value: Value) -> Value:
    if (number := number_of(value)) is not None and not possible(value.elem) & elements.INT:
        return const(-number or 0, value.elem)
    return value.args[0] if value.op == "neg" else make("neg", (value,), None, value.elem)


def negation(value: Value) -> Value:
    if value in (TRUE, FALSE):
        return FALSE if value is TRUE else TRUE
    if value.op in _OPPOSITE and (value.op in ("==", "!=") or possible(value.args[0].elem) <= INTEGRAL):
        return make(_OPPOSITE[value.op], value.args, None, Prim.BOOL)
    return value.args[0] if value.op == "not" else make("not", (value,), None, value.elem)


def cast(value: Value, elem: Elem) -> Value:
    if value.elem == elem:
        return value
    if (number := number_of(value)) in (0, 1, math.inf, -math.inf) and number is not None:
        if math.isfinite(number) or possible(elem) <= elements.REAL:
            return const(int(number) if math.isfinite(number) else number, elem)
    elif value.op == "cast" and value.args[0].elem == elem and holds(value.elem, elem):
        return value.args[0]
    return make("cast", (value,), None, elem)


def holds(wide: Elem, narrow: Elem) -> bool:
    """Whether a cast to `wide` is exact."""
    if {wide, narrow} == {Prim.USIZE, Prim.I64}:
        return True
    return wide in (narrow, acc(narrow)) or (wide is Prim.F64 and possible(narrow) <= FLOAT | FP8 | {Prim.F64})


def apply(name: str, *args: Value, elem: Elem | None = None) -> Value:
    if name in ("max", "min") and identity(name, args[0].elem) in args:
        return args[1] if args[0] is identity(name, args[0].elem) else args[0]
    if name == "powf" and number_of(args[1]) == 1:
        return args[0]
    if name in ("exp", "exp2") and number_of(args[0]) in (0, -math.inf):
        return const(is_zero(args[0]), args[0].elem)
    return make("apply", args, name, elem or args[0].elem)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    if condition in (TRUE, FALSE) or then is otherwise:
        return otherwise if condition is FALSE else then
    if condition.op == "not":
        return select(condition.args[0], otherwise, then)
    if otherwise is FALSE:
        return binary("&", condition, then)
    if then is TRUE:
        return binary("|", condition, otherwise)
    if then.op == "select" and then.args[0] is condition:
        return select(condition, then.args[1], otherwise)
    return make("select", (condition, then, otherwise), None, then.elem)


def join(op: str, left: Value, right: Value) -> Value:
    return binary(_JOINS[op], left, right) if op in _JOINS else apply(op, left, right)


# Masks


def conjuncts(*conditions: Value) -> Mask:
    found: list[Value] = []
    for condition in conditions:
        if condition.op == "&":
            found += conjuncts(*condition.args)
        elif condition.op == "not" and condition.args[0].op == "|":
            found += conjuncts(*map(negation, condition.args[0].args))
        elif condition is not TRUE:
            found.append(condition)
    return (FALSE,) if any(negation(each) in (TRUE, *found) for each in found) else tuple(dict.fromkeys(found))


def are_opposite(first: Value, second: Value) -> bool:
    """Whether just one of two conditions holds, whatever their parts are."""

    def holds_with(node: Value, truths: dict[Value, bool]) -> bool:
        if node.op in ("&", "|"):
            return (all if node.op == "&" else any)(holds_with(arg, truths) for arg in node.args)
        return truths[node] if node in truths else not holds_with(negation(node), truths)

    atoms: list[Value] = []
    for node in ordered([first, second], lambda each: each.elem is Prim.BOOL):
        if node.op not in ("&", "|", "not") and negation(node) not in atoms:
            atoms.append(node)
    if len(atoms) > _MOST_ATOMS:
        return False
    cases = (dict(zip(atoms, case, strict=True)) for case in product((False, True), repeat=len(atoms)))
    return all(holds_with(first, truths) != holds_with(second, truths) for truths in cases)


def all_of(mask: Iterable[Value]) -> Value:
    return reduce(lambda a, b: binary("&", a, b), mask, TRUE)


def masked(mask: Sequence[Value], value: Value, op: str = "sum") -> Value:
    """`value` where `mask` holds, and elsewhere the identity of `op`. Scalar conditions go outermost."""
    nothing = identity(op, value.elem)
    if value.op == "select" and value.args[2] is nothing:
        mask, value = conjuncts(*mask, value.args[0]), value.args[1]
    inner = select(all_of(each for each in mask if each.axes), value, nothing)
    return select(all_of(each for each in mask if not each.axes), inner, nothing)


def within(position: Value, extent: Dim) -> Mask:
    return conjuncts(binary(">=", position, size(0)), binary("<", position, size(extent)))


# Along axes and loops


def broadcast(value: Value, axes: Iterable[Variable]) -> Value:
    further = frozenset(axes) - value.axes
    return make("broadcast", (value,), further, value.elem) if further else value


def reduction(op: str, value: Value, axis: Variable) -> Value:
    elem = acc(value.elem) if op == "sum" else Prim.USIZE if op.startswith("arg") else value.elem
    if op == "sum" and is_zero(value):
        return const(0, elem)
    if op == "sum" and value.op == "neg" and value.elem == elem:
        return neg(reduction(op, value.args[0], axis))
    return make("reduce", (broadcast(value, [axis]),), (op, axis), elem)


def dot(left: Value, right: Value, over: Iterable[Variable], precision: ir.Expr | None = None) -> Value:
    axes, elem = tuple(sorted(over)), acc(left.elem)
    if is_zero(left) or is_zero(right) or not axes:
        return mul(cast(left, elem), cast(right, elem))
    return make("dot", (broadcast(left, axes), broadcast(right, axes)), (axes, precision), elem)


def fold(op: str, term: Value, variable: Variable, turns: Value | None = None) -> Value:
    if term is identity(op, term.elem):
        return term
    if op == "sum":
        rest, factor = factored(term)
        if rest is not term:
            return mul(fold(op, rest, variable, turns), factor)
    turns = turns or variable.turns
    return make("fold", (term, turns) if turns else (term,), (op, variable), term.elem)


def factored(value: Value) -> tuple[Value, Value]:
    """Two factors of a float, the second of which is the same for the whole launch."""
    one = const(1, value.elem)
    if value.elem != acc(value.elem) or not possible(value.elem) <= FLOATING:
        return value, one
    if value.op == "neg":
        rest, factor = factored(value.args[0])
        return rest, neg(factor)
    if value.op in ("*", "/"):
        left, right = value.args
        if _is_uniform(right):
            rest, factor = factored(left)
            return rest, binary(value.op, factor, right)
        if _is_uniform(left) and value.op == "*":
            rest, factor = factored(right)
            return rest, mul(factor, left)
    return value, one


def _is_uniform(value: Value) -> bool:
    return not value.variables and not value.carries


def closed(op: str, value: Value, axes: Variables, loops: Variables, mask: Mask = ()) -> tuple[Value, Mask]:
    """`value`, which counts where `mask` holds, combined over these axes and loops. Also what is left of the mask."""
    for variable in sorted(axes | loops, key=lambda each: (each.is_loop, -each.symbol.serial)):
        if variable in axes:
            here = [each for each in mask if variable in each.axes]
            value = reduction(op, masked(here, value, op) if here else value, variable)
            mask = tuple(each for each in mask if each not in here)
        if variable in loops:
            here = [each for each in mask if variable in each.loops]
            value = fold(op, masked(here, value, op) if here else value, variable)
            mask = tuple(each for each in mask if each not in here)
    return value, mask


def axes_among(variables: Iterable[Variable]) -> Variables:
    return frozenset(each for each in variables if each.kind is not Kind.COUNTER)


def rebuilt(node: Value, args: tuple[Value, ...], detail: Any) -> Value:
    """`node` with other parts. It keeps its name and its place in the source."""
    if args == node.args and detail == node.detail:
        return node
    new = _constructed(node, args, detail).called(node.name)
    new.span, new.hint = new.span or node.span, new.hint or (node.hint if new.args else None)
    return new


def _constructed(node: Value, args: tuple[Value, ...], detail: Any) -> Value:
    match node.op:
        case "neg":
            return neg(*args)
        case "not":
            return negation(*args)
        case "cast":
            return cast(args[0], node.elem)
        case "select":
            return select(*args)
        case "apply":
            return apply(detail, *args, elem=node.elem)
        case "broadcast":
            return broadcast(args[0], detail)
        case "reduce":
            return reduction(detail[0], args[0], detail[1])
        case "dot":
            return dot(args[0], args[1], *detail)
        case "fold":
            return fold(detail[0], args[0], detail[1], *args[1:])
    return make(node.op, args, detail, node.elem) if node.op.isalpha() else binary(node.op, *args)
