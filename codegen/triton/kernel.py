"""A planned kernel as a Triton function."""

from dataclasses import replace
from typing import NamedTuple

from tgc.codegen.plan import Plan
from tgc.codegen.plan.interface import OPTIONS, carrier, stride_name
from tgc.codegen.plan.nodes import CheckedOffset, ClearMark, Merge, Merged, Nest, Product, Unmerged, Unrolled
from tgc.codegen.schedule import facts
from tgc.codegen.text import INDENT, WIDTH, Code, Lines, call, chain, citation, essence, infix, literal
from tgc.codegen.triton import accesses, checks, grid, loops, merged, nests, reductions, sorting, tables, windows
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.products import Products
from tgc.codegen.triton.tiles import KernelNames, TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option
from tgc.dsl.ir import analysis


class Printed(NamedTuple):
    name: str
    text: str
    code: str
    """Without comments and messages, so that moving the source in its file does not change it."""
    names: KernelNames
    roles: Code | None = None
    """For a warp-specialised kernel, that row of its table."""


def print_kernel(name: str, plan: Plan) -> Printed:
    printer, order = KernelPrinter(plan, KernelNames(plan)), plan.grid
    printer.begin(plan.kernel.body)
    if plan.interface.is_one_of_several:
        printer.lines.add(call("tg.follow", printer.parameter("FOLLOWS")))
    counts = grid.counts(printer)
    turn, tile = printer.names.fresh("turn"), Code(printer.names.fresh("tile"))
    turns = call("tg.turns", chain("*", counts)).text
    if not order.counted_on_device:
        turns += f" if {printer.parameter('PERSISTENT')} else 1"
    flatten = printer.parameter("FLATTEN") if order.fuses else None
    with printer.lines.block(f"for {turn} in {call('tl.range', turns, flatten=flatten)}"):
        printer.lines.add(f"{tile} = tl.program_id(0).to({INDEX}) + {turn} * tl.num_programs(0)")
        grid.one_tile(printer, tile, counts, plan.kernel.body, lambda at, count: chain("-", [count, literal(1), at]))
    text = f"@triton.jit\n{definition(name, printer.parameters(), printer.lines)}"
    return Printed(name, "\n\n\n".join([*printer.helpers, text]), essence(str(printer.lines)), printer.names)


def definition(name: str, groups: list[list[str]], body: Lines) -> str:
    statements = [*body.rows, "pass"] if all(row.startswith("#") for row in body.rows) else body.rows
    return "\n".join([f"def {name}(", *filled(groups), "):  # fmt: skip", *(INDENT + row for row in statements)])


def filled(groups: list[list[str]], width: int = WIDTH) -> list[str]:
    """Indented rows of items, with each group on rows of its own."""
    rows: list[str] = []
    for group in groups:
        for at, item in enumerate(group):
            if at and len(rows[-1]) + len(item) + 2 <= width:
                rows[-1] += f" {item},"
            else:
                rows.append(f"{INDENT}{item},")
    return rows


class KernelPrinter(TilePrinter):
    def __init__(self, plan: Plan, names: KernelNames) -> None:
        super().__init__(plan, names)
        self._products = Products(self)
        self._scanned: dict[Symbol, list[Value]] = {}
        self._renames = ir.contains(plan.kernel, ir.Rename)
        self._steering = facts.steering(plan.kernel)

    def begin(self, body: ir.Body) -> None:
        """Converts the scalars that travel in 64 bits."""
        self.lines.comment(citation(self.plan.kernel.span))
        used = analysis.used((self.plan.kernel.over, body))
        for symbol, of in self.interface.values.items():
            if symbol in used and carrier(of) is None:
                value = self.variable(symbol)
                conversion = f"{value.code} = {call('tg.cast', value.code, self.type(value.elem))}"
                if isinstance(of, Option):
                    with self.lines.block(f"if {value.code} is not None"):
                        self.lines.add(conversion)
                else:
                    self.lines.add(conversion)

    def parameters(self) -> list[list[str]]:
        """Those that the code so far needs, in groups. What changes from call to call comes first."""
        interface, names = self.interface, self.interface.names
        descriptors, axes = list(self.names.descriptors.values()), dict.fromkeys(self.names.axes.values())
        blocks = [f"BLOCK_{name.upper()}" for name in axes]
        passed = [
            [names[symbol] for symbol in (*interface.tensors, *interface.values)],
            descriptors,
            [*(names[symbol] for symbol in interface.sizes), "STRAYS"],
            [stride_name(names[s], at) for s, of in interface.tensors.items() for at in range(len(of.shape or ()))],
        ]
        constants = [
            [names[symbol] for symbol in interface.constants],
            blocks,
            [f"EVEN_{name.upper()}" for name in axes],
            [f"{name}_T" for name in descriptors],
            list(OPTIONS),
        ]
        taken = self.taken.union(blocks)
        return [
            *([name for name in group if name in taken] for group in passed),
            *([f"{name}: tl.constexpr" for name in group if name in taken] for group in constants),
        ]

    def loop_options(self, loop: ir.For) -> dict[str, object]:
        """Triton pipelines the reads that feed a `dot` by itself, and other reads only in a loop that asks for it."""
        reads = list(ir.find(loop.body, ir.Load))
        others = any(len(read.axes) < 2 for read in reads) or not ir.contains(loop.body, ir.Dot)
        is_innermost = not ir.contains(loop.body, ir.For, ir.While)
        return {"num_stages": self.parameter("STAGES")} if reads and others and is_innermost else {}

    def condition(self, node: ir.If | ir.Select) -> Value:
        return self._products.condition(node, self.expression(node.condition))

    def parts_arms(self, node: ir.If) -> bool:
        """Triton runs what steers a read some turns ahead. Past the loop's end it skips a branch by its `else`."""
        reads = ir.contains(node.otherwise, ir.Access, ir.At, ir.Gather)
        return reads and any(assign.symbol in self._steering for assign in ir.find(node, ir.Assign))

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, ir.Load() as read, mutable=False):
                self.variables[symbol] = self._load(read, self.names[symbol])
            case ir.Let(symbol, ir.Scan() as scan):
                self._scanned[symbol] = reductions.scan(self, symbol, scan)
            case ir.Store():
                accesses.store(self, node)
            case Nest():
                nests.loop(self, node)
            case ir.For(ir.Tiles()) | ir.Peeled():
                loops.loop(self, node)
            case Unrolled():
                windows.unrolled(self, node)
            case ir.Whole(axis, extent):
                self.tiles[axis].stop = self.size(extent).code
                self.enter_tile(axis, None, even=True)
            case Merge():
                merged.enter(self, node)
            case ir.Twin():
                pass
            case ir.Barrier():
                self.lines.add("tl.debug_barrier()")
            case ClearMark(mark):
                clear = self.spread(self.literal(False, Prim.BOOL), mark.order)
                self.marks[mark] = self.named(clear, f"{mark.tensor.name}_strayed")
            case ir.Assign(symbol) if self._may_be_transposed(self.variables[symbol]):
                super().statement(node)
                name = self.variables[symbol].code
                self.lines.add(f"{name} = {call('tg.stop_layout_search', name)}")
            case _:
                super().statement(node)

    def expression(self, node: ir.Expr) -> Value:
        value = self._own(node)
        return self.spread(value, self.order(node.axes)) if set(value.axes) < node.axes else value

    def _own(self, node: ir.Expr) -> Value:
        match node:
            case ir.Size(size):
                return self.size(size)
            case ir.Positions() | ir.AxisQuery():
                return self.position(node)
            case ir.Broadcast(operand):
                return self.expression(operand)
            case ir.TileDivides(axis, number):
                rest = infix(literal(number), "%", self.tiles[axis].block)
                return Value(infix(rest, "==", literal(0)), Prim.BOOL, constant=True)
            case ir.Load():
                return self._load(node, None)
            case ir.Atomic():
                return accesses.atomic(self, node)
            case Product():
                return self._products.product(node)
            case Merged() | Unmerged():
                return merged.reshaped(self, node)
            case ir.Reduce():
                return reductions.reduce(self, node, self.depth > 0)
            case ir.Cumsum():
                return reductions.cumsum(self, node)
            case CheckedOffset():
                return checks.offset(self, node)
            case ir.At():
                return reductions.pick(self, node)
            case ir.Argsort():
                return sorting.argsort(self, node)
            case ir.Gather():
                return sorting.gather(self, node)
            case ir.Tabulated():
                return tables.tabulated(self, node)
            case ir.Identity(op):
                return reductions.identity(self, op, node.elem)
            case ir.Filled(operand):
                return reductions.filled(self, node, self.expression(operand))
            case ir.Field(ir.Var(symbol), position):
                return self._scanned[symbol][position]
            case ir.Rename(operand, old, new):
                value = self.expression(operand)
                return replace(value, axes=tuple(new if axis is old else axis for axis in value.axes))
        return loops.limit_test(self, node) or super().expression(node)

    def _load(self, node: ir.Load, name: str | None) -> Value:
        value = accesses.load(self, node, name)
        self._products.after_read(node, value)
        return value

    def _may_be_transposed(self, variable: Value) -> bool:
        """Each set of axes has one order, so only `rename` between two of its own can transpose a variable."""
        return self._renames and len({self.tiles[axis].name for axis in variable.axes}) < len(variable.axes)
