"""The types of a function as a torch operator, in the terms of `tgc.runtime.calls.schema`."""

from collections.abc import Sequence

from tgc.codegen.host.flops import has_products
from tgc.codegen.host.tracing import assigns_tensors_in_loops
from tgc.codegen.text import Code, call, list_of, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.elements import FP8, INTEGRAL, REAL, Prim, possible
from tgc.dsl.core.types import Borrow, Option, Plain, Tensor, Tile, Type
from tgc.dsl.ir.analysis import reached


def schema(kinds: Sequence[str], function: ir.Function, program: ir.Program, omissible: Sequence[int] = ()) -> Code:
    """The `rt.Schema` of an operator that takes `kinds` and runs `function`."""
    callees = reached([function], program)
    bodies = tuple(each.body for each in callees)
    may_multiply = any(each.placement is not ir.Placement.HOST for each in callees) or has_products(bodies)
    asks = any(query.query == "needs_grad" for query in ir.find(bodies, ir.TensorQuery))
    return call(
        "rt.Schema",
        list_of(map(literal, kinds)),
        _result(function.result),
        omissible=list_of(omissible) if omissible else None,
        asks=asks or None,
        contiguous=any(ir.find(bodies, ir.Fastest)) or assigns_tensors_in_loops(bodies) or None,
        multiplies=may_multiply or None,
    )


def kind(of: Type) -> str:
    match of:
        case Option(inner):
            return "other" if kind(inner) == "other" else kind(inner).removesuffix("?") + "?"
        case Tensor(borrow=borrow):
            return "Tensor!" if borrow is Borrow.MUTABLE else "Tensor"
        case Tile(Prim.BOOL):
            return "bool"
        case Tile(Prim.U64):
            return "u64"
        case Tile(elem):
            return "SymInt" if possible(elem) <= INTEGRAL else "float" if possible(elem) <= REAL | FP8 else "Scalar"
    return "ScalarType" if of is Plain.DTYPE else "str" if of is Plain.STR else "other"


def generic_kind(generic: ir.Generic) -> str:
    if generic.kind is ir.GenericKind.ELEMENT:
        return "ScalarType"
    return "SymInt[]" if generic.kind is ir.GenericKind.PACK else kind(generic.type)


def _result(of: Type) -> Code:
    if isinstance(of, types.Tuple):
        return tuple_of(map(_result, of.items))
    found = kind(of).replace("!", "")
    return literal(found if found.removesuffix("?") in ("Tensor", "bool", "SymInt", "float") else "other")
