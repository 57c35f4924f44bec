"""The distribution of a kernel's tiles among its programs."""

from dataclasses import dataclass

from tgc.codegen.plan.nodes import Merge
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis


@dataclass(frozen=True, slots=True)
class Grid(ir.Node):
    """The tiles are numbered, with the last variable running fastest. A program takes one, or several in turn."""

    over: tuple[ir.Header, ...]
    grouped: bool
    """Whether the last two variables go in groups of rows, which share their columns in L2."""
    backwards: frozenset[Symbol]
    """Those whose later tiles have longer inner loops. They start with the last, so that the last wave is short."""
    counted_on_device: bool
    """Whether the host knows only a bound on the number of tiles, so that a program may find that it has none."""
    ranged: tuple[Symbol, ...]
    """Those whose tiles may lie wholly outside their range, and are then skipped."""
    fuses: bool
    """Whether a program's turns and its one inner loop may be pipelined as a single loop."""

    @property
    def falls(self) -> bool:
        """Whether consecutive tiles have less and less work."""
        return self.over[-1].symbol in self.backwards and not self.grouped


def plan_grid(kernel: ir.ParFor) -> Grid:
    inner = [node for node in ir.walk(kernel.body) if isinstance(node, ir.For | ir.While)]
    ends = analysis.used([over.hi for over in ir.find(kernel.body, ir.Tiles)])
    ends |= analysis.dependencies([over.last for over in ir.find(kernel.body, ir.Skipping)], kernel)
    tiled = [over for over in kernel.over if not isinstance(over, ir.Range)]
    last_two = {over.symbol for over in kernel.over[-2:]}
    return Grid(
        kernel.over,
        grouped=len(kernel.over) > 1
        and not any(isinstance(over, ir.Range) for over in kernel.over[-2:])
        and not any(last_two <= set(merge.parts) for merge in ir.find(kernel, Merge)),
        backwards=frozenset(over.symbol for over in tiled if over.symbol in ends),
        counted_on_device=any(isinstance(over, ir.Segments) for over in tiled),
        ranged=tuple(over.symbol for over in tiled if isinstance(over, ir.Tiles) and (over.lo or over.hi)),
        # With several products in such a loop, ptxas makes each wait for the last.
        fuses=len(inner) == 1 and inner[0] in kernel.body and len(list(ir.find(inner, ir.Dot))) == 1,
        span=kernel.span,
    )
