"""The element-wise instructions of Triton's IR, computed by NumPy.

Integers wrap, and dividing one by zero gives some value. Floats narrower than f32 compute in f32 and round once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from tgc.runtime import scalars
from tgc.runtime.compat.compiler import ir
from tgc.runtime.cpu.values import Array, Value, convert, decode, encode, storage, unsigned

_Operation = Callable[..., Array]
_Instruction = Callable[..., Value]


def _real(operation: _Operation) -> _Instruction:
    return lambda _, *operands: encode(operation(*map(decode, operands)), operands[0].dtype)


def _signed(operation: _Operation) -> _Instruction:
    def instruction(_: object, a: Value, b: Value) -> Value:
        if a.data.dtype.kind == "b":
            return Value(operation(a.data.astype(np.int8), b.data.astype(np.int8)) & 1 != 0, a.dtype)
        return Value(operation(a.data, b.data), a.dtype)

    return instruction


def _unsigned(operation: _Operation) -> _Instruction:
    return _signed(lambda a, b: operation(unsigned(a), unsigned(b)).view(a.dtype))


def _comparisons(prefix: str, read: Callable[[Value], Array]) -> dict[str, _Instruction]:
    def compare(operation: _Operation) -> _Instruction:
        return lambda _, a, b: Value(operation(read(a), read(b)), tl.int1)

    operations = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
    return {prefix + name: compare(operation) for name, operation in operations.items()}


def _extreme(operation: _Operation, negative_zero_wins: bool) -> _Operation:
    """`operation`, with the order between the two zeros that NumPy leaves open."""
    return lambda a, b: np.where(
        (a == b) & (np.signbit(a) == negative_zero_wins), a, np.where(a == b, b, operation(a, b))
    )


def _multiply_high(a: Array, b: Array) -> Array:
    wide = object if a.itemsize == 8 else np.uint64
    high: Array = a.astype(wide) * b.astype(wide) >> 8 * a.itemsize
    return high.astype(a.dtype)


def _each(function: Callable[..., float]) -> _Operation:
    return np.vectorize(function, otypes=[np.float64])


def _in_f64(operation: _Operation) -> _Operation:
    """`operation` with the same result on every CPU: NumPy's f32 functions vary with the instruction set."""
    return lambda *operands: operation(*(operand.astype(np.float64) for operand in operands))


def _to_odd(rounded: Array, error: Array) -> Array:
    """The f64 next to `rounded + error` whose last bit is set, unless the sum is exact. Rounding that again is safe."""
    moves = np.isfinite(error) & (error != 0) & (rounded.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(rounded, np.copysign(np.inf, error)), rounded)


def _sum_to_odd(a: Array, b: Array) -> Array:
    total = a + b
    part = total - a
    return _to_odd(total, (a - (total - part)) + (b - part))


def _fma(a: Array, b: Array, c: Array) -> Array:
    if c.itemsize == 8:
        return _each(scalars.fma)(a, b, c)
    return _sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64))


def _from_integer(data: Array, dtype: tl.dtype) -> Value:
    if dtype.primitive_bitwidth >= 32:
        return Value(data.astype(storage(dtype)), dtype)
    if data.itemsize < 8:
        return encode(data.astype(np.float64), dtype)
    low = data & 0xFFFF
    return encode(_sum_to_odd((data - low).astype(np.float64), low.astype(np.float64)), dtype)


def _int_cast(_: object, x: Value, target: Any, signed: bool) -> Value:
    return Value((x.data if signed else unsigned(x.data)).astype(storage(target.scalar)), target.scalar)


def _fp_to_ui(_: object, x: Value, target: Any) -> Value:
    return Value(decode(x).astype(np.uint64).astype(storage(target.scalar)), target.scalar)


def _fp_to_fp(_: object, x: Value, target: Any, rounding: object = None) -> Value:
    return convert(x, target.scalar, toward_zero=rounding is not None and rounding == ir.ROUNDING_MODE.RTZ)


def _bitcast(_: object, x: Value, target: Any) -> Value:
    return Value(x.data.view(storage(target.scalar)), target.scalar)


def _on_sign_bit(operation: Callable[[Array, int], Array]) -> _Instruction:
    return lambda _, x: Value(operation(unsigned(x.data), 1 << 8 * x.data.itemsize - 1).view(x.data.dtype), x.dtype)


def _clamp(builder: Any, x: Value, low: Value, high: Value, nans: object) -> Value:
    kind = "imumf" if nans == ir.PROPAGATE_NAN.ALL else "numf"
    result: Value = INSTRUCTIONS[f"min{kind}"](builder, INSTRUCTIONS[f"max{kind}"](builder, x, low), high)
    return result


LIBDEVICE: dict[str, _Operation] = {
    **{name: getattr(np, name) for name in ("ceil", "copysign", "cos", "cosh", "exp", "exp2", "expm1", "floor")},
    **{name: getattr(np, name) for name in ("fmod", "hypot", "log", "log10", "log1p", "log2", "rint", "sin", "sinh")},
    **{name: getattr(np, name) for name in ("cbrt", "fabs", "isinf", "isnan", "sqrt", "tan", "tanh", "trunc")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "fdivide": np.divide,
    "nearbyint": np.rint,
    "pow": np.power,
    "round": lambda x: np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
"""The functions of libdevice, by their names in C."""


def _libdevice(_: object, _name: str, _path: str, symbol: str, args: list[Value], target: Any, _pure: bool) -> Value:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    # The last letter of most names tells f32 from f64.
    function = LIBDEVICE.get(name) or LIBDEVICE.get(name[:-1])
    if function is None:
        raise NotImplementedError(f"libdevice's {name} does not run on the CPU")
    result = _in_f64(function)(*(decode(arg) if arg.dtype.is_floating() else arg.data for arg in args))
    return Value(result.astype(storage(target.scalar)), target.scalar)


INSTRUCTIONS: dict[str, _Instruction] = {
    "add": _signed(np.add),
    "sub": _signed(np.subtract),
    "mul": _signed(np.multiply),
    "sdiv": _signed(lambda a, b: (a - np.fmod(a, b)) // b),
    "udiv": _unsigned(np.floor_divide),
    "srem": _signed(np.fmod),
    "urem": _unsigned(np.remainder),
    "umulhi": _unsigned(_multiply_high),
    "shl": _unsigned(np.left_shift),
    "ashr": _signed(np.right_shift),
    "lshr": _unsigned(np.right_shift),
    "minsi": _signed(np.minimum),
    "maxsi": _signed(np.maximum),
    "minui": _unsigned(np.minimum),
    "maxui": _unsigned(np.maximum),
    "and": lambda _, a, b: Value(a.data & b.data, a.dtype),
    "or": lambda _, a, b: Value(a.data | b.data, a.dtype),
    "xor": lambda _, a, b: Value(a.data ^ b.data, a.dtype),
    "select": lambda _, condition, a, b: Value(np.where(condition.data, a.data, b.data), a.dtype),
    "icmpEQ": lambda _, a, b: Value(a.data == b.data, tl.int1),
    "icmpNE": lambda _, a, b: Value(a.data != b.data, tl.int1),
    "fcmpOEQ": lambda _, a, b: Value(decode(a) == decode(b), tl.int1),
    "fcmpUNE": lambda _, a, b: Value(decode(a) != decode(b), tl.int1),
    **_comparisons("icmpS", lambda x: x.data),
    **_comparisons("icmpU", lambda x: unsigned(x.data)),
    **_comparisons("fcmpO", decode),
    "fadd": _real(np.add),
    "fsub": _real(np.subtract),
    "fmul": _real(np.multiply),
    "fdiv": _real(np.divide),
    "precise_divf": _real(np.divide),
    "approx_divf": _real(np.divide),
    "frem": _real(np.fmod),
    "fma": _real(_fma),
    "precise_sqrt": _real(np.sqrt),
    "fneg": _on_sign_bit(lambda bits, sign: bits ^ sign),
    "fabs": _on_sign_bit(lambda bits, sign: bits & sign - 1),
    "minimumf": _real(_extreme(np.minimum, negative_zero_wins=True)),
    "maximumf": _real(_extreme(np.maximum, negative_zero_wins=False)),
    "minnumf": _real(_extreme(np.fmin, negative_zero_wins=True)),
    "maxnumf": _real(_extreme(np.fmax, negative_zero_wins=False)),
    "clampf": _clamp,
    **{
        name: _real(_in_f64(LIBDEVICE[name]))
        for name in ("ceil", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sin", "sqrt")
    },
    "extern_elementwise": _libdevice,
    "int_cast": _int_cast,
    "si_to_fp": lambda _, x, target: _from_integer(x.data, target.scalar),
    "ui_to_fp": lambda _, x, target: _from_integer(unsigned(x.data), target.scalar),
    "fp_to_si": lambda _, x, target: Value(decode(x).astype(storage(target.scalar)), target.scalar),
    "fp_to_ui": _fp_to_ui,
    "fp_ext": _fp_to_fp,
    "fp_trunc": _fp_to_fp,
    "fp_to_fp": _fp_to_fp,
    "bitcast": _bitcast,
    "int_to_ptr": _bitcast,
    "ptr_to_int": _bitcast,
}
"""Each is the builder's method of that name after `create_`."""
