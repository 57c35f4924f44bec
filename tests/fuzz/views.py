"""Draws a tensor as a view of another. It works backwards: from the shape that a read needs, to that of the source."""

from dataclasses import replace

from tests.fuzz.tree import TYPES, Dim, Extent, View

_NARROWER = {
    "f32": ["f16", "bf16", "i8"],
    "f64": ["f32", "bf16", "i32"],
    "i32": ["i8", "u8", "bool"],
    "i64": ["i32", "i16"],
}
"""Conversions that are exact."""


def draw_view(draws, of, shape, written=False):
    """`draws` is the program's `Expressions`. Unless it is written, the source may be a view too, or be read itself."""
    rank, has_pack = len(shape), any(extent.dim.pack is not None for extent in shape)
    only_read = {
        "reshape": 4 * (rank < 5),
        "expand": 2 * (not has_pack),
        "contiguous": 1,
        "clone": 1,
        "to": int(of.name in _NARROWER),
    }
    op = draws.weighted(
        {
            "t": 3 * (rank == 2 and not has_pack),
            "permute": 3 * (rank > 1),
            "narrow": 4,
        }
        | ({} if written else only_read)
    )
    at, source, args = draws.random.randrange(rank), list(shape), ()
    match op:
        case "t":
            source.reverse()
        case "permute":
            args = tuple(draws.shuffled(range(rank)))
            source = [shape[args.index(position)] for position in range(rank)]
        case "narrow":
            source[at], start = _widened(draws, shape[at])
            args = (at, start)
        case "reshape":
            source = _regrouped(draws, shape, at)
        case "expand":
            source[at] = _fixed(1)
    held = TYPES[draws.pick(_NARROWER[of.name])] if op == "to" else of
    source = draws.tensor(held, source, written=True) if written else draws.tensor(held, source)
    return View(draws.name("w"), of, tuple(shape), written, source=source, op=op, args=args)


def _fixed(size):
    return Extent(Dim(str(size), size))


def _widened(draws, extent):
    """A longer extent, and where `extent` starts in it."""
    if extent == Extent(extent.dim) and draws.chance(0.3):
        return Extent(extent.dim, 2), draws.pick([extent, _fixed(0)])
    spare = draws.pick([1, 3, 16, 32])
    return replace(extent, more=extent.more + spare), _fixed(draws.pick([spare, spare // 2, 0]))


def _regrouped(draws, shape, at):
    extent = shape[at]
    if extent == Extent(extent.dim, 2):
        return [*shape[:at], *draws.shuffled([_fixed(2), Extent(extent.dim)]), *shape[at + 1 :]]
    if len(shape) == 1 or draws.chance(0.15):
        return [*shape[:at], _fixed(1), *shape[at:]]
    if draws.chance(0.3):
        return draws.shuffled(shape)
    at = min(at, len(shape) - 2)
    first, second = shape[at : at + 2]
    return [*shape[:at], Extent(Dim(f"({first}) * ({second})", first.size * second.size)), *shape[at + 2 :]]
