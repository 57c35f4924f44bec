"""Guesses at structure from tokens alone: where items and statements end, and what a broken one would have bound."""

from itertools import accumulate, pairwise

from tgc.grammar.lexer.tokens import END, Token
from tgc.grammar.syntax import ErrorItem, ErrorStatement, Name

STATEMENT_KEYWORDS = frozenset({"let", "for", "par", "while", "return", "break", "continue", "const", "#"})
_ITEM_KEYWORDS = frozenset({"fn", "pub", "extern", "use", "type"})
_BRACES = {"{": 1, "}": -1}
_SQUARE_BRACKETS = {"[": 1, "]": -1}
BRACKETS = {"(": 1, ")": -1, **_SQUARE_BRACKETS}


def split_items(tokens: list[Token]) -> list[list[Token]]:
    """Cuts before each line that starts an item. No cut falls inside a valid item."""
    trust_braces = braces_balance(tokens)
    cuts = [0]
    depth = brackets = 0
    attributes = None
    for at, token in enumerate(tokens):
        kind = token.kind
        if token.starts_line:
            previous = tokens[at - 1].kind if at else ";"
            if kind in ("#", "@") and attributes is None:
                attributes = at
            elif (kind == "const" and depth <= 0 and previous in (";", "}")) or (
                kind in _ITEM_KEYWORDS and (depth <= 0 or not trust_braces) and previous not in ("pub", "STRING")
            ):
                cuts.append(at if attributes is None else attributes)
                depth = 0
        brackets = 0 if attributes is None else brackets + _SQUARE_BRACKETS.get(kind, 0)
        if kind in (";", "{", "}", "fn"):
            # An attribute may hold an `if`.
            attributes = attributes if brackets > 0 and kind in _BRACES else None
            depth += _BRACES.get(kind, 0)
    return [tokens[start:end] for start, end in pairwise([*cuts, len(tokens)]) if start < end]


def braces_balance(tokens: list[Token]) -> bool:
    depths = [0, *accumulate(_BRACES[token.kind] for token in tokens if token.kind in _BRACES)]
    return min(depths) == depths[-1] == 0


def inside_body(tokens: list[Token], at: int) -> bool:
    return sum(_BRACES.get(token.kind, 0) for token in tokens[:at]) > 0


def statement_end(tokens: list[Token], first: int, mistake: int) -> int:
    """The index after the broken statement that starts at `first`. It is past `first`, and not before `mistake`."""
    braces = brackets = 0
    column = tokens[first].span.column
    for at in range(first, len(tokens)):
        token = tokens[at]
        if at >= mistake and at > first and braces == 0:
            previous = tokens[at - 1].kind
            if token.kind == "}" or (previous == ";" and at > mistake and (brackets <= 0 or token.starts_line)):
                return at
            outdented = token.span.column <= column and token.kind not in ("else", "{", ")", "]")
            if token.starts_line and (token.kind in STATEMENT_KEYWORDS or (outdented and brackets <= 0)):
                return at
        if token.kind == END:
            break
        braces += _BRACES.get(token.kind, 0)
        brackets += BRACKETS.get(token.kind, 0)
    return len(tokens) - 1


def error_statement(tokens: list[Token]) -> ErrorStatement:
    names: list[Name] = []
    # Two words in a row may be a misspelt `let`, and a leading `name:` may lack one.
    binding = " ".join(token.kind for token in tokens[:2]) in ("NAME NAME", "NAME mut", "mut NAME", "NAME :")
    for token in tokens:
        if token.kind in ("let", "const"):
            binding = True
        elif token.kind in ("=", ":", ";") and names:
            binding = False
        elif binding and isinstance(token.node, Name):
            names.append(token.node)
    return ErrorStatement(tokens[0].span.to(tokens[-1].span), tuple(names))


def error_item(tokens: list[Token]) -> ErrorItem:
    names = []
    importing = False
    depth = 0
    for previous, token in pairwise(tokens):
        importing = previous.kind == "use" or (importing and previous.kind != ";")
        depth += _BRACES.get(previous.kind, 0) + BRACKETS.get(previous.kind, 0)
        # A word after a word may follow `def`, or a misspelt keyword.
        declared = previous.kind == "fn" or (depth <= 0 and previous.kind in ("const", "type", "pub", "NAME"))
        if isinstance(token.node, Name) and (importing or declared):
            names.append(token.node)
    return ErrorItem(tokens[0].span.to(tokens[-1].span), tuple(names))
