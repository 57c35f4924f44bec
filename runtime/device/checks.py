"""The faults that a kernel can meet.

Tile code reports an index out of range on every device: see Note [Strays]. On the CPU, `CHECK` is the row of the
kernel's table. On a GPU it is that row's number, from 1, or 0 if the check cannot fail.

The functions named `check` raise on the CPU, and compile to nothing for a GPU. `active` is None, or a mask that
broadcasts with the value and picks the lanes that count. `what` and `where` are any text. These are builtins, not
`@triton.jit` functions, so that the text never becomes part of a symbol's name.
"""

import triton
import triton.language as tl

from tgc.runtime.compat.compiler import builtin, get_int_dtype
from tgc.runtime.constexpr import plain
from tgc.runtime.device.constants import capability

_REPORT = tl.constexpr("@$1 st.global.wt.v2.b64 [$2], {$3, $4}; @$1 st.global.wt.b64 [$5], $2;")


@triton.jit
def stray(failed, index, limit, CHECK: tl.constexpr):
    """The lanes that have `failed`. On the CPU the first of them raises."""
    _raise(failed, index, limit, CHECK)
    return failed


@triton.jit
def report(lanes, index, limit, CHECK: tl.constexpr, addresses):
    """Each of `lanes` writes its index and the limit to the check's slot, and sets the alarm."""
    if CHECK and addresses is not None:
        alarm, slot = addresses[0], addresses[1] + 16 * (CHECK - 1)
        index, limit = index.to(tl.int64), tl.cast(limit, tl.int64)
        if capability() > 0:
            # A `tl.store` would want its own layout, and get it through shared memory and a barrier.
            operands = [lanes, slot, index, limit, alarm]
            tl.inline_asm_elementwise(_REPORT, "=r,b,l,l,l,l", operands, tl.int32, is_pure=False, pack=1)
        else:
            each = lanes.to(tl.int32) * 0
            tl.store(slot.to(tl.pointer_type(tl.int64)) + each, index, lanes)
            tl.store(slot.to(tl.pointer_type(tl.int64)) + each + 1, limit, lanes)
            tl.store(alarm.to(tl.pointer_type(tl.int64)) + each, slot, lanes)


@triton.jit
def nan_where(lanes, x, CHECK: tl.constexpr):
    """A float whose bits are all set is NaN."""
    if CHECK and x.dtype.is_floating():
        integer: tl.constexpr = get_int_dtype(x.dtype.primitive_bitwidth, True)
        x = (x.to(integer, bitcast=True) | -lanes.to(integer)).to(x.dtype, bitcast=True)
    return x


@triton.jit
def in_tile(position, start, BLOCK: tl.constexpr, stop):
    return (position >= start) & (position - start < BLOCK) & (position < stop)


@builtin
def _raise(failed, index, limit, check, _semantic=None):
    if _on_cpu(_semantic) and (lanes := _semantic.numbers(failed)).any():
        first, end = (int((_semantic.numbers(value) * lanes)[lanes][0]) for value in (index, limit))
        raise plain(check).error(first, end)


@builtin
def check_index(index, size, active, what, _semantic=None):
    """Raises IndexError unless `index` lies in `0..size`."""
    if _on_cpu(_semantic) and (stray := _outside(index, size, active, _semantic)):
        raise IndexError(f"{plain(what)}: index {stray}")


@builtin
def check_shift(amount, bits, active, where, _semantic=None):
    """Raises OverflowError unless `amount` lies in `0..bits`."""
    if _on_cpu(_semantic) and (stray := _outside(amount, bits, active, _semantic)):
        raise OverflowError(f"{plain(where)}: shift by {stray}")


@builtin
def check_divisor(b, active, where, _semantic=None):
    """Raises ZeroDivisionError if `b` is an integer and zero."""
    if _on_cpu(_semantic):
        divisors = _semantic.numbers(b)
        if divisors.dtype.kind != "f" and ((divisors == 0) & _lanes(active, _semantic)).any():
            raise ZeroDivisionError(f"{plain(where)}: division by zero")


@builtin
def check(ok, what, _semantic=None):
    """Raises IndexError unless `ok` holds in every lane."""
    if _on_cpu(_semantic) and not _semantic.numbers(ok).all():
        raise IndexError(plain(what))


def _on_cpu(semantic) -> bool:
    """Not by its class, whose module needs NumPy."""
    return hasattr(semantic, "numbers")


def _lanes(active, semantic):
    return True if plain(active) is None else semantic.numbers(active)


def _outside(value, limit, active, semantic) -> str | None:
    """Describes the first active lane of `value` that is not in `0..limit`, if there is one."""
    values, limits = semantic.numbers(value), semantic.numbers(limit)
    stray = ((values < 0) | (values >= limits)) & _lanes(active, semantic)
    if not stray.any():
        return None
    first, end = ((numbers * stray)[stray][0] for numbers in (values, limits))
    return f"{first} is out of range 0..{end}"
