"""Between a file's bytes and its text.

For text, `encode(*decode(data))` gives `data` back. Decoding ends at the first bytes that are not text, and gives them
as lone surrogates, which `check_text` finds.
"""

import codecs
import re

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.limits import MAX_CHARACTERS
from tgc.grammar.source import Source, Span

# A file of more bytes has too many characters in every encoding, so a reader may stop here.
MAX_BYTES = 4 * (MAX_CHARACTERS + 2)

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def decode(data: bytes) -> tuple[str, bytes]:
    """The text, and the byte-order mark that stood before it, if any."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    body, encoding = data[len(mark) :], _MARKS.get(mark, "utf-8")
    try:
        return body.decode(encoding), mark
    except UnicodeDecodeError as error:
        rest = "".join(chr(0xDC00 + byte) for byte in body[error.start : error.end])
        return body[: error.start].decode(encoding) + rest, mark


def encode(text: str, mark: bytes) -> bytes:
    return mark + text.encode(_MARKS.get(mark, "utf-8"))


def check_text(source: Source) -> Diagnostic | None:
    """The reason why `source` is not worth parsing, if there is one."""
    if len(source.text) > MAX_CHARACTERS:
        message = f"the file is too large: the limit is {MAX_CHARACTERS:,} characters"
        return Diagnostic(
            "error", "too-large", message, Span(source, 0, 0), help="split it, and join the parts by `use`"
        )
    if found := _NOT_TEXT.search(source.text):
        byte = ord(found[0]) & 0xFF
        what = f"the byte 0x{byte:02X}, which is not valid in its encoding" if byte else "a NUL byte"
        return Diagnostic(
            "error",
            "not-text",
            f"the file is not UTF-8 text: it holds {what}",
            Span(source, *found.span()),
            help="save it as UTF-8, or as UTF-16 with a byte-order mark",
        )
    return None
