"""Has the compiler validate its IR after every pass. A failure names the pass."""

from functools import wraps

from tgc.codegen import schedule
from tgc.dsl import ir, pipeline
from tgc.dsl.ir import analysis
from tgc.dsl.ir.validate import validate_flat, validate_scheduled, validate_typed
from tgc.grammar import InternalError


def validate_every_pass():
    if hasattr(pipeline.flatten, "__wrapped__"):
        return
    pipeline.check_program = validated(pipeline.check_program, lambda program, *_: validate_typed(program))
    pipeline.flatten = validated(pipeline.flatten, lambda result, _: validate_flat(result[0]))
    pipeline.REWRITES[:] = [validated(each, _flat) for each in pipeline.REWRITES]
    for stage in schedule.STAGES:
        stage.makers[:] = [validated(each, strategy_is_valid) for each in stage.makers]
        stage.rewrites[:] = [validated(each, kernel_is_valid) for each in stage.rewrites]


def validated(step, validate):
    @wraps(step)
    def run(*arguments):
        result = step(*arguments)
        try:
            validate(result, *arguments)
        except InternalError as error:
            raise InternalError(f"after `{step.__name__}`, {error}") from None
        return result

    return run


def _flat(after, before):
    if after != before:
        validate_flat(after)


def kernel_is_valid(after, before):
    if after != before:
        validate_scheduled(after, parameters(before))


def strategy_is_valid(strategy, before):
    if strategy:
        added = {*strategy.sizes, *(workspace.symbol for workspace in strategy.workspaces)}
        for kernel in strategy.kernels.values():
            validate_scheduled(kernel, parameters(before) | added)


def parameters(kernel):
    shapes = (atomic.access.tensor.type.shape for atomic in ir.find(kernel, ir.Atomic))
    sizes = {symbol for shape in shapes for entry in shape for symbol in entry.size.symbols()}
    return (analysis.mentioned(kernel) | sizes) - analysis.bound(kernel)
