"""The mistakes that show only once helpers are inlined."""

from tgc.dsl.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span


def not_a_dimension(symbol: Symbol, given: Span, use: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "device-dimension",
        f"`{symbol.name}` is used as a dimension, but its value is known only on the device",
        given,
        labels=(Label(use, "an axis needs a length that the host knows"),),
        help="pass the whole dimension, and visit a part of it with `tiles(N, range = lo..hi)`",
    )


def not_elementwise(span: Span, axes: frozenset[Symbol], call: Span | None) -> Diagnostic:
    return Diagnostic(
        "error",
        "not-elementwise",
        f"this helper cannot be applied element by element along {_listed(axes)}",
        call or span,
        labels=(Label(span, "this cannot be done once for each element"),),
        help="declare the helper's parameter as a `Tile`, or pass it a scalar",
    )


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


def device_assert(check: Span, culprit: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "device-assert",
        "this check depends on a value that only the device has",
        check,
        labels=(Label(culprit, "not known at launch"),),
        help="checks run once, before the kernel: they can use sizes and scalar arguments",
    )


def chosen_on_device(span: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "chosen-on-device",
        "a tensor, an axis or an `Option` cannot be chosen inside a `par for`",
        span,
        help="choose it before the loop, or access each one in its own arm of the `if`",
    )


def leaves_par_for(span: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "jump-out-of-par-for",
        "the iterations of a `par for` have no order, so none can end the loop",
        span,
        help="`continue` ends this iteration",
    )


def host_query(query: Span, culprit: Span) -> Diagnostic:
    return Diagnostic(
        "error",
        "device-query",
        "only the host can answer this, and it depends on a value that only the device has",
        query,
        labels=(Label(culprit, "not known at launch"),),
    )


def _listed(axes: frozenset[Symbol]) -> str:
    return ", ".join(f"`{axis.name}`" for axis in sorted(axes))
