"""Describes a long Python statement to the formatter's layout engine, which breaks it into lines.

A line may end only inside brackets: at their edges, after a comma, or before an operator. What would fit on a line of
its own is never broken, so it stays one string, which keeps the engine's work small.
"""

import re

from tgc.grammar.format.layout import STEP, Break, Doc, Group, Indent, lay_out

# From the loosest to the tightest.
_OPERATORS = (" or ", " and ", " | ", " & ", " + ")
# Strings are atoms. So are short brackets such as `[:, None]`, which are not worth breaking.
_TOKEN = re.compile(r'("(?:[^"\\]+|\\.)*+"|[([][^][(){}"]{0,16}[])]|[][(){}]|, | (?:or|and|[|&+]) )')


class _Brackets(str):
    """A pair of brackets with all that they hold."""

    inside: list[str]


def wrap(statement: str, width: int) -> list[str]:
    if len(statement) <= width:
        return [statement]
    levels: list[list[str]] = [[]]
    for token in filter(None, _TOKEN.split(statement)):
        if token in ("(", "[", "{"):
            levels.append([])
        levels[-1].append(token)
        if token in (")", "]", "}"):
            parts = levels.pop()
            brackets = _Brackets("".join(parts))
            brackets.inside = parts[1:-1]
            levels[-1].append(brackets)
    return lay_out(_operand(levels[0], width), width, "\n").split("\n")[:-1]


def _operand(parts: list[str], room: int) -> Doc:
    """Breaks inside its longest brackets. Their items go on one line, or else one to a line."""
    longest = max((part for part in parts if isinstance(part, _Brackets)), key=len, default=None)
    if longest is None:
        return "".join(parts)
    first, *rest = (_operation(item, room - STEP) for item in _split(longest.inside, ", "))
    links = (part for item in rest for part in (",", Break.LINE, item))
    items = Group(first, *links, Break.COMMA) if rest else first
    at = parts.index(longest)
    before, after = "".join(parts[:at]) + longest[0], longest[-1] + "".join(parts[at + 1 :])
    return Group(before, Indent([Break.SOFT, items]), Break.SOFT, after)


def _operation(parts: list[str], room: int) -> Doc:
    """Breaks before each of its loosest operators, or none."""
    if len(text := "".join(parts)) < room:
        return text
    for operator in _OPERATORS:
        if operator in parts:
            first, *rest = _split(parts, operator)
            links = ([Break.LINE, _operation([operator.lstrip(), *operand], room)] for operand in rest)
            return Group(_operation(first, room), *links)
    return _operand(parts, room)


def _split(parts: list[str], separator: str) -> list[list[str]]:
    pieces: list[list[str]] = [[]]
    for part in parts:
        if part == separator:
            pieces.append([])
        else:
            pieces[-1].append(part)
    return pieces
