"""The compiler's diagnostics and edits, as the protocol has them."""

import os
import re
from collections.abc import Callable, Sequence

from lsprotocol import types

from tgc.cli.lsp.documents import Document
from tgc.cli.lsp.positions import Positions
from tgc.grammar import Diagnostic, Edit, Label, Span, syntax
from tgc.grammar.edits import apply_edits

Locate = Callable[[Span], types.Location]

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}
_GUESS = re.compile(r"did you mean `(\w+)`\?")


def diagnostics(document: Document, positions: Positions, locate: Locate) -> list[types.Diagnostic]:
    found = document.diagnostics
    if document.failure:
        start = positions.range(Span(document.source, 0, 0))
        return [types.Diagnostic(start, document.failure, _SEVERITIES["error"], source="tgc")]
    return [
        _converted(document, each, positions, locate)
        for each in found
        if each.span.source is document.source or each.severity == "error"
    ]


def quick_fixes(document: Document, within: Span, positions: Positions, locate: Locate) -> list[types.CodeAction]:
    """The edits that `tgc fix` would make here, and the compiler's guess at a misspelt name, which it would not."""
    actions = []
    for diagnostic in _own(document):
        span = diagnostic.span
        if span.end < within.start or within.end < span.start:
            continue
        if diagnostic.edits and all(edit.span.source is document.source for edit in diagnostic.edits):
            title, edits = f"Fix: {diagnostic.help or diagnostic.label or diagnostic.message}", diagnostic.edits
        elif span.text.isidentifier() and (guess := _GUESS.search(diagnostic.help or "")):
            title, edits = f"Change to `{guess[1]}`", (Edit(span, guess[1]),)
        else:
            continue
        action = _action(document, title.partition("\n")[0], types.CodeActionKind.QuickFix, edits, positions)
        action.diagnostics = [_converted(document, diagnostic, positions, locate)]
        action.is_preferred = bool(diagnostic.edits)
        actions.append(action)
    return actions


def fix_all(document: Document, positions: Positions) -> list[types.CodeAction]:
    source = document.source
    text = apply_edits(source, _own(document))
    if text == source.text:
        return []
    edit = Edit(Span(source, 0, len(source.text)), text)
    return [
        _action(document, "Apply all of the compiler's edits", types.CodeActionKind.SourceFixAll, [edit], positions)
    ]


def _own(document: Document) -> list[Diagnostic]:
    return [diagnostic for diagnostic in document.diagnostics if diagnostic.span.source is document.source]


def _action(
    document: Document, title: str, kind: types.CodeActionKind, edits: Sequence[Edit], positions: Positions
) -> types.CodeAction:
    changes = [types.TextEdit(positions.range(edit.span), edit.text) for edit in edits]
    return types.CodeAction(title, kind, edit=types.WorkspaceEdit({document.uri: changes}))


def _converted(document: Document, diagnostic: Diagnostic, positions: Positions, locate: Locate) -> types.Diagnostic:
    span, labels = diagnostic.span, list(diagnostic.labels)
    lines = [diagnostic.message]
    if diagnostic.label not in diagnostic.message:
        lines.append(diagnostic.label)
    if diagnostic.help:
        lines.append(f"help: {diagnostic.help}")
    if span.source is not document.source:
        labels.insert(0, Label(span, diagnostic.message))
        lines[0] = f"in {os.path.basename(diagnostic.file)}, line {diagnostic.line}: {diagnostic.message}"
        span = _stand_in(document, diagnostic)
    return types.Diagnostic(
        range=positions.range(span),
        message="\n".join(lines),
        severity=_SEVERITIES[diagnostic.severity],
        code=diagnostic.code,
        source="tgc",
        related_information=[types.DiagnosticRelatedInformation(locate(each.span), each.text) for each in labels],
    )


def _stand_in(document: Document, diagnostic: Diagnostic) -> Span:
    """Where an error of another file shows in this one: at a place that it names, or else at the `use`."""
    stem = os.path.splitext(os.path.basename(diagnostic.file))[0]
    uses = [item for item in document.module.items if isinstance(item, syntax.Use)]
    places = [label.span for label in diagnostic.labels if label.span.source is document.source]
    places += [use.span for use in sorted(uses, key=lambda use: use.module.text != stem)]
    return places[0] if places else Span(document.source, 0, 0)
