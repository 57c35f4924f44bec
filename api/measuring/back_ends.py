"""Why a launch gets the back end that it does."""

from collections.abc import Sequence

from tgc.codegen.schedule.notes import Note
from tgc.runtime.schedules import roles
from tgc.runtime.schedules.config import Config
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.problem import Layout
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.table import Descriptor
from tgc.runtime.schedules.workload import Workload
from tgc.sampling.signature import format_value


def has_roles(config: object) -> bool:
    return isinstance(config, Config) and config.kernels[0].consumers > 0


def back_end(search: LoopSearch, configs: Sequence[Config], notes: Sequence[Note]) -> str:
    """`configs` has the best of each strategy, with the model's choice first."""
    if has_roles(configs[0]):
        return "Gluon, since the cost model expects roles to be fastest"
    strategy = next((each for each in search.loop.strategies if each.kernels[0].roles), None)
    if strategy is None:
        refusals = (note.text for note in notes if note.rewrite == "specialise")
        return f"Triton, since {next(refusals, 'the kernel has no product for the tensor cores')}"
    workload = Schedule(search.problem, strategy).workloads[0]
    if any(map(has_roles, configs)) or (all(workload.extents.values()) and any(roles.variants(workload))):
        return "Triton, since the cost model expects no gain from roles at these sizes"
    return f"Triton, since {_obstacle(workload)}"


def _obstacle(workload: Workload) -> str:
    """What keeps a kernel that has roles from using them in this call."""
    if workload.device.capability != 90:
        return f"roles need sm_90, and this is {workload.device.name}"
    if not roles.suits(workload):
        types = " and ".join(dict.fromkeys(format_value(dtype) for _, dtype in workload.dots))
        return f"roles need products of f16, bf16 or fp8 only, and these are of {types}"
    if not all(workload.extents.values()):
        return "an axis is empty"
    for access, layout in workload.accesses:
        if access.tma and access.kind == "read" and not layout.suits(access.tma, stores=False):
            return f"roles need TMA to copy `{access.tensor}`, which {unsuited_to_tma(layout, access.tma)}"
        if access.tma and not workload.has_unit_steps(access.tma):
            return f"roles need TMA to copy `{access.tensor}`, which is read with a stride"
    allowed = " that `#[autotune]` allows" if workload.kernel.tuning else ""
    return f"no configuration of roles{allowed} suits the tensor cores, the registers and shared memory"


def unsuited_to_tma(layout: Layout, descriptor: Descriptor) -> str:
    if layout.contiguous not in (descriptor.rows, descriptor.columns):
        return "is contiguous along neither axis of its tile"
    if layout.contiguous in descriptor.shifted:
        return "has tiles that may start anywhere in a row"
    return "is empty, expanded or bool, or its rows do not start and end on 16 bytes"
