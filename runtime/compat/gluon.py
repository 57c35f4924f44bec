"""Hopper's asynchronous instructions, under names that are the same in every supported Triton.

Gluon is experimental, and renames things between releases. All that `tgc.runtime.warps` needs of it is here.
"""

import math

import triton.language as tl
from triton._C.libtriton import ir
from triton.experimental.gluon import jit
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tgc.runtime.constexpr import plain

__all__ = ["gl", "jit"]

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
copy_ahead = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
arrive_when_copied = async_copy.mbarrier_arrive
"""Each thread arrives, once the copies that it has started are over."""
wait_for_stores = tma.store_wait
fence = hopper.fence_async_shared
"""Orders ordinary reads and writes of shared memory before the accesses of TMA and the tensor cores."""
sync = getattr(gl, "barrier", None) or gl.thread_barrier
"""A barrier for the threads of one role."""
init, expect, wait, arrive = mbarrier.init, mbarrier.expect, mbarrier.wait, mbarrier.arrive

_PRODUCER_REGISTERS = {2: 24, 3: 32}
CONSUMER_REGISTERS = {2: 240, 3: 160}


def accumulator_layout(columns: int, bits: int = 16):
    """A warpgroup's. The number of columns chooses the instruction, and moves no element to another register."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 256 // bits])


def shared_layout(block, bits: int):
    """The widest swizzle that the block's rows allow."""
    if len(block) == 1:
        return gl.SwizzledSharedLayout(1, 1, 1, [0])
    row = block[-1] * bits // 8
    return gl.NVMMASharedLayout(min(row, 128) if row >= 32 else 0, bits, len(block))


TILE = tl.constexpr(accumulator_layout(8))


@builtin
def splat(scalar, shape, layout, _semantic=None):
    return _semantic.splat(scalar, [plain(size) for size in shape], plain(layout))


@builtin
def new_barriers(count, _semantic=None):
    return gl.allocate_shared_memory(gl.int64, [plain(count), 1], mbarrier.MBarrierLayout(), _semantic=_semantic)


@builtin
def new_blocks(dtype, shape, count, instead=None, _semantic=None):
    """`count` blocks of a shape. They take over the memory of those in `instead`, if that has just their size."""
    dtype, shape, instead = plain(dtype), [plain(count), *map(plain, shape)], plain(instead)
    layout = shared_layout(shape[1:], dtype.primitive_bitwidth)
    if instead is not None and _bits(instead.dtype, instead.shape) == _bits(dtype, shape):
        return instead._reinterpret(dtype, shape, layout, _semantic=_semantic)
    return gl.allocate_shared_memory(dtype, shape, layout, _semantic=_semantic)


def _bits(dtype, shape) -> int:
    return int(dtype.primitive_bitwidth * math.prod(map(plain, shape)))


@builtin
def as_squares(blocks, _semantic=None):
    """Blocks of 64 rows of 16-bit elements, cut into squares. The widest swizzle stores them so anyway."""
    shape = [math.prod(map(plain, blocks.shape)) // 64**2, 64, 64]
    return blocks._reinterpret(blocks.dtype, shape, shared_layout(shape[1:], 16), _semantic=_semantic)


@builtin
def tma_add(descriptor, at, block, _semantic=None):
    """Triton 3.6 has the instruction, but no name for it."""
    if hasattr(tma, "async_atomic_add"):
        return tma.async_atomic_add(descriptor, at, block, _semantic=_semantic)
    at = _semantic._convert_to_ir_values(at, require_i64=False)
    return _semantic.builder.create_async_tma_reduce(ir.DESCRIPTOR_REDUCE_KIND.ADD, descriptor.handle, at, block.handle)


@builtin
def as_matrix(block, _semantic=None):
    """A descriptor's block, with all its dimensions but the last as the rows."""
    if len(block.shape) == 2:
        return block
    *heights, width = map(plain, block.shape)
    shape = [math.prod(heights), width]
    layout = shared_layout(shape, block.dtype.primitive_bitwidth)
    return block._reinterpret(block.dtype, shape, layout, _semantic=_semantic)


@builtin
def keep_alive(barriers, _semantic=None):
    """Triton gives the bytes of a barrier to another buffer after its last use, without invalidating it."""
    barriers._keep_alive(_semantic=_semantic)


@builtin
def from_first_lane(word, _semantic=None):
    shuffle = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
    return tl.inline_asm_elementwise(shuffle, "=r,r", [word], tl.int32, is_pure=False, pack=1, _semantic=_semantic)


@builtin
def zero_unless(kept, tile, _semantic=None):
    """It works on whole registers, which `where` would take apart and put together again."""
    bits = tile.dtype.primitive_bitwidth
    word = tl.core.get_int_dtype(bits, True)
    mask = _semantic.minus(_semantic.cast(kept, word))
    args = [mask, _semantic.bitcast(tile, word)]
    both = tl.inline_asm_elementwise("and.b32 $0, $1, $2;", "=r,r,r", args, word, True, 32 // bits, _semantic=_semantic)
    return _semantic.bitcast(both, tile.dtype)


@builtin
def in_registers(tile, _semantic=None):
    """A tile in the form in which the tensor cores take a left operand from registers."""
    bits = tile.dtype.primitive_bitwidth
    # Without this copy of whole registers, ptxas may pack two halves the wrong way round, and then swap them.
    tile = tl.inline_asm_elementwise(
        "mov.b32 $0, $1;", "=r,r", [tile], tile.dtype, True, 32 // bits, _semantic=_semantic
    )
    return _semantic.convert_layout(tile, gl.DotOperandLayout(0, accumulator_layout(8, bits), 32 // bits))


@builtin
def start_product(a, b, total=None, _semantic=None):
    """Starts `total + a @ b`, which only `finish` may be given before it is read."""
    bits, shape = b.dtype.primitive_bitwidth, [plain(a.shape[0]), plain(b.shape[1])]
    layout, adds = accumulator_layout(shape[1], bits), plain(total) is not None
    if isinstance(a, tl.tensor):
        a = _semantic.convert_layout(a, gl.DotOperandLayout(0, layout, 32 // bits), assert_trivial=True)
    total = _semantic.convert_layout(total, layout, True) if adds else _semantic.full(shape, 0, gl.float32, layout)
    started = hopper.warpgroup_mma(a, b, total, use_acc=adds, is_async=True, _semantic=_semantic)
    return _semantic.convert_layout(tl.tensor(started.handle, total.type), TILE.value, True)


@builtin
def finish(pending, *values, _semantic=None):
    """Waits until only `pending` products are in flight. No compiler moves the making or use of `values` across it."""
    return hopper.warpgroup_mma_wait(pending, deps=list(values), _semantic=_semantic)


@builtin
def specialise(produce, produce_args, consume, consume_args, consumers, _semantic=None, _generator=None):
    """Runs `produce` on one warp, and `consume` on each of `consumers` warpgroups, which also takes its number."""
    count = plain(consumers)
    roles = [(consume, tl.tuple([*consume_args, tl.constexpr(number)])) for number in range(count)]
    registers = [*(CONSUMER_REGISTERS[count] for _ in roles[1:]), _PRODUCER_REGISTERS[count]]
    warps = [*(4 for _ in roles[1:]), 1]
    _semantic.warp_specialize([*roles, (produce, produce_args)], warps, registers, _generator)
