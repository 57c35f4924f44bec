"""Between a file's bytes and its text, which is UTF-8, or UTF-16 or UTF-32 with a byte-order mark."""

import codecs
import json
import re

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.limits import MAX_CHARACTERS
from tgc.grammar.source import Source, Span

# A file of more bytes has too many characters in every encoding, so a reader may stop here.
MAX_BYTES = 4 * (MAX_CHARACTERS + 2)

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# JSON's rule sees only the bytes that can be a mark. Given more, it would take UTF-8 with a stray NUL for UTF-16.
_MARK_BYTES = re.compile(rb"[\0\xbb\xbf\xef\xfe\xff]*")

codecs.register_error("tgc.stop", lambda error: (chr(0xDC00 + error.object[error.start]), len(error.object)))  # type: ignore


def decode(data: bytes) -> str:
    """The text ends at the first byte that is not valid, as a lone surrogate, which `check_text` reports."""
    return data.decode(_encoding(data), "tgc.stop")


def encode(text: str, like: bytes) -> bytes:
    """In the encoding of another file. Python's own byte-order mark is little-endian."""
    if like.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return f"\ufeff{text}".encode(f"{_encoding(like)}-be")
    return text.encode(_encoding(like))


def _encoding(data: bytes) -> str:
    return json.detect_encoding(_MARK_BYTES.findall(data, 0, 4)[0])


def check_text(source: Source) -> Diagnostic | None:
    """The reason why `source` is not worth parsing, if there is one."""
    if len(source.text) > MAX_CHARACTERS:
        message = f"the file is too large: the limit is {MAX_CHARACTERS:,} characters"
        advice = "split it, and join the parts by `use`"
        return Diagnostic("error", "too-large", message, Span(source, 0, 0), help=advice)
    if found := _NOT_TEXT.search(source.text):
        byte = ord(found[0]) & 0xFF
        what = f"the byte 0x{byte:02X}, which is not valid in its encoding" if byte else "a NUL byte"
        message = f"the file is not UTF-8 text: it holds {what}"
        advice = "save it as UTF-8, or as UTF-16 with a byte-order mark"
        return Diagnostic("error", "not-text", message, Span(source, *found.span()), help=advice)
    return None
