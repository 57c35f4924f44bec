"""From a source to a tree, whatever the source holds.

Each item is parsed alone, so a mistake never spreads to the next. Inside a function, a statement that does not parse
becomes an `ErrorStatement`. If its braces do not pair up, nothing in its body can be trusted, and the whole body does.
"""

import re
from bisect import bisect_left
from dataclasses import replace
from textwrap import dedent

from tgc.grammar import syntax as s
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.encoding import check_text
from tgc.grammar.lexer import lex
from tgc.grammar.lexer.tokens import END, INVALID, MalformedError, Token
from tgc.grammar.limits import MAX_ERRORS
from tgc.grammar.parser import errors, recovery
from tgc.grammar.parser.lalr import Parser
from tgc.grammar.source import Source, Span

_LINE_COMMENT = re.compile(r"[ \t]*//")


def parse(source: Source) -> tuple[s.Module, list[Diagnostic]]:
    whole = Span(source, 0, len(source.text))
    if refusal := check_text(source):
        return s.Module(whole, ()), [refusal]
    lexed = lex(whole)
    diagnostics = lexed.diagnostics
    items: list[s.Item] = []
    for tokens in recovery.split_items(lexed.tokens):
        if len(diagnostics) > MAX_ERRORS:
            break
        items += _ItemParser(tokens, diagnostics).run()
    diagnostics.sort(key=lambda diagnostic: diagnostic.span.start)
    if len(diagnostics) > MAX_ERRORS:
        last = Diagnostic("error", "syntax", "too many syntax errors; giving up", diagnostics[MAX_ERRORS].span)
        return s.Module(whole, ()), [*diagnostics[:MAX_ERRORS], last]
    comments = lexed.comments
    heading = _between(comments, 0, items[0].span.start if items else whole.end)
    return s.Module(whole, _documented(items, comments), tuple(comments), _doc(heading, "//!")), diagnostics


class _ItemParser:
    def __init__(self, tokens: list[Token], diagnostics: list[Diagnostic]) -> None:
        self.tokens = [*tokens, Token(END, tokens[-1].span.after(), starts_line=True)]
        self.diagnostics = diagnostics
        self.parser = Parser()
        self.inserted: list[Span] = []
        self.resumed_at = -1
        self.balanced = recovery.braces_balance(tokens)

    def run(self) -> list[s.Item]:
        try:
            at = 0
            while (at := self.advance(at)) < len(self.tokens):
                if not self.balanced or len(self.diagnostics) > MAX_ERRORS:
                    return self.without_body(at)
                at = self.resumed_at = self.recover(at)
        except MalformedError as error:
            self.diagnostics.append(error.diagnostic)
            return [recovery.error_item(self.tokens)]
        return [self.with_semicolons(item) for item in self.parser.items()]

    def advance(self, at: int) -> int:
        """Feeds tokens up to the first mistake, and gives its index."""
        tokens, parser = self.tokens, self.parser
        while at < len(tokens):
            token = tokens[at]
            # A refused token may have closed the operand before it, which would hide a `//` that was meant to divide.
            try_first = token.starts_line and tokens[at - 1].kind not in (";", "{")
            if (not try_first or parser.accepts(token.kind)) and parser.feed(token):
                at += 1
            elif token.kind in (">>", ">=", ">>=") and parser.accepts(">"):
                # The first character closes a list of generics, as in `Option<Axis<K>>`.
                source, middle = token.span.source, token.span.start + 1
                parser.feed(Token(">", Span(source, token.span.start, middle)))
                tokens[at] = Token(token.kind[1:], Span(source, middle, token.span.end))
            elif not self.insert_semicolon(at):
                break
        return at

    def insert_semicolon(self, at: int) -> bool:
        token = self.tokens[at]
        if at == 0 or not (token.starts_line or token.kind == "}") or not self.parser.accepts(";", token.kind):
            return False
        place = self.tokens[at - 1].span.after()
        if _LINE_COMMENT.match(place.source.text, place.start):
            if len(self.diagnostics) > MAX_ERRORS or errors.floor_division(self.parser, self.tokens, at):
                return False
            self.diagnostics.append(errors.semicolon_before_comment(place))
        elif self.parser.accepts(";", END):
            self.diagnostics.append(errors.missing_semicolon(place))
        else:
            self.inserted.append(place)
        return self.parser.feed(Token(";", place))

    def recover(self, at: int) -> int:
        """Reports the mistake at a token, stands an error node in for what holds it, and gives the next index."""
        tokens, parser = self.tokens, self.parser
        self.report(at)
        in_body = recovery.inside_body(tokens, at) and tokens[at].kind != END
        kind = "ERROR_STATEMENT" if in_body else "ERROR_ITEM"
        start = None
        # What an earlier recovery has skipped stays skipped, so that each one moves on.
        at_boundary = at == self.resumed_at or (at > 0 and tokens[at - 1].kind in ("{", "}", ";"))
        if not (at_boundary and parser.accepts(kind)):
            if at and tokens[at - 1].kind == "}":
                parser.feed(Token(kind, tokens[at].span))  # It is refused, but closes the block before it.
            start = parser.unwind_to(kind)
        first = at if start is None else bisect_left(tokens, start, key=lambda token: token.span.start)
        if in_body and parser.accepts(kind):
            end = recovery.statement_end(tokens, first, at)
            node: s.Spanned = recovery.error_statement(tokens[first:end])
        else:
            kind, end = "ERROR_ITEM", len(tokens) - 1
            if not parser.accepts(kind):
                parser.unwind_to(kind)
                first = 0
            node = recovery.error_item(tokens[first:])
        parser.feed(Token(kind, node.span, node=node))
        return end

    def report(self, at: int) -> None:
        if self.tokens[at].kind != INVALID:
            self.diagnostics.append(errors.unexpected(self.parser, self.tokens, at))

    def without_body(self, at: int) -> list[s.Item]:
        """Reports the mistake at a token, and keeps no more than the function's signature."""
        tokens = self.tokens
        if not any(token.kind == INVALID for token in tokens):
            if self.balanced or (tokens[at].kind != END and recovery.inside_body(tokens, at)):
                self.report(at)
            elif any(token.kind == "{" for token in tokens[:at]):
                self.diagnostics.append(errors.unpaired_brace(tokens))
            else:
                self.report(at)
        opening = next((index for index, token in enumerate(tokens) if token.kind == "{"), 0)
        body = s.ErrorStatement(tokens[opening].span.to(tokens[-1].span), ())
        rest = [Token("ERROR_STATEMENT", body.span, node=body), Token("}", tokens[-1].span), tokens[-1]]
        self.tokens, self.parser = [*tokens[: opening + 1], *rest], Parser()
        if opening < at and self.advance(0) == len(self.tokens):
            return list(self.parser.items())
        return [recovery.error_item(tokens)]

    def with_semicolons(self, item: s.Item) -> s.Item:
        if not self.inserted:
            return item
        first, end = (bisect_left(self.inserted, edge, key=_start) for edge in (item.span.start, item.span.end))
        if isinstance(item, s.Function):
            return replace(item, missing_semicolons=tuple(self.inserted[first:end]))
        self.diagnostics += map(errors.missing_semicolon, self.inserted[first:end])
        return item


def _documented(items: list[s.Item], comments: list[Span]) -> tuple[s.Item, ...]:
    documented = []
    previous_end = 0
    for item in items:
        if isinstance(item, s.Function | s.Const | s.Alias):
            item = replace(item, doc=_doc(_between(comments, previous_end, item.name.span.start), "///"))
        documented.append(item)
        previous_end = item.span.end
    return tuple(documented)


def _start(span: Span) -> int:
    return span.start


def _between(comments: list[Span], start: int, end: int) -> list[Span]:
    return comments[bisect_left(comments, start, key=_start) : bisect_left(comments, end, key=_start)]


def _doc(comments: list[Span], mark: str) -> str | None:
    texts = [comment.text for comment in comments]
    lines = [text[len(mark) :].rstrip() for text in texts if text.startswith(mark) and not text.startswith("////")]
    return dedent("\n".join(lines)).strip("\n") or None
