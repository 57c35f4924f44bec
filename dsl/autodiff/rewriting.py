"""Puts one value in the place of another, or of a variable, throughout a graph."""

from collections.abc import Callable, Mapping
from typing import Any

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Carry, Kind, Run, Value, Variable, Variables, counters_of, ordered

_POINTWISE_DETAIL = ("index", "tile", "start", "broadcast", "fold")
_OTHER_RUN = "this value of a run's tile, which is needed outside that tile"


def rewritten(root: Value, rule: Callable[[Value], Value | None]) -> Value:
    """`root`, with what `rule` gives for the outermost nodes for which it gives anything."""
    done: dict[Value, Value] = {}

    def enters(node: Value) -> bool:
        if node not in done and (new := rule(node)) is not None:
            done[node] = new
        return node not in done

    for node in ordered([root], enters):
        done[node] = algebra.rebuilt(node, tuple(done[arg] for arg in node.args), node.detail)
    return done[root]


def replaced(root: Value, values: Mapping[Value, Value]) -> Value:
    return rewritten(root, values.get) if values else root


def evaluable(root: Value) -> Value:
    """`root`, less what only differentiation reads."""
    done: dict[Value, Value] = {}

    def plain(node: Value) -> Value:
        if node not in done:
            if node.op in ("stop", "custom"):
                done[node] = plain(node.args[0]).called(node.name)
            else:
                done[node] = algebra.rebuilt(node, tuple(map(plain, node.args)), node.detail)
        return done[node]

    return plain(root)


def swapped(root: Value, first: Variable, second: Variable) -> Value:
    """`root` with two variables of one range exchanged, bound or not. An axis and its twin still lie in one loop."""
    pair = {first: second, second: first}
    are_twins = first.of is second or second.of is first

    def other(item: Any) -> Any:
        match item:
            case Variable(within=Run(counter)) if counter in pair:
                raise NoDerivative(_OTHER_RUN, root.span)
            case Variable(of=Variable() as of) if of in pair and not are_twins:
                return pair[of].twin(of.twins.index(item), item.symbol)
            case Variable():
                return pair.get(item, item)
            case Carry(symbol, axes, loops):
                return Carry(symbol, other(axes), loops if are_twins else other(loops))
            case tuple() | frozenset():
                return type(item)(map(other, item))
        return item

    done: dict[Value, Value] = {}
    for node in ordered([root]):
        detail = node.detail if are_twins and node.op in ("tile", "start", "fold", "recur") else other(node.detail)
        done[node] = algebra.rebuilt(node, tuple(done[arg] for arg in node.args), detail)
    return done[root]


def substituted(root: Value, values: Mapping[Variable, Value], store: Callable[[Value], Value]) -> Value:
    """`root` at other positions. What works along one of the variables is read from the tensor that `store` fills."""
    values = {variable: value for variable, value in values.items() if value is not algebra.index(variable)}
    incoming: Variables = frozenset().union(*(value.variables for value in values.values()))
    done: dict[Value, Value] = {}

    def moved(node: Value) -> Value:
        if node.variables.isdisjoint(values):
            return node
        if node not in done:
            done[node] = changed(node)
        return done[node]

    def changed(node: Value) -> Value:
        if node.op == "index" and node.detail in values:
            return values[node.detail]
        if node.op in ("index", "start") and node.detail.within:
            raise NoDerivative(_OTHER_RUN, root.span)
        if node.op == "tile":
            return algebra.binary("/", values[node.detail], algebra.size(node.detail.size))
        if node.op == "broadcast":
            return algebra.broadcast(moved(node.args[0]), node.detail - values.keys())
        if _is_anchored(node, values):
            return moved(store(node))
        for binder in _binders(node):
            if binder in incoming or binder in values:
                return moved(swapped(node, binder, binder.copy()))
        return algebra.rebuilt(node, tuple(map(moved, node.args)), node.detail)

    return moved(root)


def named_variables(node: Value) -> list[Variable]:
    """Those along which the node itself works."""
    if node.op in _POINTWISE_DETAIL:
        return []
    items = node.detail if isinstance(node.detail, tuple) else (node.detail,)
    flat = [part for item in items for part in (item if isinstance(item, tuple) else (item,))]
    return [item for item in flat if isinstance(item, Variable)]


def _binders(node: Value) -> list[Variable]:
    if node.op == "fold":
        return [node.detail[1]]
    return [each for each in named_variables(node) if each.kind is Kind.WHOLE and each not in node.axes]


def _is_anchored(node: Value, values: Mapping[Variable, Value]) -> bool:
    if node.op in ("before", "final", "pin", "item"):
        return True
    if node.op == "fold" and counters_of([node.detail[1]]) & values.keys():
        return True
    scalars = node.args[1:] if node.op in ("fold", "at") else ()
    if any(values[each].axes for scalar in scalars for each in scalar.loops & values.keys()):
        return True
    crossing = {axis for each in node.variables & values.keys() for axis in values[each].axes}
    if crossing & node.axes & set(named_variables(node)):
        return True  # Each position along its axis would lie in another row.
    along = {each.of or each for each in named_variables(node)}
    return bool(along & node.variables & values.keys())
