"""Explains a Python decorator with arguments, by showing the attribute that says the same. Nothing is evaluated."""

import ast
import re
import warnings

from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

_EDGE = re.compile(r"[()]|^[ \t]*(?:pub|fn|def)\b", re.MULTILINE)
_EXAMPLES = {
    "autotune": "#[autotune(BLOCK = [64, 128], num_warps = [4, 8], key = [n])]",
    "heuristics": "#[heuristics(EVEN = n % BLOCK == 0)]",
    "jit": "#[jit]",
}
_MAX_TRANSLATED = 20_000
_MAX_SHOWN = 4


def extent(opening: Span) -> Span:
    """The whole decorator that starts with `opening`, which is `@name(`."""
    depth = 1
    for edge in _EDGE.finditer(opening.source.text, opening.end):
        if edge[0] not in "()":
            return Span(opening.source, opening.start, edge.start())
        depth += 1 if edge[0] == "(" else -1
        if depth == 0:
            return Span(opening.source, opening.start, edge.end())
    return Span(opening.source, opening.start, len(opening.source.text))


def explain(opening: Span, whole: Span) -> Diagnostic:
    head = Span(opening.source, opening.start, opening.end - 1)
    name = re.split(r"\W", head.text)[-1]
    attributes = _translate(name, whole.text[len(head.text) :]) or [_EXAMPLES.get(name, f"#[{name}(..)]")]
    shown = " ".join(f"`{attribute}`" for attribute in attributes[:_MAX_SHOWN])
    message = f"`{head.text}(..)` is a Python decorator; tg has the attribute `#[{name}(..)]`"
    advice = f"write {shown}{' and so on' if len(attributes) > _MAX_SHOWN else ''}"
    return Diagnostic("error", "python-syntax", message, head, help=advice)


def _translate(name: str, arguments: str) -> list[str]:
    if len(arguments) > _MAX_TRANSLATED or name == "jit":
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(f"f{arguments}", mode="eval").body
        if not isinstance(call, ast.Call):
            return []
        configs = [node for node in ast.walk(call) if isinstance(node, ast.Call) and node is not call]
        rows = [_settings(config) for config in configs if ast.unparse(config.func).endswith("Config")]
        own = _settings(call)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    if rows:
        rows[0] += [setting for setting in own if setting.startswith("key =")]
    elif any(setting.startswith("configs =") for setting in own):
        return []
    return [f"#[{name}({', '.join(row)})]" for row in rows or [own] if row]


def _settings(call: ast.Call) -> list[str]:
    """`name = value` for each keyword argument, and for each entry of a dictionary among the arguments."""
    pairs: list[tuple[object, ast.expr]] = []
    for name, value in [*((None, value) for value in call.args), *((word.arg, word.value) for word in call.keywords)]:
        if isinstance(value, ast.Dict):
            entries = zip(value.keys, value.values, strict=True)
            pairs += [(key.value, entry) for key, entry in entries if isinstance(key, ast.Constant)]
        elif name:
            pairs.append((name, value))
    return [f"{name} = {_spell(value)}" for name, value in pairs]


def _spell(value: ast.expr) -> str:
    text = ast.unparse(value.body if isinstance(value, ast.Lambda) else value)
    text = re.sub(r"\w+\['(\w+)'\]", r"\1", text)
    return re.sub(r"\b(True|False)\b", lambda word: word[0].lower(), text).replace("'", "").replace("//", "/")
