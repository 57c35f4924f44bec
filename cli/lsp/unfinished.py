"""Closes the brackets of a function that is still being written. The parser drops a body with an open brace."""

from tgc.grammar import Source, Span
from tgc.grammar.lexer import lex
from tgc.grammar.lexer.tokens import Token
from tgc.grammar.limits import MAX_CHARACTERS
from tgc.grammar.parser.recovery import split_items

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def closed_at(source: Source, offset: int) -> str | None:
    """The text with the function at `offset` brought to an end there, if its brackets do not pair up.

    Offsets up to `offset` hold, and the other items stay.
    """
    text = source.text
    if len(text) > MAX_CHARACTERS:
        return None
    items = split_items(lex(Span(source, 0, len(text))).tokens)
    begun = [tokens for tokens in items if tokens[0].span.start < offset]
    if not begun or _balanced(begun[-1]):
        return None
    # The word being typed is left out, so that `let a = a` does not count as a finished statement.
    kept = [each for each in begun[-1] if each.span.end < offset or (each.span.end == offset and each.node is None)]
    closers = _awaited(kept)
    if "}" not in closers:
        return None
    rest = text[items[len(begun)][0].span.start :] if len(begun) < len(items) else ""
    return f"{text[: kept[-1].span.end].ljust(offset)}\n{closers[::-1]}\n{rest}"


def _balanced(tokens: list[Token]) -> bool:
    kinds = [token.kind for token in tokens]
    return all(kinds.count(opener) == kinds.count(closer) for opener, closer in _CLOSERS.items())


def _awaited(tokens: list[Token]) -> str:
    """The closing brackets that are still to come, outermost first."""
    closers = ""
    for token in tokens:
        if token.kind in (";", "}"):
            # What a finished statement left open is its own mistake.
            closers = closers.rstrip(")]")
        closers = closers.removesuffix(token.kind) if token.kind in _CLOSERS.values() else closers
        closers += _CLOSERS.get(token.kind, "")
    return closers
