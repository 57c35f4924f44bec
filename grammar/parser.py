"""From a source to a tree, whatever the source holds.

Each item is parsed alone, so a mistake never spreads to the next. Inside a function, a statement that does not parse
becomes an `ErrorStatement`. If its braces do not pair up, nothing in its body can be trusted, and the whole body does.
"""

import re
from bisect import bisect_left
from dataclasses import replace
from textwrap import dedent

from tgc.grammar import mistakes, recovery
from tgc.grammar import syntax as s
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.encoding import check_text
from tgc.grammar.lexer import lex
from tgc.grammar.limits import MAX_ERRORS
from tgc.grammar.machine import Machine
from tgc.grammar.source import Source, Span
from tgc.grammar.tables import END
from tgc.grammar.tokens import INVALID, MalformedError, Token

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
        self.machine = Machine(tokens[0].span.source)
        self.supplied: list[Span] = []
        self.paired = recovery.braces_pair_up(tokens)

    def run(self) -> list[s.Item]:
        try:
            at = 0
            while (at := self.advance(at)) < len(self.tokens):
                if not self.paired or len(self.diagnostics) > MAX_ERRORS:
                    return self.without_body(at)
                at = self.recover(at)
        except MalformedError as error:
            self.diagnostics.append(error.diagnostic)
            return [recovery.error_item(self.tokens)]
        return [self.with_semicolons(item) for item in self.machine.items()]

    def advance(self, at: int) -> int:
        """Feeds tokens up to the first mistake, and gives its index."""
        tokens, machine = self.tokens, self.machine
        while at < len(tokens):
            token = tokens[at]
            # A refused token may have closed the operand before it, which would hide a `//` that was meant to divide.
            if (not token.starts_line or machine.accepts(token.kind)) and machine.feed(token):
                at += 1
            elif token.kind in (">>", ">=", ">>=") and machine.accepts(">"):
                # The first character closes a list of generics, as in `Option<Axis<K>>`.
                source, middle = token.span.source, token.span.start + 1
                machine.feed(Token(">", Span(source, token.span.start, middle)))
                tokens[at] = Token(token.kind[1:], Span(source, middle, token.span.end))
            elif not self.supply_semicolon(at):
                break
        return at

    def supply_semicolon(self, at: int) -> bool:
        token = self.tokens[at]
        if at == 0 or not (token.starts_line or token.kind == "}") or not self.machine.accepts(";", token.kind):
            return False
        place = self.tokens[at - 1].span.after()
        if _LINE_COMMENT.match(place.source.text, place.start):
            if len(self.diagnostics) > MAX_ERRORS or mistakes.floor_division(self.machine, self.tokens, at):
                return False
            self.diagnostics.append(mistakes.semicolon_before_comment(place))
        elif self.machine.accepts(";", END):
            self.diagnostics.append(mistakes.missing_semicolon(place))
        else:
            self.supplied.append(place)
        return self.machine.feed(Token(";", place))

    def recover(self, at: int) -> int:
        """Reports the mistake at a token, stands an error node in for what holds it, and gives the next index."""
        tokens, machine = self.tokens, self.machine
        self.report(at)
        in_body = recovery.inside_body(tokens, at) and tokens[at].kind != END
        kind = "ERROR_STATEMENT" if in_body else "ERROR_ITEM"
        start = None
        if not (at and tokens[at - 1].kind in ("{", "}", ";") and machine.accepts(kind)):
            if at and tokens[at - 1].kind == "}":
                machine.feed(Token(kind, tokens[at].span))  # It is refused, but closes the block before it.
            start = machine.unwind_to(kind)
        first = at if start is None else bisect_left(tokens, start, key=lambda token: token.span.start)
        if in_body and machine.accepts(kind):
            end = recovery.statement_end(tokens, first, at)
            node: s.Spanned = recovery.error_statement(tokens[first:end])
        else:
            kind, end = "ERROR_ITEM", len(tokens) - 1
            if not machine.accepts(kind):
                machine.unwind_to(kind)
                first = 0
            node = recovery.error_item(tokens[first:])
        machine.feed(Token(kind, node.span, node=node))
        return end

    def report(self, at: int) -> None:
        if self.tokens[at].kind != INVALID:
            self.diagnostics.append(mistakes.unexpected(self.machine, self.tokens, at))

    def without_body(self, at: int) -> list[s.Item]:
        """Reports the mistake at a token, and keeps no more than the function's signature."""
        tokens = self.tokens
        if not any(token.kind == INVALID for token in tokens):
            if self.paired or (tokens[at].kind != END and recovery.inside_body(tokens, at)):
                self.report(at)
            elif any(token.kind == "{" for token in tokens[:at]):
                self.diagnostics.append(mistakes.unpaired_brace(tokens))
            else:
                self.report(at)
        opening = next((index for index, token in enumerate(tokens) if token.kind == "{"), 0)
        body = s.ErrorStatement(tokens[opening].span.to(tokens[-1].span), ())
        rest = [Token("ERROR_STATEMENT", body.span, node=body), Token("}", tokens[-1].span), tokens[-1]]
        self.tokens, self.machine = [*tokens[: opening + 1], *rest], Machine(body.span.source)
        if opening < at and self.advance(0) == len(self.tokens):
            return list(self.machine.items())
        return [recovery.error_item(tokens)]

    def with_semicolons(self, item: s.Item) -> s.Item:
        if not self.supplied:
            return item
        first, end = (bisect_left(self.supplied, edge, key=_start) for edge in (item.span.start, item.span.end))
        if isinstance(item, s.Function):
            return replace(item, missing_semicolons=tuple(self.supplied[first:end]))
        self.diagnostics += map(mistakes.missing_semicolon, self.supplied[first:end])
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
