"""Draws a diagnostic as rustc does. Control characters of the source never reach the terminal."""

import unicodedata
from itertools import groupby
from typing import NamedTuple

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

_STYLES = {"error": "1;31", "warning": "1;33", "frame": "1;34", "strong": "1"}
_MAX_WIDTH = 160


class _Mark(NamedTuple):
    span: Span
    text: str
    primary: bool


def render(diagnostic: Diagnostic, *, colour: bool = False) -> str:
    """The drawing, with no newline at its end."""

    def paint(style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour else text

    marks = [_Mark(diagnostic.span, diagnostic.label, True)]
    marks += [_Mark(label.span, label.text, False) for label in diagnostic.labels]
    margin = " " * max(len(str(mark.span.line)) for mark in marks)
    bar = paint("frame", f"{margin} |")
    title = paint(diagnostic.severity, f"{diagnostic.severity}[{diagnostic.code}]")
    lines = [title + paint("strong", f": {_visible(diagnostic.message)}")]

    for source in dict.fromkeys(mark.span.source for mark in marks):
        here = [mark for mark in marks if mark.span.source is source]
        first = here[0].span
        arrow = paint("frame", f"{margin}{'-->' if here[0].primary else ':::'}")
        lines += [f"{arrow} {_visible(source.name)}:{first.line}:{first.column}", bar]
        previous = None
        here.sort(key=lambda mark: (mark.span.line, not mark.primary, mark.span.start))
        for number, group in groupby(here, key=lambda mark: mark.span.line):
            if previous is not None and number > previous + 1:
                lines.append(paint("frame", "..."))
            previous = number
            on_line = list(group)
            text, skipped = _window(source.line_text(number), on_line[0].span.column - 1)
            lines.append(f"{paint('frame', f'{number:>{len(margin)}} |')} {_visible(text)}".rstrip())
            for mark in on_line:
                start = mark.span.column - 1 - skipped
                covered = text[max(start, 0) : max(start + mark.span.end - mark.span.start, 0)]
                underline = ("^" if mark.primary else "-") * max(_width(covered), 1)
                remark = f"{underline} {_visible(mark.text)}".rstrip()
                indent = " " * _width(text[: max(start, 0)])
                lines.append(f"{bar} {indent}{paint(diagnostic.severity if mark.primary else 'frame', remark)}")
    if diagnostic.help:
        advice = f"\n{margin}         ".join(map(_visible, diagnostic.help.split("\n")))
        lines += [bar, f"{paint('frame', f'{margin} =')} {paint('strong', 'help')}: {advice}"]
    return "\n".join(lines)


def _window(line: str, focus: int) -> tuple[str, int]:
    """The part of a long line around `focus`, and how far its characters have moved left."""
    start = 0 if len(line) <= _MAX_WIDTH or focus < _MAX_WIDTH * 3 // 4 else focus - _MAX_WIDTH // 2
    end = start + _MAX_WIDTH
    before, after = "..." if start else "", "..." if end < len(line) else ""
    return before + line[start:end] + after, start - len(before)


def _visible(text: str) -> str:
    text = text.replace("\t", "    ")
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text)


def _width(text: str) -> int:
    wide = ("W", "F")
    spacing = (c for c in _visible(text) if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in wide else 1 for c in spacing)
