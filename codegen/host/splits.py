"""Tells the runtime which dimensions of a function are independent. See Note [Independence]."""

from collections.abc import Sequence

from tgc.codegen.host.body import HostStatements
from tgc.codegen.output import Output
from tgc.codegen.text import Code, call, chain, list_of, literal, prefix, tuple_of
from tgc.dsl import independence, ir
from tgc.dsl.core import types
from tgc.dsl.core.types import Extent, Tensor, Type, unwrapped


def emit_splits(function: ir.Function, program: ir.Program, output: Output) -> Code | None:
    """Gives the `rt.Splits`, if there is any."""
    found = independence.splits(function, program)
    if not any(found):
        return None
    forward, backward = (_define(function, each, output) if each else None for each in found)
    results = (list_of(_leaves(result)) for result in _items(function.result) or [function.result])
    generics = (literal(_label(generic)) for generic in function.generics)
    return call("rt.Splits", list_of(generics), list_of(results), forward=forward, backward=backward)


def _define(function: ir.Function, splits: Sequence[independence.Split], output: Output) -> str:
    host, name = HostStatements(function), output.names.fresh(f"{function.symbol.name}_splits")
    labels: dict[object, Code] = {generic.symbol: literal(_label(generic)) for generic in function.generics}
    params = [*map(host.generic, function.generics), *(host.names[param.symbol] for param in function.params)]
    with host.lines.block(f"def {call(name, *params)}"):
        for split in splits:
            dimensions = list_of(labels[symbol] for symbol in split.dimensions)
            dynamic = (
                tuple_of(labels.get(e.size.symbol, literal("_")) for e in split.dynamic) if split.dynamic else None
            )
            flags = {"even": split.even or None, "loose": split.loose or None, "held": split.held or None}
            made = call("rt.Split", dimensions, dynamic=dynamic, **flags)
            line = f"yield {made}"
            if not split.unless:
                host.lines.add(line)
                continue
            faults = (chain("and", host.each(conditions)) for conditions in split.unless)
            with host.lines.block(f"if {prefix('not', chain('or', faults))}"):
                host.lines.add(line)
    output.hosts.append(str(host.lines))
    return name


def _items(of: Type) -> tuple[Type, ...]:
    return of.items if isinstance(of, types.Tuple) else ()


def _leaves(of: Type) -> list[Code]:
    if isinstance(tensor := unwrapped(of), Tensor):
        return [literal(None) if tensor.shape is None else _labels(tensor.shape)]
    return [leaf for item in _items(of) for leaf in _leaves(item)] or [tuple_of([])]


def _label(generic: ir.Generic) -> str:
    return f"..{generic.symbol.name}" if generic.kind is ir.GenericKind.PACK else generic.symbol.name


def _labels(shape: Sequence[Extent]) -> Code:
    return tuple_of(literal(str(entry)) for entry in shape)
