"""The instructions that the 32 threads of a warp carry out together."""

import re

import numpy as np

from tests.ptx.arithmetic import INTEGER_FUNCTIONS
from tests.ptx.errors import Unsupported
from tests.ptx.formats import FLOATS, Bits, decode, encode, join, ones, split, width
from tests.ptx.threads import WARP


def shuffle(threads, instruction):
    targets, source, offset, limits = instruction.operands[:4]
    lane, mode = threads.lane, instruction.modifiers[1]
    offset = decode(threads.get(offset), "s32") & 31
    limits = decode(threads.get(limits), "s32")
    segment = limits >> 8 & 31
    first = lane & segment
    last = first | limits & 31 & ~segment
    other = {"bfly": lane ^ offset, "up": lane - offset, "down": lane + offset, "idx": first | offset & ~segment}[mode]
    inside = other >= last if mode == "up" else other <= last
    results = threads.get(source)[threads.warp * WARP + np.where(inside, other, lane)], inside.astype(Bits)
    for target, bits in zip(targets.split("|"), results, strict=False):
        threads.set(target, bits)


def reduce(threads, instruction):
    target, source, members = instruction.operands
    if instruction.type in FLOATS or (decode(threads.get(members), "u32") != ones(WARP)).any():
        raise Unsupported(instruction.text)
    values = decode(threads.get(source), instruction.type).reshape(-1, WARP)
    totals = INTEGER_FUNCTIONS[instruction.modifiers[1]].reduce(values, axis=1)
    threads.set(target, encode(totals[threads.warp], instruction.type))


def vote(threads, instruction):
    target, source, members = instruction.operands
    if "ballot" not in instruction.modifiers or (decode(threads.get(members), "u32") != ones(WARP)).any():
        raise Unsupported(instruction.text)
    bits = (threads.get(source) & Bits(1)) << threads.lane.astype(Bits)
    threads.set(target, np.bitwise_or.reduce(bits.reshape(-1, WARP), axis=1)[threads.warp])


def load_matrices(threads, instruction):
    for register, (rows, addresses, row, column) in _matrices(threads, instruction, 0, 1):
        held = np.zeros((threads.count, 8), Bits)
        held[rows] = threads.shared_memory.read(addresses, 2, 8)
        threads.set(register, join(held[row, column], 16))


def store_matrices(threads, instruction):
    for register, (rows, addresses, row, column) in _matrices(threads, instruction, 1, 0):
        held = np.zeros((threads.count, 8), Bits)
        held[row, column] = split(threads.get(register), 2, 16)
        threads.shared_memory.write(addresses, 2, held[rows])


def _matrices(threads, instruction, registers_at, address_at):
    """Each register holds a matrix of 8 by 8, and eight threads give the addresses of its rows.

    With the register come those threads, their addresses, and the row and column of each thread's two elements. A row
    is named by the thread that gives its address.
    """
    if "m8n8" not in instruction.modifiers or instruction.type != "b16":
        raise Unsupported(instruction.text)
    _, addresses = threads.locate(instruction.operands[address_at], ["shared"])
    group, pair = np.broadcast_arrays(threads.lane // 4, 2 * (threads.lane % 4) + np.arange(2)[:, None])
    row, column = (pair, group) if "trans" in instruction.modifiers else (group, pair)
    for at, register in enumerate(instruction.vector(registers_at)):
        rows = threads.active & (threads.lane // 8 == at)
        yield register, (rows, addresses[rows], threads.warp * WARP + 8 * at + row, column)


def multiply_matrices(threads, instruction):
    """`mma`, with sums in `float64` that are rounded once."""
    shape = re.search(r"\.m16n8k(\d+)\.row\.col", instruction.text)
    if not shape or len(instruction.operands) != 4:
        raise Unsupported(instruction.text)
    result_type, left_type, right_type, addend_type = instruction.types
    warp, (group, member), depth = threads.warp, np.divmod(threads.lane, 4), int(shape[1])
    left, right = np.zeros((warp[-1] + 1, 16, depth)), np.zeros((warp[-1] + 1, depth, 8))
    packed = max(32 // width(left_type), 1)
    for at, values in enumerate(_elements(threads, instruction.vector(1), left_type)):
        register, field = divmod(at, packed)
        left[warp, group + 8 * (register % 2), (register // 2 * 4 + member) * packed + field] = values
    for at, values in enumerate(_elements(threads, instruction.vector(2), right_type)):
        register, field = divmod(at, packed)
        right[warp, (register * 4 + member) * packed + field, group] = values
    product, results = (left[..., None] * right[:, None]).sum(axis=2), []
    for at, addend in enumerate(_elements(threads, instruction.vector(3), addend_type)):
        total = product[warp, group + 8 * (at // 2), 2 * member + at % 2] + addend
        if "satfinite" in instruction.modifiers:
            total = np.clip(total, -(2**31), 2**31 - 1)
        results.append(encode(total if result_type in FLOATS else total.astype(np.int64), result_type))
    targets = instruction.vector(0)
    each = len(results) // len(targets)
    for at, target in enumerate(targets):
        threads.set(target, join(results[at * each : (at + 1) * each], width(result_type)))


def _elements(threads, registers, name):
    size = width(name)
    return [decode(bits, name) for each in registers for bits in split(threads.get(each), max(32 // size, 1), size)]
