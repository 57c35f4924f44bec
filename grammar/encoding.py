"""Between a file's bytes and its text, which is UTF-8, UTF-16 or UTF-32 by the same rules as JSON."""

import codecs
import json
import re

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.limits import MAX_CHARACTERS
from tgc.grammar.source import Source, Span

# A file of more bytes has too many characters in every encoding, so a reader may stop here.
MAX_BYTES = 4 * (MAX_CHARACTERS + 2)

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def decode(data: bytes) -> str:
    """The text ends at the first byte that is not valid, as a lone surrogate, which `check_text` reports."""
    return data.decode(json.detect_encoding(data), "tgc.stop")


def encode(text: str, like: bytes) -> bytes:
    """In the encoding of another file. Python's own byte-order mark is little-endian."""
    encoding = json.detect_encoding(like)
    if like.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return f"\ufeff{text}".encode(f"{encoding}-be")
    return text.encode(encoding)


def _stop(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), len(error.object)


codecs.register_error("tgc.stop", _stop)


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
