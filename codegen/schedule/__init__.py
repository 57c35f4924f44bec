"""Scheduling: one `par for` becomes several strategies, by rewrites that each apply wherever they are legal."""

from dataclasses import replace

from tgc.codegen.schedule.barriers import place_barriers
from tgc.codegen.schedule.defer import defer_reductions
from tgc.codegen.schedule.gather import gather_atomics
from tgc.codegen.schedule.peel import peel_loops
from tgc.codegen.schedule.split import split_loop
from tgc.codegen.schedule.strategy import Strategy, Workspace
from tgc.codegen.schedule.uniform import find_uniform_loads
from tgc.dsl import ir

__all__ = ["Strategy", "Workspace", "strategies"]


def strategies(loop: ir.ParFor) -> list[Strategy]:
    """Each way to run `loop`, whose ranges all count from 0 in `usize`. The first, `direct`, is the loop as it was written."""
    found = (Strategy("direct", {"direct": loop}), split_loop(loop), gather_atomics(loop))
    return [replace(s, kernels={name: _refined(k) for name, k in s.kernels.items()}) for s in found if s]


def _refined(kernel: ir.ParFor) -> ir.ParFor:
    # Barriers go in before peeling, so that both copies of a loop's body have them.
    return peel_loops(place_barriers(find_uniform_loads(defer_reductions(kernel))))
