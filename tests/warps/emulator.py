"""Runs warp-specialised kernels on the CPU, with their roles and copies interleaved at random.

The generated code and `tgc.runtime.warps` run as they are. Only Hopper's instructions are replaced, each by its worst
legal behaviour: a copy spoils its slot when it starts and fills it at any later time, a product reads its operands only
when it is waited for, and its result is NaN until then. A copy to registers lasts until its role's next fence. A hang
is an error.
"""

import threading
from contextlib import contextmanager
from functools import partial
from random import Random
from unittest.mock import patch

import numpy as np
import triton.language as tl

from tgc.runtime.compat import gluon as hw
from tgc.runtime.compat.gluon import gl
from tgc.runtime.constexpr import plain
from tgc.runtime.cpu import launch
from tgc.runtime.cpu.machine import Machine
from tgc.runtime.cpu.values import Value
from tgc.runtime.launch.site import forget_plans
from tgc.runtime.schedules import roles


class Hang(AssertionError):
    pass


@contextmanager
def emulated(seed):
    """Inside, the CPU takes a forced strategy with roles. It yields a list that gains each program's count of roles."""
    random, programs = Random(seed), []
    with (
        patch.object(launch, "Machine", lambda semantic: Hopper(semantic, random, programs)),
        patch.object(roles, "_is_hopper", lambda device: True),
    ):
        forget_plans()
        try:
            yield programs
        finally:
            forget_plans()


class Barrier:
    def __init__(self):
        self.phase = self.bytes = 0

    def change(self, arrivals=0, expected=0):
        self.missing -= arrivals
        self.bytes += expected
        assert self.missing >= 0, "a barrier has more arrivals than its count"
        if self.missing == 0 == self.bytes:
            self.phase, self.missing = self.phase + 1, self.count


class Array:
    """Of barriers or blocks."""

    def __init__(self, items):
        self.items, self.shape = items, [len(items)]

    def index(self, at):
        assert 0 <= number(at) < len(self.items)
        return self.items[number(at)]


class Block:
    def __init__(self, data, dtype, builder):
        self.data, self.dtype, self.shape, self.builder = data, dtype, list(data.shape), builder

    def permute(self, _):
        return Block(self.data.T, self.dtype, self.builder)

    def slice(self, first, count):
        return Block(self.data[first : first + count], self.dtype, self.builder)

    def squares(self):
        return [Block(self.data[:, at : at + 64], self.dtype, self.builder) for at in range(0, self.shape[1], 64)]

    def load(self, layout=None):
        value = Value(self.data.copy(), self.dtype.to_ir(self.builder))
        return tl.tensor(value, tl.block_type(self.dtype, self.shape))

    def store(self, tile):
        self.data[...] = tile.handle.data.reshape(self.data.shape[-2:])


def number(value):
    return int(value.handle.data.item()) if isinstance(value, tl.tensor) else int(plain(value))


def spoil(data):
    data.view(np.uint8)[...] = 0xFF


class Role:
    def __init__(self):
        self.go, self.is_ready = threading.Semaphore(0), lambda: True
        self.products, self.stores, self.vectors = [], [], []


class Hopper(Machine):
    def __init__(self, semantic, random, programs):
        super().__init__(semantic)
        self.random, self.programs, self.role, self.copies = random, programs, None, []
        self.reading = {}
        self.paused, self.failure = threading.Semaphore(0), None
        self.instructions = {
            gl.arange: lambda first, stop, layout: self.call(tl.arange, first, stop),
            gl.zeros: lambda shape, dtype, layout: self.call(tl.zeros, shape, dtype),
            gl.convert_layout: lambda tile, *layout, **options: tile,
            hw.splat: lambda scalar, shape, layout: semantic.splat(scalar, list(map(plain, shape))),
            hw.new_barriers: lambda count: Array([Barrier() for _ in range(count)]),
            hw.new_blocks: self.new_blocks,
            hw.as_squares: lambda blocks: Array([square for block in blocks.items for square in block.squares()]),
            hw.tma_add: partial(self.tma_store, adds=True),
            hw.copy_ahead: self.copy_ahead,
            hw.arrive_when_copied: self.arrive_when_copied,
            hw.as_matrix: lambda block: block,
            hw.zero_unless: lambda kept, tile: self.call(tl.where, kept, tile, self.call(tl.zeros_like, tile)),
            hw.in_registers: lambda tile: tile,
            hw.from_first_lane: lambda word: word,
            hw.keep_alive: lambda barriers: None,
            hw.fence: self.fence,
            hw.sync: self.pause,
            hw.wait: lambda barrier, parity: self.pause(lambda: barrier.phase % 2 != number(parity)),
            hw.wait_for_stores: lambda pending: self.pause(lambda role=self.role: len(role.stores) <= pending),
            **{
                getattr(hw, name): getattr(self, name) for name in ("init", "expect", "arrive", "tma_load", "tma_store")
            },
            **{getattr(hw, name): getattr(self, name) for name in ("start_product", "finish", "specialise")},
        }

    def call(self, function, /, *args, **named):
        if instruction := self.instructions.get(plain(function)):
            result = instruction(*map(plain, args), **{name: plain(value) for name, value in named.items()})
            return self.tuple(result) if isinstance(result, tuple) else self.tuple([result])[0]
        if getattr(plain(function), "__func__", None) is Block.load:
            self.reading.setdefault(self.role, []).append(plain(function).__self__.data)
        return super().call(function, *args, **named)

    # Scheduling

    def specialise(self, produce, produce_args, consume, consume_args, consumers):
        work = [(produce, produce_args), *((consume, [*consume_args, at]) for at in range(consumers))]
        running = [Role() for _ in work]
        self.programs.append(len(work))
        for role, (function, args) in zip(list(running), work, strict=True):
            threading.Thread(target=self.play, args=(role, function, args, running), daemon=True).start()
        # Some are far quicker than others, as a fault may need.
        speeds = {role: 8 ** self.random.random() ** 2 for role in (*running, None)}
        while running and not self.failure:
            ready = [*(role for role in running if role.is_ready()), *([None] if self.copies else [])]
            if not ready:
                raise Hang("every role waits")
            [self.role] = self.random.choices(ready, [speeds[role] ** 2 for role in ready])
            if self.role:
                self.role.go.release()
                self.paused.acquire()
            else:
                self.copies.pop(self.random.randrange(len(self.copies)))()
        if self.failure:
            raise self.failure
        assert not self.copies, "a copy outlives its program"

    def play(self, role, function, args, running):
        role.go.acquire()
        try:
            with np.errstate(all="ignore"):
                self.call_JitFunction(function, args, {})
            assert not role.products, "a product outlives its role"
        except BaseException as error:
            self.failure = error
        running.remove(role)
        self.paused.release()

    def pause(self, until=lambda: True):
        role = self.role
        role.is_ready = until
        self.paused.release()
        role.go.acquire()

    # Instructions

    def init(self, barrier, count):
        barrier.count = barrier.missing = count

    def expect(self, barrier, size):
        barrier.change(arrivals=1, expected=size)

    def arrive(self, barrier, pred=True):
        if number(pred):
            barrier.change(arrivals=1)
        self.pause()

    def fence(self):
        self.reading.pop(self.role, None)

    def new_blocks(self, dtype, shape, count, instead=None):
        *heights, width = shape
        zeros = self.call(tl.zeros, (int(np.prod(heights)), width) if heights else (width,), dtype).handle.data
        memory = np.empty((count, *zeros.shape), zeros.dtype)
        spoil(memory)
        if getattr(instead, "memory", None) is not None and instead.memory.nbytes == memory.nbytes:
            memory = instead.memory.reshape(-1).view(memory.dtype).reshape(memory.shape)
        blocks = Array([Block(data, dtype, self.semantic.builder) for data in memory])
        blocks.memory = memory
        return blocks

    def overwrite(self, block):
        read = [data for reads in self.reading.values() for data in reads]
        assert not any(np.may_share_memory(data, block.data) for data in read), "a copy overwrites what is being read"
        spoil(block.data)

    def copy_ahead(self, block, pointers, mask):
        self.overwrite(block)
        self.role.vectors.append((block, self.call(tl.load, pointers, mask, None if mask is None else 0)))

    def arrive_when_copied(self, barrier, increment_count):
        vectors, self.role.vectors = self.role.vectors, []

        def arrive():
            for block, values in vectors:
                block.store(values)
            barrier.change(arrivals=0 if increment_count else 32)

        self.copies.append(arrive)

    def tma_load(self, descriptor, at, barrier, block):
        def arrive():
            block.store(self.call(descriptor.load, at))
            barrier.change(expected=-block.data.nbytes)

        self.overwrite(block)
        self.copies.append(arrive)

    def tma_store(self, descriptor, at, block, adds=False):
        stores = self.role.stores

        def leave():
            """A role's stores end in order."""
            descriptor, at, block = stores.pop(0)
            tile = self.call(tl.reshape, block.load(), descriptor.block_shape)
            if adds:
                total, old = (self.call(tl.cast, each, tl.float32) for each in (tile, self.call(descriptor.load, at)))
                total.handle.data[...] += old.handle.data
                tile = self.call(tl.cast, total, tile.dtype)
            self.call(descriptor.store, at, tile)

        stores.append((descriptor, at, block))
        self.copies.append(leave)

    def start_product(self, a, b, total=None):
        zeros = self.call(tl.zeros, (a.shape[0], b.shape[1]), tl.float32)
        result = tl.tensor(Value(np.full(zeros.handle.data.shape, np.nan, np.float32), zeros.handle.dtype), zeros.type)
        self.role.products.append((result, a, b, total))
        return result

    def finish(self, pending, *values):
        self.pause()
        while len(self.role.products) > pending:
            result, *operands, total = self.role.products.pop(0)
            a, b = (operand.load() if isinstance(operand, Block) else operand for operand in operands)
            result.handle.data[...] = self.call(tl.dot, a, b, total).handle.data
        return values if len(values) > 1 else values[0]
