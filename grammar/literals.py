"""The values of number and string literals, by Rust's rules. A malformed one raises `MalformedError`."""

import math
import re

from tgc.grammar.source import Span
from tgc.grammar.syntax import FloatLiteral, IntLiteral, StringLiteral
from tgc.grammar.tokens import MalformedError

_INT = re.compile(r"(0x_*[\da-fA-F][\da-fA-F_]*|0o_*[0-7][0-7_]*|0b_*[01][01_]*|\d[\d_]*)([iu](?:8|16|32|64)|usize)?")
_FLOAT = re.compile(r"(\d[\d_]*(?:\.[\d_]*)?(?:[eE][+-]?\d[\d_]*)?)(b?f16|f32|f64|f8e4m3|f8e5m2)?")
_ESCAPE = re.compile(r"\\(x[0-7][0-9a-fA-F]|u\{[0-9a-fA-F]{1,6}\}|[\r\n]\s*|.)|\r\n?", re.DOTALL)
_SIMPLE_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "\\": "\\", '"': '"', "'": "'"}
_BASES = {"0x": 16, "0o": 8, "0b": 2}
_MAX_DIGITS = 200


def number(span: Span) -> IntLiteral | FloatLiteral:
    text = span.text
    if len(text) > _MAX_DIGITS:
        raise MalformedError("invalid-literal", f"this number is too long: the limit is {_MAX_DIGITS} digits", span)
    if match := _INT.fullmatch(text):
        integer = int(match[1].replace("_", ""), _BASES.get(text[:2], 10))
        if integer >= 2**64:
            raise MalformedError("invalid-literal", "this integer does not fit in 64 bits", span)
        return IntLiteral(span, integer, match[2])
    if match := _FLOAT.fullmatch(text):
        value = float(match[1].replace("_", ""))
        if math.isinf(value):
            raise MalformedError("invalid-literal", "this number does not fit in `f64`", span, "write `f32::INFINITY`")
        return FloatLiteral(span, value, match[2])
    raise MalformedError("invalid-literal", f"`{text}` is not a number", span, "a suffix names a type, as in `1.0f32`")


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
