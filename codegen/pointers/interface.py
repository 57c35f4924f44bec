"""What a pointer kernel takes from the host, sorted by how a launch treats it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tgc.codegen.plan.interface import unwrapped
from tgc.codegen.schedule.roundings import keep_roundings
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Plain, Pointers, Tensor, Tile, Type
from tgc.dsl.ir import analysis

_SPECIALISED = (USIZE, Tile(Prim.I32), Tile(Prim.I64))
_OPTIONS = ("num_warps", "num_stages")


@dataclass
class Interface:
    """A kernel is compiled for its `constants`, and for which `integers` are 1 or round. `values` just pass."""

    body: ir.Body
    tensors: dict[Symbol, Type] = field(default_factory=dict)
    values: dict[Symbol, Type] = field(default_factory=dict)
    integers: dict[Symbol, Type] = field(default_factory=dict)
    constants: dict[Symbol, Type] = field(default_factory=dict)
    selectors: list[Symbol] = field(default_factory=list)
    computed: dict[Symbol, ir.TensorQuery | ir.DeviceQuery] = field(default_factory=dict)
    """The integers that the source asks for and does not name."""


def capture(function: ir.Function, launch: ir.Launch) -> Interface:
    asked: dict[ir.TensorQuery | ir.DeviceQuery, Symbol] = {}

    def hoist(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.TensorQuery | ir.DeviceQuery):
            return node
        return ir.Var(
            asked.setdefault(node, Symbol(_spelling(node, len(asked)), node.span)), type=USIZE, span=node.span
        )

    interface = Interface(keep_roundings(ir.rewrite(function.body, hoist)))
    interface.computed = {symbol: node for node, symbol in asked.items()}
    read = analysis.used(launch) | set(launch.key or ())
    shaping = _shaping(interface.body) | read
    given: list[tuple[Symbol, Type, bool]] = [
        *((param.symbol, param.type, param.const) for param in function.params[launch.grid is None :]),
        *((symbol, USIZE, False) for symbol in interface.computed),
        *(
            (g.symbol, Plain.DTYPE if g.kind is ir.GenericKind.ELEMENT else g.type, g.kind is ir.GenericKind.CONST)
            for g in function.generics
        ),
    ]
    for symbol, of, const in given:
        if isinstance(inner := unwrapped(of), Tensor):
            interface.tensors[symbol] = of
            continue
        if const or inner == BOOL or not isinstance(inner, Tile):
            interface.constants[symbol] = of
        elif of in _SPECIALISED and symbol in shaping:
            interface.integers[symbol] = of
        else:
            interface.values[symbol] = of
        if symbol in read or symbol not in interface.values:
            interface.selectors.append(symbol)
    always = [*launch.searched, *(setting.symbol for setting in launch.heuristics)]
    interface.constants |= {symbol: launch.settings[symbol].values[0].type for symbol in always}
    used = analysis.used(interface.body)
    options = {s for s, of in interface.constants.items() if s.name in _OPTIONS and of is not Plain.DTYPE}
    interface.constants = {s: of for s, of in interface.constants.items() if s in used or s not in options}
    return interface


def _spelling(node: ir.TensorQuery | ir.DeviceQuery, count: int) -> str:
    match node:
        case ir.TensorQuery(query, ir.Var(tensor), ir.Const(position)):
            return f"{tensor.name}.{query}{position}"
        case ir.TensorQuery(query, ir.Var(tensor)):
            return f"{tensor.name}.{query}"
    return f"num.sms{count or ''}"


def _shaping(body: ir.Body) -> set[Symbol]:
    """The variables that an address, a mask or a loop depends on. Others, such as a seed, select no plan."""
    return analysis.dependencies(tuple(_addressing(body)), body)


def _addressing(body: ir.Body) -> Iterator[ir.Node]:
    for node in ir.walk(body):
        if (
            isinstance(node, ir.Range | ir.Assert)
            or (isinstance(node, ir.Expr) and isinstance(node.type, Pointers))
            or (isinstance(node, ir.Arg) and (node.keyword in ("mask", "shape", "strides", "offsets")))
        ):
            yield node
