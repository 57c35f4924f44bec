"""Finds what a function does with the elements of integer tensors: they may be indices, offsets or counts."""

from collections.abc import Sequence
from typing import NamedTuple

from tgc.codegen.plan.interface import unwrapped
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import INTEGRAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, Tile


class Use(NamedTuple):
    """The elements of `tensor` index a dimension of this extent; or, as `offsets`, cut it into runs."""

    tensor: Symbol
    extent: Dim
    offsets: bool = False


def index_uses(function: ir.Function, program: ir.Program) -> list[Use]:
    """The uses of the function's parameters whose extents its signature determines, through calls too."""
    lets = {let.symbol: let.value for let in ir.find(function.body, ir.Let) if not let.mutable}

    def origin(value: ir.Expr) -> ir.Expr:
        match value:
            case ir.Var(symbol) if symbol in lets:
                return origin(lets[symbol])
            case ir.Cast(operand):
                return origin(operand)
            case ir.View():
                return origin(value.tensor)
        return value

    found: list[tuple[ir.Expr, Dim, bool]] = []
    for node in ir.walk(function.body):
        if isinstance(node, ir.Segments):
            found.append((node.offsets, node.extent, True))
        elif isinstance(node, ir.Offset):
            found += [(read.access.tensor, node.most.size, True) for read in ir.find(node.value, ir.Load)]
        elif isinstance(node, ir.Access) and isinstance(of := unwrapped(node.tensor.type), Tensor):
            for subscript, entry in zip(node.subscripts, of.shape or (), strict=False):
                if isinstance(index := origin(subscript.value), ir.Load):
                    found.append((index.access.tensor, entry.size, False))
        elif isinstance(node, ir.Call):
            callee = program.functions[node.callee]
            own = [item.symbol for items in (callee.generics, callee.params) for item in items]
            passed = dict(zip(own, (*node.generics, *node.args), strict=True))
            sizes = {symbol: value.size for symbol, value in passed.items() if isinstance(value, ir.Size)}
            uses = (use for use in index_uses(callee, program) if use.extent.symbols() <= sizes.keys())
            found += [(passed[use.tensor], use.extent.substitute(sizes), use.offsets) for use in uses]
    known = {item.symbol for items in (function.generics, function.params) for item in items}
    return [
        Use(root.symbol, extent, offsets)
        for tensor, extent, offsets in found
        if isinstance(root := origin(tensor), ir.Var) and {root.symbol, *extent.symbols()} <= known
    ]


def has_indirect_access(functions: Sequence[ir.Function]) -> bool:
    """Whether an integer from a tensor may decide an address or the length of a loop. If not, any value is safe."""
    if any(function.launch for function in functions):
        return True
    by_symbol = {function.symbol: function for function in functions}
    sources: dict[Symbol, list[object]] = {function.symbol: [function.body] for function in functions}
    deciding: list[object] = []
    for node in ir.walk(list(functions)):
        if isinstance(node, ir.Let | ir.Assign):
            sources.setdefault(node.symbol, []).append(node.value)
        elif isinstance(node, ir.Call):
            for param, argument in zip(by_symbol[node.callee].params, node.args, strict=True):
                sources.setdefault(param.symbol, []).append(argument)
        elif isinstance(node, ir.Range | ir.Segments | ir.Offset | ir.While):
            deciding.append(node)
        elif isinstance(node, ir.Access):
            deciding.append(node.subscripts)
    while deciding:
        for node in ir.walk(deciding.pop()):
            if isinstance(node, ir.Segments):
                return True
            if isinstance(node, ir.Load | ir.Atomic) and isinstance(node.type, Tile):
                if possible(node.type.elem) & INTEGRAL:
                    return True
            elif isinstance(node, ir.Var | ir.Call):
                deciding += sources.pop(node.symbol if isinstance(node, ir.Var) else node.callee, [])
    return False
