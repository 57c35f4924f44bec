"""The names that may stand at a place. The text before it says which kind, since a half-typed line rarely parses."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Kind

from tgc.cli.lsp import glossary, names, unfinished
from tgc.cli.lsp.documents import Document
from tgc.cli.lsp.glossary import Entry
from tgc.dsl.core.builtins import METHODS
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import Block, Softmax, Tensor, Tile
from tgc.dsl.pointers import table
from tgc.grammar import syntax
from tgc.grammar.lexer.tokens import KEYWORDS

_ITEM_KINDS = {syntax.Function: Kind.Function, syntax.Const: Kind.Constant, syntax.Alias: Kind.Class}
_LOOK_BACK = 200


def complete(document: Document, offset: int) -> list[types.CompletionItem]:
    text = document.source.text
    for comment in document.module.comments:
        if comment.start < offset < comment.end + comment.text.startswith("//"):
            return []
    before = re.sub(r"\w*\Z", "", text[max(offset - _LOOK_BACK, 0) : offset])
    if imported := re.search(r"\buse\s+(\w+)::(\{[\w\s,]*)?\Z", before):
        return [_of_item(item) for item in names.items(document.imported(imported[1])) if item.public]
    if re.search(r"\buse\s+\Z", before):
        return [types.CompletionItem(name, kind=Kind.Module) for name in _modules(document)]
    if before.endswith("#["):
        return _of_table(glossary.ATTRIBUTES, Kind.Property)
    if before.endswith("triton::"):
        return _of_table(glossary.TRITON, Kind.Function)
    if before.endswith("Softmax::"):
        return _of_table({"new": glossary.TYPES["Softmax"]}, Kind.Function)
    if before.endswith("::"):
        owner = re.search(r"(\w+)::\Z", before)
        return (
            []
            if not owner or owner[1] in glossary.FUNCTIONS
            else _of_table(glossary.MEMBERS_OF_ELEMENTS, Kind.Constant)
        )
    if before.endswith(".") and not before.endswith(".."):
        return _methods(document, offset, before)
    if before.endswith(":") and text[offset - 1] == ":":
        return []
    return _anywhere(document, offset)


def _anywhere(document: Document, offset: int) -> list[types.CompletionItem]:
    """The author's names come last, so that they hide the language's."""
    found = [types.CompletionItem(word, kind=Kind.Keyword) for word in (*KEYWORDS, "impl")]
    found += [types.CompletionItem(prim.value, kind=Kind.Class) for prim in Prim]
    found.append(types.CompletionItem("triton", kind=Kind.Module))
    found += _of_table(glossary.TYPES, Kind.Class) + _of_table(glossary.FUNCTIONS, Kind.Function)
    found += [_item(f"{name}!", entry, Kind.Function) for name, entry in glossary.MACROS.items()]
    for use in document.module.items:
        if isinstance(use, syntax.Use):
            wanted = {name.text for name in use.names}
            found += [_of_item(i) for i in names.items(document.imported(use.module.text)) if i.name.text in wanted]
    found += map(_of_item, names.items(document.module))
    closed = _closed(document, offset)
    for name in _locals(closed.module, offset):
        type = names.type_at(closed, name.span)
        found.append(types.CompletionItem(name.text, kind=Kind.Variable, detail=str(type) if type else None))
    return list({item.label: item for item in found}.values())


def _methods(document: Document, offset: int, before: str) -> list[types.CompletionItem]:
    receiver = re.search(r"(?<![\w.])(\w+)\.\Z", before)
    if receiver and receiver[1][0].isdigit():
        return []
    closed = _closed(document, offset)
    variables = {name.text: name for name in _locals(closed.module, offset)}
    variable = variables.get(receiver[1]) if receiver else None
    known = names.type_at(closed, variable.span) if variable else None
    if isinstance(known, Block):
        return _of_table({name: glossary.TRITON[row.name] for name, row in table.METHODS.items()}, Kind.Method)
    if isinstance(known, Softmax):
        return _of_table(glossary.OF_SOFTMAX, Kind.Method)
    kind = Tile if before.endswith("].") else type(known)
    offered = list(METHODS.get(kind, glossary.METHODS))
    if kind is Tensor:
        offered += ["shape", "dtype"]
    return _of_table({name: glossary.METHODS[name] for name in offered}, Kind.Method)


def _closed(document: Document, offset: int) -> Document:
    """A version in which the function at `offset` has a body."""
    text = unfinished.closed_at(document.source, offset)
    return document if text is None else document.with_text(text)


def _locals(node: syntax.Spanned, offset: int) -> Iterator[syntax.Name]:
    """The generics, parameters and variables that are visible at an offset, outermost first."""
    match node:
        case syntax.Function():
            yield from (each.name for each in (*node.generics, *node.params))
        case syntax.Closure():
            yield from (name for param in node.params for name in names.bound_names(param.pattern))
        case syntax.Block():
            for statement in node.statements:
                if isinstance(statement, syntax.Let | syntax.Const) and statement.span.end <= offset:
                    yield from (
                        names.bound_names(statement.pattern) if isinstance(statement, syntax.Let) else [statement.name]
                    )
        case (
            syntax.For(pattern=pattern, body=body)
            | syntax.If(condition=syntax.LetCondition(pattern=pattern), then=body)
        ):
            if body.span.start < offset < body.span.end:
                yield from names.bound_names(pattern)
    for child in syntax.children(node):
        if child.span.start <= offset <= child.span.end:
            yield from _locals(child, offset)


def _modules(document: Document) -> list[str]:
    siblings = []
    if document.path:
        folder, own = os.path.split(document.path)
        with suppress(OSError):
            siblings = [name.removesuffix(".tg") for name in os.listdir(folder) if name.endswith(".tg") and name != own]
    return sorted({"ops", *filter(str.isidentifier, siblings)})


def _of_table(table: Mapping[str, Entry], kind: Kind) -> list[types.CompletionItem]:
    return [_item(name, entry, kind) for name, entry in table.items()]


def _of_item(item: names.Defined) -> types.CompletionItem:
    return _item(item.name.text, names.summary(item), _ITEM_KINDS[type(item)])


def _item(label: str, entry: Entry, kind: Kind) -> types.CompletionItem:
    doc = types.MarkupContent(types.MarkupKind.Markdown, entry.doc)
    return types.CompletionItem(label, kind=kind, detail=" ".join(entry.usage.split()), documentation=doc)
