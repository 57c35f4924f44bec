"""`#[backward]`: a host function that calls the backward function in the forward one's terms, and its description."""

from tgc.codegen.host.body import HostStatements
from tgc.codegen.host.expressions import DEVICE, shape_of
from tgc.codegen.host.schema import generic_kind, kind, schema
from tgc.codegen.output import Output
from tgc.codegen.plan.interface import unwrapped
from tgc.codegen.text import Code, call, citation, list_of, literal, place
from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Tensor, Type
from tgc.dsl.ir import analysis


def emit_backward(function: ir.Function, backward: ir.Backward, program: ir.Program, output: Output) -> Code:
    """Gives the `rt.Backward`."""
    adapter, callee = _Adapter(function), program.functions[backward.callee]
    name = output.names.fresh(f"{function.symbol.name}_gradients")
    takes = adapter.define(name, backward, callee, output.names[callee.symbol])
    output.hosts.append(str(adapter.lines))
    positions = {param.symbol: at for at, param in enumerate(function.params)}
    kinds = [*map(generic_kind, function.generics), *(kind(_type_of(source, function)) for source in takes)]
    shares = [list_of(positions[symbol] for symbol in pair) for pair in backward.shares]
    return call(
        "rt.Backward",
        name,
        schema(kinds, callee, program),
        takes=list_of(literal(source if isinstance(source, str) else positions[source]) for source in takes),
        wrt=list_of(positions[symbol] for symbol in backward.wrt),
        saved=list_of(backward.saved) if backward.saved else None,
        shares=list_of(shares) if shares else None,
        spends=list_of(spends) if (spends := _spent(backward, callee)) else None,
    )


def _spent(backward: ir.Backward, callee: ir.Function) -> list[int]:
    """The positions at which the backward function takes a `saved` result as its own. The runtime copies those."""
    saved = [f"out{result}" for result in backward.saved]
    pairs = enumerate(zip(backward.arguments, callee.params, strict=True))
    return [at for at, (source, param) in pairs if source in saved and _is_owned(param)]


def _is_owned(param: ir.Param) -> bool:
    return isinstance(of := unwrapped(param.type), Tensor) and of.borrow is Borrow.OWNED


def visible_result(function: ir.Function) -> Type:
    """What Python callers get."""
    if not function.backward or not function.backward.saved or not isinstance(function.result, types.Tuple):
        return function.result
    items = tuple(item for at, item in enumerate(function.result.items) if at not in function.backward.saved)
    return items[0] if len(items) == 1 else types.Tuple(items)


def _type_of(source: Symbol | str, function: ir.Function) -> Type:
    if isinstance(source, Symbol):
        return next(param.type for param in function.params if param.symbol is source)
    results = function.result.items if isinstance(function.result, types.Tuple) else (function.result,)
    return results[int(source.rpartition("out")[2])]


class _Adapter(HostStatements):
    def define(self, name: str, backward: ir.Backward, callee: ir.Function, callee_name: str) -> list[Symbol | str]:
        """Gives what the function takes after the generics: the callee's arguments, and the scalars in shapes."""
        function = self.function
        params = {param.symbol: param for param in function.params}
        tensors = {symbol: of for symbol, p in params.items() if isinstance(of := unwrapped(p.type), Tensor)}
        spread = {s: of.shape for s, of in tensors.items() if params[s].broadcast and s in backward.arguments}
        packs = [shape_of(g.tensor) for g in backward.generics if isinstance(g, ir.PackShape)]
        extents = [extent for shape in (*spread.values(), *packs) for extent in shape or ()]
        used = analysis.used(backward.generics) | {symbol for extent in extents for symbol in extent.size.symbols()}
        takes = [*backward.arguments, *(s for s in params if s in used and s not in (*tensors, *backward.arguments))]
        spelling = {s: self.names.fresh(s) if isinstance(s, str) else self.names[s] for s in takes}
        self.lines.comment(citation(backward.span))
        with self.lines.block(f"def {call(name, DEVICE, *map(self.generic, function.generics), *spelling.values())}"):
            for generic in function.generics:
                if generic.kind is ir.GenericKind.PACK and generic.symbol in used:
                    self.lines.add(f"{self.names[generic.symbol]} = rt.product({self.generic(generic)})")
            args = []
            for at, (source, param) in enumerate(zip(backward.arguments, callee.params, strict=True)):
                arg = Code(spelling[source])
                if isinstance(source, Symbol) and (shape := spread.get(source)) is not None:
                    arg = call("rt.expand", arg, self.shape(shape, backward), literal(place(backward.span)))
                if _is_owned(param) and at not in _spent(backward, callee):
                    arg = call("rt.copied", arg)
                args.append(arg)
            self.lines.add(f"return {call(callee_name, DEVICE, *map(self._generic, backward.generics), *args)}")
        return takes

    def _generic(self, value: ir.Expr) -> Code:
        """A pack comes from the types, since the tensor that has it need not be saved."""
        if isinstance(value, ir.PackShape):
            return self.shape(shape_of(value.tensor)[value.first : value.first + value.count], value)
        return self.expression(value)
