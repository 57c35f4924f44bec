"""Scheduling: one `par for` becomes several strategies, by rewrites that each apply wherever they are legal."""

from collections.abc import Callable
from dataclasses import replace

from tgc.codegen.schedule.barriers import place_barriers
from tgc.codegen.schedule.defer import defer_reductions
from tgc.codegen.schedule.exits import exit_early
from tgc.codegen.schedule.gather import gather_atomics
from tgc.codegen.schedule.jam import jam_tail
from tgc.codegen.schedule.peel import peel_loops
from tgc.codegen.schedule.roundings import keep_roundings
from tgc.codegen.schedule.split import split_loop
from tgc.codegen.schedule.strategy import Strategy, Workspace
from tgc.codegen.schedule.uniform import find_uniform_loads
from tgc.dsl import ir

__all__ = ["Strategy", "Workspace", "strategies"]


def strategies(loop: ir.ParFor) -> list[Strategy]:
    """Each way to run `loop`, whose ranges all count from 0 in `usize`.

    The first, `direct`, is the loop as it was written.
    """
    loop = keep_roundings(loop)
    direct = Strategy("direct", {"direct": loop})
    found = [_rewritten(s, _ordered) for s in (direct, split_loop(loop), gather_atomics(loop)) if s]
    # Jamming and peeling copy statements, and come after the barriers: the copies need none between them.
    found += filter(None, [jam_tail(found[0].kernels["direct"])])
    return [
        _rewritten(strategy, lambda kernel: peel_loops(find_uniform_loads(exit_early(kernel)))) for strategy in found
    ]


def _ordered(kernel: ir.ParFor) -> ir.ParFor:
    return place_barriers(defer_reductions(kernel))


def _rewritten(strategy: Strategy, rewrite: Callable[[ir.ParFor], ir.ParFor]) -> Strategy:
    return replace(strategy, kernels={name: rewrite(kernel) for name, kernel in strategy.kernels.items()})
