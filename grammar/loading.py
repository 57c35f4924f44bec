"""Has Lark build its LALR parser from `tg.lark`.

That takes longer than all the rest of a small check, so the result is kept in `__pycache__`, which only those who can
change tgc's code can write. Lark's own cache would not do: it is a pickle, and is neither checked nor written at once.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from tgc._writing import replace_file

PATH = Path(__file__).with_name("tg.lark")


def load(grammar: str, cache: Path) -> lark.Lark:
    """A cache that is missing, stale, damaged or read-only costs only time."""

    def digest(tables: bytes) -> bytes:
        return hashlib.sha256(f"{lark.__version__}\n{grammar}\n".encode() + tables).hexdigest().encode()

    with suppress(OSError):
        checksum, _, tables = cache.read_bytes().partition(b"\n")
        if checksum == digest(tables):
            return lark.Lark.load(json.loads(tables, object_hook=_with_integer_keys))

    parser = lark.Lark(grammar, parser="lalr", lexer="basic")
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    tables = json.dumps({"data": data, "memo": memo}, separators=(",", ":")).encode()
    with suppress(OSError):
        cache.parent.mkdir(exist_ok=True)
        replace_file(cache, digest(tables) + b"\n" + tables)
    return parser


def _with_integer_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    """Lark numbers its states, symbols and rules, and JSON has made those keys strings."""
    numbered = next(iter(entries), "").isdigit()
    return dict(zip(map(int, entries), entries.values(), strict=True)) if numbered else entries


LARK = load(PATH.read_text("utf-8"), PATH.parent / "__pycache__" / "tg.lark.cache")
