"""Inlining: a call of a helper becomes a copy of its body, with no `return`, in which its arguments are bound."""

from collections.abc import Callable
from functools import partial

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Axis, Extent, Option, Tensor, Tile, Type
from tgc.dsl.flatten import jumps
from tgc.dsl.flatten.instance import Instance, Name
from tgc.dsl.flatten.specialise import Specialiser
from tgc.dsl.ir import build

Flatten = Callable[[ir.Expr, Name | None], ir.Expr]
"""Emits the statements of an expression, and gives its flat value."""


def inline(cx: Specialiser, flatten: Flatten, call: ir.Call, callee: ir.Function, name: Name | None) -> ir.Expr:
    caller, instance = cx.instance, Instance(callee.body, cx.instance.lifted)
    symbols: list[Symbol] = []
    arguments: list[ir.Expr] = []
    for generic, argument in zip(callee.generics, call.generics, strict=True):
        if isinstance(argument, ir.PackShape):
            assert isinstance(argument.tensor.type, Tensor) and argument.tensor.type.shape is not None
            extents = argument.tensor.type.shape[argument.first : argument.first + argument.count]
            instance.bind_pack(generic.symbol, caller.shape(extents), argument.span)
        elif isinstance(argument, ir.Pack):
            instance.bind_pack(generic.symbol, caller.shape((Extent(argument.size, pack=True),)), argument.span)
        else:
            symbols.append(generic.symbol)
            arguments.append(argument)
        if isinstance(generic.type, Axis) and isinstance(argument.type, Axis):
            [extent] = generic.type.extent.symbols()
            instance.sizes[extent] = argument.type.extent.substitute(caller.sizes)
    declared = {param.symbol: param.type for param in callee.params}
    symbols += declared
    pairs = zip([*arguments, *call.args], symbols, strict=True)
    values = cx.out.in_order(partial(flatten, argument, symbol.name) for argument, symbol in pairs)
    bindings = list(zip(symbols, values, strict=True))
    with cx.inside(instance, cx.out.guard):
        # The types of parameters may name any axis, so axes and generics come first.
        for symbol, value in bindings:
            if isinstance(value.type, types.Softmax):
                cx.substitute(symbol, value)
            elif isinstance(value.type, Axis) or symbol not in declared:
                cx.bind_argument(symbol, value, value.type)
        for symbol, value in bindings:
            instance.lifted |= _extra_axes(value.type, instance.type(declared.get(symbol, value.type)))
        if cx.guarded_call is None and cx.out.guard:
            cx.guarded_call = call.span
        for symbol, value in bindings:
            if symbol not in instance.values:
                cx.bind_argument(symbol, value, instance.type(declared[symbol]))
        return result_of(cx, flatten, callee, name or f"{callee.symbol.name}_result")


def result_of(cx: Specialiser, flatten: Flatten, function: ir.Function, name: Name | None = None) -> ir.Expr:
    """The result of the current instance of a function."""
    match function.body:
        case [*start, ir.Return(value)] if not ir.contains((*start, value), ir.Return):
            return flatten(ir.Block(tuple(start), value, type=function.result, span=value.span), name)
    body = cx.out.collect(partial(flatten, build.statements(function.body, function.span), None)).body
    value = jumps.without_returns(body, cx.instance.type(function.result), function.span)
    with cx.inside(Instance(value, cx.instance.lifted), cx.out.guard):
        return flatten(value, name)


def _extra_axes(given: Type, declared: Type) -> frozenset[Symbol]:
    match given, declared:
        case Tile(), Tile():
            return given.axes - declared.axes
        case types.Tuple(), types.Tuple():
            return frozenset().union(*map(_extra_axes, given.items, declared.items))
        case _, Option(content):
            return _extra_axes(given, content)
    return frozenset()
