"""Names as values: variables, constants, generics, and the constants of element types such as `T::MAX`."""

import math
from collections.abc import Iterable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import literals, ownership
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import Rejected, flow, names, values
from tgc.dsl.checker.errors.softmax import not_a_value
from tgc.dsl.checker.loans import Place
from tgc.dsl.checker.scope import Alias, Binding, Constant, Dimension, Element, Variable
from tgc.dsl.checker.sizes import size_value
from tgc.dsl.checker.structure import is_scalar
from tgc.dsl.core import elements
from tgc.dsl.core.elements import ANY, FLOATING, PRIMS, WITH_INFINITY, Elem, Prim, possible
from tgc.dsl.core.types import Plain, Softmax, Tile, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

_SPECIAL = {"INFINITY": math.inf, "NEG_INFINITY": -math.inf, "NAN": math.nan}
_ORDERED = ANY - {Prim.BOOL} | {Prim.USIZE}


def resolve(cx: Context, name: syntax.Name, kind: str, builtins: Iterable[str] = ()) -> Binding:
    """What `name` stands for. `kind` and `builtins` serve the error if nothing does."""
    binding = cx.lookup(name)
    if binding is None:
        raise unknown(cx, name, kind, builtins)
    return binding


def unknown(cx: Context, name: syntax.Name, kind: str, builtins: Iterable[str] = ()) -> Rejected:
    rejection = names.unknown_name(name, kind, [*cx.scopes.names(), *builtins])
    cx.scopes.silence(name.text)
    return rejection


def path(cx: Context, node: syntax.Path, hint: Type | None, within: tuple[int, ...] = ()) -> ir.Expr:
    """`within` leads to the field of a tuple that is wanted, if not all of it is."""
    head, span = node.segments[0], node.span
    if names.is_foreign(node) and not cx.scopes.lookup(head.text):
        raise names.foreign_path(node, span)
    if node.generics is not None:
        raise names.wrong_kind(span, "a value")
    binding = cx.lookup(head)
    if len(node.segments) > 1 or isinstance(binding, Element | Alias) or (binding is None and head.text in PRIMS):
        return _of_element(cx, node)
    match binding:
        case Variable(symbol, Softmax()):
            raise not_a_value(symbol, span)
        case Variable(symbol, Plain.RUN):
            raise flow.run_as_value(symbol, span)
        case Variable():
            literals.decide(cx, binding, hint)
            ownership.use(cx, Place(binding.symbol, within, span), binding.type)
            return ir.Var(binding.symbol, type=binding.type, span=span)
        case Constant(value):
            return ir.rewrite(value, lambda part: replace(part, span=span))
        case Dimension(size):
            return size_value(size, span)
        case None:
            raise unknown(cx, head, "value")
    raise names.wrong_kind(span, "a value", binding)


def _of_element(cx: Context, node: syntax.Path) -> ir.Expr:
    head, *rest = node.segments
    type = cx.type_of(syntax.TermName(head.span, (head,)))
    if not isinstance(type, Tile) or not is_scalar(type):
        raise names.wrong_kind(head.span, "an element type")
    elem = type.elem
    for segment in rest:
        if segment.text == "Acc":
            elem = elements.acc(elem)
        elif segment is rest[-1] and segment.text in (*_SPECIAL, "MIN", "MAX"):
            return _special(elem, segment.text, node.span)
        else:
            raise names.unknown_member(segment, Tile(elem), ["Acc", "MIN", "MAX", *_SPECIAL])
    return build.type_value(elem, node.span)


def _special(elem: Elem, name: str, span: Span) -> ir.Expr:
    among = {"MIN": _ORDERED, "MAX": _ORDERED, "NAN": FLOATING}.get(name, WITH_INFINITY)
    if not possible(elem) <= among:
        raise values.unsupported(f"`{name}`", elem, among, span)
    if name in _SPECIAL:
        return ir.Const(_SPECIAL[name], type=Tile(elem), span=span)
    return ir.Limit("MIN" if name == "MIN" else "MAX", type=Tile(elem), span=span)
