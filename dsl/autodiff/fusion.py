"""Groups stores into kernels.

A sum over a parallel axis, such as a weight's gradient, would repeat the work of the kernel that has that axis. So that
kernel stores a share of the sum for each strip of rows, and another adds the shares, in a fixed order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables, contains, loops_of, make, ordered
from tgc.dsl.autodiff.heights import Heights
from tgc.dsl.autodiff.indices import ONE
from tgc.dsl.autodiff.rewriting import replaced, rewritten
from tgc.dsl.autodiff.workspace import COSTLY, Output, Workspace, layout, new_tensor
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol

_TILE_ROWS, _PRODUCT_ROWS, _COLUMNS = dim(32), dim(128), dim(512)
"""A strip: of a tile, of a product's tile, and along the dimension that is contiguous."""
_PATCH = dim(64), dim(16)
"""Along the dimension that is contiguous, and another."""


@dataclass(slots=True)
class Kernel:
    outputs: list[Output]

    @property
    def loops(self) -> Variables:
        return self.outputs[0].loops

    @property
    def nodes(self) -> list[Value]:
        return ordered(root for output in self.outputs for root in output.roots)

    @property
    def strips(self) -> dict[Variable, Dim]:
        return {variable: size for output in self.outputs for variable, size in output.strips}

    @property
    def tall(self) -> list[Variable]:
        """Those whose strips have several positions."""
        return [variable for variable, size in self.strips.items() if size != ONE]

    @property
    def written(self) -> set[Symbol]:
        return {output.tensor.symbol for output in self.outputs}

    @property
    def read(self) -> set[Symbol]:
        return {node.detail.symbol for node in self.nodes if node.op == "load"}


def kernels(workspace: Workspace, heights: Heights) -> list[Kernel]:
    """In the order in which they must run."""
    outputs = list(workspace.outputs)
    split = [each for output in outputs for each in _with_shares(output, outputs, workspace, heights)]
    found: list[Kernel] = []
    for output in split:
        found.append(Kernel([output]))
        for at in range(len(found) - 1):
            if (merged := _merged(found, at)) is not None:
                found = merged
                break
    return found


def _merged(kernels: list[Kernel], at: int) -> list[Kernel] | None:
    """With the last kernel joined to that one. Those between them go before or after, as their tensors require."""
    first, *between, last = kernels[at:]
    if not _may_join(first, last):
        return None
    earlier, later = kernels[:at], list[Kernel]()
    for kernel in between:
        (later if any(_follows(kernel, other) for other in (first, *later)) else earlier).append(kernel)
    if any(_follows(last, other) for other in later):
        return None
    return [*earlier, Kernel([*first.outputs, *last.outputs]), *later]


def _follows(second: Kernel, first: Kernel) -> bool:
    return bool(first.written & (second.read | second.written) or first.read & second.written)


def _may_join(first: Kernel, second: Kernel) -> bool:
    one, other = first.outputs[0], second.outputs[0]
    if first.loops != second.loops or one.runs is not other.runs or first.written & second.read:
        return False
    same = [each for each in first.outputs if each.tensor == other.tensor]
    are_atomic = all(each.atomic for each in (*same, other))
    if same and not are_atomic and any(each.atomic or each.unchecked for each in (*same, other)):
        return False
    if first.read & second.written or not _strips_agree(first, second):
        return False
    if other.sweep and any(each.sweep not in (None, other.sweep) for each in first.outputs):
        return False
    common = [
        node
        for node in set(first.nodes) & set(second.nodes)
        if node.op == "load" or node.op == "recur" or node.op in COSTLY
    ]
    if any(node.op != "load" for node in common):
        return True
    has_loops = any(node.op in ("fold", "recur") for node in second.nodes) and any(n.op == "dot" for n in second.nodes)
    is_apart = has_loops or any(each.sweep for each in (*first.outputs, other))
    return not is_apart and any(node.loops >= first.loops for node in common)


def _strips_agree(first: Kernel, second: Kernel) -> bool:
    """A program walks the rows of one strip at most."""
    both = Kernel([*first.outputs, *second.outputs])
    if any(both.strips[variable] != size for variable, size in first.strips.items()):
        return False
    if any(each.kind is Kind.COUNTER for each in both.tall):
        return len(both.tall) == 1 and _may_walk(both.outputs)
    has_rows = any(axis.kind is Kind.WHOLE for node in both.nodes for axis in node.axes)
    return not has_rows or len(both.tall) <= max(len(first.tall), len(second.tall))


def _with_shares(output: Output, all_outputs: list[Output], workspace: Workspace, heights: Heights) -> list[Output]:
    shares: list[Output] = []
    later = {output.tensor.symbol}
    for each in all_outputs:
        later |= {each.tensor.symbol} if Kernel([each]).read & later else set()
    siblings = [each for each in all_outputs if each.tensor.symbol not in later]
    siblings = [each for each in siblings if not (each.sweep or each.runs or each.serial)]

    def rule(node: Value) -> Value | None:
        if node.op == "recur":
            return node
        summed, term, levels = list[Variable](), node, []
        while term.op == "fold" and term.detail[0] == "sum" and term.detail[1].extent and not node.carries:
            if term.detail[1].within:
                break
            summed.append(term.detail[1])
            term = term.args[0]
            if summed[-1] not in term.loops:
                break
            levels.append((list(summed), term))
            if term.op == "reduce" and term.detail == ("sum", summed[-1]) and contains(term, "dot"):
                term = term.args[0]  # A sum over both axes of a product gets shares for each row.
        # A kernel with more of the loops has more programs.
        for summed, term in reversed(levels):
            sibling = next((each for each in siblings if _shares_work(each, _inside(each, term), summed)), None)
            if sibling and (found := _shared(output, _inside(sibling, term), summed, sibling, workspace, heights)):
                shares.append(found[0])
                return found[1].called(node.name)
        if levels and levels[0][1].op == "+" and contains(node, "dot"):
            # A scalar that is used both in a loop and after it has a term for each use.
            count, (whole, *turns) = len(shares), node.args
            parts = [rewritten(algebra.rebuilt(node, (each, *turns), node.detail), rule) for each in whole.args]
            if len(shares) > count:
                return algebra.add(*parts)
        return node if node.op == "fold" else None

    value = output.value if output.serial else rewritten(output.value, rule)
    return [*shares, replace(output, value=value)]


def _inside(sibling: Output, term: Value) -> Value:
    """`term` in the kernel of `sibling`, which has in registers what it stores."""
    if sibling.guard or sibling.atomic or not sibling.loops < term.loops:
        return term
    return replaced(term, {algebra.load(sibling.tensor, sibling.index): sibling.value})


def _shares_work(sibling: Output, term: Value, summed: list[Variable]) -> bool:
    """The term may also vary with counters that the sibling loops over, as a filter's gradient does with its taps."""
    theirs = set(ordered(sibling.roots))
    counters = {node.detail[1] for node in theirs if node.op == "fold" and node.detail[1].kind is Kind.COUNTER}
    reads = ({at.detail for at in node.args if at.op == "index"} for node in ordered([term]) if node.op == "load")
    large = {each for bare in reads if not bare.isdisjoint(summed) for each in bare}
    serial = {each for each in counters if each.extent and each not in summed and each not in large}
    if not sibling.loops <= term.loops <= sibling.loops | serial:
        return False
    mine = ordered([term])
    is_later = any(node.op == "load" and node.detail == sibling.tensor for node in mine)
    # What the sum's own kernel computes before its loop would be computed again for each tile.
    is_repeated = any(n.op in ("fold", "final") and n not in theirs and not n.loops >= sibling.loops for n in mine)
    if is_later or is_repeated:
        return False
    return any(n in theirs and n.loops >= sibling.loops and n.op in ("load", *COSTLY) for n in mine)


def _shared(
    output: Output, term: Value, summed: list[Variable], sibling: Output, workspace: Workspace, heights: Heights
) -> tuple[Output, Value] | None:
    """The store of the shares, and their sum."""
    free = [each for each in summed if each.kind is Kind.FREE and each not in term.axes]
    if any(node.op == "dot" and set(node.detail[0]) & set(summed) for node in ordered([term])):
        return None
    if term.axes & set(summed) and not any(contains(root, "dot") for root in sibling.roots):
        return None  # Its strips would not suit the term's product.
    is_row = term.op == "reduce" and term.detail[0] == "sum" and [*term.args[0].axes] == free == [term.detail[1]]
    if is_row and not sibling.axes <= {*free}:
        term, free = term.args[0], []  # One number for each row is little enough to store.
    rows = prod((each.extent for each in sibling.loops if each.extent), start=dim(1))
    strips = _strips(free or _walked_counter(term, summed, sibling), sibling, lambda: heights.of(rows))
    index: list[Value] = []
    shape: list[Dim] = []
    for variable in (each for each in summed if each not in term.axes):
        size = strips.get(variable, variable.size)
        assert variable.extent
        number = make("strip", (), variable, Prim.USIZE) if variable in strips else algebra.tile_number(variable)
        index.append(number if size else algebra.index(variable))
        shape.append(operate("cdiv", variable.extent, size) if size else variable.extent)
    own = term.axes & set(summed)
    index += map(algebra.index, sorted(own))
    shape += (each.extent for each in sorted(own) if each.extent)
    rest = layout(replace(term, axes=term.axes - own, loops=term.loops - set(summed)), [])
    if rest is None or rest.unchecked or loops_of(term.axes - own) & set(summed):
        return None
    tensor = new_tensor(f"{output.tensor.symbol.name}_shares", (*shape, *rest.shape), term.elem, workspace.span)
    workspace.tensors[tensor] = False
    kinds = [Kind.COUNTER] * (len(shape) - 1) + [Kind.FREE]
    parts = [Variable(Symbol("share", workspace.span), kind, extent) for kind, extent in zip(kinds, shape, strict=True)]
    read = algebra.load(tensor, (*map(algebra.index, parts), *rest.index))
    total, _ = algebra.closed("sum", read, frozenset(parts[-1:]), frozenset(parts))
    store = Output(tensor, (*index, *rest.index), term, sibling.loops, strips=tuple(strips.items()))
    return replace(store, serial=tuple(sorted(term.loops - sibling.loops))), total


def _walked_counter(term: Value, summed: list[Variable], sibling: Output) -> list[Variable]:
    """Where a program takes one row, its share would be as large as that row. It takes a strip of them instead."""
    counters = [each for each in sorted(summed) if each.kind is Kind.COUNTER and algebra.index(each) in sibling.index]
    is_large = sibling.axes and term.axes >= sibling.axes and term.loops == sibling.loops and not contains(term, "fold")
    return counters[-1:] if is_large and _may_walk([sibling, replace(sibling, value=term)]) else []


def _may_walk(outputs: list[Output]) -> bool:
    """Whether the whole kernel can stand in a loop over the turns of a strip."""
    nodes = Kernel(outputs).nodes
    is_plain = not any(each.sweep or each.serial or each.runs for each in outputs)
    return is_plain and all(each.extent and not each.within for node in nodes for each in node.loops)


def _strips(variables: list[Variable], sibling: Output, walked: Callable[[], Dim]) -> dict[Variable, Dim]:
    """Of several axes, only the innermost get more than one position, so that a tile stays small."""
    places = {axis: at for at, index in enumerate(sibling.index) for axis in index.variables}
    inward, nodes = sorted(variables, key=lambda each: (places.get(each, -1), each)), ordered(sibling.roots)
    if not inward:
        return {}
    if inward[-1].kind is Kind.COUNTER:
        sizes = [walked()]
    elif any(node.op == "dot" for node in nodes):
        sizes = [_PRODUCT_ROWS, _PRODUCT_ROWS]
    elif any(axis.kind is Kind.WHOLE for node in nodes for axis in node.axes):
        sizes = [walked()]
    elif sibling.index and inward[-1] in sibling.index[-1].axes:
        sizes = [_COLUMNS] if len(inward) == 1 else [*_PATCH]
    else:
        sizes = [_TILE_ROWS]
    return dict.fromkeys(inward, ONE) | dict(zip(reversed(inward), sizes, strict=False))
