"""The open documents, and what the compiler knows of each. An open document stands for its file, saved or not."""

import os
import traceback
from contextlib import suppress
from functools import cached_property

from pygls.uris import from_fs_path, to_fs_path

from tgc import __version__
from tgc._files import Files
from tgc._pipeline import check
from tgc.cli.lsp.incremental import Outline, Settled
from tgc.dsl import Checked, Mention
from tgc.grammar import Diagnostic, Source, Span, parse, syntax


class Document:
    """One version of a text. Nothing is computed until it is asked for."""

    def __init__(self, uri: str, text: str, documents: "Documents") -> None:
        self.uri = uri
        self.path = to_fs_path(uri) if uri.startswith("file:") else None
        self.text = text
        self._documents = documents
        self._buffers = {each.path: each.text for each in documents.values() if each.path and each.uri != uri}
        self._files, self.source = self._placed(text)
        self._surroundings = (self._buffers, _stamps(self.path)) if self.may_import else None
        previous = documents.get(uri)
        self._settled: Settled = (
            previous._settled if previous and previous._surroundings == self._surroundings else set()
        )
        self._whole: Checked | None = None
        self.failure: str | None = None
        """Why a check could not run, if one could not."""

    @property
    def may_import(self) -> bool:
        return "use" in self.text

    @cached_property
    def module(self) -> syntax.Module:
        return parse(self.source)[0]

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        try:
            return self._outline.diagnostics(self._settled, self._check_in_place)
        except Exception as error:
            self._fail(error)
            return []

    @cached_property
    def mentions(self) -> dict[Span, Mention]:
        try:
            return self._check_whole().mentions
        except Exception as error:
            self._fail(error)
            return {}

    def prepare_for_edits(self) -> None:
        """Work that makes the next check shorter, and can wait until the diagnostics are out."""
        if self.diagnostics:
            self._outline.settle(self._settled, self.diagnostics, self._check)

    def with_text(self, text: str) -> "Document":
        """Another text in this one's place, which neither the editor nor other documents see."""
        return Document(self.uri, text, self._documents)

    def imported(self, name: str) -> syntax.Module | None:
        """The module that `use name::..` means here."""
        try:
            source = self._files.find(self.source, name)
        except OSError:
            return None
        return parse(source)[0] if source else None

    @cached_property
    def _outline(self) -> Outline:
        return Outline(self.source)

    def _placed(self, text: str) -> tuple[Files, Source]:
        files = Files()
        for path, buffer in self._buffers.items():
            files.add(path, buffer)
        return files, files.add(self.path, text) if self.path else Source(self.uri, text)

    def _check(self, text: str) -> tuple[Source, list[Diagnostic]]:
        files, source = self._placed(text)
        return source, check(source, files).diagnostics

    def _check_in_place(self, text: str) -> tuple[Source, list[Diagnostic]]:
        """Editors ask for hints after each edit, which takes a whole check. That one then gives the diagnostics too."""
        if self._whole or text == self.text:
            return self.source, self._check_whole().diagnostics
        return self._check(text)

    def _check_whole(self) -> Checked:
        self._whole = self._whole or check(self.source, self._files)
        return self._whole

    def _fail(self, error: Exception) -> None:
        if isinstance(error, OSError):
            self.failure = f"cannot read `{error.filename}`: {error.strerror}"
        else:
            traceback.print_exception(error)
            self.failure = f"this is a bug in tgc {__version__}; please report it, with the source: {error!r}"


class Documents(dict[str, Document]):
    """By URI. Each change gives the URIs whose diagnostics may now differ, the most pressing first."""

    def change(self, uri: str, text: str) -> list[str]:
        self[uri] = Document(uri, text, self)
        return [uri, *self.renew_importers(but=uri)]

    def close(self, uri: str) -> list[str]:
        self.pop(uri, None)
        return [uri, *self.renew_importers()]

    def renew_importers(self, but: str | None = None) -> list[str]:
        uris = [uri for uri, document in self.items() if document.may_import and uri != but]
        self.update({uri: Document(uri, self[uri].text, self) for uri in uris})
        return uris

    def uri_of(self, source: Source) -> str:
        """The client's own spelling, if it has the file open."""
        known = (uri for uri, document in self.items() if source.name in (uri, document.path))
        return next(known, None) or from_fs_path(os.path.abspath(source.name)) or source.name


def _stamps(path: str | None) -> dict[str, int]:
    """When each sibling last changed on disk. Not every editor tells."""
    stamps = {}
    with suppress(OSError):
        for entry in list(os.scandir(os.path.dirname(path))) if path else ():
            if entry.name.endswith(".tg") and entry.path != path and entry.is_file():
                stamps[entry.name] = entry.stat().st_ctime_ns
    return stamps
