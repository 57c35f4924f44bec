"""Between offsets in a source and the protocol's positions, whose columns count the code units that the client chose.

Lines end as in `Source`, which is the protocol's rule too.
"""

from lsprotocol import types
from pygls.workspace import PositionCodec

from tgc.grammar import Source, Span


class Positions:
    def __init__(self, codec: PositionCodec) -> None:
        self._units = codec.client_num_units

    def position(self, source: Source, offset: int) -> types.Position:
        line, column = source.position(offset)
        return types.Position(line - 1, self._units(source.text[offset - column + 1 : offset]))

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.source, span.start), self.position(span.source, span.end))

    def offset(self, source: Source, position: types.Position) -> int:
        """A position past the end of a line, or of the text, means that end."""
        line = position.line + 1
        if line > source.position(len(source.text))[0]:
            return len(source.text)
        offset, units = source.line_start(line), 0
        for character in source.line_text(line):
            units += self._units(character)
            if units > position.character:
                break
            offset += 1
        return offset

    def span(self, source: Source, range: types.Range) -> Span:
        return Span(source, self.offset(source, range.start), self.offset(source, range.end))
