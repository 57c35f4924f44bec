"""The wording of the errors in which a `Softmax` would show a tile size."""

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span

_FREE = "the compiler picks the size of this tile"


def added_for_each_tile(add: ir.SoftmaxAdd, axis: Symbol) -> Diagnostic:
    message = f"these scores are added once for each tile of `{axis.name}`"
    help = f"add them outside the loop over `{axis.name}`, or make `{add.symbol.name}` inside it"
    return Diagnostic("error", "counts-tiles", message, add.span, labels=(Label(axis.origin, _FREE),), help=help)


def read_too_early(span: Span, mix: Symbol, axis: Symbol) -> Diagnostic:
    message = f"`{mix.name}` holds only some tiles of `{axis.name}` here, so it cannot be read"
    labels = (Label(mix.origin, "made here"), Label(axis.origin, _FREE))
    help = f"make it before a `for` over `{axis.name}` and read it after that loop, or use a `whole` axis"
    return Diagnostic("error", "partial-value", message, span, labels=labels, help=help)
