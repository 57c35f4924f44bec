"""A whole `par for` as a Triton function.

The grid has one dimension. A program takes one tile or, if `PERSISTENT`, every `num_programs`-th, so any extent fits.
"""

import re
from dataclasses import dataclass

from tgc.codegen.interface import OPTIONS, Interface, stride_name, unwrapped
from tgc.codegen.lower.elementwise import INDEX
from tgc.codegen.lower.loops import Loops
from tgc.codegen.lower.values import Sign, Value
from tgc.codegen.text import INDENT, WIDTH, Code, call, chain, citation, essence, infix, literal
from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import Option, Tile, Type
from tgc.dsl.ir import analysis

CARRIERS = {Prim.F32: "fp32", Prim.F64: "fp64", Prim.I32: "i32", Prim.I64: "i64", Prim.USIZE: "i64"}
"""The scalars that a launch passes as they are. Any other travels in 64 bits, and the kernel converts it."""


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    loop: ir.ParFor
    text: str
    code: str
    """The body without comments and messages, so that moving the source in its file does not change it."""
    lowering: Loops


def lower_kernel(name: str, loop: ir.ParFor, interface: Interface) -> Kernel:
    lowering = _Grid(loop, interface)
    lowering.kernel(loop)
    code = essence(str(lowering.lines))
    mentions = frozenset(re.findall(r'(?<![\w."])\w+', code))
    groups = [[p for p in group if p.split(":")[0] in mentions] for group in _parameters(lowering)]
    rows = [row for group in groups for row in filled_rows(group)]
    body = [INDENT + row for row in lowering.lines.rows]
    text = "\n".join(["@triton.jit", f"def {name}(", *rows, "):  # fmt: skip", *body])
    return Kernel(name, loop, "\n\n\n".join([*lowering.helpers, text]), code, lowering)


def carrier(of: Type) -> str | None:
    scalar = unwrapped(of)
    assert isinstance(scalar, Tile)
    return CARRIERS.get(scalar.elem) if isinstance(scalar.elem, Prim) else None


def _parameters(lowering: Loops) -> list[list[str]]:
    """All that a kernel could take, in groups. What changes from call to call comes first."""
    interface, names = lowering.interface, lowering.interface.names
    descriptors = [descriptor.name for descriptor in lowering.descriptors.values()]
    states = list({state.name: state for state in lowering.axes.values()}.values())
    constants = [
        [names[symbol] for symbol in interface.constants],
        [state.block.text for state in states],
        [state.even.text for state in states],
        [f"{name}_T" for name in descriptors],
        list(OPTIONS),
    ]
    return [
        [names[symbol] for symbol in (*interface.tensors, *interface.values)],
        descriptors,
        [*(names[symbol] for symbol in interface.sizes), "STRAYS"],
        [stride_name(names[s], at) for s, tensor in interface.tensors.items() for at in range(len(tensor.shape or ()))],
        *([f"{name}: tl.constexpr" for name in group] for group in constants),
    ]


def filled_rows(items: list[str]) -> list[str]:
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) + 2 <= WIDTH:
            rows[-1] += f" {item},"
        else:
            rows.append(f"{INDENT}{item},")
    return rows


class _Grid(Loops):
    def kernel(self, loop: ir.ParFor) -> None:
        self.lines.comment(citation(loop.span))
        self._convert_values(loop)
        counts = [self._count(over) for over in loop.over]
        turn, tile = self.names.fresh("turn"), self.names.fresh("tile")
        turns = call("tg.turns", chain("*", counts)).text
        # Only the device knows how many tiles the runs have, so a program may find that it has none.
        turns += "" if ir.contains(loop.over, ir.Segments) else " if PERSISTENT else 1"
        inner = [node for node in ir.walk(loop.body) if isinstance(node, ir.For | ir.While)]
        # With several products in a flattened loop, ptxas makes each wait for the last.
        fuses = len(inner) == 1 and inner[0] in loop.body and len(list(ir.find(inner, ir.Dot))) == 1
        flatten = "FLATTEN" if fuses else None
        with self.lines.block(f"for {turn} in {call('tl.range', turns, flatten=flatten)}"):
            self.lines.add(f"{tile} = tl.program_id(0).to({INDEX}) + {turn} * tl.num_programs(0)")
            for over, number in zip(loop.over, self._numbers(loop, Code(tile), counts), strict=True):
                self._enter(over, number, loop)
            ranged = [self.axes[o.symbol] for o in loop.over if isinstance(o, ir.Tiles) and (o.lo or o.hi)]
            if ranged:
                with self.lines.block(f"if {chain('&', (infix(s.start, '<', s.stop) for s in ranged))}"):
                    self.body(loop.body)
            else:
                self.body(loop.body)

    def _convert_values(self, loop: ir.ParFor) -> None:
        used = analysis.used(loop)
        for symbol, of in self.interface.values.items():
            if symbol in used and carrier(of) is None:
                value = self.variables[symbol]
                conversion = f"{value.code} = {call('tg.cast', value.code, self.type(value.elem))}"
                if isinstance(of, Option):
                    with self.lines.block(f"if {value.code} is not None"):
                        self.lines.add(conversion)
                else:
                    self.lines.add(conversion)

    def _count(self, over: ir.Header) -> Code:
        """How many values a parallel variable takes."""
        if isinstance(over, ir.Range):
            return self.tensor(self.expression(over.stop)).code
        state, extent = self.axes[over.symbol], self.tensor(self.size(over.extent)).code
        if isinstance(over, ir.Tiles):
            self.lines.add(f"{state.name}_tiles = {call('tl.cdiv', extent, self._share(over))}")
            return Code(f"{state.name}_tiles")
        assert isinstance(over.offsets, ir.Var)
        offsets, runs = self.interface.names[over.offsets.symbol], self.size(over.runs).code
        lanes = self.axes[over.run].block
        found = call("tg.read_runs", offsets, stride_name(offsets, 0), runs, extent, state.block, lanes)
        bad, offset = Code(self.names.fresh("bad")), Code(self.names.fresh("offset"))
        self.lines.add(f"{state.name}_runs, {state.name}_tiles, {bad}, {offset} = {found}")
        check = self.other_check("offset", over, over.extent)
        self.report(check, Value(bad, Prim.BOOL), Value(offset, Prim.I64), extent, "offset")
        return Code(f"{state.name}_tiles")

    def _numbers(self, loop: ir.ParFor, tile: Code, counts: list[Code]) -> list[Code]:
        """Each variable's number in the tile `tile`.

        The last two, if tiled, go in groups of rows that share their columns in L2.
        """
        grouped = len(counts) > 1 and not any(isinstance(over, ir.Range) for over in loop.over[-2:])
        digits = [*counts[:-2], infix(counts[-2], "*", counts[-1])] if grouped else counts
        numbers = []
        for at, count in enumerate(digits):
            number = infix(tile, "//", chain("*", digits[at + 1 :])) if digits[at + 1 :] else tile
            numbers.append(infix(number, "%", count) if at else number)
        if not grouped:
            return numbers
        row, column = (Code(f"{self.axes[over.symbol].name}_tile") for over in loop.over[-2:])
        self.lines.add(f"{row}, {column} = {call('tg.grouped', numbers[-1], *counts[-2:], 'GROUP')}")
        return [*numbers[:-1], row, column]

    def _enter(self, over: ir.Header, number: Code, loop: ir.ParFor) -> None:
        if isinstance(over, ir.Range):
            assert isinstance(over.stop, ir.Size | ir.Var)
            extent = over.stop.size if isinstance(over.stop, ir.Size) else dim(over.stop.symbol)
            self.bind(over.symbol, Value(number, Prim.USIZE, magnitude=self.bound(extent), sign=Sign.NATURAL))
            return
        state = self.axes[over.symbol]
        start = Code(f"{state.name}_start")
        # Where a later tile has the longer inner loop, it starts sooner, so that the last wave is short.
        if any(inner.hi and over.symbol in analysis.used(inner.hi) for inner in ir.find(loop.body, ir.Tiles)):
            number = chain("-", [Code(f"{state.name}_tiles"), literal(1), number])
        if isinstance(over, ir.Segments):
            run, state.stop = self.names[over.run], Code(f"{state.name}_stop")
            self.lines.add(
                f"{run}, {start}, {state.stop} = {call('tg.find_run', f'{state.name}_runs', number, state.block)}"
            )
            self.variables[over.run] = Value(Code(run), Prim.USIZE, magnitude=self.bound(over.runs))
        else:
            first, _ = self.bounds(over)
            offset = infix(number, "*", state.block)
            self.lines.add(
                f"{start} = {offset if first.text == '0' else call('tg.advance', first, offset, state.stop)}"
            )
        self.enter_tile(over.symbol, start)
        if isinstance(over, ir.Jammed):
            tail = self.axes[over.tail]
            tail.stop = state.stop
            offset = infix(number, "*", tail.block)
            self.lines.add(f"{tail.name}_start = {state.name}_tiles * {state.block} + {offset}")
            self.enter_tile(over.tail, Code(f"{tail.name}_start"))

    def _share(self, over: ir.Tiles) -> Code:
        """How many positions one program takes."""
        axes = [over.symbol, over.tail] if isinstance(over, ir.Jammed) else [over.symbol]
        return chain("+", (self.axes[axis].block for axis in axes))
