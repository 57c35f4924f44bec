"""Declares the generics of a function or an alias."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import terms
from tgc.dsl.checker.context import AxisInfo, Context
from tgc.dsl.checker.errors import items, names
from tgc.dsl.checker.instance import Instance
from tgc.dsl.checker.scope import POISON, Dimension, Element
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import ANY, FLOAT, FP8, INT, PRIMS, Prim, TypeVar
from tgc.dsl.core.types import USIZE, Axis, Plain, Tile, Type, unwrapped
from tgc.grammar import syntax

BOUNDS = {"Float": FLOAT, "Fp8": FP8, "Int": INT, "Any": ANY} | {str(p): frozenset({p}) for p in Prim if p in ANY}


def declare(cx: Context, nodes: tuple[syntax.Generic, ...]) -> tuple[ir.Generic, ...]:
    """Binds each generic, or poisons it. Their defaults come later, since they may name any other."""
    found = []
    for node in nodes:
        if generic := cx.attempt(_declare, cx, node):
            found.append(generic)
        else:
            cx.bind(node.name, POISON)
    return tuple(found)


def require_new(cx: Context, name: syntax.Name) -> None:
    earlier = cx.scopes.local(name.text)
    if earlier and earlier is not POISON:
        raise items.defined_twice(name, earlier.origin)


def _declare(cx: Context, node: syntax.Generic) -> ir.Generic:
    require_new(cx, node.name)
    name = node.name
    if name.text in PRIMS:
        raise items.reserved_name(name)
    if isinstance(node, syntax.AxisGeneric):
        extent = dim(cx.symbol(syntax.Name(name.span, f"{name.text}'s dimension")))
        axis = cx.declare(name, Axis(extent)).symbol
        cx.axes[axis] = AxisInfo(extent, axis, given=True)
        return ir.Generic(axis, ir.GenericKind.AXIS, Axis(extent), span=node.span)
    if isinstance(node, syntax.PlainGeneric) and node.bounds:
        return _element(cx, node, frozenset().union(*map(_bound, node.bounds)))
    type = constant_type(cx, node.type) if isinstance(node, syntax.ConstGeneric) else USIZE
    if type is Plain.DTYPE:
        return _element(cx, node, ANY)
    kinds = {syntax.PlainGeneric: ir.GenericKind.DIMENSION, syntax.PackGeneric: ir.GenericKind.PACK}
    kind = kinds.get(node.__class__, ir.GenericKind.CONST)
    if type == USIZE:
        symbol = cx.symbol(name)
        cx.generics.add(symbol)
        cx.bind(name, Dimension(dim(symbol), name.span, kind is ir.GenericKind.PACK))
    else:
        symbol = cx.declare(name, type).symbol
    if kind is ir.GenericKind.CONST:
        cx.constants.add(symbol)
    return ir.Generic(symbol, kind, type, span=node.span)


def _bound(name: syntax.Name) -> frozenset[Prim]:
    if name.text not in BOUNDS:
        raise names.unknown_name(name, "bound", list(BOUNDS))
    return BOUNDS[name.text]


def _element(cx: Context, node: syntax.Generic, among: frozenset[Prim]) -> ir.Generic:
    elem = TypeVar(cx.symbol(node.name), among)
    cx.bind(node.name, Element(elem, node.name.span))
    return ir.Generic(elem.symbol, ir.GenericKind.ELEMENT, Tile(elem), span=node.span)


def constant_type(cx: Context, term: syntax.Term) -> Type:
    type = cx.type_of(term)
    inner = unwrapped(type)
    if inner not in (Plain.DTYPE, Plain.STR) and not (isinstance(inner, Tile) and not inner.axes):
        raise items.misplaced_type(type, term.span, "in a `const`")
    return type


def with_defaults(
    cx: Context, nodes: tuple[syntax.Generic, ...], generics: tuple[ir.Generic, ...]
) -> tuple[ir.Generic, ...]:
    written = {node.span: node.default for node in nodes if isinstance(node, syntax.PlainGeneric | syntax.ConstGeneric)}
    return tuple(
        replace(generic, default=cx.attempt(_default, cx, generic, term))
        if (term := written.get(generic.span))
        else generic
        for generic in generics
    )


def _default(cx: Context, generic: ir.Generic, term: syntax.Term) -> ir.Expr:
    value = terms.generic_value(cx, generic, term)
    terms.settle(Instance(), generic, value)
    return value
