"""The mistakes that show only once helpers are inlined."""

from dataclasses import replace

from tgc.dsl.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span


def under_tile_condition(span: Span, what: str, axes: frozenset[Symbol], call: Span | None) -> Diagnostic:
    return Diagnostic(
        "error",
        "helper-under-tile-condition",
        f"an `if` on a tile over {_listed(axes)} cannot hold {what}",
        call or span,
        labels=(Label(span, "the helper has it here"),) if call else (),
        help="call the helper before the `if`, and select its result",
    )


def bound_with_statements(span: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "range-bound",
        "in the header of a `par for`, an end of a `range` cannot branch or loop",
        span,
        help="compute it before the loop, or read it with `x.get([i], fill)`",
    )


def empty_pack(span: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "empty-pack-index",
        "a computed index cannot address leading dimensions that the caller's tensor does not have",
        span,
        help="give the tensor a leading dimension with `.reshape`",
    )


def written_empty_pack(span: Span) -> Diagnostic:
    message = "a write cannot have an axis for leading dimensions that the caller's tensor does not have"
    return replace(empty_pack(span), message=message)


def chosen_on_device(span: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "chosen-on-device",
        "a tensor or an `Option` cannot be chosen inside a `par for`",
        span,
        help="choose it before the loop, or access each one in its own arm of the `if`",
    )


def _listed(axes: frozenset[Symbol]) -> str:
    return ", ".join(f"`{axis.name}`" for axis in sorted(axes))
