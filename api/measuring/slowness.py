"""Finds, in the schedule that a call runs, what is known to be slow, and says what to write instead."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tgc.codegen.text import place
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis
from tgc.measuring.compiling import CompileFailure, try_compile
from tgc.measuring.machine_code import MachineCode, Reads
from tgc.measuring.schedules import resources
from tgc.runtime.launch.recipe import Launch
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.tuning.search import Search
from tgc.sampling.subject import Subject

_LAUNCH, _SHORT = 6.0, 20.0
"""Microseconds. A kernel under the first has nothing to gain, and one under the second little from more programs."""
_MANY_READS = 8
_WORD = 4
_SPILL = 128
"""Bytes for each thread. Fewer are seldom in the hot loop."""
_RIVALS = 3
_MINOR = 4
"""A tile with so many times fewer elements than another is no large part of what a kernel reads."""


@dataclass(frozen=True, slots=True)
class Advice:
    place: str
    problem: str
    help: str

    def __str__(self) -> str:
        return f"slow: {self.place}: {self.problem}\n  help: {self.help}"


def advice(subject: Subject, search: Search[Any], config: Any) -> list[Advice]:
    """It compiles the configuration, so it is not for use beside other threads that print."""
    loops = {f"{f.symbol.name} ({place(loop.span)})": loop for f in subject.reached for loop in ir.find(f, ir.ParFor)}
    site = _Site(search, config, loops.get(search.name))
    found = list(_softmaxes_by_hand(site.loop)) if site.loop else []
    launches = search.recipe(config).launches
    if search.device.capability and launches:
        found += site.small_grid(launches)
        for launch in launches[len(config.repack) :] if isinstance(search, LoopSearch) else launches:
            found += site.in_code(launch)
    return list(dict.fromkeys(found))


class _Site:
    """`loop` is None for a pointer kernel."""

    def __init__(self, search: Search[Any], config: Any, loop: ir.ParFor | None) -> None:
        self.search, self.config, self.loop = search, config, loop
        self.place = search.name.partition("(")[2].removesuffix(")")
        self.time = search.estimate(config) or math.inf

    def small_grid(self, launches: tuple[Launch, ...]) -> Iterator[Advice]:
        programs, sms = max(math.prod(launch.grid) for launch in launches), self.search.device.sms
        if 4 * programs <= sms and self.time >= _SHORT:
            help = (
                "move a loop into the `par for`, or have the first loop only accumulate, so that programs can share it"
                if self.loop
                else "use smaller blocks, or another axis of the grid"
            )
            yield Advice(self.place, f"the grid fills {programs} of the GPU's {sms} multiprocessors", help)

    def in_code(self, launch: Launch) -> Iterator[Advice]:
        kernel = try_compile(launch, self.search.device)
        if isinstance(kernel, CompileFailure) or "ttgir" not in kernel.asm:
            return
        code = MachineCode(kernel)
        for reads in code.reads():
            if reads.instructions >= _MANY_READS and reads.widest <= _WORD and self.time >= _LAUNCH:
                yield from self._scalarised(code, reads)
        if not launch.kernel.is_gluon():
            yield from self._not_pipelined(code, launch)
        if (spilled := resources(kernel).spilled or 0) >= _SPILL:
            yield from self._spilling(code, spilled)

    def _spilling(self, code: MachineCode, spilled: int) -> Iterator[Advice]:
        """What comes before a loop of products runs too seldom to matter."""
        start = min((loop.line for loop in code.product_loops()), default=0)
        lines = [line for line, _ in code.spills().most_common() if line >= start]
        if lines and all(map(self._spills, self._rivals())):
            help = (
                "hold fewer tiles at once, or loop over `tiles` of a `whole` axis or one of a fixed `size`"
                if self.loop
                else "use smaller blocks or more warps"
            )
            yield Advice(code.place(lines[0]) or self.place, f"each thread spills {spilled} bytes to memory", help)

    def _rivals(self) -> list[Any]:
        """What the tuner could run instead, with other tiles."""
        if not isinstance(self.search, LoopSearch):
            return []
        tilings = {config.kernels[0].blocks: config for config in reversed(self.search.candidates())}
        tilings.pop(self.config.kernels[0].blocks, None)
        return sorted(tilings.values(), key=self.search.estimate)[:_RIVALS]

    def _spills(self, config: Any) -> bool:
        kernels = (try_compile(launch, self.search.device) for launch in self.search.recipe(config).launches)
        return any(isinstance(each, CompileFailure) or (resources(each).spilled or 0) >= _SPILL for each in kernels)

    def _scalarised(self, code: MachineCode, reads: Reads) -> Iterator[Advice]:
        tensor, where = code.tensor(reads.line), code.place(reads.line) or self.place
        help = "give the block a last axis of consecutive offsets that start on 16 bytes, under a mask that 16 divides"
        if self.loop and isinstance(self.search, LoopSearch):
            strategy = self.search.loop.by_name[self.config.strategy]
            workload = Schedule(self.search.problem, strategy, self.config.repack, self.config.parts).workloads[0]
            blocks = workload.blocks(self.config.kernels[0].blocks)
            tiles = [
                (math.prod(blocks[axis] for axis in access.axes), access, layout)
                for access, layout in workload.accesses
                if access.kind == "read"
            ]
            size, access, layout = max(
                (tile for tile in tiles if tile[1].tensor == tensor), key=lambda tile: tile[0], default=(0, None, None)
            )
            if not access or not layout or size * _MINOR < max(size for size, _, _ in tiles):
                return
            if strategy.join and layout.contiguous is not None:
                return  # It is a broadcast, or this is the one partial tile.
            where = _read_at(self.loop, access.tensor, where)
            if layout.contiguous is None:
                help = f"no dimension of `{tensor}` has a stride of 1: pass a contiguous tensor"
            elif access.along[layout.contiguous] is None:
                help = f"index the contiguous dimension of `{tensor}` with a bare axis: `reshape` it first if need be"
            elif not layout.has_aligned_rows:
                help = f"pad the rows of `{tensor}`, so that each starts on 16 bytes"
            elif reads.widest == _WORD:
                return  # Neighbouring threads read neighbouring words.
            else:
                help = f"start each tile of `{tensor}` on 16 bytes, and give its rows a length that 16 divides"
        what = f"`{tensor}`" if tensor else "a block"
        yield Advice(where, f"{what} is read in {reads.instructions} scalar loads for each thread", help)

    def _not_pipelined(self, code: MachineCode, launch: Launch) -> Iterator[Advice]:
        loops = list(code.product_loops())
        # The few masked turns of a peeled loop are a loop of their own.
        pipelined = {code.place(loop.line) for loop in loops if loop.is_pipelined}
        for loop in loops:
            if loop.is_while:
                help = "write a `for` with no `break` or `return`, whose bounds are known when it starts"
            elif launch.num_stages > 1:
                help = "read tiles under no `if`, from aligned rows, at indices that no earlier turn computes"
            elif self.loop:
                continue  # The model chose one stage.
            else:
                help = "give `num_stages` a value of 2 or more"
            if (where := code.place(loop.line)) not in pipelined:
                whiles = [each for each in ir.find(self.loop or (), ir.While) if ir.contains(each, ir.Dot)]
                where = place(whiles[-1].span) if loop.is_while and whiles else where or self.place
                yield Advice(where, "this loop is not pipelined: each product waits for its reads", help)


def _read_at(loop: ir.ParFor, tensor: str, statement: str) -> str:
    """The place of a tensor's widest read, at or after a statement."""
    file, _, line = statement.rpartition(":")
    loads = [load for load in ir.find(loop, ir.Load) if analysis.tensor_of(load.access).name == tensor]
    later = [load for load in loads if not place(load.span).startswith(file) or load.span.line >= int(line)]
    return place(max(later, key=lambda load: len(load.axes)).span) if later else statement


def _softmaxes_by_hand(kernel: ir.ParFor) -> Iterator[Advice]:
    for loop in kernel.body:
        if isinstance(loop, ir.For) and not any(analysis.writes(loop)) and _rescales_by_its_maximum(loop):
            problem = "this loop is a softmax written by hand, so programs cannot share it where rows are few"
            help = "make a `Softmax::new(..)` before the loop, `add` each tile to it, and read `mean` or `logsumexp`"
            yield Advice(place(loop.over.span), problem, help)


def _rescales_by_its_maximum(loop: ir.For) -> bool:
    """Whether it keeps a maximum along its axis, and takes the exponential of a difference of two such maxima."""
    if not isinstance(loop.over, ir.Tiles):
        return False
    axis, lets = loop.over.symbol, {let.symbol: let.value for let in ir.find(loop, ir.Let)}

    def behind(value: ir.Expr) -> list[ir.Expr]:
        values, seen = [value], set[Symbol]()
        for each in values:
            named = (analysis.used(each) & lets.keys()) - seen
            values += [lets[symbol] for symbol in named]
            seen |= named
        return values

    maxima = {
        assign.symbol
        for assign in ir.find(loop, ir.Assign)
        if any(each.op == "max" and each.axis is axis for each in ir.find(behind(assign.value), ir.Reduce))
    }
    powers = [each for each in ir.find(loop, ir.Apply) if each.name in ("exp", "exp2") and axis not in each.axes]
    differences = [each for power in powers for each in ir.find(behind(power), ir.Binary) if each.op == "-"]
    return any(not maxima.isdisjoint(analysis.used(behind(each.left))) for each in differences)
