"""Cuts the state of a recurrence along another axis, so that no state need be stored.

A forward kernel may hold all of `d` and a tile of `e` of its state. A gradient that has `d` and is summed over `e`
would need the states of all programs. If `e` is as long as `d`, a program can as well hold all of `e` and a tile of
`d`, and run the recurrence again itself.
"""

from typing import Any

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.graph import Carry, Kind, Value, Variable, loops_of, ordered
from tgc.dsl.autodiff.owners import Piece
from tgc.dsl.autodiff.rewriting import named_variables


def regrouped(pieces: list[Piece]) -> list[Piece]:
    """As they are, unless that spares each of them the stored states."""
    made: dict[Variable, Variable] = {}
    found = []
    for piece in pieces:
        nodes = ordered((piece.value, *piece.mask, *piece.index))
        states = [node for node in nodes if node.op == "before"]
        if len({state.args[0] for state in states}) > 1:
            return pieces
        if summed := {axis for state in states for axis in state.axes if axis.kind is Kind.FREE} - piece.loops:
            needed = {variable for node in nodes for variable in named_variables(node)}
            bare = (each.detail for each in piece.index if each.op == "index" and each.detail not in needed)
            (tiled, *others) = summed
            whole = next((axis for axis in bare if axis.kind is Kind.WHOLE and axis.extent == tiled.extent), None)
            if others or not whole or any(whole not in state.axes for state in states):
                return pieces
            kinds = {tiled: Kind.WHOLE, whole: Kind.FREE}
            new = {old: made.setdefault(old, Variable(old.symbol.fresh(), kinds[old], old.extent)) for old in kinds}
            piece = _on_axes(piece, nodes, new)
        found.append(piece)
    return found


def _on_axes(piece: Piece, nodes: list[Value], new: dict[Variable, Variable]) -> Piece:
    def other(item: Any) -> Any:
        match item:
            case Variable():
                return new.get(item, item)
            case Carry(symbol, axes, loops):
                return Carry(symbol, other(axes), loops.difference(new) | loops_of(other(axes)))
            case tuple() | frozenset():
                return type(item)(map(other, item))
        return item

    done: dict[Value, Value] = {}
    for node in nodes:
        args = tuple(done[arg] for arg in node.args)
        is_one_turn = node.op == "fold" and node.detail[1] in new
        done[node] = args[0].called(node.name) if is_one_turn else algebra.rebuilt(node, args, other(node.detail))
    return Piece(tuple(map(done.__getitem__, piece.index)), done[piece.value], tuple(map(done.__getitem__, piece.mask)))
