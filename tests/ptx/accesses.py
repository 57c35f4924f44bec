"""The instructions that reach memory. An asynchronous copy happens at once."""

from dataclasses import replace

import numpy as np

from tests.ptx.arithmetic import INTEGER_FUNCTIONS, compute
from tests.ptx.errors import Unsupported
from tests.ptx.formats import Bits, decode, ones, split, width


def load(threads, instruction):
    targets, name = instruction.vector(0), instruction.type
    if "param" in instruction.modifiers:
        parameter, _, offset = instruction.operands[1].partition("+")
        if parameter not in threads.arguments:
            raise Unsupported(instruction.text)
        columns = split(
            threads.uniform(threads.arguments[parameter] >> 8 * int(offset or 0)), len(targets), width(name)
        )
    else:
        memory, addresses = threads.locate(instruction.operands[1], instruction.modifiers)
        columns = map(threads.spread, memory.read(addresses[threads.active], width(name) // 8, len(targets)).T)
    for target, bits in zip(targets, columns, strict=True):
        threads.set(target, decode(bits, name).view(Bits) if name[0] == "s" else bits)


def store(threads, instruction):
    memory, addresses = threads.locate(instruction.operands[0], instruction.modifiers)
    values = _rows(threads, instruction.vector(1))
    memory.write(addresses[threads.active], width(instruction.type) // 8, values)


def copy(threads, instruction):
    """`cp.async`, which fills with zeros what lies past the number of bytes to be read."""
    if {"bulk", "mbarrier"} & set(instruction.modifiers):
        raise Unsupported(instruction.text)
    if "global" not in instruction.modifiers:
        return
    target, source, size, *rest = instruction.operands
    (shared, targets), (memory, sources) = threads.locate(target, ["shared"]), threads.locate(source, ["global"])
    wanted, size = decode(threads.get(rest[0] if rest else size), "u32"), int(size, 0)
    reading, data = threads.active & (wanted > 0), np.zeros((threads.count, size), Bits)
    if (wanted[reading] != size).any():
        raise Unsupported(instruction.text)
    data[reading] = memory.read(sources[reading], 1, size)
    shared.write(targets[threads.active], 1, data[threads.active])


def atomic(threads, instruction):
    """`atom` and `red`. Threads that share an address take turns, in the order of their numbers."""
    if instruction.opcode == "red":
        instruction = replace(instruction, operands=(("_",) * len(instruction.vector(1)), *instruction.operands))
    memory, addresses = threads.locate(instruction.operands[1], instruction.modifiers)
    addresses, size = addresses[threads.active], width(instruction.type) // 8
    operands = [_rows(threads, instruction.vector(at)) for at in range(2, len(instruction.operands))]
    old, waiting = np.zeros_like(operands[0]), np.arange(len(addresses))
    while waiting.size:
        firsts = np.unique(addresses[waiting], return_index=True)[1]
        turn, waiting = waiting[firsts], np.delete(waiting, firsts)
        old[turn] = memory.read(addresses[turn], size, old.shape[1])
        memory.write(addresses[turn], size, _updated(instruction, old[turn], *(each[turn] for each in operands)))
    for target, bits in zip(instruction.vector(0), old.T, strict=True):
        threads.set(target, threads.spread(bits))


def _updated(instruction, old, operand, replacement=None):
    if "exch" in instruction.modifiers:
        return operand
    if "cas" in instruction.modifiers:
        return np.where(old == operand & ones(width(instruction.type)), replacement, old)
    opcode = next((each for each in instruction.modifiers if each in INTEGER_FUNCTIONS), None)
    if opcode is None:
        raise Unsupported(instruction.text)
    flushes = instruction.type == "f32" and "global" in instruction.modifiers
    return compute(replace(instruction, opcode=opcode, modifiers=("ftz",) * flushes), [old, operand])


def _rows(threads, registers):
    return np.stack([threads.get(register)[threads.active] for register in registers], axis=1)
