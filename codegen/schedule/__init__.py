"""Scheduling: one `par for` becomes several strategies, by rewrites that each apply wherever they are legal."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tgc.codegen.schedule.barriers import place_barriers
from tgc.codegen.schedule.bundle import bundle_iterations
from tgc.codegen.schedule.copies import add_to_copies
from tgc.codegen.schedule.counts import count_in_floats
from tgc.codegen.schedule.defer import defer_reductions
from tgc.codegen.schedule.exits import exit_early
from tgc.codegen.schedule.forwarding import forward_stores
from tgc.codegen.schedule.gather import gather_atomics
from tgc.codegen.schedule.invariants import hoist_reads
from tgc.codegen.schedule.jam import jam_tail
from tgc.codegen.schedule.join import join_dimensions
from tgc.codegen.schedule.limits import solve_tests
from tgc.codegen.schedule.options import select_options
from tgc.codegen.schedule.peel import peel_loops
from tgc.codegen.schedule.reads import name_indices, share_reads
from tgc.codegen.schedule.roundings import keep_roundings
from tgc.codegen.schedule.skip import drop_idle_ranges, skip_tiles
from tgc.codegen.schedule.softmax import expand_softmax
from tgc.codegen.schedule.split import split_inner_loop, split_loop
from tgc.codegen.schedule.strategy import Strategy, Workspace
from tgc.codegen.schedule.survey import survey_mask
from tgc.codegen.schedule.sweep import sweep_counter
from tgc.codegen.schedule.tables import tabulate_operands
from tgc.codegen.schedule.tidy import tidy
from tgc.codegen.schedule.unguard import unguard_reads
from tgc.codegen.schedule.uniform import find_uniform_loads
from tgc.codegen.schedule.unpacking import widen_unpacking
from tgc.codegen.schedule.vectors import sum_vector_products
from tgc.codegen.schedule.walk import walk_batches
from tgc.dsl import ir

__all__ = ["STAGES", "Strategy", "Workspace", "strategies"]


class Stage(NamedTuple):
    makers: list[Callable[[ir.ParFor], Strategy | None]]
    """Each offers one more strategy, if it can, for the direct kernel as the stage finds it."""
    rewrites: list[Callable[[ir.ParFor], ir.ParFor]]
    """Each then changes every kernel of every strategy so far."""


STAGES = [
    Stage(
        makers=[],
        rewrites=[
            forward_stores,
            keep_roundings,
            select_options,
            drop_idle_ranges,
            unguard_reads,
            share_reads,
            name_indices,
        ],
    ),
    Stage(makers=[], rewrites=[tabulate_operands, widen_unpacking, count_in_floats]),
    Stage(
        makers=[split_loop, split_inner_loop, gather_atomics, add_to_copies, survey_mask],
        rewrites=[skip_tiles, expand_softmax, sum_vector_products, defer_reductions, place_barriers],
    ),
    # Jamming and peeling copy statements, and come after the barriers: the copies need none between them.
    Stage(
        makers=[jam_tail, walk_batches, bundle_iterations, sweep_counter, join_dimensions],
        rewrites=[hoist_reads, share_reads, exit_early, find_uniform_loads, peel_loops, solve_tests, tidy],
    ),
]


def strategies(loop: ir.ParFor) -> list[Strategy]:
    """Each way to run `loop`. The first, `direct`, is the loop as it was written. See Note [Scheduled form]."""
    found = [Strategy("direct", {"direct": loop})]
    for stage in STAGES:
        direct = found[0].kernels["direct"]
        found += filter(None, (make(direct) for make in stage.makers))
        found = [_rewritten(strategy, stage) for strategy in found]
    return found


def _rewritten(strategy: Strategy, stage: Stage) -> Strategy:
    kernels = dict(strategy.kernels)
    for name in kernels:
        for rewrite in stage.rewrites:
            kernels[name] = rewrite(kernels[name])
    return replace(strategy, kernels=kernels)
