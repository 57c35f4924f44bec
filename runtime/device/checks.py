"""The faults that tg reports on the CPU and lets pass on a GPU, where these functions compile to nothing.

`active` is None, or a mask that broadcasts with the value and picks the lanes that count. `what` and `where` are any
text. These are builtins, not `@triton.jit` functions, so that the text never becomes part of a symbol's name.
"""

from triton.language.core import builtin

from tgc.runtime.constexpr import plain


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
