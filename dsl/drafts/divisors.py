"""The warning for Python's `a // b`, where the program is valid with `// b` as a comment."""

import re
from bisect import bisect_left

from tgc.dsl.drafts.context import Context
from tgc.grammar import Diagnostic, Span
from tgc.grammar import syntax as s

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
    operands = {node.span.end for node in nodes if isinstance(node, s.Expr) and not isinstance(node, _NO_OPERAND)}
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


def _needing_semicolons(block: s.Block) -> tuple[s.Statement, ...]:
    ends_freely = block.tail is None and block.statements and not isinstance(block.statements[-1], s.Let)
    return block.statements[:-1] if ends_freely else block.statements
