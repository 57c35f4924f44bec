"""The checker of tile and host code: sends each node to its rule. Another kind of function subclasses it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from tgc.dsl import ir
from tgc.dsl.checker import (
    access,
    builtins,
    closures,
    coercion,
    control,
    literals,
    loops,
    macros,
    operators,
    statements,
    tensors,
    terms,
)
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import Rejected, names, values
from tgc.dsl.checker.names import path
from tgc.dsl.checker.scope import POISON
from tgc.dsl.core.builtins import METHODS
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.types import Option, Plain, Tensor, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import Label, syntax


class BodyChecker(Context):
    def precise(self, node: syntax.Expr, hint: Type | None = None) -> ir.Expr:
        match node:
            case syntax.Closure():
                raise closures.as_value(self, node)
            case syntax.Path() | syntax.If() if closures.is_given_by(self, node):
                raise closures.as_value(self, node)
            case syntax.Path():
                return path(self, node, hint)
            case syntax.IntLiteral() | syntax.FloatLiteral():
                return literals.number(node, hint, node.span)
            case syntax.BoolLiteral():
                return build.boolean(node.value, node.span)
            case syntax.StringLiteral():
                return ir.Const(node.value, type=Plain.STR, span=node.span)
            case syntax.NoneLiteral():
                if not isinstance(hint, Option):
                    raise values.untyped_none(node.span, hint)
                return ir.Const(None, type=hint, span=node.span)
            case syntax.Binary():
                if node.op == "&&" or node.op == "||":
                    return control.logical(self, node)
                return operators.binary(self, node, node.op, hint)
            case syntax.Index():
                return self._index(node)
            case syntax.Call():
                return closures.call(self, node) or builtins.call(self, node, hint)
            case syntax.Cast():
                return operators.cast(self, node)
            case syntax.Unary():
                return operators.unary(self, node, hint)
            case syntax.IsNone():
                return operators.is_some(self, self.infer(node.operand), node.span, holds=node.negated)
            case syntax.MacroCall():
                return macros.macro(self, node, hint)
            case syntax.Member():
                return self._member(node, ())
            case syntax.Tuple():
                return self._tuple(node, hint)
            case syntax.Block():
                return control.block(self, node, hint)
            case syntax.Unsafe():
                return control.unsafe(self, node, hint)
            case syntax.If():
                with self.block() as before:
                    choice = self.conditional(node, hint)
                return build.block(before, choice, node.span)
            case syntax.Range():
                raise names.wrong_place("a..b", node.span, "the header of a `for`")
            case syntax.Array():
                raise names.wrong_place("[..]", node.span, "an argument of a builtin, such as `zeros::<f32>([m, n])`")
            case _:
                assert_never(node)

    def statement(self, node: syntax.Statement) -> bool:
        match node:
            case syntax.Let() if closures.is_closure(self, node.value):
                closures.let(self, node)
            case syntax.Let():
                statements.let(self, node)
            case syntax.Assign():
                statements.assign(self, node)
            case syntax.ExprStatement():
                return statements.expression(self, node)
            case syntax.For():
                loops.for_loop(self, node)
            case syntax.While():
                loops.while_loop(self, node)
            case syntax.Return():
                statements.give_result(self, node.value, node.span)
            case syntax.Break() | syntax.Continue():
                statements.jump(self, node)
            case syntax.Const():
                statements.constant(self, node)
            case syntax.ErrorStatement():
                for name in node.names:
                    self.scopes.bind(name.text, POISON)
                raise Rejected
            case syntax.DraftLetAssign():
                statements.assign(
                    self, syntax.Assign(node.span, syntax.Path(node.name.span, (node.name,)), node.op, node.value)
                )
            case _:
                assert_never(node)
        return isinstance(node, syntax.Jump)

    def coerce(self, value: ir.Expr, wanted: Type, because: Label | None = None) -> ir.Expr:
        return coercion.coerce(self, value, wanted, because)

    def type_of(self, term: syntax.Term) -> Type:
        return terms.type_of(self, term)

    def element(self, value: ir.Expr) -> Elem:
        return operators.element(value)

    def elementwise(self, elem: Elem, operands: Iterable[ir.Expr]) -> Type:
        return operators.elementwise(elem, operands)

    def conditional(self, node: syntax.If, hint: Type | None) -> ir.Expr:
        return control.conditional(self, node, hint)

    def _index(self, node: syntax.Index) -> ir.Expr:
        if isinstance(node.base, syntax.Member) and node.base.name.text == "shape":
            return tensors.shape_entry(self, self.infer(node.base.base), node)
        return access.load(self, self.infer(node.base), node)

    def _tuple(self, node: syntax.Tuple, hint: Type | None) -> ir.Expr:
        hints = (
            hint.items if isinstance(hint, Tuple) and len(hint.items) == len(node.items) else [None] * len(node.items)
        )
        items = tuple(
            self.infer(item, None if h is Plain.INVALID else h) for item, h in zip(node.items, hints, strict=True)
        )
        value = build.tuple_of(items, node.span)
        terms.bounded(value.type, node.span)
        return value

    def _member(self, node: syntax.Member, within: tuple[int, ...]) -> ir.Expr:
        """`pair.0` or `x.dtype`. `within` is as for `path`."""
        name = node.name.text
        within = (int(name), *within) if name.isdecimal() and len(name) < 9 else ()
        match node.base:
            case syntax.Path() as base if self.is_foreign(base):
                raise names.foreign_path(syntax.Path(node.span, (*base.segments, node.name)), node.span)
            case syntax.Path() as base:
                of = plain(path(self, base, None, within))
            case syntax.Member() as inner:
                of = self._member(inner, within)
            case other:
                of = self.infer(other)
        if isinstance(of.type, Tuple) and within and within[0] < len(of.type.items):
            return replace(build.fields(of)[within[0]], span=node.span)
        if isinstance(of.type, Tensor) and name == "dtype":
            return build.type_value(of.type.elem, node.span)
        raise names.unknown_member(node.name, of.type, list(METHODS.get(type(of.type), ())))
