"""Flattens one function, in one walk that also inlines its helpers.

Each local gets a fresh symbol, and the axes of each node are worked out again from its operands: an argument, or a tile
condition around a call, may bring axes that the helper never saw. Lowering flat code changes nothing else, so code is
simply lowered again after its jumps have been removed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tgc.dsl import ir, types
from tgc.dsl.dims import Dim, dim
from tgc.dsl.elements import TypeVar
from tgc.dsl.flatten import errors, jumps
from tgc.dsl.flatten.builder import Arm, Builder, Diverged
from tgc.dsl.flatten.folding import folded
from tgc.dsl.flatten.hoisting import hoist, inlined
from tgc.dsl.flatten.instance import Instance, Name
from tgc.dsl.flatten.values import leaves, map_leaves, taken_apart, widened_to, with_axes
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import JUMPS, is_atom, stands_alone
from tgc.dsl.ir.evaluate import as_dim
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import BOOL, UNIT, USIZE, Axis, Option, Plain, Tensor, Tile, Type
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

_UNGUARDABLE: dict[type, str] = {
    **dict.fromkeys((ir.For, ir.While), "a loop"),
    **dict.fromkeys((ir.Cumsum, ir.Scan), "a scan"),
    ir.Reduce: "a reduction",
    ir.Dot: "a `dot`",
    ir.At: "`.at`",
    ir.Rename: "`.rename`",
}


def lower_function(program: ir.Program, function: ir.Function, diagnostics: list[Diagnostic]) -> ir.Function:
    if function.placement is ir.Placement.EXTERN:
        return function
    lowering = _Lowering(program, function, diagnostics)
    body = lowering.body(function)
    return replace(function, body=_with_checked_indices(body) if lowering.doubts else body)


class _Lowering:
    def __init__(self, program: ir.Program, function: ir.Function, diagnostics: list[Diagnostic]) -> None:
        self.functions = program.functions
        self.report = diagnostics.append
        self.out = Builder()
        self.instance = Instance(function.body)
        self.on_device = function.placement in (ir.Placement.DEVICE, ir.Placement.POINTERS)
        self.wholes: set[Symbol] = set()
        self.site: Span | None = None
        """The call through which the current helper came under a tile condition."""
        self.dims: dict[Symbol, Dim] = {generic.symbol: dim(generic.symbol) for generic in function.generics}
        """Of the variables emitted so far, those that equal a dimension."""
        self.doubts = False
        """Whether a proof rests on something that the host cannot check. See Note [Wrapping conditions]."""
        for param in function.params:
            self.out.mutable |= {param.symbol} & self.instance.assigned
            if param.symbol not in self.instance.assigned:
                self.dims[param.symbol] = dim(param.symbol)
            self._substitute(param.symbol, taken_apart(ir.Var(param.symbol, type=param.type, span=param.span)))

    def body(self, function: ir.Function) -> ir.Body:
        span = function.span
        if not self.on_device:
            ending = (ir.Return(build.unit(span), span=span),) if function.result == UNIT else ()
            return self._arm(function.body + ending, span).body
        arm = self.out.collect(partial(self._returned, function))
        results = leaves(arm.value) if arm.value else ()
        return arm.body + tuple(ir.Evaluate(result, span=result.span) for result in results)

    # Statements

    def _arm(self, body: ir.Body, span: Span) -> Arm:
        return self.out.collect(partial(self._expression, _block(body, span)))

    def _statement(self, node: ir.Stmt) -> None:
        out, span = self.out, node.span
        match node:
            case ir.Let(symbol, value, mutable):
                name = self.instance.name(symbol, value.type)
                self._bind(symbol, self._expression(value, name), self.instance.apply(value.type), span, mutable)
            case ir.Declare(symbol, type):
                type = with_axes(self.instance.apply(type), self.instance.lifted | self.out.guard)
                self.instance.values[symbol] = out.declare(symbol, type, self.instance.name(symbol, type), span)
            case ir.Assign(symbol, value):
                out.assign(self.instance.values[symbol], self._expression(value, f"new_{symbol.name}"), span)
            case ir.Store(access, value):
                # As in Rust, the value is evaluated before the place.
                value, *place = self._operands([value, *ir.operands(access)])
                out.emit(ir.Store(self._written(access, ir.with_operands(access, place), value), value, span=span))
            case ir.Evaluate(value):
                out.discard(self._expression(value))
            case ir.If(condition, then, otherwise):
                self._if(condition, _block(then, span), _block(otherwise, span), None, span)
            case ir.Unsafe(body):
                arm = self._arm(body, span)
                out.resume(replace(arm, body=jumps.unsafe_runs(arm.body, span)))
            case ir.Fits(size=size) if not self.instance.apply(size).symbols() <= self.dims.keys():
                self.doubts = True
            case ir.Fits(condition, message):
                self._assert(ir.Assert(condition, message, span=span))
            case ir.Assert():
                self._assert(node)
            case ir.Derive(symbol, value, among):
                fresh = symbol.fresh()
                out.emit(replace(node, symbol=fresh, value=self._expression(value)))
                of = ir.TypeValue(TypeVar(fresh, among), type=Plain.DTYPE, span=span)
                self._substitute(symbol, of if among else ir.Size(dim(fresh), type=USIZE, span=span))
            case ir.Whole(axis) | ir.Twin(axis):
                self.instance.axes[axis] = axis.fresh()
                self.wholes.add(self.instance.axes[axis])
                out.emit(self._rebuilt(node))
            case ir.For(over, body):
                header = self._header(over, parallel=False)
                assert not isinstance(header, ir.Segments)
                if not self.on_device:
                    self.instance.dims[over.symbol] = self.dims[header.symbol] = dim(header.symbol)
                self._loop(replace(node, over=header, body=self._arm(body, span).body))
            case ir.While():
                self._while(node)
            case ir.ParFor():
                self._par_for(node)
            case _:
                out.emit(self._rebuilt(node))
                if isinstance(node, JUMPS):
                    raise Diverged

    def _bind(self, symbol: Symbol, value: ir.Expr, declared: Type, span: Span, mutable: bool = False) -> None:
        name = self.instance.name(symbol, value.type)
        if symbol in self.instance.assigned:
            value = self.out.converted(value, with_axes(declared, self.instance.lifted | self.out.guard))
            self.instance.values[symbol] = self.out.variable(symbol, value, name, span, mutable=True)
            return
        if value.type is Plain.DTYPE and not isinstance(value, ir.TypeValue) and not self.on_device:
            # Types name this symbol. Only a host function can choose a dtype, so it is bound once.
            self.out.emit(ir.Let(symbol, value, span=span))
            return
        size = as_dim(value, self.dims.get)
        if not self._needs_no_variable(value):
            keeps_mut = mutable and isinstance(value.type, Tensor) and not self.on_device
            value = self.out.variable(symbol, value, name, span, keeps_mut)
            if isinstance(value, ir.Var) and value.type == USIZE:
                size = size if self.on_device else dim(value.symbol)
                if size is not None:
                    self.dims[value.symbol] = size
        self._substitute(symbol, value)

    def _needs_no_variable(self, value: ir.Expr) -> bool:
        if isinstance(value, ir.Const):
            return value.type == BOOL or not isinstance(value.type, Tile)
        return (
            self.on_device and isinstance(value, ir.Var | ir.Field) and isinstance(value.type, Tensor | Option | Axis)
        )

    def _substitute(self, symbol: Symbol, value: ir.Expr) -> None:
        self.out.share()
        self.instance.values[symbol] = value
        if (size := as_dim(value, self.dims.get)) is not None:
            self.instance.dims[symbol] = size
        if isinstance(value, ir.TypeValue):
            self.instance.elems[symbol] = value.of
        if isinstance(value, ir.Var) and isinstance(value.type, Axis):
            self.instance.axes[symbol] = value.symbol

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
        if isinstance(header, ir.Range):
            return replace(header, symbol=self._counter(header.symbol, Tile(header.stop.elem)))
        if isinstance(header, ir.Segments):
            header = replace(header, offsets=self._named(header.offsets), run=self._counter(header.run, USIZE))
        self.instance.axes[header.symbol] = header.symbol.fresh()
        return self.instance.apply(header)

    def _parallel_bound(self, bound: ir.Expr) -> ir.Expr:
        """An end of a `range` in the header of a `par for`. The device evaluates it, where no statement can stand."""
        self.on_device = True
        arm = self.out.collect(partial(self._expression, bound))
        self.on_device = False
        lets = {let.symbol: let for let in arm.body if isinstance(let, ir.Let) and not stands_alone(let.value)}
        if arm.value is None or len(lets) < len(arm.body):
            self.report(errors.bound_with_statements(bound.span))
        return inlined(arm.value or bound, lets)

    def _counter(self, symbol: Symbol, type: Type) -> Symbol:
        fresh = symbol.fresh()
        self.instance.values[symbol] = ir.Var(fresh, type=type, span=symbol.origin)
        return fresh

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
        self._require_unguarded(loop)
        if self.on_device:
            self.out.emit(*jumps.without_breaks(replace(loop, body=jumps.without_continues(loop.body, loop.span))))
        else:
            self.out.emit(loop)

    def _par_for(self, node: ir.ParFor) -> None:
        over = tuple(self._header(header, parallel=True) for header in node.over)
        self.on_device = True
        body = jumps.without_continues(self._arm(node.body, node.span).body, node.span)
        self.on_device = False
        self.out.emit(*hoist(replace(node, over=over, body=body), self.report))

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
        instance, span = self.instance, node.span
        match node:
            case ir.Var(symbol):
                value = instance.values.get(symbol) or taken_apart(instance.apply(node))
                return map_leaves(value, lambda leaf: replace(leaf, span=span))
            case ir.Tuple(items):
                names = name if isinstance(name, tuple) else [None] * len(items)
                pairs = zip(items, names, strict=True)
                return build.tuple_of(self.out.in_order(partial(self._expression, *pair) for pair in pairs), span)
            case ir.Field(of, position):
                whole = self.out.settled(self._expression(of)) if not isinstance(of, ir.Var) else self._expression(of)
                assert isinstance(whole, ir.Tuple)
                return whole.items[position]
            case ir.Block(body, value):
                for statement in body:
                    self._statement(statement)
                return self._expression(value, name)
            case ir.IfValue(condition, then, otherwise) | ir.Select(condition, then, otherwise):
                return widened_to(self._if(condition, then, otherwise, name, span), instance.apply(node.type))
            case ir.Call(callee) if self.functions[callee].placement in ir.INLINED:
                return widened_to(self.out.shallow(self._inline(node, name)), instance.apply(node.type))
            case ir.Fastest(arms):
                blocks = tuple(self._flat_block(arm) for arm in arms)
                return self.out.alone(ir.Fastest(blocks, type=blocks[0].type, span=span), name)
            case ir.Scan():
                return self.out.alone(self._scan(node), name)
        if isinstance(node.type, Option) and not self._gives_option(node):
            node = replace(node, type=node.type.of)
        value = folded(self._with_axes(self._rebuilt(node)))
        if stands_alone(value):
            return self.out.alone(value, name)
        return value

    def _gives_option(self, node: ir.Expr) -> bool:
        """False for a value that has only been wrapped in `Some`."""
        if isinstance(node, ir.Call):
            return isinstance(self.functions[node.callee].result, Option)
        return isinstance(node, ir.Const) and node.value is None

    def _rebuilt(self, node: ir.N) -> ir.N:
        flat = self.instance.apply(ir.with_operands(node, self._operands(ir.operands(node))))
        if isinstance(node, ir.Load) and isinstance(flat, ir.Load):
            return replace(flat, access=self._spread(node.access, flat.access))
        if isinstance(node, ir.Atomic) and isinstance(flat, ir.Atomic):
            return replace(flat, access=self._written(node.access, flat.access, flat.value))
        return flat

    def _with_axes(self, node: ir.Expr) -> ir.Expr:
        if not isinstance(node.type, Tile):
            return node
        axes = frozenset().union(*(operand.axes for operand in ir.operands(node)))
        if isinstance(node, ir.Load):
            axes |= self.out.guard
        if isinstance(node, ir.Reduce | ir.Dot | ir.At):
            axes -= {node.axis}
        if isinstance(node, ir.Rename):
            axes -= {node.old}
        self._require_unguarded(node)
        return replace(node, type=with_axes(node.type, axes))

    def _require_unguarded(self, node: ir.Node) -> None:
        if self.out.guard and (what := _UNGUARDABLE.get(type(node))):
            self.report(errors.under_tile_condition(node.span, what, self.out.guard, self.site))

    def _spread(self, source: ir.Access, access: ir.Access) -> ir.Access:
        assert isinstance(source.tensor.type, Tensor)
        return self.instance.spread(source.tensor.type, access, lambda at: self.report(errors.empty_pack(at.span)))

    def _written(self, source: ir.Access, access: ir.Access, value: ir.Expr) -> ir.Access:
        if missing := self.out.guard - access.axes:
            self.report(errors.under_tile_condition(access.span, "a write that lacks its axes", missing, self.site))
        spread = self._spread(source, access)
        # An axis over an empty pack has one position, unless it is `whole` over nothing. It may go if nothing needs it.
        if (access.axes - spread.axes) & (value.axes | self.out.guard | self.wholes):
            self.report(errors.written_empty_pack(access.span))
        return spread

    def _if(self, test: ir.Expr, then: ir.Expr, otherwise: ir.Expr, name: Name | None, span: Span) -> ir.Expr:
        condition = self._expression(test)
        if isinstance(condition, ir.Const):
            return self._expression(then if condition.value else otherwise, name)
        with self._inside(self.instance, self.out.guard | condition.axes):
            first, second = (self.out.collect(partial(self._expression, arm)) for arm in (then, otherwise))
        return self.out.choose(condition, first, second, name, span)

    def _flat_block(self, block: ir.Block) -> ir.Block:
        arm = self.out.collect(partial(self._expression, block))
        value = arm.value or build.unit(block.span)
        return ir.Block(arm.body, value, type=value.type, span=block.span)

    def _scan(self, node: ir.Scan) -> ir.Scan:
        operands = tuple(self._operands(list(node.operands)))
        earlier, later = (
            tuple(self._counter(symbol, Tile(operand.elem)) for symbol, operand in zip(side, operands, strict=True))
            for side in (node.earlier, node.later)
        )
        axis = self.instance.apply(node.axis)
        self._require_unguarded(node)
        with self._inside(self.instance, frozenset()):
            combine = self._flat_block(node.combine)
        type = with_axes(self.instance.apply(node.type), frozenset().union(*(operand.axes for operand in operands)))
        return replace(node, operands=operands, axis=axis, earlier=earlier, later=later, combine=combine, type=type)

    # Calls

    def _inline(self, call: ir.Call, name: Name | None) -> ir.Expr:
        callee, caller = self.functions[call.callee], self.instance
        instance = Instance(callee.body, caller.lifted)
        symbols: list[Symbol] = []
        arguments: list[ir.Expr] = []
        for generic, argument in zip(callee.generics, call.generics, strict=True):
            if isinstance(argument, ir.PackShape):
                assert isinstance(argument.tensor.type, Tensor) and argument.tensor.type.shape is not None
                extents = argument.tensor.type.shape[argument.first : argument.first + argument.count]
                instance.bind_pack(generic.symbol, caller.shape(extents), argument.span)
            else:
                symbols.append(generic.symbol)
                arguments.append(argument)
        declared = {param.symbol: param.type for param in callee.params}
        symbols += declared
        pairs = zip([*arguments, *call.args], symbols, strict=True)
        values = self.out.in_order(partial(self._expression, argument, symbol.name) for argument, symbol in pairs)
        bindings = list(zip(symbols, values, strict=True))
        with self._inside(instance, self.out.guard):
            # The types of parameters may name any axis, so axes and generics come first.
            for symbol, value in bindings:
                if isinstance(value.type, Axis) or symbol not in declared:
                    self._pass(symbol, value, value.type)
            for symbol, value in bindings:
                instance.lifted |= _extra_axes(value.type, instance.apply(declared.get(symbol, value.type)))
            if self.site is None and self.out.guard:
                self.site = call.span
            for symbol, value in bindings:
                if symbol not in instance.values:
                    self._pass(symbol, value, instance.apply(declared[symbol]))
            return self._returned(callee, name or f"{callee.symbol.name}_result")

    def _pass(self, symbol: Symbol, value: ir.Expr, declared: Type) -> None:
        """A helper cannot assign its caller's variables, so even a mutable one needs no copy unless it is a size."""
        value = widened_to(value, declared)
        is_size = value.type == USIZE and not self.on_device and not self.out.is_stable(value)
        if is_atom(value) and not is_size and symbol not in self.instance.assigned:
            self._substitute(symbol, value)
        else:
            self._bind(symbol, value, declared, value.span)

    def _returned(self, function: ir.Function, name: Name | None = None) -> ir.Expr:
        """The result of the current instance of a function."""
        match function.body:
            case [*start, ir.Return(value)] if not any(ir.find((*start, value), ir.Return)):
                return self._expression(ir.Block(tuple(start), value, type=function.result, span=value.span), name)
        body = self._arm(function.body, function.span).body
        value = jumps.without_returns(body, self.instance.apply(function.result), function.span)
        with self._inside(Instance(value, self.instance.lifted), self.out.guard):
            return self._expression(value, name)

    @contextmanager
    def _inside(self, instance: Instance, guard: frozenset[Symbol]) -> Iterator[None]:
        outer = self.instance, self.out.guard, self.site
        self.instance, self.out.guard = instance, guard
        try:
            yield
        finally:
            self.instance, self.out.guard, self.site = outer


def _with_checked_indices(body: ir.Body) -> ir.Body:
    """`body`, with no index proven but an axis over the very dimension that it indexes."""
    extents = {tiles.symbol: tiles.extent for tiles in ir.find(body, ir.Tiles)}

    def checked(subscript: ir.Subscript, extent: types.Extent) -> ir.Subscript:
        own = isinstance(subscript.value, ir.Positions) and extents.get(subscript.value.axis) == extent.size
        return subscript if own else replace(subscript, proven=False)

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Access(ir.Expr(type=Tensor(tuple(shape))), subscripts):
                return replace(node, subscripts=tuple(map(checked, subscripts, shape)))
        return node

    return ir.rewrite(body, rule)


def _block(body: ir.Body, span: Span) -> ir.Block:
    return ir.Block(body, build.unit(span), type=UNIT, span=span)


def _extra_axes(given: Type, declared: Type) -> frozenset[Symbol]:
    match given, declared:
        case Tile(), Tile():
            return given.axes - declared.axes
        case types.Tuple(), types.Tuple():
            return frozenset().union(*map(_extra_axes, given.items, declared.items))
        case _, Option(content):
            return _extra_axes(given, content)
    return frozenset()
