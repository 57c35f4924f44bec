"""A whole pointer kernel: its Triton function, its outline, the setup from its attributes, and its launch site."""

from collections.abc import Iterable

from tgc.codegen.host.expressions import DEVICE, HostExpressions
from tgc.codegen.names import Names
from tgc.codegen.output import Output, digest
from tgc.codegen.plan.interface import carrier, unwrapped
from tgc.codegen.pointers.constants import OUTLINE
from tgc.codegen.pointers.indices import NEGATIVE
from tgc.codegen.pointers.interface import Interface, capture
from tgc.codegen.pointers.lowering import Lowering
from tgc.codegen.text import (
    Code,
    Lines,
    call,
    citation,
    conditional,
    essence,
    infix,
    list_of,
    literal,
    place,
    tuple_of,
)
from tgc.codegen.triton import spellings
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.kernel import definition
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Borrow, Option, Tensor, Tile, Type
from tgc.dsl.pointers.static import PRECISION


def emit_kernel(host: HostExpressions, launch: ir.Launch, output: Output) -> Code:
    """Adds the kernel of `host.function` to the module, and returns the call that launches it."""
    function = host.function
    interface = capture(function, launch)
    kernel, outline, setup, site = (
        output.names.fresh(f"{function.symbol.name}_{role}") for role in ("kernel", "outline", "setup", "site")
    )
    lowering = _lowered(function, interface, output)
    names = lowering.names
    passed = [
        [names[symbol] for symbol in group] for group in (interface.tensors, interface.values, interface.integers)
    ]
    constants = [names[symbol] for symbol in interface.constants]
    marked = [f"{name}: tl.constexpr" for name in (*constants, NEGATIVE, INDEX, PRECISION)]
    text = definition(kernel, [*passed, marked], lowering.lines)
    output.kernels.append("\n\n\n".join([*lowering.helpers, f"@triton.jit\n{text}"]))
    output.tables.append(definition(outline, [*passed, [*constants, OUTLINE, PRECISION]], lowering.outline))
    attributes = _Attributes(function)
    output.tables.append(attributes.setup(setup, launch, interface))
    search = list_of(_dict_of({s.symbol: list_of(attributes.each(s.values)) for s in line}) for line in launch.search)
    written = [
        s
        for s, of in interface.tensors.items()
        if isinstance(t := unwrapped(of), Tensor) and t.borrow is Borrow.MUTABLE
    ]
    fields = {
        "tensors": _names_of(interface.tensors),
        "written": _names_of(written),
        "values": _dict_of({symbol: literal(carrier(of)) for symbol, of in interface.values.items()}),
        "integers": _dict_of({symbol: literal(str(of)) for symbol, of in interface.integers.items()}),
        "constants": _names_of(interface.constants),
        "selectors": _names_of(interface.selectors),
        "searched": _names_of(launch.searched),
        "search": search if launch.search else None,
        "key": None if launch.key is None else list_of(literal(symbol.name) for symbol in launch.key),
        "top_k": launch.top_k,
        "takes_grid": launch.grid is None or None,
    }
    code = essence(output.kernels[-1])
    title, key = literal(f"{function.symbol.name} ({place(function.span)})"), literal(digest(code, search.text))
    output.add_table(site, call("rt.PointerKernel", title, key, kernel, outline, setup, **fields))
    return _launch(host, site, launch, interface)


def _lowered(function: ir.Function, interface: Interface, output: Output) -> Lowering:
    lowering = Lowering(Names(taken=[INDEX.text, NEGATIVE, PRECISION, OUTLINE]), output.names, function)
    lines, variables = lowering.lines, lowering.variables
    lowering.given = set(interface.integers)
    lines.comment(citation(function.span))
    for symbol, of in (interface.tensors | interface.values | interface.integers | interface.constants).items():
        inner, name = unwrapped(of), Code(lowering.names[symbol])
        constant = symbol in interface.constants
        is_index = of == USIZE and symbol not in interface.values
        narrow = lowering.interval(name, held=not constant) if is_index else False
        elem = inner.elem if isinstance(inner, Tile | Tensor) else Prim.BOOL
        variables[symbol] = Value(name, elem, constant=constant, narrow=narrow)
    lowering.flush()
    for symbol, of in (interface.values | interface.integers).items():
        value = variables[symbol]
        if symbol in interface.integers or carrier(of) is None:
            converted = call("tg.cast", value.code, lowering.held_type(value))
            if isinstance(of, Option):
                converted = conditional(infix(value.code, "is not", literal(None)), converted, literal(None))
            lines.add(f"{value.code} = {converted}")
    lowering.body(interface.body)
    return lowering


def _launch(host: HostExpressions, site: str, launch: ir.Launch, interface: Interface) -> Code:
    def argument(symbol: Symbol) -> Code:
        query = interface.computed.get(symbol)
        if query is None:
            return Code(host.names[symbol])
        match query:
            case ir.TensorQuery(_, ir.Var(tensor)) if isinstance(interface.tensors[tensor], Option):
                present = infix(Code(host.names[tensor]), "is not", literal(None))
                return conditional(present, host.expression(query), literal(0))
        return host.expression(query)

    def carried(symbol: Symbol, of: Type) -> Code:
        return argument(symbol) if carrier(of) else call("rt.carried", argument(symbol))

    values = [carried(symbol, of) for symbol, of in interface.values.items()]
    values += [argument(param.symbol) for param in host.function.params[: launch.grid is None]]
    return call(
        f"{site}.launch", DEVICE, *map(argument, interface.tensors), *values, *map(argument, interface.selectors)
    )


class _Attributes(HostExpressions):
    def expression(self, node: ir.Expr) -> Code:
        if not isinstance(node, ir.Intrinsic):
            return super().expression(node)
        operands = self.each(node.operands)
        return (
            conditional(*operands) if node.function == "choose" else call(spellings.intrinsic(node.function), *operands)
        )

    def setup(self, name: str, launch: ir.Launch, interface: Interface) -> str:
        params = [self.names[symbol] for symbol in (*interface.tensors, *interface.selectors, *launch.searched)]
        lines = Lines()
        with lines.block(f"def {call(name, DEVICE, *params)}"):
            for setting in launch.heuristics:
                lines.add(f"{self.names[setting.symbol]} = {self.expression(setting.values[0])}")
            for condition in launch.prune:
                with lines.block(f"if {self.expression(condition)}"):
                    lines.add("return None")
            fields = {
                "grid": launch.grid and tuple_of(self.each(launch.grid)),
                "heuristics": _dict_of({s.symbol: Code(self.names[s.symbol]) for s in launch.heuristics}),
                "zeroed": _dict_of({zeroed.tensor: self.expression(zeroed.when) for zeroed in launch.zeroed}),
            }
            lines.add(f"return {call('rt.Setup', **fields)}")
        return str(lines)


def _names_of(symbols: Iterable[Symbol]) -> Code | None:
    names = [literal(symbol.name) for symbol in symbols]
    return list_of(names) if names else None


def _dict_of(entries: dict[Symbol, Code]) -> Code | None:
    items = [f"{literal(symbol.name)}: {code}" for symbol, code in entries.items()]
    return Code(f"{{{', '.join(items)}}}") if items else None
