"""From text to a syntax tree, and the data that describes mistakes. Knows nothing of types."""

from tgc.grammar import syntax
from tgc.grammar.diagnostics import Diagnostic, Edit, InternalError, Label, has_errors
from tgc.grammar.parser import parse
from tgc.grammar.source import Source, Span

__all__ = ["Diagnostic", "Edit", "InternalError", "Label", "Source", "Span", "has_errors", "parse", "syntax"]
