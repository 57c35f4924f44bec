"""What a `par for` takes from the host: tensors, sizes, constants and other scalars, under its kernels' names."""

import re
from dataclasses import dataclass, field, replace

from tgc.codegen.names import Names
from tgc.codegen.schedule import Strategy
from tgc.codegen.schedule.scales import find_scales
from tgc.dsl import ir
from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Extent, Tensor, Tile, Type
from tgc.dsl.flatten.hoisting import inlined
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import as_dim
from tgc.grammar.source import Span

_WORDS = {"+": "plus", "-": "minus", "*": "x", "/": "div", "%": "mod"}
_CARRIERS = {Prim.F32: "fp32", Prim.F64: "fp64", Prim.I32: "i32", Prim.I64: "i64", Prim.USIZE: "i64"}
OPTIONS: tuple[str, ...] = ("INDEX", "PERSISTENT", "FLATTEN", "GROUP", "STAGES", "PRECISION", "CHECKS")
OPTIONS += ("VECTORS", "BINS", "CONSUMERS", "SHARERS", "OUTER_STAGES", "FOLLOWS")
"""The constants that the runtime gives to any kernel that names them."""


@dataclass
class Interface:
    """Sizes and constants select a launch plan, and the other scalars (`values`) are only passed on."""

    module: Names
    names: Names
    tensors: dict[Symbol, Tensor] = field(default_factory=dict)
    values: dict[Symbol, Type] = field(default_factory=dict)
    sizes: list[Symbol] = field(default_factory=list)
    constants: dict[Symbol, Type] = field(default_factory=dict)
    computed: dict[Symbol, ir.Expr] = field(default_factory=dict)
    """What the host must work out for symbols that the source does not name."""
    dims: dict[Dim, Symbol] = field(default_factory=dict)
    parts: Symbol | None = None
    is_one_of_several: bool = False
    """Whether the kernel's strategy launches others too."""

    def add_tensor(self, symbol: Symbol, tensor: Tensor) -> None:
        rank = len(tensor.shape or ())
        self.names.bind(symbol, lambda name: [stride_name(name, at) for at in range(rank)])
        self.tensors[symbol] = tensor

    def extended(self, strategy: Strategy) -> "Interface":
        """With what the runtime adds for `strategy`."""
        own = replace(self, tensors=dict(self.tensors), sizes=list(self.sizes), parts=strategy.parts)
        own.is_one_of_several = len(strategy.kernels) > 1
        for workspace in strategy.workspaces:
            own.add_tensor(workspace.symbol, workspace.type)
        if join := strategy.join:
            shape = (Extent(dim(join.size), pack=True),)
            own.tensors |= {symbol: replace(self.tensors[symbol], shape=shape) for symbol in join.tensors}
        for size in strategy.sizes:
            own.names.bind(size)
            own.sizes.append(size)
        return own

    def shape(self, access: ir.Access) -> tuple[Extent, ...]:
        return self.tensors[analysis.tensor_of(access)].shape or ()

    def knows(self, size: Dim) -> bool:
        held = size.symbol or self.dims.get(size)
        return size.constant is not None or held in self.sizes or held in self.constants

    def size(self, size: Dim) -> Symbol | int:
        """A dimension as the kernel has it: a number, or a parameter."""
        return size.constant if size.constant is not None else size.symbol or self.dims[size]


def stride_name(tensor: str, position: int) -> str:
    return f"{tensor}_stride{position}"


def carrier(of: Type) -> str | None:
    """Triton's name for a scalar that a launch passes as it is. Any other travels in 64 bits."""
    scalar = unwrapped(of)
    assert isinstance(scalar, Tile)
    return _CARRIERS.get(scalar.elem) if isinstance(scalar.elem, Prim) else None


def unwrapped(of: Type) -> Type:
    return unwrapped(of.of) if isinstance(of, types.Option) else of


def capture(loop: ir.ParFor, function: ir.Function, module: Names) -> tuple[ir.ParFor, Interface]:
    """`loop` and its interface. What only the host can work out becomes a variable, and ranges count from 0."""
    interface = Interface(module, Names(taken=(*OPTIONS, "STRAYS", "AT")))

    def hoist(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.TensorQuery | ir.DeviceQuery):
            return node
        symbol = Symbol(node.query, node.span)
        interface.computed[symbol] = node
        return ir.Var(symbol, type=node.type, span=node.span)

    loop = ir.rewrite(find_scales(_counted(loop, interface), interface.computed), hoist)
    local = analysis.bound(loop)
    captured: dict[Symbol, Type] = {}
    for var in ir.find(loop, ir.Var):
        # Under the test of an `Option` a variable has the type inside, which must not hide that it may be `None`.
        if var.symbol not in local and not isinstance(captured.get(var.symbol), types.Option):
            captured[var.symbol] = var.type
    for symbol, of in captured.items():
        if isinstance(tensor := unwrapped(of), Tensor):
            interface.add_tensor(symbol, tensor)
    fixed = {g.symbol for g in function.generics if g.kind is ir.GenericKind.CONST}
    fixed |= {param.symbol for param in function.params if param.const}
    dims = _dims(loop, interface)
    for size in dims:
        if size.constant is None and not size.symbol and size not in interface.dims:
            symbol = interface.dims[size] = Symbol(_spelling(size), loop.span)
            interface.computed[symbol] = _unless_undefined(size, loop.span)
            fixed |= {symbol} if size.symbols() <= fixed else set()
    sizes = {held for size in dims if isinstance(held := interface.size(size), Symbol)}
    captured |= dict.fromkeys(sizes, USIZE) | dict.fromkeys(type_symbols(loop), types.Plain.DTYPE)
    # A parameter that is only computed with, such as a random offset, may change at each call: it selects no plan.
    offsets = analysis.used([s.value for access in ir.find(loop, ir.Access) for s in access.subscripts if s.value.axes])
    varying = {param.symbol for param in function.params} - sizes - offsets
    for symbol, of in sorted(captured.items()):
        if symbol in interface.tensors:
            continue
        interface.names.bind(symbol)
        if symbol in fixed or not isinstance(scalar := unwrapped(of), Tile) or scalar.elem == Prim.BOOL:
            interface.constants[symbol] = of
        elif of == USIZE and symbol not in varying:
            interface.sizes.append(symbol)
        else:
            interface.values[symbol] = of
    return loop, interface


def _unless_undefined(size: Dim, span: Span) -> ir.Expr:
    """`size`, or 0 if it divides by zero. The launch checks allow that only where the kernel never reaches it."""
    value, zero = build.usize(size, span), build.usize(0, span)
    for divisor in reversed(dict.fromkeys(size.divisors())):
        defined = ir.Binary("!=", build.usize(divisor, span), zero, type=BOOL, span=span)
        value = ir.Select(defined, value, zero, type=USIZE, span=span)
    return value


def _counted(loop: ir.ParFor, interface: Interface) -> ir.ParFor:
    """Each parallel range becomes one from 0 to a `Size`."""
    overs, lets = [], dict[Symbol, ir.Let]()
    for over in loop.over:
        if isinstance(over, ir.Tiles):
            over = inlined(over, lets)
        elif isinstance(over, ir.Range):
            span, of = over.span, over.stop.type
            from_zero = isinstance(over.start, ir.Const) and over.start.value == 0 and of == USIZE and not over.step
            count = as_dim(over.stop, dim) if from_zero and not over.inclusive and not ir.operands(over.stop) else None
            own = over.symbol
            if count is None:
                number, own = over.symbol.fresh(f"{own.name}_count"), over.symbol.fresh(f"{own.name}_turn")
                interface.computed[number] = Turns(over, type=USIZE, span=span)
                turn = build.usize(own, span)
                offset = build.cast(build.binary(turn, "*", over.step) if over.step else turn, over.stop.elem)
                value = ir.Binary("+", over.start, offset, type=of, span=span)
                lets[over.symbol] = ir.Let(over.symbol, value, span=span)
                count = dim(number)
            zero = ir.Const(0, type=USIZE, span=span)
            over = ir.Range(own, zero, ir.Size(count, type=USIZE, span=span), span=span)
        overs.append(over)
    return replace(loop, over=tuple(overs), body=(*lets.values(), *loop.body))


@dataclass(frozen=True, slots=True)
class Turns(ir.Expr):
    """How many values a range has, on the host."""

    over: ir.Range


def _dims(loop: ir.ParFor, interface: Interface) -> list[Dim]:
    found: list[Dim] = []
    for node in ir.walk(loop):
        match node:
            case ir.Size(size):
                found.append(size)
            case ir.Whole():
                found.append(node.extent)
            case ir.Tiles():
                found += [node.extent, *([node.size] if node.size else [])]
            case ir.Segments():
                found += [node.extent, node.runs, *([node.size] if node.size else [])]
            # A scatter may go to copies of the whole tensor.
            case ir.Atomic("add", access) if not all(subscript.proven for subscript in access.subscripts):
                found += [entry.size for entry in interface.shape(access)]
            case ir.Access():
                entries = zip(interface.shape(node), node.subscripts, strict=True)
                found += [entry.size for entry, subscript in entries if not subscript.proven]
    return found


def type_symbols(loop: ir.Node) -> set[Symbol]:
    """The generics that the element types in `loop` depend on."""

    def symbols(elem: elements.Elem) -> set[Symbol]:
        match elem:
            case elements.TypeVar(symbol):
                return {symbol}
            case elements.Acc(of):
                return symbols(of)
            case elements.Promote(left, right):
                return symbols(left) | symbols(right)
        return set()

    elems = {value.of for value in ir.find(loop, ir.TypeValue)}
    elems |= {of.elem for value in ir.find(loop, ir.Expr) if isinstance(of := unwrapped(value.type), Tile)}
    return {symbol for elem in elems for symbol in symbols(elem)}


def _spelling(size: Dim) -> str:
    """`D / 2` is named `D_div_2`."""
    words = [_WORDS.get(token, token) for token in re.findall(r"\w+|[-+*/%]", str(size))]
    if len(words) > 7:
        return "size"
    return "_".join(["size", *words] if words[0].isdigit() else words)
