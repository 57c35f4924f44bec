"""Looks up 16-bit values by 4-bit codes, in registers. See Note [Tables]."""

import math

import triton
import triton.language as tl

from tgc.runtime.compat.compiler import builtin
from tgc.runtime.constexpr import plain
from tgc.runtime.device.constants import capability
from tgc.runtime.device.shapes import lanes_along, with_size
from tgc.runtime.device.windows import parted, repeated
from tgc.runtime.device.workarounds import prevent_narrowing

_RUN = 32
"""The fewest lanes that repay a table."""
_PAIRS = tl.constexpr(_RUN // 2)
_FEW_ROWS = tl.constexpr(32)
"""With more, Hopper reads the right operand from shared memory."""


@builtin
def suits_table(T, stride, block, runs, _semantic=None):
    """`stride` is that of the codes. `runs` are the numbers of lanes that share the table's inputs."""
    T, stride, *lengths = map(plain, (T, stride, block, *runs))
    are_known = all(isinstance(each, int) for each in (stride, *lengths))
    is_long = are_known and stride == 1 and math.gcd(*lengths) % _RUN == 0
    return tl.constexpr(is_long and T.primitive_bitwidth == 16 and capability(_semantic=_semantic).value > 0)


@triton.jit
def look_up(table, code, axis: tl.constexpr):
    """`table[code]` in each lane. Four adjacent lanes compute the same words, which LLVM then computes once."""
    lows, highs = tl.tuple([]), tl.tuple([])
    for at in tl.static_range(0, 16, 4):
        first, second = _pair(table[at], table[at + 1]), _pair(table[at + 2], table[at + 3])
        lows, highs = lows + (_bytes(first, second, 0x6420),), highs + (_bytes(first, second, 0x7531),)  # noqa: RUF005
    codes = parted(code, axis, 8)
    eight = codes[0]
    for at in tl.static_range(1, 8):
        eight |= codes[at] << 4 * at
    eight = repeated(eight.reshape(with_size(code.shape, axis, code.shape[axis] // 8)), code.shape, axis)
    lane = lanes_along(code.shape[axis], axis, len(code.shape)).to(tl.uint32)
    # The low three bits of a code pick one of eight bytes, and the fourth says of which eight.
    within = prevent_narrowing(eight & 0x77777777) >> 4 * (lane & 4)
    half = prevent_narrowing(eight >> 1 & 0x44444444 | 0x32103210) >> 4 * (lane & 4)
    low, high = _among_sixteen(lows, within, half), _among_sixteen(highs, within, half)
    two = _bytes(low, high, tl.where(lane & 2 != 0, 0x7362, 0x5140))
    even, odd = tl.inline_asm_elementwise("mov.b32 {$0, $1}, $2;", "=h,=h,r", [two], (tl.uint16, tl.uint16), True, 1)
    return tl.where(lane & 1 != 0, odd, even).to(table[0].dtype, bitcast=True)


@triton.jit
def as_looked_up(left, right, TABLED: tl.constexpr):
    """Both operands of a product, in an order along the contracted axis for which `right` stays in its registers.

    Four threads look up a run each, and the instruction for few rows wants two lanes from each of them in turn.
    """
    if TABLED and len(left.shape) == 2 and left.shape[0] <= _FEW_ROWS and left.shape[1] == 4 * _PAIRS * 2:
        left = left.reshape(left.shape[0], 4, _PAIRS, 2).permute(0, 2, 1, 3).reshape(left.shape)
        right = right.reshape(4, _PAIRS, 2, right.shape[1]).permute(1, 0, 2, 3).reshape(right.shape)
    return left, right


@triton.jit
def _among_sixteen(words, within, half):
    return _bytes(_bytes(words[0], words[1], within), _bytes(words[2], words[3], within), half)


@triton.jit
def _bytes(first, second, places):
    """Four of the eight bytes of two words. Each of the low four nibbles of `places` picks one."""
    operands = first, second, places
    return tl.inline_asm_elementwise("prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, True, 1)


@triton.jit
def _pair(low, high):
    halves = low.to(tl.uint16, bitcast=True), high.to(tl.uint16, bitcast=True)
    return tl.inline_asm_elementwise("mov.b32 $0, {$1, $2};", "=r,h,h", halves, tl.uint32, True, 1)
