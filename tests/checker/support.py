"""Checks source text whose imports come from a dictionary."""

from tgc.dsl import check
from tgc.grammar import Source


def check_text(text, name="main.tg", **files):
    sources = {stem: Source(f"{stem}.tg", content) for stem, content in files.items()}
    sources[name.removesuffix(".tg")] = root = Source(name, text)
    return check(root, lambda importer, stem: sources.get(stem))


def codes(checked):
    return [diagnostic.code for diagnostic in checked.diagnostics]
