"""The warning for Python's `a // b`, where the program is valid with `// b` as a comment."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tgc.dsl.pointers.drafts.context import Context
from tgc.grammar import Diagnostic, Span
from tgc.grammar import syntax as s
from tgc.grammar.lexer import lex

# A comment that reads as arithmetic, and not as prose or as a shape.
_OPERAND = r"\w+(?:::\w+|\.\w+)*(?:\([\w ,+*/-]*\)|\[\w+\])?"
_ARITHMETIC = re.compile(rf"//[ (]*{_OPERAND}(?:[ )]*[-+*%/]+[ (]*{_OPERAND})*[ )\]]*[-+*%/;,{{]?\s*")
_HEAD = re.compile(r"(?<![\w.:])\w+")
_CALLS = re.compile(r"\b(?:triton::\w+|(?:cdiv|min|max|num_sms)\b(?=\())")
# Nobody divides by these, but lines are numbered with them.
_NUMBERING = re.compile(r"//\s*[01]\s*")
_NO_OPERAND = s.Block | s.If | s.Unsafe | s.StringLiteral | s.BoolLiteral | s.NoneLiteral | s.MacroCall | s.Array


def flag_lost_divisors(item: s.Item, context: Context) -> None:
    """An expression needs no `;` at the end of a block or inside brackets, so there only a warning can tell."""
    comments = context.module.comments
    first, end = (bisect_left(comments, edge, key=lambda span: span.start) for edge in (item.span.start, item.span.end))
    suspects = {_end_of_code(comment): comment for comment in comments[first:end] if _may_divide(comment)}
    if not suspects:
        return
    nodes = list(s.walk(item))
    binders = (node for node in nodes if isinstance(node, s.NamePattern | s.Param | s.Generic | s.Const))
    known = {node.name.text for node in binders} | context.items.keys()
    operands = set(_ends(_operands(nodes), item))
    # The parser has reported the `;` that these lack.
    operands -= {each.span.end for node in nodes if isinstance(node, s.Block) for each in _needing_semicolons(node)}
    for place, comment in suspects.items():
        words = _HEAD.findall(_CALLS.sub("", comment.text))
        if place in operands and all(word in known or word.isdigit() for word in words):
            span = Span(comment.source, comment.start, comment.start + len("//"))
            message = "`//` starts a comment here; it does not divide as in Python"
            advice = "write `/` to divide, or move the comment to a line of its own"
            context.diagnostics.append(Diagnostic("warning", "python-syntax", message, span, help=advice))


def _may_divide(comment: Span) -> bool:
    return bool(_ARITHMETIC.fullmatch(comment.text)) and not _NUMBERING.fullmatch(comment.text)


def _end_of_code(comment: Span) -> int:
    """Where the code before a comment ends, on the same line."""
    text, at = comment.source.text, comment.start
    while at and text[at - 1] in " \t":
        at -= 1
    return at


def _operands(nodes: list[s.Spanned]) -> Iterator[s.Spanned]:
    """The expressions that could be divided, and the dimensions in shapes."""
    for node in nodes:
        if isinstance(node, s.TermShape):
            yield from (part for part in s.walk(node) if isinstance(part, s.TermName | s.TermBinary | s.TermCall))
        elif isinstance(node, s.Expr) and not isinstance(node, _NO_OPERAND):
            yield node


def _ends(nodes: Iterable[s.Spanned], item: s.Item) -> Iterator[int]:
    """Where each node ends, with and without each pair of grouping parentheses that its span takes in."""
    inside: dict[tuple[int, int], tuple[int, int]] = {}
    opened = []
    for previous, token in pairwise(lex(item.span).tokens):
        if previous.kind == "(":
            opened.append((previous.span.start, token.span.start))
        if token.kind == ")" and opened:
            outer, inner = opened.pop()
            inside[outer, token.span.end] = inner, previous.span.end
    for node in nodes:
        layers = [(node.span.start, node.span.end)]
        while layers[-1] in inside:
            layers.append(inside[layers[-1]])
        # A tuple's innermost pair is its own.
        yield from (end for _, end in (layers[:-1] if isinstance(node, s.Tuple) else layers))


def _needing_semicolons(block: s.Block) -> tuple[s.Statement, ...]:
    ends_freely = block.tail is None and block.statements and not isinstance(block.statements[-1], s.Let)
    return block.statements[:-1] if ends_freely else block.statements
