"""Follows the parameters in `wrt` through host code, to each tensor that may vary with them."""

from tgc.dsl import ir
from tgc.dsl.autodiff import hosts
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.hosts import Bind, Repeat, is_tensor, tensor_type
from tgc.dsl.autodiff.needs import Needs, Wanted
from tgc.dsl.autodiff.versions import Versioned, written_by
from tgc.dsl.core import types
from tgc.dsl.core.elements import FLOATING, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, Tile, Type


def needs_of(function: ir.Function, code: Versioned, program: ir.Program) -> Needs:
    assert function.derive
    params = {param.symbol: ir.Var(param.symbol, type=param.type, span=param.span) for param in function.params}
    wrt = {symbol: params[symbol] for symbol in function.derive.wrt}
    needs = Needs(wrt, {symbol: frozenset([symbol]) for symbol in wrt}, frozenset(params))
    dense = {p.symbol for p in function.params if isinstance(p.type, Tensor) and not p.broadcast}
    needs.layouts |= {symbol: each for symbol, each in wrt.items() if symbol in dense}
    for let in ir.find(code.body, ir.Let):
        match let.value:
            case ir.View("permute", ir.Var(source), dims) if source in needs.layouts and dims:
                needs.layouts[let.symbol] = ir.Var(let.symbol, type=let.value.type, span=let.span)
                needs.contiguous[let.symbol] = dims.index(needs.contiguous.get(source, len(dims) - 1))
    before = None
    while before != needs.sources:
        before = dict(needs.sources)
        for statement in ir.find(code.body, ir.Stmt):
            _follow(statement, needs, code, program)
    return needs


def _follow(node: ir.Stmt, needs: Needs, code: Versioned, program: ir.Program) -> None:
    def flows(symbol: Symbol, type: Type, wanted: Wanted, has_bits: bool = False) -> None:
        """An integer varies with a float only if it holds its bits."""
        of = types.unwrapped(type)
        if wanted and isinstance(of, Tensor) and (has_bits or possible(of.elem) & FLOATING):
            needs.sources[symbol] = needs.sources.get(symbol, frozenset()) | wanted
        elif wanted and isinstance(of, Tile) and possible(of.elem) & FLOATING:
            raise NoDerivative("a number that the host takes from a tensor", node.span)

    match node:
        case ir.Let(symbol, ir.View(op, tensor) as view):
            flows(symbol, view.type, needs.of(tensor), op != "to" or _is_bits(tensor))
        case ir.ParFor():
            tensors = [each for each in ir.find(node, ir.Var) if needs.of(each)]
            has_bits = ir.contains(node, ir.Bitcast) or any(map(_is_bits, tensors))
            for each in written_by(node, program):
                flows(each.symbol, each.type, needs.of(tensors), has_bits and each.symbol in code.initial)
        case Bind(symbols, ir.Call(args=args) as call):
            kinds = call.type.items if isinstance(call.type, types.Tuple) else (call.type,)
            outputs = [*zip(symbols, kinds, strict=True), *((e.symbol, e.type) for e in written_by(call, program))]
            for symbol, kind in outputs:
                flows(symbol, kind, needs.of(args), any(_is_bits(arg) for arg in args if needs.of(arg)))
        case Bind(symbols, ir.IfValue() as branch):
            for _, items in hosts.arms_of(branch):
                for symbol, item in zip(symbols, items, strict=True):
                    flows(symbol, item.type, needs.of(item) if isinstance(item, ir.Var) else frozenset(), True)
        case Repeat(_, _, states, starts, _, steps):
            for state, *values in zip(states, starts, steps, strict=True):
                flows(state.symbol, state.type, needs.of(values), True)


def _is_bits(value: ir.Expr) -> bool:
    return is_tensor(value) and not possible(tensor_type(value).elem) & FLOATING
