"""The values of number and string tokens, by Rust's rules. One that has no value raises `MalformedError`."""

import math
import re

from tgc.grammar.lexer.tokens import MalformedError
from tgc.grammar.source import Span
from tgc.grammar.syntax import FloatLiteral, IntLiteral, StringLiteral

_ESCAPE = re.compile(r"\\(x[0-7][0-9a-fA-F]|u\{[0-9a-fA-F]{1,6}\}|[\r\n]\s*|.)|\r\n?", re.DOTALL)
_SIMPLE_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "\\": "\\", '"': '"', "'": "'"}
_BASES = {"0x": 16, "0o": 8, "0b": 2}
_MAX_DIGITS = 200


def integer(span: Span) -> IntLiteral:
    digits, suffix = _split_suffix(span, "[iu]")
    value = int(digits, _BASES.get(span.text[:2], 10))
    if value >= 2**64:
        raise MalformedError("invalid-literal", "this integer does not fit in 64 bits", span)
    return IntLiteral(span, value, suffix)


def floating(span: Span) -> FloatLiteral:
    digits, suffix = _split_suffix(span, "[bf]")
    if math.isinf(value := float(digits)):
        raise MalformedError("invalid-literal", "this number does not fit in `f64`", span, "write `f32::INFINITY`")
    return FloatLiteral(span, value, suffix)


def _split_suffix(span: Span, first_letter: str) -> tuple[str, str | None]:
    if len(span.text) > _MAX_DIGITS:
        raise MalformedError("invalid-literal", f"this number is too long: the limit is {_MAX_DIGITS} digits", span)
    text = span.text.replace("_", "")
    suffix = re.search(f"{first_letter}.*", text)
    return (text[: suffix.start()], suffix[0]) if suffix else (text, None)


def string(span: Span) -> StringLiteral:
    def resolve(match: re.Match[str]) -> str:
        escape = match[1]
        if escape is None:
            return "\n"
        if escape in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[escape]
        if escape[0] in "\r\n":
            return ""
        if len(escape) > 1 and (code := int(escape[1:].strip("{}"), 16)) < 0x110000 and not 0xD800 <= code < 0xE000:
            return chr(code)
        at = Span(span.source, span.start + 1 + match.start(), span.start + 1 + match.end())
        raise MalformedError("invalid-literal", f"unknown escape `{match[0]}`", at, "a backslash is written `\\\\`")

    return StringLiteral(span, _ESCAPE.sub(resolve, span.text[1:-1]))
