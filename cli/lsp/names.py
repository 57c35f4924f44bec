"""What a name at a place stands for: the answers to hover, go to definition and inlay hints."""

from collections.abc import Iterator

from tgc.cli.lsp import glossary
from tgc.cli.lsp.documents import Document
from tgc.cli.lsp.glossary import Entry
from tgc.dsl.core.types import Plain, Softmax, Type
from tgc.grammar import Span, parse, syntax

Defined = syntax.Function | syntax.Const | syntax.Alias


def describe(document: Document, offset: int) -> tuple[Span, str] | None:
    """The name at an offset, and Markdown about it."""
    found = _name_at(document, offset)
    if found is None:
        return None
    name, parent = found
    origin = _origin(document, name, parent)
    entry = _declaration(document, origin) if origin else _builtin(name, parent)
    if isinstance(parent, syntax.Member) and isinstance(type_at(document, parent.base.span), Softmax):
        entry = glossary.OF_SOFTMAX.get(name.text)
    if entry is None and (type := type_at(document, name.span)):
        entry = Entry(f"{name.text}: {type}", "")
    return (name.span, markdown(entry)) if entry else None


def definition(document: Document, offset: int) -> Span | None:
    found = _name_at(document, offset)
    return _origin(document, *found) if found else None


def hints(document: Document, within: Span) -> Iterator[tuple[Span, Type]]:
    """The type of each variable that a loop binds, or a `let` or a closure that does not state it."""
    for node in syntax.walk(document.module):
        if isinstance(node, syntax.For | syntax.LetCondition) or (
            isinstance(node, syntax.Let | syntax.ClosureParam) and node.type is None
        ):
            for name in bound_names(node.pattern):
                type = type_at(document, name.span)
                if type and within.start <= name.span.end <= within.end:
                    yield name.span, type


def type_at(document: Document, name: Span) -> Type | None:
    mention = document.mentions.get(name)
    return mention.type if mention and mention.type is not Plain.INVALID else None


def bound_names(pattern: syntax.Pattern) -> list[syntax.Name]:
    return [node for node in syntax.walk(pattern) if isinstance(node, syntax.Name) and node.text != "_"]


def items(module: syntax.Module | None) -> list[Defined]:
    return [item for item in (module.items if module else ()) if isinstance(item, Defined)]


def summary(item: Defined) -> Entry:
    """An item as it was written, without attributes and body."""
    text = item.span.source.text
    start = item.attributes[-1].span.end if item.attributes else item.span.start
    end = item.body.span.start if isinstance(item, syntax.Function) and item.body else item.span.end
    return Entry(text[start:end].strip(), item.doc or "")


def markdown(entry: Entry) -> str:
    return f"```tg\n{entry.usage}\n```\n\n{entry.doc}".rstrip()


def _name_at(document: Document, offset: int) -> tuple[syntax.Name, syntax.Spanned] | None:
    """The name that an offset touches, and the node that holds it."""
    pending: list[syntax.Spanned] = [document.module]
    while pending:
        parent = pending.pop()
        for child in syntax.children(parent):
            if child.span.start <= offset <= child.span.end:
                if isinstance(child, syntax.Name):
                    return child, parent
                pending.append(child)
    return None


def _origin(document: Document, name: syntax.Name, parent: syntax.Spanned) -> Span | None:
    if mention := document.mentions.get(name.span):
        return mention.definition
    if isinstance(parent, syntax.Use):
        module = document.imported(parent.module.text)
        if module and name is parent.module:
            return module.span.before()
        return next((item.name.span for item in items(module) if item.name.text == name.text), None)
    return name.span if isinstance(parent, Defined) else None


def _declaration(document: Document, origin: Span) -> Entry | None:
    """The file, item or generic that is defined at `origin`. A variable is better described by its type."""
    module = document.module if origin.source is document.source else parse(origin.source)[0]
    if origin.start == origin.end:
        return Entry(origin.source.name, module.doc or "")
    for node in syntax.walk(module):
        if isinstance(node, Defined) and node.name.span == origin:
            return summary(node)
        if isinstance(node, syntax.Generic) and node.name.span == origin:
            is_dimension = isinstance(node, syntax.PlainGeneric) and not node.bounds
            return Entry(node.span.text, "A dimension, bound at each call." if is_dimension else "")
    return None


def _builtin(name: syntax.Name, parent: syntax.Spanned) -> Entry | None:
    match parent:
        case syntax.Path(segments=(syntax.Name(text="Softmax"), _)):
            return glossary.TYPES["Softmax"]
        case syntax.Member():
            return glossary.METHODS.get(name.text)
        case syntax.Attribute():
            return glossary.ATTRIBUTES.get(name.text)
        case syntax.MacroCall():
            return glossary.MACROS.get(name.text)
        case syntax.Path(segments=(first, *_)) | syntax.TermName(segments=(first, *_)) if first is not name:
            return (glossary.TRITON if first.text == "triton" else glossary.MEMBERS_OF_ELEMENTS).get(name.text)
        case syntax.Path() | syntax.LetCondition():
            return glossary.FUNCTIONS.get(name.text)
        case syntax.TermName() | syntax.TermFn() | syntax.PlainGeneric():
            return glossary.TYPES.get(name.text) or glossary.FUNCTIONS.get(name.text)
    return None
