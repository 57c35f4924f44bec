"""The lexer's output, and the exception for a mistake that is found while a token or node is being built."""

from typing import NamedTuple

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span
from tgc.grammar.syntax import Spanned

# The kind of a token that the lexer has reported. No rule takes it, and the parser adds no second error.
INVALID = "INVALID"


class Token(NamedTuple):
    """`kind` is a terminal of the grammar. Names and literals come with their `node`."""

    kind: str
    span: Span
    starts_line: bool = False
    node: Spanned | None = None


class MalformedError(Exception):
    def __init__(self, code: str, message: str, span: Span, help: str | None = None) -> None:
        self.diagnostic = Diagnostic("error", code, message, span, help=help)
