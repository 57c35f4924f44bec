"""Normalising: takes the statements and effects out of expressions, in the order of their evaluation.

One walk does it, and specialises and inlines as it goes, since what a call makes constant decides what remains.
Normalising flat code changes nothing else, so code is simply normalised again after its jumps have been removed.
"""

from dataclasses import replace
from functools import partial

from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import TypeVar
from tgc.dsl.core.types import UNIT, USIZE, Option, Plain, Tile, with_axes
from tgc.dsl.flatten import errors, jumps, softmax
from tgc.dsl.flatten.builder import Arm, Diverged
from tgc.dsl.flatten.folding import folded, unbroadcast, without_idle_bounds
from tgc.dsl.flatten.hoisting import hoist, inlined
from tgc.dsl.flatten.inline import inline, result_of
from tgc.dsl.flatten.instance import Name
from tgc.dsl.flatten.scans import with_captures
from tgc.dsl.flatten.specialise import Specialiser, with_checked_indices
from tgc.dsl.flatten.values import broadcast_to, leaves, map_leaves, taken_apart
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import JUMPS, stands_alone
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span


def normalise(program: ir.Program, function: ir.Function, diagnostics: list[Diagnostic]) -> ir.Function:
    if function.placement is ir.Placement.EXTERN:
        return function
    cx = Specialiser(function, diagnostics)
    body = _Normaliser(program, cx).body(function)
    return replace(function, body=with_checked_indices(body) if cx.has_unchecked_proof else body)


class _Normaliser:
    def __init__(self, program: ir.Program, cx: Specialiser) -> None:
        self.functions, self.cx, self.out = program.functions, cx, cx.out

    def body(self, function: ir.Function) -> ir.Body:
        span = function.span
        if not self.cx.on_device:
            ending = (ir.Return(build.unit(span), span=span),) if function.result == UNIT else ()
            return self._arm(function.body + ending, span).body
        arm = self.out.collect(partial(result_of, self.cx, self._expression, function))
        results = leaves(arm.value) if arm.value else ()
        return arm.body + tuple(ir.Evaluate(result, span=result.span) for result in results)

    # Statements

    def _arm(self, body: ir.Body, span: Span) -> Arm:
        return self.out.collect(partial(self._expression, build.statements(body, span)))

    def _statement(self, node: ir.Stmt) -> None:
        cx, out, instance, span = self.cx, self.out, self.cx.instance, node.span
        match node:
            case ir.Let(symbol, value, mutable):
                name = instance.name(symbol, value.type)
                cx.bind(symbol, self._expression(value, name), instance.type(value.type), span, mutable)
            case ir.Declare(symbol, type):
                type = with_axes(instance.type(type), instance.lifted | out.guard)
                instance.values[symbol] = out.declare(symbol, type, instance.name(symbol, type), span)
            case ir.Assign(symbol, value):
                out.assign(instance.values[symbol], self._expression(value, f"new_{symbol.name}"), span)
            case ir.Store(access, value):
                # As in Rust, the value is evaluated before the place.
                value, *place = self._operands([value, *ir.operands(access)])
                out.emit(ir.Store(cx.written(access, ir.with_operands(access, place), value), value, span=span))
            case ir.Evaluate(value):
                out.discard(self._expression(value))
            case ir.If(condition, then, otherwise):
                self._if(condition, build.statements(then, span), build.statements(otherwise, span), None, span)
            case ir.Unsafe(body):
                arm = self._arm(body, span)
                out.resume(replace(arm, body=jumps.unsafe_runs(arm.body, span)))
            case ir.Fits(size=size) if not size.substitute(instance.sizes).symbols() <= cx.dims.keys():
                cx.has_unchecked_proof = True
            case ir.Fits(condition, message):
                self._assert(ir.Assert(condition, message, span=span))
            case ir.Assert():
                self._assert(node)
            case ir.Derive(symbol, value, among):
                fresh = symbol.fresh()
                out.emit(replace(node, symbol=fresh, value=self._expression(value)))
                of = build.type_value(TypeVar(fresh, among), span)
                cx.substitute(symbol, of if among else build.usize(dim(fresh), span))
            case ir.Whole(axis) | ir.Twin(axis):
                instance.axes[axis] = axis.fresh()
                cx.wholes.add(instance.axes[axis])
                out.emit(self._rebuilt(node))
            case ir.NewSoftmax():
                out.emit(softmax.made(cx, self._rebuilt(node)))
            case ir.SoftmaxAdd():
                out.emit(softmax.added(cx, self._rebuilt(node)))
            case ir.For(over, body):
                header = self._header(over, parallel=False)
                assert not isinstance(header, ir.Segments)
                if not cx.on_device:
                    instance.sizes[over.symbol] = cx.dims[header.symbol] = dim(header.symbol)
                self._loop(replace(node, over=header, body=self._arm(body, span).body))
            case ir.While():
                self._while(node)
            case ir.ParFor():
                self._par_for(node)
            case _:
                out.emit(self._rebuilt(node))
                if isinstance(node, JUMPS):
                    raise Diverged

    def _assert(self, node: ir.Assert) -> None:
        condition = self._expression(node.condition)
        if isinstance(condition, ir.Const) and condition.value:
            return
        # The message is evaluated only if the check fails.
        shown = self.out.collect(lambda: build.tuple_of(self._operands(ir.operands(node)[1:]), node.span))
        values = list(shown.value.items) if isinstance(shown.value, ir.Tuple) else None
        if shown.body or values is None:
            failure = () if values is None else (ir.with_operands(node, [build.boolean(False, node.span), *values]),)
            self.out.emit(ir.If(build.negated(condition), shown.body + failure, span=node.span))
        else:
            self.out.emit(ir.with_operands(node, [condition, *values]))

    def _header(self, header: ir.Header, parallel: bool) -> ir.Header:
        if parallel and isinstance(header, ir.Tiles):
            header = ir.map_operands(header, self._parallel_bound)
        else:
            header = ir.with_operands(header, self._operands(ir.operands(header)))
        if isinstance(header, ir.Runs):
            self.cx.instance.axes[header.run] = header.run.fresh()
            header = self.cx.instance.node(replace(header, offsets=self._named(header.offsets)))
        if isinstance(header, ir.Range):
            return replace(header, symbol=self.cx.counter(header.symbol, Tile(header.stop.elem)))
        if isinstance(header, ir.Segments):
            header = replace(header, offsets=self._named(header.offsets), run=self.cx.counter(header.run, USIZE))
        self.cx.instance.axes[header.symbol] = header.symbol.fresh()
        return without_idle_bounds(self.cx.instance.node(header))

    def _parallel_bound(self, bound: ir.Expr) -> ir.Expr:
        """An end of a `range` in the header of a `par for`. The device evaluates it, where no statement can stand."""
        self.cx.on_device = True
        arm = self.out.collect(partial(self._expression, bound))
        self.cx.on_device = False
        lets = {let.symbol: let for let in arm.body if isinstance(let, ir.Let) and not stands_alone(let.value)}
        if arm.value is None or len(lets) < len(arm.body):
            self.cx.report(errors.bound_with_statements(bound.span))
        return inlined(arm.value or bound, lets)

    def _named(self, value: ir.Expr) -> ir.Expr:
        return value if isinstance(value, ir.Var) else self.out.alone(value, None)

    def _while(self, node: ir.While) -> None:
        test, body = self.out.collect(partial(self._expression, node.condition)), self._arm(node.body, node.span).body
        if test.value is None:
            self.out.resume(test)
        elif test.body:
            leave = ir.If(build.negated(test.value), (ir.Break(span=node.span),), span=node.span)
            self._loop(ir.While(build.boolean(True, node.span), (*test.body, leave, *body), span=node.span))
        else:
            self._loop(ir.While(test.value, body, span=node.span))

    def _loop(self, loop: ir.For | ir.While) -> None:
        self.cx.require_unguarded(loop)
        if self.cx.on_device:
            self.out.emit(*jumps.without_breaks(replace(loop, body=jumps.without_continues(loop.body, loop.span))))
        else:
            self.out.emit(loop)

    def _par_for(self, node: ir.ParFor) -> None:
        over = tuple(self._header(header, parallel=True) for header in node.over)
        self.cx.on_device = True
        body = jumps.without_continues(self._arm(node.body, node.span).body, node.span)
        self.cx.on_device = False
        self.out.emit(*hoist(replace(node, over=over, body=body), self.cx.report))

    # Expressions

    def _operands(self, operands: list[ir.Expr]) -> list[ir.Expr]:
        return self.out.in_order(partial(self._expression, operand) for operand in operands)

    def _expression(self, node: ir.Expr, name: Name | None = None) -> ir.Expr:
        """The flat value of `node`. `name` is for the variable that it may need."""
        value = self._value(node, name)
        if node.type is Plain.NEVER:
            raise Diverged
        if isinstance(value.type, Option) and not isinstance(node.type, Option):
            value = taken_apart(replace(value, type=value.type.of))
        return value

    def _value(self, node: ir.Expr, name: Name | None) -> ir.Expr:
        instance, span = self.cx.instance, node.span
        match node:
            case ir.Var(symbol):
                value = instance.values.get(symbol) or taken_apart(instance.node(node))
                return map_leaves(value, lambda leaf: replace(leaf, span=span))
            case ir.Tuple(items):
                names = name if isinstance(name, tuple) else [None] * len(items)
                pairs = zip(items, names, strict=True)
                return build.tuple_of(self.out.in_order(partial(self._expression, *pair) for pair in pairs), span)
            case ir.Field(of, position):
                whole = (
                    self.out.materialised(self._expression(of)) if not isinstance(of, ir.Var) else self._expression(of)
                )
                assert isinstance(whole, ir.Tuple)
                return whole.items[position]
            case ir.Block(body, value):
                for statement in body:
                    self._statement(statement)
                return self._expression(value, name)
            case ir.IfValue(condition, then, otherwise) | ir.Select(condition, then, otherwise):
                return broadcast_to(self._if(condition, then, otherwise, name, span), instance.type(node.type))
            case ir.Call(callee) if self.functions[callee].placement in ir.INLINED:
                result = inline(self.cx, self._expression, node, self.functions[callee], name)
                return broadcast_to(self.out.shallow(result), instance.type(node.type))
            case ir.Fastest(arms):
                blocks = tuple(self._flat_block(arm) for arm in arms)
                return self.out.alone(ir.Fastest(blocks, type=blocks[0].type, span=span), name)
            case ir.SoftmaxRead():
                return softmax.read(self._expression, node)
            case ir.Scan():
                scanned = self.out.alone(with_captures(self._scan(node), self.cx.report), name)
                return build.tuple_of(list(leaves(scanned))[: len(node.operands)], span)
        if isinstance(node.type, Option) and not self._gives_option(node):
            node = replace(node, type=node.type.of)
        value = folded(self.cx.with_axes(self._rebuilt(node)))
        if stands_alone(value):
            return self.out.alone(value, name)
        return value

    def _gives_option(self, node: ir.Expr) -> bool:
        """False for a value that has only been wrapped in `Some`."""
        if isinstance(node, ir.Call):
            return isinstance(self.functions[node.callee].result, Option)
        return isinstance(node, ir.Const) and node.value is None

    def _rebuilt(self, node: ir.N) -> ir.N:
        flat = self.cx.instance.node(ir.with_operands(node, self._operands(ir.operands(node))))
        if isinstance(node, ir.Load) and isinstance(flat, ir.Load):
            return replace(flat, access=self.cx.spread(node.access, flat.access))
        if isinstance(node, ir.Atomic) and isinstance(flat, ir.Atomic):
            return replace(flat, access=self.cx.written(node.access, flat.access, flat.value))
        return flat

    def _if(self, test: ir.Expr, then: ir.Expr, otherwise: ir.Expr, name: Name | None, span: Span) -> ir.Expr:
        condition = unbroadcast(self._expression(test))
        if isinstance(condition, ir.Const):
            return self._expression(then if condition.value else otherwise, name)
        with self.cx.inside(self.cx.instance, self.out.guard | condition.axes):
            first, second = (self.out.collect(partial(self._expression, arm)) for arm in (then, otherwise))
        return folded(self.out.choose(condition, first, second, name, span))

    def _flat_block(self, block: ir.Block) -> ir.Block:
        arm = self.out.collect(partial(self._expression, block))
        value = arm.value or build.unit(block.span)
        return ir.Block(arm.body, value, type=value.type, span=block.span)

    def _scan(self, node: ir.Scan) -> ir.Scan:
        operands = tuple(self._operands(list(node.operands)))
        earlier, later = (
            tuple(self.cx.counter(symbol, Tile(operand.elem)) for symbol, operand in zip(side, operands, strict=True))
            for side in (node.earlier, node.later)
        )
        axis = self.cx.instance.axes.get(node.axis, node.axis)
        self.cx.require_unguarded(node)
        with self.cx.inside(self.cx.instance, frozenset()):
            combine = self._flat_block(node.combine)
        type = with_axes(self.cx.instance.type(node.type), frozenset().union(*(operand.axes for operand in operands)))
        return replace(node, operands=operands, axis=axis, earlier=earlier, later=later, combine=combine, type=type)
