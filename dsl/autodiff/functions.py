"""Puts together the backward function, and the forward one that keeps what it needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from tgc.dsl import ir
from tgc.dsl.autodiff import calls, hosts
from tgc.dsl.autodiff.chain import Chain, Context, with_known
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.heights import Heights
from tgc.dsl.autodiff.hosts import Bind, Repeat, is_tensor, tensor_type, with_borrow
from tgc.dsl.autodiff.keeping import Kept, with_stores
from tgc.dsl.autodiff.moves import with_moves
from tgc.dsl.autodiff.needs import Needs, allocation
from tgc.dsl.autodiff.pruning import pruned
from tgc.dsl.autodiff.recurrences import with_carried_reads
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.autodiff.sources import needs_of
from tgc.dsl.autodiff.spending import with_spending
from tgc.dsl.autodiff.versions import versioned, written_by
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Option, Tensor
from tgc.dsl.flatten.scales import move_scales
from tgc.dsl.ir import analysis, build


@dataclass(frozen=True, slots=True)
class Pair:
    """`forward` is None if it would only give what the source's function does. It has `saved` results otherwise."""

    forward: ir.Function | None
    backward: ir.Function
    saved: range
    heights: Heights | None
    """If `backward` names their generic, which it does not declare."""
    shares: dict[Symbol, Symbol]
    """The parameters for which `backward` gives no gradient, each with the one whose gradient is its own too."""


def derive(function: ir.Function, program: ir.Program, always_forward: bool = False, may_share: bool = False) -> Pair:
    return _Deriver(function, program).pair(always_forward, may_share)


class _Deriver:
    def __init__(self, function: ir.Function, program: ir.Program) -> None:
        self.function, self.program, self.span = function, program, function.span
        whole = ir.rewrite(
            calls.inlined(function, program), lambda node: move_scales(node) if isinstance(node, ir.ParFor) else node
        )
        self.code = versioned(with_carried_reads(whole), program)
        self.sizes = self.signature = Sizes.of_signature(function)
        for statement in self.code.body:
            self.sizes = self.sizes.after(statement)
        self.needs: Needs = needs_of(function, self.code, program)
        self.kinds = function.result.items if isinstance(function.result, types.Tuple) else (function.result,)
        self.written = {p.symbol for p in function.params if is_tensor(p) and tensor_type(p).borrow is Borrow.MUTABLE}
        self.has_loop = ir.contains(self.code.body, Repeat)
        self.stated = frozenset(each.symbol for each in function.generics) | self.needs.params
        self.heights = Heights(Symbol(_unused("STRIP", self.stated), self.span), self.stated)
        self.context = Context(program, self.needs, self.code.initial, self._may_keep, self.heights)

    def pair(self, always_forward: bool, may_share: bool) -> Pair:
        if any(isinstance(kind, Option | types.Tuple) for kind in self.kinds):
            raise NoDerivative("a function that gives an `Option`, or a tuple inside a tuple")
        outs = [
            hosts.variable(f"out{at}", with_borrow(kind, Borrow.SHARED), self.span)
            for at, kind in enumerate(self.kinds)
        ]
        floats = [at for at, out in enumerate(outs) if is_tensor(out) and possible(out.elem) & REAL]
        if not floats:
            raise NoDerivative("a function that gives no floating tensor")
        gradients = {at: replace(outs[at], symbol=Symbol(f"grad_out{at}", self.span)) for at in floats}
        chain = Chain(self.context)
        for at, gradient in gradients.items():
            chain.give(self.code.results[at], gradient)
        self._check_written(
            ir.Return(build.tuple_of([self.code.results[at] for at in floats], self.span), span=self.span)
        )
        chain.run(self.code.body, self.signature)
        found = {symbol: chain.taken(each) for symbol, each in self.needs.wrt.items()}
        shares = _repeats(found)
        for symbol in [] if may_share else list(shares):
            found[symbol] = build.spill(symbol.fresh(f"d_{symbol.name}"), hosts.owned(found[symbol]), chain.body)
            del shares[symbol]
        results = [hosts.owned(each) for symbol, each in found.items() if symbol not in shares]
        result = results[0] if len(results) == 1 else build.tuple_of(results, self.span)

        views, known = self._as_results(outs)
        offered = {each.symbol: self._kept(each) for each in self._keepable() if each.symbol not in known}
        whole = (*self.code.body, *chain.body, ir.Return(result, span=self.span))
        whole = (*views, *with_known(whole, known | offered, self.program))
        body = self._finished(whole, set(), sealed=False, layouts=list(gradients.values()))
        self._check(body)
        used = analysis.mentioned(body)
        in_kernels = [each for kept in self.context.kept.values() for each in kept if each.tensor.symbol in used]
        saved = {
            each: offered[each.symbol]
            for each in self._keepable()
            if each.symbol in offered and offered[each.symbol].symbol in used
        }
        saved |= {
            each.tensor: replace(each.tensor, type=with_borrow(each.tensor.type, Borrow.SHARED)) for each in in_kernels
        }
        body, spent = with_spending(body, [saved[each.tensor] for each in in_kernels])
        saved |= {each.tensor: each.tensor for each in in_kernels if each.tensor.symbol in spent}
        extras = [
            replace(each, symbol=Symbol(f"out{at}", self.span)) for at, each in enumerate(saved.values(), len(outs))
        ]
        names = tuple(
            ir.Let(each.symbol, extra, each.symbol in spent, span=self.span)
            for each, extra in zip(saved.values(), extras, strict=True)
        )
        taken = [*gradients.values(), *(each for each in outs if each.symbol in used), *extras]
        if len(outs) + len(extras) == 1 and not isinstance(self.function.result, types.Tuple):
            bare = {each.symbol: replace(each, symbol=each.symbol.fresh(each.symbol.name[:-1])) for each in taken}
            taken, body = list(bare.values()), hosts.renamed(body, bare)
        backward = self._backward(taken, (*names, *body), result.type)
        return Pair(
            self._forward(list(saved), in_kernels) if saved or always_forward else None,
            backward,
            range(len(outs), len(outs) + len(extras)),
            self.heights if self.heights.generic in used else None,
            shares,
        )

    def _finished(self, body: ir.Body, live: set[Symbol], sealed: bool, layouts: Sequence[ir.Var] = ()) -> ir.Body:
        """A gradient whose parameter is not kept lies in memory as the first of `layouts` that has its shape."""

        def writes(call: ir.Call) -> list[Symbol]:
            return [each.symbol for each in written_by(call, self.program)]

        kept = pruned(hosts.lowered(build.statements(body, self.span)).body, live, writes, sealed)
        needed = analysis.read(
            ir.rewrite(kept, lambda node: replace(node, like=None) if isinstance(node, ir.Allocate) else node)
        )
        visible = self.needs.params if sealed else self.needs.params & needed

        def laid_out(node: ir.Node) -> ir.Node:
            match node:
                case ir.Allocate(like=ir.Var(symbol), type=Tensor(shape)) if symbol in self.needs.params - visible:
                    return replace(node, like=next((g for g in layouts if tensor_type(g).shape == shape), None))
            return node

        return with_moves(ir.rewrite(kept, laid_out), visible | {each.symbol for each in layouts})

    # What is kept

    def _may_keep(self, shape: tuple[Dim, ...]) -> bool:
        """Whether it is no larger than some argument or result. A host loop's function keeps nothing of its own."""
        if self.has_loop or any(not extent.symbols() <= self.stated for extent in shape):
            return False
        views = (each for each in ir.find(self.code.body, ir.View) if each.op == "reshape")
        reshaped = (each.type for each in views if analysis.read(each.tensor) <= self.needs.params)
        for type in (*(param.type for param in self.function.params), *self.kinds, *reshaped):
            if isinstance(type, Tensor):
                other = self.sizes.shape(type)
                if Counter(shape) <= Counter(other) or prod(shape, start=dim(1)) == prod(other, start=dim(1)):
                    return True
        return False

    def _made(self) -> Iterator[tuple[ir.Stmt, ir.Var]]:
        """The tensors that the function's own statements fill."""
        for statement in self.code.body:
            if isinstance(statement, Bind):
                pairs = zip(statement.symbols, statement.kinds, strict=True)
                yield from (
                    (statement, ir.Var(s, type=kind, span=statement.span))
                    for s, kind in pairs
                    if isinstance(kind, Tensor)
                )
            if isinstance(statement, ir.ParFor) or (
                isinstance(statement, Bind) and isinstance(statement.value, ir.Call)
            ):
                yield from (
                    (statement, each) for each in written_by(statement, self.program) if each.symbol not in self.written
                )

    def _keepable(self) -> list[ir.Var]:
        """What cannot be computed again is kept whatever its size."""
        found = []
        for statement, tensor in self._made():
            shape = tuple(self.sizes.shape(tensor.type))
            is_stated = tensor_type(tensor).shape is not None and all(
                extent.symbols() <= self.stated for extent in shape
            )
            if is_stated and (self._may_keep(shape) or self._unrepeatable(statement)):
                found.append(tensor)
        return found

    def _kept(self, tensor: ir.Var) -> ir.Var:
        shape = tuple(replace(extent, size=self.sizes.resolved(extent.size)) for extent in hosts.shape_of(tensor))
        return hosts.variable(f"kept_{tensor.symbol.name}", Tensor(shape, tensor.elem, Borrow.SHARED), tensor.span)

    def _as_results(self, outs: list[ir.Var]) -> tuple[list[ir.Stmt], dict[Symbol, ir.Expr]]:
        """The tensors that are results, or of which a result is a rearrangement, and what binds them."""
        views = {
            let.symbol: let.value
            for let in self.code.body
            if isinstance(let, ir.Let) and isinstance(let.value, ir.View)
        }
        body: list[ir.Stmt] = []
        known: dict[Symbol, ir.Expr] = {}
        for result, out in zip(self.code.results, outs, strict=True):
            while isinstance(result, ir.Var) and is_tensor(result) and tensor_type(result).shape is not None:
                known[result.symbol] = out = hosts.shaped_like(result, out, body)
                view = views.get(result.symbol)
                undone = view and tensor_type(view.tensor).shape is not None and hosts.inverse(view, out)
                if not view or not undone or any(self.sizes.resolved(e.size) != e.size for e in hosts.shape_of(undone)):
                    break
                result, out = view.tensor, build.spill(out.symbol.fresh("result"), undone, body)
        return body, known

    def _unrepeatable(self, root: object) -> ir.Node | None:
        """What may give other values the second time. The arms of `fastest!` are all run, so they may not."""
        plain = ir.rewrite(root, lambda node: build.unit(node.span) if isinstance(node, ir.Fastest) else node)
        for node in ir.walk(plain):
            if isinstance(node, ir.Atomic) and node.type != types.UNIT:
                return node
            if isinstance(node, ir.Call) and not self._is_backward(node.callee):
                callee = self.program.functions[node.callee]
                if callee.placement is ir.Placement.EXTERN or self._unrepeatable(callee.body):
                    return node
        return None

    def _is_backward(self, symbol: Symbol) -> bool:
        return any(each.backward and each.backward.callee is symbol for each in self.program.functions.values())

    def _check_written(self, end: ir.Return) -> None:
        """The backward pass sees no `&mut` parameter."""
        for node in (
            ir.find(self._finished((*self.code.body, end), set(), sealed=False), ir.Var) if self.written else ()
        ):
            if node.symbol in self.written:
                raise NoDerivative(
                    f"a result that depends on `{node.symbol.name}`, which the function writes", node.span
                )

    def _check(self, body: ir.Body) -> None:
        for node in ir.find(body, ir.Var):
            if node.symbol in self.written:
                raise NoDerivative(f"this, since it would write `{node.symbol.name}` a second time", node.span)
        if culprit := self._unrepeatable(body):
            raise NoDerivative("this, since its result can be neither kept nor computed again", culprit.span)

    # The two functions

    def _backward(self, taken: list[ir.Var], body: ir.Body, result: types.Type) -> ir.Function:
        used, packs = analysis.mentioned(body), _packs(taken)
        params = [ir.Param(each.symbol, each.type, span=self.span) for each in taken]
        for param in self.function.params:
            is_needed = param.symbol in used or not is_tensor(param) or not _packs([param]) <= packs
            if is_needed and param.symbol not in self.written:
                params.append(replace(param, type=with_borrow(param.type, Borrow.SHARED), default=None))
                packs |= _packs([param])
        symbol = self.function.symbol.fresh(f"{self.function.symbol.name}_backward")
        generics = tuple(replace(generic, default=None) for generic in self.function.generics)
        return replace(self.function, symbol=symbol, generics=generics, params=tuple(params), result=result, body=body)

    def _forward(self, saved: list[ir.Var], in_kernels: list[Kept]) -> ir.Function:
        def rule(node: ir.Node) -> ir.Node:
            own = [each for each in self.context.kept.get(id(node), ()) if each in in_kernels]
            return with_stores(node, own) if own and isinstance(node, ir.ParFor) else node

        is_bare = not saved and not isinstance(self.function.result, types.Tuple)
        items = [hosts.owned(each) for each in (*self.code.results, *saved)]
        value = items[0] if is_bare else build.tuple_of(items, self.span)
        start = [allocation(each.tensor, each.is_zeroed, None, None) for each in in_kernels]
        body = (*start, *ir.rewrite(self.code.body, rule), ir.Return(value, span=self.span))
        extras = (with_borrow(self._kept(each).type, Borrow.OWNED) for each in saved)
        result = self.function.result if is_bare else types.Tuple((*self.kinds, *extras))
        return replace(self.function, result=result, body=self._finished(body, self.written, sealed=True))


def _unused(name: str, taken: frozenset[Symbol]) -> str:
    return _unused(f"TALL_{name}", taken) if any(each.name == name for each in taken) else name


def _repeats(gradients: dict[Symbol, ir.Expr]) -> dict[Symbol, Symbol]:
    """Each parameter whose gradient is the very tensor of an earlier one, and that one."""
    firsts: dict[Symbol, Symbol] = {}
    owners = {
        param: firsts.setdefault(each.symbol, param) for param, each in gradients.items() if isinstance(each, ir.Var)
    }
    return {param: first for param, first in owners.items() if first is not param}


def _packs(values: list[ir.Var] | list[ir.Param]) -> set[Dim]:
    certain = (each for each in values if isinstance(each.type, Tensor) and not getattr(each, "broadcast", False))
    return {extent.size for each in certain for extent in tensor_type(each).shape or () if extent.pack}
