"""The backward pass of one `par for`: its steps, in order."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra, fusion
from tgc.dsl.autodiff.activity import Activity
from tgc.dsl.autodiff.emission import emit
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables, contains, loops_of
from tgc.dsl.autodiff.heights import Heights
from tgc.dsl.autodiff.invariance import without_shifts
from tgc.dsl.autodiff.keeping import Keeper, Kept
from tgc.dsl.autodiff.memory import Access
from tgc.dsl.autodiff.needs import Needs, Wanted, allocation, gradient_of
from tgc.dsl.autodiff.owners import Gradient, Owners, Piece
from tgc.dsl.autodiff.reading import Reader
from tgc.dsl.autodiff.regrouping import regrouped
from tgc.dsl.autodiff.reverse import Flow, Term, gradients
from tgc.dsl.autodiff.rewriting import evaluable, rewritten
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.autodiff.workspace import Workspace, rounded_states
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import acc
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span


@dataclass(frozen=True, slots=True)
class Derived:
    """Host code that binds the `gradients` of the tensors that a kernel reads, and what it needs `kept`."""

    body: ir.Body
    gradients: dict[Symbol, Gradient]
    kept: list[Kept]


def derive_kernel(
    kernel: ir.ParFor,
    sizes: Sizes,
    initial: dict[Symbol, ir.Expr | None],
    parts: dict[Symbol, ir.View],
    given: dict[ir.Var, ir.Var],
    earlier: dict[Symbol, ir.Var],
    needs: Needs,
    may_keep: Callable[[tuple[Dim, ...]], bool],
    heights: Heights,
) -> Derived:
    """`given` has the gradients of the tensors that the kernel writes, and `initial` what each held before.

    `earlier` has terms of the gradients that are already in memory. A store adds one, where that spares a pass.
    """
    try:
        reader, is_active = Reader(kernel, sizes, initial, parts), Activity(needs.sources)
        leaves = gradients(_seeds(reader, given, is_active), is_active)
        keeper = Keeper(reader, {tensor.symbol: tensor for tensor in given}, may_keep)

        def usable(value: Value) -> Value:
            return rewritten(evaluable(value), keeper.read)

        of_reads = [
            Piece(tuple(map(usable, load.args)), usable(value), tuple(map(usable, mask)))
            for load, (value, mask) in reversed(leaves.items())
        ]
        pieces: dict[ir.Var, list[Piece]] = defaultdict(list)
        for load, piece in zip(reversed(leaves), regrouped(of_reads), strict=True):
            pieces[load.detail].append(piece)
        rounded = rounded_states(piece.value for own in pieces.values() for piece in own)
        workspace = Workspace(kernel.span, reader.headers.runs, frozenset(g.symbol for g in given.values()), rounded)
        owners = Owners(reader.indices, sizes, workspace)
        stored = {t: owners.store(gradient_of(t), own, earlier.get(t.symbol)) for t, own in pieces.items()}
        body, found = _host_code(reader, sizes, workspace, _unique(stored, workspace), needs, heights)
        return Derived(body, found, keeper.kept)
    except NoDerivative as error:
        raise error.at(kernel.span) from None


def _seeds(reader: Reader, given: dict[ir.Var, ir.Var], is_active: Activity) -> list[Flow]:
    seeds = [seed for tensor, gradient in given.items() for seed in _of_tensor(reader, tensor, gradient, is_active)]
    targets = without_shifts([seed.target for seed in seeds], is_active)
    return [seed._replace(target=target) for seed, target in zip(seeds, targets, strict=True)]


def _of_tensor(reader: Reader, tensor: ir.Var, gradient: ir.Var, is_active: Activity) -> Iterator[Flow]:
    """Each written value, and what the tensor held before, gets the gradient of the elements in which it lasts."""
    memory, shape = reader.memory, reader.formulas.sizes.shape(tensor.type)

    def term(index: tuple[Value, ...], mask: algebra.Mask) -> Term:
        return Term(algebra.cast(algebra.load(gradient, index), acc(gradient.elem)), mask)

    writes = memory.writes(tensor.symbol)
    variables = _covering(writes, shape, tensor.span)
    everywhere = tuple(map(algebra.index, variables))
    old = reader.initial(tensor, everywhere)
    if any(is_active(value) for value in (old, *(write.value for write in writes)) if value):
        for write in writes:
            if write.flaw:
                raise NoDerivative(write.flaw, write.span)
    for write in writes:
        if write.value and is_active(write.value):
            certain = [each for axis in write.axes for each in algebra.in_run(axis)]
            mask = (
                *(each for each in write.guard if each not in certain),
                *memory.lasts(tensor.symbol, write.index, write),
            )
            yield Flow(write.value, term(write.index, mask), write.axes, write.loops)
    if is_active(old):
        lasting = term(everywhere, memory.lasts(tensor.symbol, everywhere))
        yield Flow(old, lasting, algebra.axes_among(variables), loops_of(variables))


def _covering(writes: list[Access], shape: list[Dim], span: Span) -> list[Variable]:
    """A variable for each dimension. A condition that reads a loop's state is known only in those of its write."""
    for write in writes:
        bare = dict.fromkeys(each.detail for each in write.index if each.op == "index")
        own = [each for each in bare if not (each.of or each.within)]
        if [each.extent for each in own] == shape and any(contains(each, "recur") for each in write.guard):
            return own
    return [Variable(Symbol("ijkl"[at % 4], span), Kind.FREE, extent) for at, extent in enumerate(shape)]


def _unique(stored: dict[ir.Var, Gradient], workspace: Workspace) -> dict[ir.Var, Gradient]:
    """Tensors that are only added to each other have one gradient, which is stored once."""
    found: dict[object, Gradient] = {}
    for tensor, gradient in stored.items():
        blank = next(iter(stored))  # Any one tensor, so that the stores compare equal.
        own = (replace(each, tensor=blank) for each in workspace.outputs if each.tensor == gradient.tensor)
        first = found.setdefault((gradient.tensor.type, tensor.elem, gradient.is_zeroed, *own), gradient)
        if first is not gradient:
            workspace.outputs = [each for each in workspace.outputs if each.tensor != gradient.tensor]
            stored[tensor] = replace(gradient, tensor=first.tensor)
    return stored


def _host_code(
    reader: Reader, sizes: Sizes, workspace: Workspace, stored: dict[ir.Var, Gradient], needs: Needs, heights: Heights
) -> tuple[ir.Body, dict[Symbol, Gradient]]:
    span = workspace.span
    kernels = fusion.kernels(workspace, heights)
    wanted: dict[Symbol, Wanted] = defaultdict(frozenset)
    firsts: dict[Symbol, ir.Var] = {}
    for tensor, gradient in stored.items():
        wanted[gradient.tensor.symbol] |= needs.sources[tensor.symbol]
        firsts.setdefault(gradient.tensor.symbol, tensor)
    for kernel in reversed(kernels):
        # A kernel computes all its values, so each tensor that it reads is filled if any of its own is wanted.
        for symbol in kernel.read - kernel.written:
            wanted[symbol] = wanted[symbol].union(*(wanted[each] for each in kernel.written))

    body: list[ir.Stmt] = [
        allocation(each.tensor, each.is_zeroed, needs.layout(t), needs.test(wanted[each.tensor.symbol]))
        for t, each in stored.items()
        if firsts[each.tensor.symbol] is t
    ]
    body += [allocation(tensor, is_zeroed, None, None) for tensor, is_zeroed in workspace.tensors.items()]
    contiguous = {symbol: needs.contiguous.get(tensor.symbol, -1) for symbol, tensor in firsts.items()}
    for kernel in kernels:
        union: Wanted = frozenset().union(*(wanted[each] for each in kernel.written))
        tests = {each: needs.test(wanted[each]) for each in kernel.written if wanted[each] != union}
        loop = emit(kernel, reader.indices, sizes, tests, _of_any_size(kernel, kernels), _rows(kernel, contiguous))
        body.append(ir.If(test, (loop,), span=span) if (test := needs.test(union)) else loop)
    found = {}
    for tensor, gradient in stored.items():
        found[tensor.symbol], result = gradient, gradient.tensor
        if result.elem != (final := gradient_of(tensor)).elem:
            body.append(ir.Let(final.symbol, ir.View("to", result, type=final.type, span=span), span=span))
            found[tensor.symbol] = replace(gradient, tensor=final)
    return tuple(body), found


def _rows(kernel: fusion.Kernel, contiguous: dict[Symbol, int]) -> Variable | None:
    """The axis that the left operand of each product should have.

    One product feeds another in registers only if both have their rows along the parallel axis. A matrix is stored
    fastest if its rows are those of its tensor.
    """
    tiled, first = [each for each in kernel.loops if each.kind is Kind.FREE], kernel.outputs[0]
    if len(tiled) == 2 and first.index:
        rows = set(tiled) - first.index[contiguous.get(first.tensor.symbol, -1)].axes
        return rows.pop() if len(rows) == 1 else None
    is_chained = any(contains(arg, "dot") for node in kernel.nodes if node.op == "dot" for arg in node.args)
    return tiled[0] if len(tiled) == 1 and is_chained else None


def _of_any_size(kernel: fusion.Kernel, kernels: list[fusion.Kernel]) -> Variables:
    """The promised loops whose tiles nothing numbers or pairs, and that no other kernel has. See Note [Promises]."""
    elsewhere = (node.loops for other in kernels if other is not kernel for node in other.nodes)
    numbered = (node.loops for node in kernel.nodes if node.op in ("tile", "start"))
    promised = frozenset(each for node in kernel.nodes for each in node.loops if each.is_promised and not each.twins)
    return promised.difference(kernel.loops, *elsewhere, *numbered)
