"""Lays a source out in the one style.

Only white space, trailing commas and stray semicolons change. The result is parsed again, and is given out only if its
tree and comments are the original's.
"""

import re

from tgc.grammar import Diagnostic, InternalError, Source, Span, parse, syntax
from tgc.grammar.format.cursor import comment_text
from tgc.grammar.format.items import Items
from tgc.grammar.format.layout import lay_out

WIDTH = 120


def format_source(source: Source) -> tuple[str | None, list[Diagnostic]]:
    """The formatted text, or None and the syntax errors. Lines end as the source's first line does."""
    module, errors = parse(source)
    if errors:
        return None, errors
    ending = re.search(r"\r\n|\r|\n", source.text)
    text = lay_out(Items(module).module(module), WIDTH, ending[0] if ending else "\n")
    if text != source.text:
        result, errors = parse(Source(source.name, text))
        if errors or _meaning(result) != _meaning(module):
            raise InternalError(f"formatting would change the meaning of `{source.name}`, so it is left as it was")
    return text, []


def _meaning(module: syntax.Module) -> list[object]:
    """All that a tree holds but positions."""
    nodes = [(type(node), *map(_field, vars(node).values())) for node in syntax.walk(module)]
    return [*nodes, *map(comment_text, module.comments)]


def _field(value: object) -> object:
    if isinstance(value, tuple):
        return len(value)
    return type(value) if isinstance(value, Span | syntax.Spanned) else value
