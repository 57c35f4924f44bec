"""Why a function has no derived gradient."""

from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span

HELP = "write the backward function yourself, and name it in `#[backward(..)]`"


class NoDerivative(Exception):
    """`span` is None where only the kernel around it is known."""

    def __init__(self, what: str, span: Span | None = None) -> None:
        super().__init__(what)
        self.what, self.span = what, span

    def at(self, span: Span) -> "NoDerivative":
        return NoDerivative(self.what, self.span or span)

    def diagnostic(self, attribute: Span) -> Diagnostic:
        span = self.span or attribute
        labels = () if span is attribute else (Label(attribute, "the gradient is asked for here"),)
        return Diagnostic(
            "error", "no-derivative", f"cannot derive the gradient of {self.what}", span, labels=labels, help=HELP
        )
