"""The body of a host function, as a private Python function of the device, the generics and the parameters."""

from tgc.codegen.host.expressions import DEVICE, HostExpressions
from tgc.codegen.host.flops import flops
from tgc.codegen.host.lifetimes import finished_tensors
from tgc.codegen.host.tracing import Loop, Skipping
from tgc.codegen.output import Output
from tgc.codegen.plan.interface import carrier, unwrapped
from tgc.codegen.pointers.site import emit_kernel
from tgc.codegen.text import Code, Lines, call, citation, list_of, literal, place, prefix, tuple_of
from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Tensor, Type
from tgc.dsl.ir import analysis
from tgc.grammar.diagnostics import InternalError


def emit_body(function: ir.Function, output: Output, skipping: Skipping) -> None:
    body = _Body(function, output, skipping)
    body.define()
    output.hosts.append(str(body.lines))


class HostStatements(HostExpressions):
    """Adds the statements that need nothing from the rest of the module."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.lines = Lines()

    def require(self, node: ir.Assert) -> None:
        parts = (literal(part) if isinstance(part, str) else self.expression(part) for part in node.message)
        with self.lines.block(f"if {prefix('not', self.expression(node.condition))}"):
            self.lines.add(f"raise {call('rt.failure', literal(place(node.span)), *parts)}")


class _Body(HostStatements):
    def __init__(self, function: ir.Function, output: Output, skipping: Skipping) -> None:
        super().__init__(function)
        self._output, self._skipping = output, skipping
        self._may_be_traced = True

    def define(self) -> None:
        function = self.function
        generics, params = map(self.generic, function.generics), [self.names[p.symbol] for p in function.params]
        self.lines.comment(citation(function.span))
        with self.lines.block(f"def {call(self._output.names[function.symbol], DEVICE, *generics, *params)}"):
            for generic in function.generics:
                if generic.kind is ir.GenericKind.PACK:
                    self.lines.add(f"{self.names[generic.symbol]} = rt.product({self.generic(generic)})")
            for param, name in zip(function.params, params, strict=True):
                if param.broadcast and isinstance(tensor := unwrapped(param.type), Tensor) and tensor.shape is not None:
                    shape = self.shape(tensor.shape, param)
                    self.lines.add(f"{name} = {call('rt.expand', name, shape, literal(place(param.span)))}")
            if function.placement is ir.Placement.EXTERN:
                self._extern(params)
            elif function.launch:
                self.lines.add(emit_kernel(self, function.launch, self._output))
            else:
                self._scope(function.body)

    def _extern(self, params: list[str]) -> None:
        function = self.function
        operator = self._output.names.fresh(f"{function.symbol.name}_operator")
        own_names = list_of(literal(param.symbol.name) for param in function.params)
        where, name = literal(place(function.span)), literal(function.symbol.name)
        shared = [
            p for p in function.params if isinstance(t := unwrapped(p.type), Tensor) and t.borrow is Borrow.SHARED
        ]
        declaration = call(
            "rt.Operator", where, name, own_names, shared=list_of(literal(p.symbol.name) for p in shared)
        )
        self._output.add_table(operator, declaration)
        self.lines.add(f"return {call(f'{operator}.call', tuple_of(params), self._expected(function.result))}")

    def _expected(self, result: Type) -> Code:
        if isinstance(result, types.Tuple):
            return list_of(map(self._expected, result.items))
        if isinstance(result, types.Option):
            return call("rt.Perhaps", self._expected(result.of))
        if isinstance(result, types.Tile):
            return self.type(result.elem)
        if not isinstance(result, Tensor):
            return literal(None)
        return tuple_of(
            [self.type(result.elem), None if result.shape is None else self.shape(result.shape, self.function)]
        )

    def _body(self, body: ir.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _scope(self, body: ir.Body) -> None:
        for statement, done in zip(body, finished_tensors(body), strict=True):
            self._statement(statement)
            if done:
                self.lines.add(f"del {', '.join(self.names[symbol] for symbol in done)}")

    def _statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, value) | ir.Assign(symbol, value):
                self.lines.add(f"{self.names[symbol]} = {self._effect(value)}")
            case ir.Declare():
                pass
            case ir.Evaluate(value):
                self.lines.add(self._effect(value))
            case ir.Return(value):
                self.lines.add("return" if value.type == types.UNIT else f"return {self.expression(value)}")
            case ir.Break() | ir.Continue():
                self.lines.add(type(node).__name__.lower())
            case ir.Assert():
                self.require(node)
            case ir.Unsafe(body):
                self._body(body)
            case ir.If(condition, then, otherwise):
                self._nested(f"if {self.expression(condition)}", then)
                if otherwise:
                    self._nested("else", otherwise)
            case ir.While() | ir.For() if self._may_be_traced and self._skipping.allows(node):
                self._may_be_traced = False
                with self.lines.block(f"if not {DEVICE}.traced"):
                    self._loop(node)
                self._may_be_traced = True
            case ir.While() | ir.For():
                self._loop(node)
            case ir.ParFor():
                self._launch(node)
            case _:
                raise InternalError(f"no host code for {type(node).__name__}")

    def _loop(self, node: Loop) -> None:
        if isinstance(node, ir.While):
            self._nested(f"while {self.expression(node.condition)}", node.body)
            return
        over = node.over
        assert isinstance(over, ir.Range)
        values = call("rt.counting", *self.bounds(over), literal(place(over.span)))
        self._nested(f"for {self.names[over.symbol]} in {values.then('[::-1]') if over.reverse else values}", node.body)

    def _nested(self, header: str, body: ir.Body) -> None:
        with self.lines.block(header):
            self._scope(body)

    def _effect(self, node: ir.Expr) -> Code:
        match node:
            case ir.Call(callee, generics, args):
                return call(self._output.names[callee], DEVICE, *self.each((*generics, *args)))
            case ir.Fastest():
                return self._fastest(node)
        return self.expression(node)

    def _fastest(self, node: ir.Fastest) -> Code:
        arms = [self.names.fresh("arm") for _ in node.arms]
        for name, arm in zip(arms, node.arms, strict=True):
            with self.lines.block(f"def {name}()"):
                self._body(arm.body)
                self.lines.add(f"return {self.expression(arm.value)}")
        choice = self._output.names.fresh(f"{self.function.symbol.name}_choice")
        site = self._output.place_of("fastest!", self.function, node)
        self._output.add_table(choice, call("rt.Choice", literal(site), literal(self._output.digest_of(choice))))
        inputs = (self.names[symbol] for symbol in sorted(analysis.used(node) - analysis.bound(node)))
        return call(f"{choice}.run", DEVICE, tuple_of(arms), tuple_of(inputs))

    def _launch(self, loop: ir.ParFor) -> None:
        name, interface = self._output.sites[id(loop)]

        def argument(symbol: Symbol) -> Code:
            computed = interface.computed.get(symbol)
            return self.expression(computed) if computed else Code(self.names[symbol])

        if operations := flops(loop, self):
            with self.lines.block(f"if {DEVICE}.tally is not None"):
                self.lines.add(call(f"{DEVICE}.tally.append", operations))
        values = [argument(s) if carrier(of) else call("rt.carried", argument(s)) for s, of in interface.values.items()]
        selectors = map(argument, (*interface.sizes, *interface.constants))
        self.lines.add(call(f"{name}.launch", DEVICE, *map(argument, interface.tensors), *values, *selectors))
