"""One function for each rule of `tg.lark` that makes a node. Each takes the rule's span, then its children.

The grammar fixes the children's types, which Python's checker cannot see; hence `Any`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tgc.grammar import syntax as s
from tgc.grammar.lexer.tokens import MalformedError, Token
from tgc.grammar.source import Span

_SYMBOLS = {"and": "&&", "or": "||"}


def _function(span: Span, *children: Any) -> s.Function:
    attributes, public, extern, keyword, name, generics, params, result, facts, body = children
    signature = name, generics or (), params or (), result, facts
    body = None if isinstance(body, Token) else body
    return s.Function(span, attributes, bool(public), extern, keyword.span, *signature, body)


def _axis_generic(span: Span, word: s.Name, name: s.Name) -> s.AxisGeneric:
    if word.text != "axis":
        raise MalformedError("syntax", f"expected `,`, `:` or `>` after `{word.text}`, found `{name.text}`", name.span)
    return s.AxisGeneric(span, name)


def _param(span: Span, attributes: Any, mark: Token | None, *rest: Any) -> s.Param:
    kind = mark and mark.kind
    return s.Param(span, attributes, kind == "const", kind == "mut", *rest)


def _items(first: Any, rest: Any) -> tuple[Any, ...]:
    return () if first is None else (first, *(rest or ()))


def _block(span: Span, *children: Any) -> s.Block:
    statements: list[s.Statement] = []
    *body, last = children
    for child in body:
        if not isinstance(child, Token):
            statements.append(child)
        elif statements and isinstance(previous := statements[-1], s.ExprStatement) and not previous.terminated:
            statements[-1] = s.ExprStatement(previous.span.to(child.span), previous.value, terminated=True)
    if isinstance(last, s.Assign | s.Jump):
        return s.Block(span, (*statements, last), None)
    if last is None and statements and isinstance(final := statements[-1], s.ExprStatement) and not final.terminated:
        return s.Block(span, tuple(statements[:-1]), final.value)
    return s.Block(span, tuple(statements), last)


def _terminated(span: Span, simple: Any) -> s.Statement:
    if isinstance(simple, s.Assign | s.Jump):
        return replace(simple, span=span)
    return s.ExprStatement(span, simple, terminated=True)


def _binary(span: Span, left: s.Expr, operator: Any, right: s.Expr) -> s.Binary:
    op: Any = _SYMBOLS.get(operator.kind, operator.kind)
    return s.Binary(span, op, left, right)


def _array(span: Span, items: Any) -> s.Array:
    def pack(item: s.Expr) -> s.Expr | s.Pack:
        match item:
            case s.Range(start=None, end=s.Path(segments=(name,), generics=None), inclusive=False):
                return s.Pack(item.span, name)
        return item

    return s.Array(span, tuple(map(pack, items or ())))


def _closure(span: Span, params: Any, *rest: Any) -> s.Closure:
    return s.Closure(span, params or (), rest[0] if len(rest) == 2 else None, rest[-1])


def _closure_param(span: Span, mutable: Token | None, name: s.Name, type: Any) -> s.ClosureParam:
    return s.ClosureParam(span, s.NamePattern(span.before().to(name.span), name, bool(mutable)), type)


BUILDERS: dict[str, Callable[..., Any]] = {
    # Items.
    "function": _function,
    "const_item": lambda span, attributes, public, name, type, value: s.Const(
        span, name, type, value, attributes, bool(public)
    ),
    "alias": lambda span, attributes, public, name, generics, value: s.Alias(
        span, attributes, bool(public), name, generics or (), value
    ),
    "use_item": lambda span, attributes, public, module, names: s.Use(span, attributes, bool(public), module, names),
    "attribute": lambda span, name, args: s.Attribute(span, name, args or ()),
    "draft_decorator": lambda span, *names: s.Attribute(span, names[-1], decorator=True),
    "plain_generic": lambda span, name, bounds, default: s.PlainGeneric(span, name, bounds or (), default),
    "const_generic": s.ConstGeneric,
    "pack_generic": s.PackGeneric,
    "axis_generic": _axis_generic,
    "param": _param,
    "fact": lambda span, left, op, right: s.Fact(span, op.kind, left, right),
    # Terms.
    "term_binary": lambda span, left, op, right: s.TermBinary(span, op.kind, left, right),
    "term_call": s.TermCall,
    "applied": lambda span, name, args: s.TermName(span, name.segments, args),
    "reference": lambda span, mutable, target: s.TermReference(span, bool(mutable), target),
    "shape": lambda span, extents: s.TermShape(span, extents or ()),
    "term_tuple": lambda span, first, rest=None: s.TermTuple(span, _items(first, rest)),
    "term_fn": lambda span, _, trait, params, result: s.TermFn(span, trait, params or (), result),
    "pack": s.Pack,
    "type_name": lambda span, *segments: s.TermName(span, segments),
    "generic_arg": s.GenericArg,
    # Statements.
    "block": _block,
    "terminated": _terminated,
    "unterminated": lambda span, value: s.ExprStatement(span, value, terminated=False),
    "let": s.Let,
    "draft_let_assign": lambda span, name, op, value: s.DraftLetAssign(span, name, op.kind[:-1], value),
    "local_const": s.Const,
    "for_loop": lambda span, attributes, parallel, *rest: s.For(span, attributes, bool(parallel), *rest),
    "while_loop": s.While,
    "assign": lambda span, target, op, value: s.Assign(span, target, op.kind[:-1] or None, value),
    "return_jump": s.Return,
    "break_jump": s.Break,
    "continue_jump": s.Continue,
    "name_pattern": lambda span, mutable, name: s.NamePattern(span, name, bool(mutable)),
    "tuple_pattern": lambda span, first, rest=None: s.TuplePattern(span, _items(first, rest)),
    # Expressions.
    "closed_range": lambda span, start, op, end: s.Range(span, start, end, op.kind == "..="),
    "range_from": lambda span, start: s.Range(span, start, None),
    "range_to": lambda span, op, end: s.Range(span, None, end, op.kind == "..="),
    "closure": _closure,
    "closure_param": _closure_param,
    "binary": _binary,
    "unary": lambda span, op, operand: s.Unary(span, op.kind, operand),
    "borrow": lambda span, mutable, operand: s.Unary(span, "&mut" if mutable else "&", operand),
    "is_none": lambda span, operand, negated: s.IsNone(span, operand, bool(negated)),
    "conversion": s.Cast,
    "promotion": lambda span, name, args: s.TermName(span, (name,), args),
    "call": s.Call,
    "index": lambda span, base, indices: s.Index(span, base, indices or ()),
    "member": s.Member,
    "none": s.NoneLiteral,
    "macro": s.MacroCall,
    "tuple_expr": lambda span, first, rest=None: s.Tuple(span, _items(first, rest)),
    "array": _array,
    "path": lambda span, *parts: s.Path(span, parts[:-1], parts[-1]),
    "boolean": lambda span, word: s.BoolLiteral(span, word.kind == "true"),
    "unsafe": s.Unsafe,
    "if_else": s.If,
    "let_condition": s.LetCondition,
    "arguments": lambda span, args: args or (),
    "argument": s.Argument,
    "full_slice": s.FullSlice,
    # Anywhere.
    "sequence": lambda span, *items: items,
    "parenthesized": lambda span, inner: replace(inner, span=span),
}
