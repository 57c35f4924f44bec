"""The wording of the safety errors. Each shows both ends of the mistake, and a way out."""

from tgc.dsl.core.symbols import Symbol
from tgc.dsl.safety.accesses import Use
from tgc.dsl.safety.partials import Escapes, Merge, Running
from tgc.grammar.diagnostics import Diagnostic, Label
from tgc.grammar.source import Span

_ENDINGS = {
    Merge.SUM: "`atomic_add`, or `total += ...` in a `for`",
    Merge.MAX: "`atomic_max`, or `top = max(top, ...)` in a `for`",
    Merge.MIN: "`atomic_min`, or `low = min(low, ...)` in a `for`",
    Merge.ANY: "`found = found | ...` in a `for`",
    Merge.ALL: "`holds = holds & ...` in a `for`",
}


# Tile sizes


def escapes(escape: Escapes, span: Span) -> Diagnostic:
    value, how = escape.value, escape.how
    if isinstance(value, Running):
        name, axis = value.variable.name, value.axis
        message = f"`{name}` changes from tile to tile of `{axis.name}`, so in this loop it cannot be {how}"
        labels = (Label(value.variable.origin, "declared outside the loop"), _free(axis))
        help = (
            f"the loop may only merge a result over `{axis.name}` into it, as in `{name} += x.sum({axis.name})`;"
            f" otherwise {_ways_out(axis)}"
        )
        return Diagnostic("error", "carried-variable", message, span, labels=labels, help=help)
    axis = max(value.axes)
    noun = f"`{value.merge.value}`" if value.merge in (Merge.ANY, Merge.ALL) else value.merge.value
    ending = f"merge the tiles' results with {_ENDINGS[value.merge]}; or " if value.merge in _ENDINGS else ""
    if escape.of_integers:
        ending = f"widen the terms, as in `(x[{axis.name}] as i64).sum({axis.name})`, and cast the merged total; or "
    message = f"a partial {noun} over `{axis.name}` cannot be {how}"
    label = "this would depend on the tile size"
    labels = (Label(value.origin, f"covers one tile of `{axis.name}`"), _free(axis))
    help = ending + _ways_out(axis)
    return Diagnostic("error", "partial-value", message, span, label=label, labels=labels, help=help)


def counts_tiles(span: Span, axis: Symbol) -> Diagnostic:
    message = f"this is added once for each tile of `{axis.name}`"
    label = f"the indices lack `{axis.name}`, and the value is not a sum over it"
    help = f"add a `.sum({axis.name})`, index by `{axis.name}`, or fix the tile with `size =`"
    return Diagnostic("error", "counts-tiles", message, span, label=label, labels=(_free(axis),), help=help)


def updates_once_for_each_tile(span: Span, axis: Symbol) -> Diagnostic:
    message = f"this is updated once for each tile of `{axis.name}`"
    label = f"the indices lack `{axis.name}`, and the loop also reads this tensor"
    help = f"`unsafe` waives only the rules on races; index by `{axis.name}`, or {_ways_out(axis)}"
    return Diagnostic("error", "counts-tiles", message, span, label=label, labels=(_free(axis),), help=help)


def pairs_within_tile(span: Span, first: Symbol, second: Symbol, axis: Symbol) -> Diagnostic:
    message = f"`{first.name}` and `{second.name}` pair up only within one tile of `{axis.name}`"
    label = "which elements are written depends on the tile size"
    labels = (_free(axis),)
    return Diagnostic("error", "pairs-within-tile", message, span, label=label, labels=labels, help=_ways_out(axis))


def asks_about_free_tile(span: Span, query: str, axis: Symbol) -> Diagnostic:
    message = f"`{query}` shows where the tiles of the free axis `{axis.name}` end"
    help = "fix the tile with `size =`, or mark this loop `#[any_tile_size]` if it is right for every size"
    return Diagnostic("error", "free-tile-bounds", message, span, labels=(_free(axis),), help=help)


def needs_whole(span: Span, axis: Symbol) -> Diagnostic:
    message = f"this needs all of a dimension, but `{axis.name}` is one tile of it"
    help = f"take `{axis.name}` out of its loop, and write `let {axis.name} = whole(..);`"
    return Diagnostic("error", "needs-whole", message, span, labels=(Label(axis.origin, "cut into tiles"),), help=help)


def jump_out_of_free_loop(span: Span, axis: Symbol) -> Diagnostic:
    message = f"this leaves the loop over `{axis.name}` after a tile whose size the compiler picks"
    return Diagnostic("error", "jump-out-of-free-loop", message, span, labels=(_free(axis),), help=_ways_out(axis))


def _free(axis: Symbol) -> Label:
    return Label(axis.origin, "the compiler picks the size of this tile")


def _ways_out(axis: Symbol) -> str:
    return (
        f"make `{axis.name}` a `whole` axis, fix its tile with `size =`, or mark its loop `#[any_tile_size]`"
        " if it is right for every size"
    )


# Races


def unowned_write(write: Use, variable: Symbol) -> Diagnostic:
    name = variable.name
    message = f"two values of `{name}` may write the same element of `{write.tensor.name}`"
    label = f"no index is `{name}`, or a sum of digits with `{name}` among them, as `b * N + n` is"
    labels = (Label(variable.origin, "its values come in any order, or at once"),)
    help = (
        "accumulate with `.atomic_add`, `.atomic_max` or `.atomic_min`; or, if the elements are distinct,"
        " write in `unsafe { }`"
    )
    return Diagnostic("error", "write-race", message, write.access.span, label=label, labels=labels, help=help)


def overlapping_digits(write: Use, variable: Symbol) -> Diagnostic:
    message = f"two values of `{variable.name}` may write the same element of `{write.tensor.name}`"
    label = "its digits may overlap"
    labels = (Label(variable.origin, "its values come in any order, or at once"),)
    help = (
        "each factor must be more than all lower digits can add up to, as in `b * N + n` for `n` over `N`:"
        " mend the factor, or state what you know with `where`"
    )
    return Diagnostic("error", "write-race", message, write.access.span, label=label, labels=labels, help=help)


def race(write: Use, other: Use, variable: Symbol) -> Diagnostic:
    message = (
        f"this may {'write' if other.writes else 'read'} an element of `{write.tensor.name}`"
        f" that another `{variable.name}` writes"
    )
    labels = (Label(write.access.span, "written here"),)
    help = f"write to another tensor, or give `{variable.name}` the same index at the same position in both"
    return Diagnostic("error", "access-race", message, other.access.span, labels=labels, help=help)


def mixed_atomics(atomic: Use, other: Use) -> Diagnostic:
    kind = other.action if other.action in ("read", "write") else f"`atomic_{other.action}`"
    message = f"this {kind} of `{atomic.tensor.name}` races with `atomic_{atomic.action}`"
    labels = (Label(atomic.access.span, "other iterations may update the same element here"),)
    help = "in one `par for`, such a tensor takes atomics of one kind and nothing else: use a second loop"
    return Diagnostic("error", "mixed-atomics", message, other.access.span, labels=labels, help=help)


def writes_its_bounds(write: Use, read: Use) -> Diagnostic:
    message = f"`{write.tensor.name}` decides the iterations of this `par for`, which cannot also write it"
    labels = (Label(read.access.span, "read here"),)
    help = "write to another tensor, or in a second loop"
    return Diagnostic("error", "access-race", message, write.access.span, labels=labels, help=help)


# Memory


def alias_of_written(write: Use, other: Use) -> Diagnostic:
    message = f"`{other.tensor.name}` may share memory with `{write.tensor.name}`, which this `par for` writes"
    labels = (Label(write.access.span, "written here"), Label(other.tensor.origin, "bound here"))
    help = f"write to another tensor, or access both as `{write.tensor.name}`"
    return Diagnostic("error", "aliased-access", message, other.access.span, labels=labels, help=help)


def aliased_arguments(callee: Symbol, written: Span, other: Span) -> Diagnostic:
    message = f"this may share memory with an argument that `{callee.name}` writes"
    labels = (Label(written, "written by the call"),)
    help = "pass another tensor for the result"
    return Diagnostic("error", "aliased-arguments", message, other, labels=labels, help=help)


def reads_empty(read: Span, allocation: Span) -> Diagnostic:
    message = "this reads an `empty` tensor that nothing has written"
    labels = (Label(allocation, "its elements start with no value"),)
    help = "start from `zeros`, or assign with `=` first"
    return Diagnostic("error", "read-of-empty", message, read, labels=labels, help=help)
