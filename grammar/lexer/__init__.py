"""Splits a text into the tokens of `tg.lark` and comments, in linear time.

Lark's own lexer stops at the first error. Where the author's meaning is plain (a non-breaking space, curly quotes, a
`#` comment), this one reports the error once for the file and goes on with what was meant. Anything else that it
cannot read becomes an `INVALID` token.
"""

import re
import unicodedata
from dataclasses import dataclass, field, replace

from tgc.grammar.diagnostics import Diagnostic, Edit
from tgc.grammar.lexer import decorators, literals
from tgc.grammar.lexer.tokens import INVALID, KEYWORDS, SPELLINGS, MalformedError, Token
from tgc.grammar.limits import MAX_ERRORS
from tgc.grammar.loading import LARK
from tgc.grammar.source import Source, Span
from tgc.grammar.syntax import Name, Spanned, StringLiteral


def _terminals(*names: str) -> dict[str, str]:
    return {name: LARK.get_terminal(name).pattern.to_regexp() for name in names}


# The first that matches wins. Block comments are counted here, to any depth.
_PATTERNS = {
    **_terminals("NAME", "LINE_COMMENT"),
    "block_comment": r"/\*",
    "hash_comment": r"#(?![ \t]*\[)[^\r\n]*",
    "decorator": r"@(?:\w+(?:\.|::))?\w+\(",
    "punctuation": "|".join(map(re.escape, sorted(SPELLINGS.keys() - KEYWORDS, reverse=True))),
    "docstring": r'"{3}(?s:.*?)"{3}',
    **_terminals("SPACE", "KEYWORD", "FIELD", "FLOAT", "INT", "STRING", "BYTE_ORDER_MARK"),
    "malformed_name": r"[^\W\d]\w*",
    "malformed_number": r"[0-9][0-9_]*(?:\.[0-9][0-9_]*)?(?:[eE][+-][0-9])?\w*",
    "misquoted": r"""['\u2018\u2019][^\r\n]{0,200}?['\u2018\u2019]|["\u201c-\u201e][^"\r\n]{0,200}?["\u201c\u201d]""",
    "open_string": r'"[^\r\n]*',
    "other": r"(?s:.)",
}
# Taking the usual one space along saves a match.
_TOKEN = re.compile(" ?(?:" + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()) + ")")
_LITERALS = {"INT": literals.integer, "FLOAT": literals.floating, "STRING": literals.string}
_FUNCTION_TRAITS = frozenset({"Fn", "FnMut", "FnOnce"})
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_DASHES = dict.fromkeys("\u2212\u2013\u2014", "-")
_LOOKALIKES = {**_DASHES, "\u00d7": "*", "\u2264": "<=", "\u2265": ">=", "\u2192": "->"}
_INSTEAD = {"~": "`!x` inverts the bits of an integer", "\\": "a statement may go on over lines with no `\\`"}


@dataclass
class Lexed:
    tokens: list[Token] = field(default_factory=list)
    comments: list[Span] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def lex(within: Span) -> Lexed:
    return _Lexer(within).run()


class _Lexer:
    def __init__(self, within: Span) -> None:
        self.source: Source = within.source
        self.position, self.end = within.start, within.end
        self.lexed = Lexed()
        self.starts_line = True
        self.repeated: dict[str, tuple[Diagnostic, list[Edit]]] = {}

    def run(self) -> Lexed:
        source, lexed = self.source, self.lexed
        while self.position < self.end:
            match = _TOKEN.match(source.text, self.position, self.end)
            assert match is not None and match.lastgroup is not None
            group = match.lastgroup
            start, self.position = match.span(group)
            text, span = match[group], Span(source, start, self.position)
            if group == "punctuation":
                self.emit(text, span)
            elif group == "NAME":
                if text in _FUNCTION_TRAITS and lexed.tokens and lexed.tokens[-1].span.text == "impl":
                    lexed.tokens[-1] = lexed.tokens[-1]._replace(kind="IMPL")
                self.emit("PROMOTE" if text == "Promote" and self.follows("as") else "NAME", span, Name(span, text))
            elif group == "SPACE":
                self.starts_line |= "\n" in text or "\r" in text
            else:
                try:
                    self.read(group, span, text)
                except MalformedError as error:
                    lexed.diagnostics.append(error.diagnostic)
                    self.emit(INVALID, span)
                if len(lexed.diagnostics) + len(self.repeated) > MAX_ERRORS:
                    break
        lexed.diagnostics += [replace(first, edits=tuple(edits)) for first, edits in self.repeated.values()]
        return lexed

    def read(self, group: str, span: Span, text: str) -> None:
        match group:
            case "KEYWORD" if self.starts_line or not self.follows("::", "."):
                self.emit(text, span)
            case "KEYWORD" | "FIELD":
                self.emit("NAME", span, Name(span, text))
            case "INT" | "FLOAT" | "STRING":
                self.emit(group, span, _LITERALS[group](span))
            case "BYTE_ORDER_MARK":
                pass
            case "LINE_COMMENT":
                self.lexed.comments.append(span)
            case "block_comment":
                self.block_comment(span)
            case "hash_comment":
                mark = Span(self.source, span.start, span.start + 1)
                self.report_once("python-syntax", "a comment starts with `//`, not `#`", mark, "write `//`", "//")
            case "docstring":
                advice = "write `///` before each line, above the function"
                self.report_once("python-syntax", "tg has no triple-quoted strings", span, advice)
            case "decorator":
                self.decorator(span)
            case "malformed_name":
                self.malformed_name(span, text)
            case "malformed_number":
                advice = "a suffix names a type, as in `1.0f32`"
                raise MalformedError("invalid-literal", f"`{text[:40]}` is not a number", span, advice)
            case "misquoted":
                self.misquoted(span, text)
            case "open_string":
                raise MalformedError("unclosed", "this string is never closed", span)
            case _:
                self.unknown_character(span, text)

    def emit(self, kind: str, span: Span, node: Spanned | None = None) -> None:
        self.lexed.tokens.append(Token(kind, span, self.starts_line, node))
        self.starts_line = False

    def report_once(self, code: str, message: str, span: Span, advice: str, replacement: str | None = None) -> None:
        """Reports an error where it first shows, with an edit for every place."""
        if message not in self.repeated:
            self.repeated[message] = Diagnostic("error", code, message, span, help=advice), []
        if replacement is not None:
            self.repeated[message][1].append(Edit(span, replacement))

    def follows(self, *kinds: str) -> bool:
        return bool(self.lexed.tokens) and self.lexed.tokens[-1].kind in kinds

    def malformed_name(self, span: Span, text: str) -> None:
        at = next((at for at, character in enumerate(text) if not character.isascii()), None)
        if at is None:
            raise MalformedError("syntax", f"expected a space or a `.` before `{text[:40]}`", span)
        culprit = Span(self.source, span.start + at, span.start + at + 1)
        message = f"a name cannot hold {_describe(text[at])}"
        self.report_once("invalid-character", message, culprit, "names are ASCII letters, digits and `_`")
        self.emit(INVALID, span)

    def block_comment(self, opening: Span) -> None:
        depth = 1
        for edge in _COMMENT_EDGE.finditer(self.source.text, opening.end, self.end):
            depth += 1 if edge[0] == "/*" else -1
            if depth == 0:
                self.position = edge.end()
                comment = Span(self.source, opening.start, self.position)
                self.lexed.comments.append(comment)
                self.starts_line |= "\n" in comment.text
                return
        self.position = self.end
        raise MalformedError("unclosed", "this comment is never closed", opening, "each `/*` needs its own `*/`")

    def decorator(self, opening: Span) -> None:
        if self.starts_line:
            whole = decorators.extent(opening)
            self.lexed.diagnostics.append(decorators.explain(opening, whole))
            self.position = whole.end
        else:
            self.position = opening.start + 1
            self.emit("@", Span(self.source, opening.start, self.position))

    def misquoted(self, span: Span, text: str) -> None:
        if text[0] == "'":
            code, message, at = "python-syntax", "a string takes double quotes", span
        else:
            offset = span.end - 1 if text[0] == '"' else span.start
            at = Span(self.source, offset, offset + 1)
            code, message = "invalid-character", f"found {_describe(at.text)}"
        self.report_once(code, message, at, 'write straight double quotes: `"`')
        if not {'"', "\\"} & set(text[1:-1]):
            self.repeated[message][1].append(Edit(span, f'"{text[1:-1]}"'))
        self.emit("STRING", span, StringLiteral(span, text[1:-1]))

    def unknown_character(self, span: Span, character: str) -> None:
        message = f"found {_describe(character)}"
        meant = _LOOKALIKES.get(character) or unicodedata.normalize("NFKC", character)
        if character.isspace():
            self.report_once("invalid-character", message, span, "write an ordinary space", " ")
        elif unicodedata.category(character) == "Cf":
            self.report_once("invalid-character", message, span, "delete this invisible character", "")
        elif meant in SPELLINGS:
            self.report_once("invalid-character", message, span, f"write `{meant}`", meant)
            self.emit(meant, span)
        else:
            self.report_once("invalid-character", message, span, _INSTEAD.get(character, "it has no meaning in tg"))
            self.emit(INVALID, span)


def _describe(character: str) -> str:
    if character.isascii() and character.isprintable():
        return f"the character `{character}`"
    official = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    if character in "\u00a0\u202f":
        return f"a non-breaking space ({official})"
    if "\u2018" <= character <= "\u201e":
        return f"a curly quote ({official})"
    return f"`{character}` ({official})" if character.isprintable() else f"an invisible character ({official})"
