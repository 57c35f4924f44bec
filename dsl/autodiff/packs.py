"""Gives a dimension of 1 to a call that has none for a pack, so that its inlined kernels still own their writes."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff.hosts import tensor_type, with_borrow
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Extent, Tensor, Type, unwrapped
from tgc.dsl.ir import build


def with_filled_packs(call: ir.Call, callee: ir.Function) -> ir.Expr:
    """The call as it is, if an `Option` has such a pack."""
    given = list(zip(callee.generics, call.generics, strict=True))
    empty = {dim(own.symbol) for own, value in given if isinstance(value, ir.PackShape) and not value.count}
    kinds = callee.result.items if isinstance(callee.result, types.Tuple) else (callee.result,)
    having = [kind for kind in (*(p.type for p in callee.params), *kinds) if _place(kind, empty) is not None]
    if not having or not all(isinstance(kind, Tensor) for kind in having):
        return call

    def filled(declared: Type, type: Type) -> Type:
        if (at := _place(declared, empty)) is None or not isinstance(type, Tensor) or type.shape is None:
            return type
        return replace(type, shape=(*type.shape[:at], Extent(dim(1)), *type.shape[at:]))

    def argument(param: ir.Param, arg: ir.Expr) -> ir.Expr:
        type = filled(param.type, arg.type)
        return arg if type == arg.type else _reshaped(arg, with_borrow(type, tensor_type(param).borrow))

    args = map(argument, callee.params, call.args)
    generics = tuple(_of_one(value) if dim(own.symbol) in empty else value for own, value in given)
    wanted = call.type.items if isinstance(call.type, types.Tuple) else (call.type,)
    made = tuple(map(filled, kinds, wanted))
    type = types.Tuple(made) if isinstance(call.type, types.Tuple) else made[0]
    body: list[ir.Stmt] = []
    result = build.spill(
        Symbol("result", call.span), replace(call, generics=generics, args=tuple(args), type=type), body
    )
    if not isinstance(type, types.Tuple):
        return build.block(body, _reshaped(result, call.type), call.span)
    return build.block(body, build.tuple_of(map(_reshaped, build.fields(result), wanted), call.span), call.span)


def _of_one(pack: ir.Expr) -> ir.Expr:
    """The inliner reads only the type of a pack's tensor."""
    assert isinstance(pack, ir.PackShape) and isinstance(pack.tensor.type, Tensor)
    type = replace(pack.tensor.type, shape=(Extent(dim(1)),))
    return replace(pack, tensor=replace(pack.tensor, type=type), first=0, count=1)


def _place(declared: Type, packs: set[Dim]) -> int | None:
    shape = of.shape or () if isinstance(of := unwrapped(declared), Tensor) else ()
    return next((at for at, extent in enumerate(shape) if extent.pack and extent.size in packs), None)


def _reshaped(value: ir.Expr, type: Type) -> ir.Expr:
    return value if type == value.type else ir.View("reshape", value, type=type, span=value.span)
