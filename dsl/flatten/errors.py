"""The mistakes that show only once helpers are inlined."""

from dataclasses import replace

from tgc.dsl.core.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span


def under_tile_condition(span: Span, what: str, axes: frozenset[Symbol], call: Span | None) -> Diagnostic:
    message = f"an `if` on a tile over {_listed(axes)} cannot hold {what}"
    labels = (Label(span, "the helper has it here"),) if call else ()
    help = "call the helper before the `if`, and select its result"
    return Diagnostic("error", "helper-under-tile-condition", message, call or span, labels=labels, help=help)


def bound_with_statements(span: Span) -> Diagnostic:
    message = "in the header of a `par for`, an end of a `range` cannot branch or loop"
    help = "compute it before the loop, or read it with `x.get([i], fill)`"
    return Diagnostic("error", "range-bound", message, span, help=help)


def empty_pack(span: Span) -> Diagnostic:
    message = "a computed index cannot address leading dimensions that the caller's tensor does not have"
    help = "give the tensor a leading dimension with `.reshape`"
    return Diagnostic("error", "empty-pack-index", message, span, help=help)


def written_empty_pack(span: Span) -> Diagnostic:
    message = "a write cannot have an axis for leading dimensions that the caller's tensor does not have"
    return replace(empty_pack(span), message=message)


def chosen_on_device(span: Span) -> Diagnostic:
    message = "a tensor or an `Option` cannot be chosen inside a `par for`"
    help = "choose it before the loop, or access each one in its own arm of the `if`"
    return Diagnostic("error", "chosen-on-device", message, span, help=help)


def captured_by_scan(span: Span) -> Diagnostic:
    message = "the function of a scan can capture only numbers and `bool`s"
    help = "read the value before the scan: a scalar can be captured, and a tile scanned along with the others"
    return Diagnostic("error", "bad-closure", message, span, help=help)


def _listed(axes: frozenset[Symbol]) -> str:
    return ", ".join(f"`{axis.name}`" for axis in sorted(axes))
