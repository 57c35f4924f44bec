"""The tokens of `tg.lark`, and the exception for an error that is found while a token or node is being built."""

from typing import NamedTuple

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.loading import LARK
from tgc.grammar.source import Span
from tgc.grammar.syntax import Spanned

END = "$END"

# The kind of a token that the lexer has reported. No rule takes it, and the parser adds no second error.
INVALID = "INVALID"

# Each keyword and punctuation mark, with the name of its terminal. `Promote` and `impl` are not reserved.
SPELLINGS = {each.pattern.value: each.name for each in LARK.terminals if each.pattern.type == "str"}
del SPELLINGS["Promote"], SPELLINGS["impl"]
KEYWORDS = sorted(spelling for spelling in SPELLINGS if spelling.isalpha())


class Token(NamedTuple):
    """`kind` is one of `SPELLINGS`, or else the name of a terminal. Names and literals come with their `node`."""

    kind: str
    span: Span
    starts_line: bool = False
    node: Spanned | None = None


class MalformedError(Exception):
    def __init__(self, code: str, message: str, span: Span, help: str | None = None) -> None:
        self.diagnostic = Diagnostic("error", code, message, span, help=help)
