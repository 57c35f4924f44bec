"""Questions about the structure of types and of checked expressions. Nothing here reports or records."""

from collections.abc import Iterator
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core import elements
from tgc.dsl.core.elements import INTEGRAL, Elem, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import (
    USIZE,
    Axis,
    Block,
    Borrow,
    Descriptor,
    Fn,
    Index,
    Option,
    Pointers,
    Softmax,
    Tensor,
    Tile,
    Tuple,
    Type,
)


def parts(type: Type) -> Iterator[Type]:
    """`type`, and each type inside it."""
    yield type
    if isinstance(type, Option):
        yield from parts(type.of)
    elif isinstance(type, Tuple):
        for item in type.items:
            yield from parts(item)


def borrows(type: Type) -> set[Borrow]:
    """How `type` holds tensors. It is empty if it holds none. A closure may have borrowed any."""
    if isinstance(type, Fn):
        return {Borrow.SHARED}
    return {part.borrow for part in parts(type) if isinstance(part, Tensor)}


def borrowed(type: Type, borrow: Borrow) -> Type:
    """`type`, with each tensor in it held in this way."""
    match type:
        case Tensor():
            return replace(type, borrow=borrow)
        case Option(of):
            return Option(borrowed(of, borrow))
        case Tuple(items):
            return Tuple(tuple(borrowed(item, borrow) for item in items))
    return type


def erased(type: Type) -> Type:
    if isinstance(type, Tuple):
        return Tuple(tuple(map(erased, type.items)))
    return USIZE if isinstance(type, Index) else type


def is_scalar(type: Type) -> bool:
    return isinstance(type, Tile) and not type.axes


def is_numeric(type: Type) -> bool:
    """Whether `type` is made of scalars, tiles and the values of pointer kernels alone."""
    return all(isinstance(part, Tile | Tuple | Block | Pointers | Descriptor) for part in parts(type))


def is_integer(elem: Elem) -> bool:
    return possible(elem) <= INTEGRAL


def symbols_in(type: Type) -> set[Symbol]:
    """The axes, dimensions and element types that `type` names."""
    found: set[Symbol] = set()
    for part in parts(type):
        if isinstance(part, Tile | Softmax):
            found |= part.axes | elements.symbols(part.elem)
        elif isinstance(part, Tensor):
            found = found.union(elements.symbols(part.elem), *(extent.size.symbols() for extent in part.shape or ()))
        elif isinstance(part, Block | Pointers):
            found = found.union(elements.symbols(part.elem), *(size.symbols() for size in part.shape))
        elif isinstance(part, Axis | Index):
            found |= part.extent.symbols()
        elif isinstance(part, Fn):
            found = found.union(*map(symbols_in, (*part.params, part.result)))
    return found


def needs(value: ir.Expr) -> set[Symbol]:
    """The generics and variables that `value` names, in its types too."""
    found: set[Symbol] = set()
    for node in ir.find(value, ir.Expr):
        found |= symbols_in(Tile(node.of) if isinstance(node, ir.TypeValue) else node.type)
        if isinstance(node, ir.Var | ir.Size):
            found |= {node.symbol} if isinstance(node, ir.Var) else node.size.symbols()
    return found


def is_trivial(value: ir.Expr) -> bool:
    """Whether `value` may be evaluated twice, at no cost."""
    if isinstance(value, ir.Field):
        return is_trivial(value.of)
    return isinstance(value, ir.Const | ir.Var | ir.Size | ir.TypeValue | ir.Limit | ir.Positions)


def has_effect(value: ir.Expr) -> bool:
    return any(isinstance(node, ir.Stmt | ir.Call | ir.Atomic | ir.Fastest) for node in ir.walk(value))


def rigid_part(body: object) -> ir.Node | None:
    """The first node that needs the very axes that it was checked with. A call is judged by its callee."""
    for node in ir.walk(body):
        if not isinstance(node, _FLEXIBLE) or (isinstance(node, ir.TensorQuery) and node.query == "needs_grad"):
            return node
    return None


def is_harmless(value: ir.Expr) -> bool:
    """Whether `value` can neither raise nor touch memory."""
    return all(map(_is_harmless, ir.walk(value)))


def is_safe(value: ir.Expr) -> bool:
    """Whether `value` can neither raise nor write."""
    return all(
        (node.fill is not None or all(subscript.proven for subscript in node.access.subscripts))
        if isinstance(node, ir.Load)
        else isinstance(node, ir.Access | ir.Subscript | ir.Cumsum | ir.Dot) or _is_harmless(node)
        for node in ir.walk(value)
    )


def _is_harmless(node: ir.Node) -> bool:
    match node:
        case ir.Binary("/" | "%" | "<<" | ">>", _, right) | ir.Apply("cdiv", (_, right)):
            return not possible(node.elem) & INTEGRAL or (isinstance(right, ir.Const) and bool(right.value))
    return isinstance(node, _HARMLESS)


ARITHMETIC = (ir.Const, ir.Limit, ir.Size, ir.TypeValue, ir.Tuple, ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply)
"""The nodes that constants are made of."""
_HARMLESS = (*ARITHMETIC, ir.Var, ir.Field, ir.IsSome, ir.Positions, ir.AxisQuery, ir.Broadcast, ir.Reduce)
_FLEXIBLE = (
    *_HARMLESS,
    *(ir.Let, ir.Assign, ir.Evaluate, ir.If, ir.Unsafe, ir.Assert, ir.Return, ir.Whole, ir.Twin, ir.Block, ir.IfValue),
    *(ir.Select, ir.Call, ir.Invoke, ir.Access, ir.Load, ir.Cumsum, ir.Rename, ir.TensorQuery, ir.PackShape),
)
