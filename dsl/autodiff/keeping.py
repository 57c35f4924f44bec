"""Chooses the results of a kernel's loops that its backward pass reads, and does not compute again."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.graph import Kind, Value, label, ordered
from tgc.dsl.autodiff.reading import Keepable, Reader
from tgc.dsl.autodiff.rewriting import evaluable
from tgc.dsl.autodiff.rounding import kept_type
from tgc.dsl.autodiff.workspace import layout, new_tensor
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import build


@dataclass(frozen=True, slots=True)
class Kept:
    """A tensor that the forward kernel fills with these `stores`, each of which stands beside one of its statements."""

    tensor: ir.Var
    is_zeroed: bool
    stores: tuple[tuple[Keepable, ir.Store], ...]


class Keeper:
    """`may_keep` tells whether a tensor of some shape is small enough. `written` has the kernel's own results."""

    def __init__(
        self, reader: Reader, written: dict[Symbol, ir.Var], may_keep: Callable[[tuple[Dim, ...]], bool]
    ) -> None:
        self._reader, self._written, self._may_keep = reader, written, may_keep
        self._offers: dict[Value, list[Keepable]] = defaultdict(list)
        for offer in reader.keepable:
            self._offers[evaluable(offer.value)].append(offer)
        self._writes = [replace(each, value=evaluable(each.value)) for each in reader.memory.accesses if each.value]
        self._reads: dict[Value, Value | None] = {}
        self.kept: list[Kept] = []

    def read(self, value: Value) -> Value | None:
        """What stands for `value` in the backward pass, if it is kept."""
        if value in self._offers and value not in self._reads:
            found = self._read(value, self._offers[value]) if _is_costly(value) else None
            self._reads[value] = found and algebra.cast(found, value.elem).called(value.name)
        return self._reads.get(value)

    def _read(self, value: Value, offers: list[Keepable]) -> Value | None:
        is_mean = isinstance(source := offers[0].source, ir.SoftmaxRead) and source.query == "mean"
        narrow = kept_type(value, [each.value for each in self._writes if each.value], is_mean)
        found = layout(value, self._reader.headers.runs)
        if found is None or any(offer.positions is None for offer in offers) or not self._may_keep(found.shape):
            return None
        for write in self._writes:
            assert write.value
            is_same = write.value is value or (
                write.value.args == (value,) and write.value.op == "cast" and write.value.elem == narrow
            )
            is_only = len(self._reader.memory.writes(write.tensor)) == 1 and not write.adds and not write.flaw
            is_all = set(write.guard) <= set(found.runs.inside if found.runs else ()) and write.loops == value.loops
            if is_same and is_only and is_all and write.axes == value.axes and write.tensor in self._written:
                return algebra.load(self._written[write.tensor], write.index)
        name = label(value)
        tensor = new_tensor(f"kept_{name}", found.shape, narrow, offers[0].statement.span)
        stores = tuple((offer, _store(tensor, found.index, offer)) for offer in offers)
        self.kept.append(Kept(tensor, any(offer.is_guarded for offer in offers), stores))
        return algebra.load(tensor, found.index)


def _is_costly(value: Value) -> bool:
    """A sum of a few elements, as in a short convolution, is as quick to compute as to read."""

    def is_short(node: Value) -> bool:
        variable = node.detail[1]
        return (
            variable.kind is Kind.COUNTER
            and not variable.turns
            and not any(n.op == "dot" for n in ordered([node]))
            and bool(node.axes)
        )

    return any(node.op == "final" or (node.op == "fold" and not is_short(node)) for node in ordered([value]))


def _store(tensor: ir.Var, index: tuple[Value, ...], offer: Keepable) -> ir.Store:
    assert offer.positions is not None
    span, subscripts = offer.statement.span, tuple(ir.Subscript(offer.positions[each.detail], True) for each in index)
    return ir.Store(ir.Access(tensor, subscripts, span=span), build.cast(offer.source, tensor.elem), span=span)


def with_stores(kernel: ir.ParFor, kept: list[Kept]) -> ir.ParFor:
    """The forward kernel that also fills these tensors."""

    def stored(body: ir.Body) -> ir.Body:
        found: list[ir.Stmt] = []
        for statement in body:
            own = [(offer, store) for each in kept for offer, store in each.stores if offer.statement is statement]
            found += dict.fromkeys(store for offer, store in own if offer.is_before)
            found += [ir.map_bodies(statement, stored), *(store for offer, store in own if not offer.is_before)]
        return tuple(found)

    return replace(kernel, body=stored(kernel.body))
