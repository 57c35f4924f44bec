"""Runs one program of a grid. All threads that stand at the same instruction carry it out at once."""

import numpy as np

from tests.ptx import accesses, arithmetic, warps
from tests.ptx.errors import Fault, Unsupported
from tests.ptx.formats import Bits, join, ones, split, width

_MOST_STEPS = 2_000_000
_BARRIERS = {"bar", "barrier"}
_COLLECTIVES = {"shfl", "redux", "ldmatrix", "stmatrix", "mma"}


def run(kernel, threads):
    end = len(kernel.code)
    # While the threads are together, `counters` is None and `at` is the place of them all.
    at, counters, here = 0, None, threads.everyone
    for _ in range(_MOST_STEPS):
        if counters is not None:
            at = min(set(counters.tolist()), key=lambda place: (_patience(kernel, place), place))
            here = counters == at
            if here.all():
                counters, here = None, threads.everyone
        if at == end:
            return
        instruction = kernel.code[at]
        threads.active = here & (threads.get(instruction.guard) & Bits(1) != 0) if instruction.guard else here
        following = at + 1
        if instruction.opcode in ("bra", "ret", "exit"):
            target = kernel.labels[instruction.operands[0]] if instruction.opcode == "bra" else end
            counters = np.where(threads.active, target, np.where(here, following, at if counters is None else counters))
            continue
        if threads.active is here or threads.active.any():
            _execute(threads, instruction)
        if counters is not None:
            counters[here] = following
        at = following
    raise Unsupported(f"a program of more than {_MOST_STEPS} steps")


def _patience(kernel, place):
    """Threads wait at an instruction of the whole warp, and longer at a barrier, until the others have caught up."""
    if place == len(kernel.code):
        return 3
    instruction = kernel.code[place]
    if instruction.opcode in _BARRIERS:
        return 1 if "warp" in instruction.modifiers else 2
    return int(instruction.opcode in _COLLECTIVES)


def _execute(threads, instruction):
    try:
        _HANDLERS.get(instruction.opcode, _calculate)(threads, instruction)
    except Fault as fault:
        raise Fault(f"{fault}: {instruction.text}") from None


def _calculate(threads, instruction):
    if not instruction.types or instruction.opcode not in arithmetic.OPCODES:
        raise Unsupported(instruction.text)
    target, *sources = instruction.operands
    threads.set(target, arithmetic.compute(instruction, list(map(threads.get, sources))))


def _compare(threads, instruction):
    targets, *sources = instruction.operands
    results = arithmetic.compare(instruction, list(map(threads.get, sources)))
    for target, result in zip(targets.split("|"), results, strict=False):
        threads.set(target, result.astype(Bits))


def _move(threads, instruction):
    """A vector on the right is packed, and one on the left is unpacked."""
    if not instruction.types:
        raise Unsupported(instruction.text)
    targets, sources, size = instruction.vector(0), instruction.vector(1), width(instruction.type)
    if len(sources) > 1:
        bits = join(map(threads.get, sources), size // len(sources))
    else:
        bits = threads.get(sources[0]) & ones(size)
    for target, field in zip(targets, split(bits, len(targets), size // len(targets)), strict=True):
        threads.set(target, field)


def _convert_address(threads, instruction):
    if "global" not in instruction.modifiers:
        raise Unsupported(instruction.text)
    _move(threads, instruction)


def _synchronise(threads, instruction):
    """The order in which threads run has done all that a barrier or a fence asks."""
    if "red" in instruction.modifiers:
        raise Unsupported(instruction.text)


_HANDLERS = {
    "mov": _move,
    "cvta": _convert_address,
    "setp": _compare,
    "ld": accesses.load,
    "st": accesses.store,
    "cp": accesses.copy,
    "atom": accesses.atomic,
    "red": accesses.atomic,
    "shfl": warps.shuffle,
    "vote": warps.vote,
    "redux": warps.reduce,
    "ldmatrix": warps.load_matrices,
    "stmatrix": warps.store_matrices,
    "mma": warps.multiply_matrices,
    **dict.fromkeys([*_BARRIERS, "fence", "membar", "griddepcontrol"], _synchronise),
}
