"""The function that a general scan hands to Triton."""

from tgc.codegen.names import Names
from tgc.codegen.plan.interface import type_symbols
from tgc.codegen.text import Code, call
from tgc.codegen.triton.control import Control
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import ANY, Elem, Prim, TypeVar


def combine_function(name: str, scan: ir.Scan, elems: list[Elem]) -> tuple[str, list[Elem]]:
    """The function's text, and the types of the operands that the scan must add.

    Triton passes it nothing but operands, so a generic type that no operand has travels as one more. A reverse scan
    meets the padding first, and takes a last operand that says which elements are real.
    """
    names = Names()
    lowering = Control(names, {})
    lowering.branches = lowering.checked = False
    own = {elem.symbol: at for at, elem in enumerate(elems) if isinstance(elem, TypeVar)}
    carried = sorted(type_symbols(scan.combine) - own.keys())
    sides = []
    for symbols in (scan.earlier, scan.later):
        lowering.variables |= {s: Value(Code(names[s]), elem) for s, elem in zip(symbols, elems, strict=True)}
        extras = [f"of_{symbol.name}" for symbol in carried]
        if scan.reverse:
            extras.append("real")
        sides.append([*(names[symbol] for symbol in symbols), *map(names.fresh, extras)])
    earlier, later = sides
    for symbol, at in (own | {symbol: len(elems) + at for at, symbol in enumerate(carried)}).items():
        lowering.variables[symbol] = Value(Code(f"{earlier[at]}.dtype"), Prim.BOOL, constant=True)
    lowering.lines.add("@triton.jit")
    with lowering.lines.block(f"def {call(name, *earlier, *later)}"):
        lowering.body(scan.combine.body)
        assert isinstance(scan.combine.value, ir.Tuple)
        results = [lowering.exact(lowering.expression(item)).code.text for item in scan.combine.value.items]
        if scan.reverse:
            results = [
                call("tl.where", f"{earlier[-1]} != 0", *pair).text for pair in zip(results, later, strict=False)
            ]
        lowering.lines.add(f"return {', '.join([*results, *later[len(elems) :]])}")
    return str(lowering.lines), [TypeVar(symbol, ANY) for symbol in carried]
