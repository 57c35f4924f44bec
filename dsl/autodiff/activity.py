"""Which values vary with the tensors whose gradients are wanted."""

from collections.abc import Container
from dataclasses import dataclass, field

from tgc.dsl.autodiff.graph import Recurrence, Value, ordered
from tgc.dsl.autodiff.slopes import FLAT
from tgc.dsl.core.elements import FLOATING, Prim, possible
from tgc.dsl.core.symbols import Symbol


@dataclass(slots=True)
class Activity:
    """An integer is active if it holds the bits of an active float, so that no gradient is lost there unnoticed."""

    tensors: Container[Symbol]
    _known: dict[Value, bool] = field(default_factory=dict)

    def __call__(self, value: Value) -> bool:
        if value not in self._known:
            for node in ordered([value], lambda node: node not in self._known):
                self._known[node] = self._is_active(node)
        return self._known[value]

    def _is_active(self, node: Value) -> bool:
        args = node.args
        match node.op:
            case "load":
                return node.detail.symbol in self.tensors
            case "carry":
                return is_float(node)
            case "recur" | "scan":
                parts = Recurrence.of(node)
                inside = ordered(parts.steps, lambda each: bool(each.carries))
                outside = [arg for each in inside for arg in each.args if not arg.carries]
                outer = bool(node.carries)
                return outer or any(
                    self._known[each] for each in (*parts.starts, *parts.steps, *outside) if not each.carries
                )
            case "before" | "final" | "item":
                return self._known[args[0]] and (is_float(node) or any(e.op == "bitcast" for e in ordered(args)))
            case _ if node.op in ("stop", "index", "until", "argsort", "share") or node.elem is Prim.BOOL:
                return False
            case "apply" if node.detail in FLAT:
                return False
            case "cast" | "reduce" if is_float(args[0]) and not is_float(node):
                return False
            case "select" | "custom":
                args = args[1:]
            case "gather" | "at" | "fold":
                args = args[:1]
        return any(self._known[arg] for arg in args)


def is_float(value: Value) -> bool:
    return bool(possible(value.elem) & FLOATING)
