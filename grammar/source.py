"""Source texts, and stretches of them.

Offsets count characters of `Source.text`. Lines and columns count from 1, and a tab is one column.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True, eq=False)
class Source:
    """One file's text, under the name that users see. Two sources are equal only if they are one object."""

    name: str
    text: str = field(repr=False)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line_start(self, line: int) -> int:
        """The offset at which a line starts."""
        return self._line_starts[line - 1]

    def line_text(self, line: int) -> str:
        """The text of a line, without its ending."""
        starts = self._line_starts
        end = starts[line] if line < len(starts) else len(self.text)
        return self.text[starts[line - 1] : end].rstrip("\r\n")


@dataclass(slots=True, unsafe_hash=True)
class Span:
    """The characters `start..end` of a source. Never changed: it is not `frozen` only since that is slow."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.start)[1]

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def to(self, last: "Span") -> "Span":
        """From the start of this span to the end of `last`."""
        return Span(self.source, self.start, last.end)

    def before(self) -> "Span":
        """The empty span at this one's start."""
        return Span(self.source, self.start, self.start)

    def after(self) -> "Span":
        """The empty span at this one's end."""
        return Span(self.source, self.end, self.end)
