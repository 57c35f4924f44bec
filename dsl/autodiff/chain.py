"""The chain rule over host code in single-assignment form. See Note [Versions]."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from tgc.dsl import ir
from tgc.dsl.autodiff import calls, hosts
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.heights import Heights
from tgc.dsl.autodiff.hosts import Bind, Repeat, element, is_tensor, shape_of, tensor_type
from tgc.dsl.autodiff.keeping import Kept
from tgc.dsl.autodiff.kernels import derive_kernel
from tgc.dsl.autodiff.needs import Needs, allocation, gradient_of
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.autodiff.versions import written_by
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import FLOATING, acc, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Tensor
from tgc.dsl.ir import analysis, build


@dataclass(slots=True)
class Context:
    program: ir.Program
    needs: Needs
    initial: dict[Symbol, ir.Expr | None]
    may_keep: Callable[[tuple[Dim, ...]], bool]
    heights: Heights
    kept: dict[int, list[Kept]] = field(default_factory=dict)
    """By the `id` of its kernel."""


class Chain:
    """Writes the statements that take the gradients of one block's results to those of what it reads."""

    def __init__(self, context: Context) -> None:
        self.context, self.needs = context, context.needs
        self.body: list[ir.Stmt] = []
        self._terms: dict[Symbol, list[ir.Var]] = defaultdict(list)
        self._parts: dict[Symbol, ir.View] = {}

    def give(self, tensor: ir.Expr, gradient: ir.Var | None) -> None:
        if gradient and isinstance(tensor, ir.Var) and tensor.symbol in self.needs.sources:
            self._terms[tensor.symbol].append(hosts.shaped_like(tensor, gradient, self.body))

    def take(self, symbol: Symbol) -> ir.Var | None:
        """The sum of all that was given for a tensor."""
        terms = self._terms.pop(symbol, [])
        if len(terms) < 2:
            return next(iter(terms), None)
        total = gradient_of(terms[0], f"d_{symbol.name}")
        self.body.append(allocation(total, False, self.needs.layouts.get(symbol), None))
        self._add(total, terms, symbol)
        return total

    def taken(self, tensor: ir.Var) -> ir.Expr:
        return self.take(tensor.symbol) or hosts.zeros(gradient_of(tensor))

    def _add(self, total: ir.Var, terms: list[ir.Var], of: Symbol) -> None:
        def write(index: list[ir.Expr]) -> ir.Store:
            values: list[ir.Expr] = [build.cast(element(term, index), acc(total.elem)) for term in terms]
            return hosts.store(total, index, reduce(lambda a, b: build.binary(a, "+", b), values))

        kernel, test = hosts.each_element(shape_of(total), total.span, write), self.needs.test(self.needs.sources[of])
        self.body.append(ir.If(test, (kernel,), span=total.span) if test else kernel)

    def _let(self, name: str, value: ir.Expr, mutable: bool = False) -> ir.Var:
        self.body.append(ir.Let(symbol := Symbol(name, value.span), value, mutable, span=value.span))
        return ir.Var(symbol, type=value.type, span=value.span)

    def run(self, body: ir.Body, sizes: Sizes) -> None:
        known = [sizes := sizes.after(statement) for statement in body]
        for statement, sizes in zip(body, known, strict=True):
            match statement:
                case ir.Let(symbol, ir.View("narrow", ir.Var(type=Tensor()), start=ir.Expr() as start) as view):
                    self._parts |= {symbol: view} if sizes.value(start) else {}
        for statement, sizes in zip(reversed(body), reversed(known), strict=True):
            match statement:
                case ir.Let(symbol, ir.View() as view) if symbol not in self.context.initial:
                    self._view(view, self.take(symbol), sizes)
                case ir.ParFor():
                    self._kernel(statement, sizes, self.context.may_keep)
                case Bind(_, ir.Call() as call):
                    self._call(statement, call)
                case Bind(_, ir.IfValue() as branch):
                    self._branch(statement, branch, sizes)
                case Repeat():
                    self._loop(statement, sizes)

    def _view(self, view: ir.View, gradient: ir.Var | None, sizes: Sizes) -> None:
        if gradient is None:
            return
        source = gradient_of(view.tensor)
        if undone := hosts.inverse(view, gradient):
            self.give(view.tensor, self._let(source.symbol.name, undone))
        elif view.op in ("narrow", "expand"):
            copy = hosts.variable("copy", view.type, view.span)

            def write(index: list[ir.Expr]) -> ir.Store:
                return hosts.store(copy, index, element(view.tensor, hosts.source_index(view, index)))

            kernel = hosts.each_element(shape_of(view), view.span, write)
            self._derive(kernel, sizes, {copy.symbol: None}, {copy: gradient}, lambda _: False)
        elif view.op == "to" and not possible(view.tensor.elem) & FLOATING:
            raise NoDerivative("a float that is computed from the bits of another", view.span)
        elif view.op == "to" and source.elem != gradient.elem:
            self.give(view.tensor, self._let(source.symbol.name, replace(view, tensor=gradient, type=source.type)))
        else:
            self.give(view.tensor, gradient)

    def _kernel(self, kernel: ir.ParFor, sizes: Sizes, may_keep: Callable[[tuple[Dim, ...]], bool]) -> None:
        written = written_by(kernel, self.context.program)
        given = {each: gradient for each in written if (gradient := self.take(each.symbol))}
        if given:
            initial = {each.symbol: self.context.initial.get(each.symbol, each) for each in written}
            self.context.kept[id(kernel)] = self._derive(kernel, sizes, initial, given, may_keep)

    def _derive(
        self,
        kernel: ir.ParFor,
        sizes: Sizes,
        initial: dict[Symbol, ir.Expr | None],
        given: dict[ir.Var, ir.Var],
        may_keep: Callable[[tuple[Dim, ...]], bool],
    ) -> list[Kept]:
        earlier = {symbol: terms[-1] for symbol, terms in self._terms.items() if terms}
        derived = derive_kernel(
            kernel, sizes, initial, self._parts, given, earlier, self.needs, may_keep, self.context.heights
        )
        self.body += derived.body
        for symbol, gradient in derived.gradients.items():
            if gradient.has_earlier:
                self._terms[symbol].pop()
            self._terms[symbol].append(gradient.tensor)
        return derived.kept

    def _call(self, bind: Bind, call: ir.Call) -> None:
        written = [self.take(each.symbol) for each in written_by(call, self.context.program)]
        gradients = [self.take(symbol) for symbol in bind.symbols]
        if any(written) or any(gradients):
            statements, found = calls.backward_call(bind, gradients, any(written), self.context.program, self.needs)
            self.body += statements
            for argument, gradient in found:
                self.give(argument, gradient)

    def _outer(self, root: object, inside: set[Symbol]) -> list[ir.Var]:
        """The active tensors that `root` reads from outside."""
        found = {each.symbol: each for each in ir.find(root, ir.Var) if is_tensor(each) and each.symbol not in inside}
        return [each for symbol, each in sorted(found.items()) if symbol in self.needs.sources]

    def _branch(self, bind: Bind, branch: ir.IfValue, sizes: Sizes) -> None:
        """Each arm runs again, as far as its gradients need, and then backwards."""
        gradients = [self.take(symbol) for symbol in bind.symbols]
        if not any(gradients):
            return
        chains = []
        for body, items in hosts.arms_of(branch):
            chains.append(chain := Chain(self.context))
            for item, gradient in zip(items, gradients, strict=True):
                chain.give(item, gradient)
            chain.run(body, sizes)
        reached = [
            each for each in self._outer(branch, analysis.bound(branch)) if any(each.symbol in c._terms for c in chains)
        ]
        arms = []
        for chain, (body, items) in zip(chains, hosts.arms_of(branch), strict=True):
            values = list(map(chain.taken, reached))
            known = {
                item.symbol: replace(item, symbol=symbol)
                for item, symbol, kind in zip(items, bind.symbols, bind.kinds, strict=True)
                if isinstance(item, ir.Var) and isinstance(kind, Tensor) and kind.shape is not None
            }
            arms.append((with_known((*body, *chain.body), known, self.context.program), values))
        results = list(map(gradient_of, reached))
        self.body.append(hosts.choice(branch.condition, arms, results))
        for tensor, result in zip(reached, results, strict=True):
            self.give(tensor, result)

    def _loop(self, loop: Repeat, sizes: Sizes) -> None:
        """One run stacks up the tensors that each turn starts with. Then each turn runs again, and backwards."""
        active = [at for at, state in enumerate(loop.states) if state.symbol in self.needs.sources]
        if not any(loop.states[at].symbol in self._terms for at in active):
            return
        span, states = loop.span, [loop.states[at] for at in active]
        carried = [self._let(f"d_{each.symbol.name}", hosts.owned(self.taken(each)), mutable=True) for each in states]
        restoring, totals = self._stacked(loop), []
        inner = Chain(replace(self.context, may_keep=lambda _: False))
        for at, gradient in zip(active, carried, strict=True):
            inner.give(loop.steps[at], gradient)
        inner.run(loop.body, sizes)
        inside = analysis.bound(loop.body) | {state.symbol for state in loop.states}
        for tensor in self._outer((loop.body, loop.steps), inside):
            if term := inner.take(tensor.symbol):
                wide = replace(
                    gradient_of(tensor), type=replace(tensor_type(term), elem=acc(term.elem), borrow=Borrow.OWNED)
                )
                self.body.append(allocation(wide, True, None, None))
                inner._add(wide, [wide, term], tensor.symbol)
                totals.append((tensor, wide))
        ends = [inner._let(f"d_{each.symbol.name}", hosts.owned(inner.taken(each))) for each in states]
        steps = (ir.Assign(each.symbol, hosts.owned(end), span=span) for each, end in zip(carried, ends, strict=True))
        self.body.append(loop.loop((*restoring, *loop.body, *inner.body, *steps), reverse=True))
        for at, gradient in zip(active, carried, strict=True):
            self.give(loop.starts[at], gradient)
        for tensor, wide in totals:
            narrow = gradient_of(tensor)
            is_wide = wide.elem == narrow.elem
            self.give(
                tensor,
                wide if is_wide else self._let(narrow.symbol.name, ir.View("to", wide, type=narrow.type, span=span)),
            )

    def _stacked(self, loop: Repeat) -> list[ir.Stmt]:
        """Gives what binds the states as they were at the start of a turn. Scalars are just computed again."""
        span, turn = loop.span, build.usize(loop.counter, loop.span)
        scalars = [each for each in loop.states if not is_tensor(each)]
        saves: list[ir.Stmt] = []
        restoring: list[ir.Stmt] = []
        if scalars:
            so_far = build.spill(Symbol("turns", span), turn, restoring)
            restoring.append(replace(loop, turns=so_far))
        for state in filter(is_tensor, loop.states):
            stack = self._let(f"{state.symbol.name}_stack", _stack(state, loop.turns), mutable=True)
            saves.append(_saving(state, stack, turn))
            one = Tensor((Extent(dim(1)), *shape_of(state)), state.elem, Borrow.SHARED)
            layer = build.spill(
                Symbol("layer", span), ir.View("narrow", stack, (0,), turn, type=one, span=span), restoring
            )
            restored = ir.View("reshape", layer, type=replace(one, shape=shape_of(state)), span=span)
            restoring.append(ir.Let(state.symbol, restored, span=span))
        self.body.append(replace(loop, body=(*saves, *loop.body)))
        return restoring


def _stack(state: ir.Var, turns: ir.Expr) -> ir.Expr:
    assert isinstance(turns, ir.Var)
    type = Tensor((Extent(dim(turns.symbol)), *shape_of(state)), state.elem, Borrow.OWNED)
    return ir.Allocate(None, type=type, span=state.span)


def _saving(state: ir.Var, stack: ir.Var, turn: ir.Expr) -> ir.Stmt:
    return hosts.each_element(
        shape_of(state), state.span, lambda at: hosts.store(stack, [turn, *at], element(state, at))
    )


def with_known(body: Sequence[ir.Stmt], known: Mapping[Symbol, ir.Expr], program: ir.Program) -> ir.Body:
    """`body`, in which whatever follows the making of some tensors reads the `known` ones in their place."""
    done, values = [], dict[Symbol, ir.Expr]()
    for statement in body:
        done.append(hosts.renamed(statement, values) if values else statement)
        made = [each.symbol for each in written_by(statement, program)] + list(getattr(statement, "symbols", ()))
        values |= {symbol: known[symbol] for symbol in made if symbol in known}
    return tuple(done)
