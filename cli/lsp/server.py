"""The protocol's requests and notifications. Each handler converts positions, and leaves the work to another module."""

import asyncio
import gc
from collections.abc import Sequence

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tgc import __version__
from tgc._pipeline import reformat
from tgc.cli.lsp import completion, names, problems
from tgc.cli.lsp.documents import Document, Documents
from tgc.cli.lsp.positions import Positions
from tgc.grammar import Span

# Long enough for edits that are already on their way to arrive, so that a burst of them costs one check.
_PAUSE = 0.003


class Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts, since pygls would misplace a partial edit that follows a form feed or U+2028.
        super().__init__("tgc", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.documents = Documents()
        self.was_shut_down = False
        self._unpublished: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    @property
    def positions(self) -> Positions:
        return Positions(self.workspace.position_codec)

    def at(self, params: types.HoverParams | types.DefinitionParams | types.CompletionParams) -> tuple[Document, int]:
        document = self.documents[params.text_document.uri]
        return document, self.positions.offset(document.source, params.position)

    def location(self, span: Span) -> types.Location:
        return types.Location(self.documents.uri_of(span.source), self.positions.range(span))

    def publish_soon(self, uris: list[str]) -> None:
        self._unpublished = list(dict.fromkeys([*uris, *self._unpublished]))
        if self._timer:
            self._timer.cancel()
        if self._unpublished:
            self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._publish_one)

    def _publish_one(self) -> None:
        uri = self._unpublished.pop(0)
        params = types.PublishDiagnosticsParams(uri, [])
        # The sweep over all that a check has made can wait until the diagnostics are out.
        gc.disable()
        try:
            if uri in self.documents:
                params.diagnostics = problems.diagnostics(self.documents[uri], self.positions, self.location)
                params.version = self.workspace.get_text_document(uri).version
            self.text_document_publish_diagnostics(params)
        finally:
            gc.enable()
        self.publish_soon([])
        if uri in self.documents:
            self.documents[uri].prepare_for_edits()


server = Server()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def changed(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    server.publish_soon(server.documents.change(uri, server.workspace.get_text_document(uri).source))


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: types.DidCloseTextDocumentParams) -> None:
    server.publish_soon(server.documents.close(params.text_document.uri))


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def disk_changed(params: types.DidSaveTextDocumentParams | types.DidChangeWatchedFilesParams) -> None:
    server.publish_soon(server.documents.renew_importers())


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    found = names.describe(*server.at(params))
    if found is None:
        return None
    span, text = found
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), server.positions.range(span))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def definition(params: types.DefinitionParams) -> types.Location | None:
    span = names.definition(*server.at(params))
    return server.location(span) if span else None


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    document, positions = server.documents[params.text_document.uri], server.positions
    return [
        types.InlayHint(positions.position(span.source, span.end), f": {type}", types.InlayHintKind.Type)
        for span, type in names.hints(document, positions.span(document.source, params.range))
    ]


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=[".", ":"]))
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    return completion.complete(*server.at(params))


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.CodeActionOptions([types.CodeActionKind.QuickFix, types.CodeActionKind.SourceFixAll]),
)
def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    document, positions = server.documents[params.text_document.uri], server.positions
    only = params.context.only or [types.CodeActionKind.QuickFix]
    actions = []
    if _is_among(types.CodeActionKind.QuickFix, only):
        actions += problems.quick_fixes(
            document, positions.span(document.source, params.range), positions, server.location
        )
    if _is_among(types.CodeActionKind.SourceFixAll, only):
        actions += problems.fix_all(document, positions)
    return actions


def _is_among(kind: types.CodeActionKind, wanted: Sequence[str]) -> bool:
    """Kinds form a tree: `source` holds `source.fixAll`, and the empty kind holds all."""
    return any(each in ("", kind) or kind.startswith(each + ".") for each in wanted)


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    source = server.documents[params.text_document.uri].source
    text, _ = reformat(source)
    if text is None or text == source.text:
        return []
    return [types.TextEdit(server.positions.range(Span(source, 0, len(source.text))), text)]


@server.feature(types.SHUTDOWN)
def shut_down(_: None) -> None:
    server.was_shut_down = True
