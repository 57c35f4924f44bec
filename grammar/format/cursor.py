"""Hands out a module's tokens and comments in order, as documents.

The layout rules walk the tree, but take all their text from here. So spellings are kept, and each comment stays
between the same two tokens, commas aside.
"""

import re
from bisect import bisect_left, bisect_right

from tgc.grammar import Span, syntax
from tgc.grammar.format.layout import Break, Doc, LineEndComment
from tgc.grammar.lexer import lex
from tgc.grammar.lexer.tokens import END, Token

_LINE_END = re.compile(r"\r\n|\r|\n")


def comment_text(comment: Span) -> str:
    return comment.text.rstrip()


class Cursor:
    def __init__(self, module: syntax.Module) -> None:
        self._text = module.source.text
        self._tokens = [*lex(module.span).tokens, Token(END, module.span.after())]
        self._at = 0
        self._comments = list(reversed(module.comments))
        self._closers: dict[int, int] = {}
        opened = []
        for at, token in enumerate(self._tokens):
            if token.kind == "(":
                opened.append(at)
            elif token.kind == ")":
                self._closers[opened.pop()] = at

    @property
    def token(self) -> Token:
        """The next token."""
        return self._tokens[self._at]

    def take(self) -> Doc:
        """The next token, after its comments."""
        doc = [self.comments(), self.token.span.text]
        self._at += 1
        return doc

    def take_if(self, kind: str) -> Doc:
        return self.take() if self.token.kind == kind else ""

    def take_word(self, kind: str) -> Doc:
        """An optional keyword, and the space after it."""
        return [self.take(), " "] if self.token.kind == kind else ""

    def take_spaced(self) -> Doc:
        return [" ", self.take(), " "]

    def take_closer(self) -> Doc:
        """A closing bracket. A `>` may be only the start of its token, as in `Option<Axis<K>>`."""
        kind, span = self.token.kind, self.token.span
        if len(kind) == 1:
            return self.take()
        doc = [self.comments(), kind[0]]
        self._tokens[self._at] = Token(kind[1:], Span(span.source, span.start + 1, span.end))
        return doc

    def drop(self, kind: str) -> bool:
        """Passes over an optional token. Its comments wait for the next."""
        found = self.token.kind == kind
        if found:
            self._at += 1
        return found

    def parentheses(self, span: Span) -> int:
        """How many pairs of parentheses enclose all the rest of `span`, which starts at the next token."""
        last = self._index(span.end) - 1
        count = 0
        while self._closers.get(self._at + count) == last - count:
            count += 1
        return count

    def count_to(self, end: int) -> int:
        """The number of tokens from here to an offset."""
        return self._index(end) - self._at

    def length_to(self, end: int) -> int:
        """The number of characters in the tokens from here to an offset."""
        return sum(token.span.end - token.span.start for token in self._tokens[self._at : self._index(end)])

    def kind_at(self, offset: int) -> str:
        """The kind of the first token from an offset on."""
        return self._tokens[self._index(offset)].kind

    def has_comment(self, start: int, end: int) -> bool:
        """Whether a comment that is yet to be taken lies between two offsets."""
        at = bisect_right(self._comments, -end, key=lambda comment: -comment.start)
        return at < len(self._comments) and self._comments[at].start >= start

    def comments(self, *, inline_only: bool = False) -> Doc:
        """The comments before the next token."""
        docs: list[Doc] = []
        while self._comment_waits() and not (inline_only and self.comment_ends_line()):
            docs.append(self._comment())
        return docs

    def comment_ends_line(self) -> bool:
        """Whether a comment comes next, and the token after it is on another line."""
        if not self._comment_waits():
            return False
        gap = self._comments[-1].end, self.token.span.start
        return self.token.kind == END or _LINE_END.search(self._text, *gap) is not None

    def new_line(self, *, first: bool, set_apart: bool = False) -> Doc:
        """The way to the next item or statement, or to the end of their list, through any comments.

        One blank line stays where there were any, but not at the list's start or end. `set_apart` asks for one.
        """
        docs: list[Doc] = [Break.HARD]
        while True:
            waiting = self._comment_waits()
            if not waiting and self.token.kind in ("}", END):
                return docs
            breaks = self._breaks_before(self._comments[-1].start if waiting else self.token.span.start)
            if breaks or not self.comment_ends_line():
                if not first and (breaks > 1 or set_apart):
                    docs.append(Break.BLANK)
                first = set_apart = False
            if not waiting:
                return docs
            docs.append(self._comment())

    def _comment_waits(self) -> bool:
        return bool(self._comments) and self._comments[-1].start < self.token.span.start

    def _comment(self) -> Doc:
        ends_line = self.comment_ends_line()
        comment = self._comments.pop()
        if ends_line:
            return LineEndComment(comment_text(comment), own_line=self._breaks_before(comment.start) > 0)
        after_opener = self._tokens[self._at - 1].kind in ("(", "[")
        before_closer = self.token.kind in (")", "]", ";")
        return ["" if after_opener else " ", comment.text, "" if before_closer else " "]

    def _breaks_before(self, offset: int) -> int:
        """The number of line ends in the white space before an offset. The file's start counts as one."""
        start = offset
        while start and self._text[start - 1].isspace():
            start -= 1
        return len(_LINE_END.findall(self._text, start, offset)) + (1 if start == 0 else 0)

    def _index(self, offset: int) -> int:
        return bisect_left(self._tokens, offset, key=lambda token: token.span.start)
