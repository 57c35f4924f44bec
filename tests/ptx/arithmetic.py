"""The instructions that take one thread's registers to another of its registers."""

from dataclasses import replace

import numpy as np

from tests.ptx.errors import Unsupported
from tests.ptx.formats import FLOATS, ROUNDINGS, TF32_BITS, Bits, decode, encode, flushed, join, ones, split, width

INTEGER_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
}
_FLOAT_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "copysign": lambda sign, x: np.copysign(x, sign),
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(["lt", "lo"], np.less),
    **dict.fromkeys(["le", "ls"], np.less_equal),
    **dict.fromkeys(["gt", "hi"], np.greater),
    **dict.fromkeys(["ge", "hs"], np.greater_equal),
}
OPCODES = {
    *INTEGER_FUNCTIONS,
    *_FLOAT_FUNCTIONS,
    *("cvt", "selp", "fma", "mad", "rem", "shl", "shr", "shf"),
    *("bfe", "bfi", "prmt", "lop3", "dp2a", "dp4a", "popc", "clz"),
}
"""Those that `compute` takes."""


def compute(instruction, sources):
    """The bits of the result, from the bits of each operand after the first."""
    name = instruction.type
    if instruction.opcode == "cvt":
        return _convert(instruction, sources)
    if instruction.opcode == "selp":
        return np.where(sources[2] & Bits(1), sources[0], sources[1]) & ones(width(name))
    if name.endswith("x2"):
        scalar, size = replace(instruction, types=(name.removesuffix("x2"),)), width(name) // 2
        halves = zip(*(split(source, 2, size) for source in sources), strict=True)
        return join([compute(scalar, half) for half in halves], size)
    if name in FLOATS:
        return _float(instruction, sources)
    if {"cc", "sat"} & set(instruction.modifiers):
        raise Unsupported(instruction.text)
    size = width(name) * (2 if "wide" in instruction.modifiers else 1)
    return _integer(instruction, sources).astype(Bits) & ones(size)


def compare(instruction, sources):
    """The predicates that a `setp` gives: one for each half of a pair, or else the result and its opposite."""
    if len(sources) != 2:
        raise Unsupported(instruction.text)
    name, relation = instruction.type.removesuffix("x2"), instruction.modifiers[0]

    def holds(left, right):
        left, right = _numbers(instruction, (left, right), name)
        unordered = (left != left) | (right != right)
        if relation in ("nan", "num"):
            return unordered == (relation == "nan")
        return np.where(unordered, relation.endswith("u"), _COMPARISONS[relation[:2]](left, right))

    if name != instruction.type:
        return list(map(holds, *(split(source, 2, width(name)) for source in sources)))
    result = holds(*sources)
    return [result, ~result]


def _numbers(instruction, sources, name):
    values = [decode(source, name) for source in sources]
    return [flushed(value, name) for value in values] if "ftz" in instruction.modifiers and name in FLOATS else values


def _rounding(instruction):
    return next((each[:2] for each in instruction.modifiers if each.removesuffix("i") in ROUNDINGS), "rn")


def _finished(instruction, values, name):
    """A float result, flushed, clamped and rounded as the modifiers say."""
    if "ftz" in instruction.modifiers:
        values = flushed(values, name)
    if "sat" in instruction.modifiers:
        values = np.clip(np.nan_to_num(values), 0, 1)
    if "relu" in instruction.modifiers:
        values = np.maximum(values, 0)
    return encode(values, name, _rounding(instruction))


def _float(instruction, sources):
    name, opcode = instruction.type, instruction.opcode
    values, sign = _numbers(instruction, sources, name), Bits(1 << width(name) - 1)
    match opcode:
        case "neg" | "abs":
            bits = encode(values[0], name) if "ftz" in instruction.modifiers else sources[0]
            return (bits ^ sign if opcode == "neg" else bits & ~sign) & ones(width(name))
        case "min" | "max" if "xorsign" not in instruction.modifiers:
            result = values[0]
            for value in values[1:]:
                result = _extreme(opcode == "min", "NaN" in instruction.modifiers, result, value)
        case "fma":
            result = _fused(*values)
        case _ if opcode in _FLOAT_FUNCTIONS:
            result = _FLOAT_FUNCTIONS[opcode](*values)
        case _:
            raise Unsupported(instruction.text)
    return _finished(instruction, result, name)


def _extreme(least, keeps_nan, left, right):
    """-0 counts as less than +0."""
    below = (left < right) | (left == right) & np.signbit(left)
    ordered = np.where(below == least, left, right)
    return np.where(np.isnan(left) | np.isnan(right), np.nan if keeps_nan else np.fmax(left, right), ordered)


def _fused(left, right, addend):
    """The factors are cut in halves, whose products are exact, so that a rounding error survives a cancellation."""
    left_high, right_high = ((x.view(Bits) & ~ones(27)).view(np.float64).astype(np.longdouble) for x in (left, right))
    rest = left_high * (right - right_high) + (left - left_high) * right
    return np.where(
        np.isfinite(rest) & (rest != 0), left_high * right_high + addend + rest, _wide(left) * right + addend
    )


def _wide(values):
    return values.astype(np.longdouble)


def _integer(instruction, sources):
    opcode, modifiers, size = instruction.opcode, instruction.modifiers, width(instruction.type)
    values = [decode(source, instruction.type) for source in sources]
    first, dtype = values[0], values[0].dtype
    match opcode:
        case _ if opcode in INTEGER_FUNCTIONS:
            result = INTEGER_FUNCTIONS[opcode](*values)
            return np.maximum(result, 0) if "relu" in modifiers else result
        case "mul" | "mad":
            if "hi" in modifiers:
                product = (first.astype(object) * values[1].astype(object) >> size) % 2**64
            else:
                product = first * values[1]
            return product.astype(Bits) + (sources[2] if opcode == "mad" else Bits(0))
        case "div" | "rem":
            divisor = np.where(values[1] == 0, dtype.type(1), values[1])
            remainder = np.fmod(first, divisor)
            result = remainder if opcode == "rem" else (first - remainder) // divisor
            return np.where(values[1] == 0, ones(64), result.astype(Bits))
        case "shl" | "shr":
            # NumPy, like PTX, shifts every bit out when the count is large.
            count = (sources[1] & ones(32)).astype(dtype)
            return first << count if opcode == "shl" else first >> count
        case "shf":
            count = np.minimum(values[2], Bits(32)) if "clamp" in modifiers else values[2] & Bits(31)
            pair = join(sources[:2], 32)
            return pair << count >> Bits(32) if "l" in modifiers else pair >> count
        case "bfe":
            start, length = ((source & ones(8)).astype(dtype) for source in sources[1:])
            spare = 64 - np.minimum(length, 64)
            return first >> start << spare >> spare
        case "bfi":
            start, length = (source & ones(8) for source in sources[2:])
            field = (Bits(1) << length) - Bits(1) << start
            return sources[1] & ~field | first << start & field
        case "prmt" if modifiers == ("b32",):
            return _permuted(join(sources[:2], 32), sources[2])
        case "lop3":
            return _looked_up(sources[:3], int(sources[3][0]))
        case "dp2a" | "dp4a":
            return _dot_product(instruction, *sources)
        case "popc":
            return np.array([value.bit_count() for value in first.tolist()])
        case "clz":
            return np.array([size - value.bit_length() for value in first.tolist()])
    raise Unsupported(instruction.text)


def _permuted(pair, selectors):
    def chosen(selector):
        byte = pair >> (selector & Bits(7)) * Bits(8) & ones(8)
        return np.where(selector & Bits(8), (byte >> Bits(7)) * ones(8), byte)

    return join(map(chosen, split(selectors, 4, 4)), 8)


def _looked_up(sources, table):
    result = np.zeros_like(sources[0])
    for row in range(8):
        if table >> row & 1:
            result |= np.bitwise_and.reduce([x if row & 4 >> at else ~x for at, x in enumerate(sources)])
    return result


def _dot_product(instruction, left, right, total):
    count = 4 if instruction.opcode == "dp4a" else 2
    size, (left_sign, right_sign) = 32 // count, (name[0] for name in instruction.types)
    right = right >> Bits(16) if "hi" in instruction.modifiers else right
    for x, y in zip(split(left, count, size), split(right, count, 8), strict=True):
        total = total + decode(x, f"{left_sign}{size}").astype(Bits) * decode(y, f"{right_sign}8").astype(Bits)
    return total


def _convert(instruction, sources):
    target, source = instruction.types[:2]
    if "pack" in instruction.modifiers or ("satfinite" in instruction.modifiers and target[0] != "e"):
        raise Unsupported(instruction.text)
    if target.endswith("x2"):
        halves = split(sources[0], 2, width(source) // 2) if source.endswith("x2") else reversed(sources)
        scalar = replace(instruction, types=(target.removesuffix("x2"), source.removesuffix("x2")))
        return join([_convert(scalar, [half]) for half in halves], width(target) // 2)
    if target == "tf32":
        return sources[0] + Bits(0x1000) & TF32_BITS
    [values] = _numbers(instruction, sources, source)
    if f"{_rounding(instruction)}i" in instruction.modifiers:
        values = ROUNDINGS[_rounding(instruction)](values)
    if target in FLOATS:
        return _finished(instruction, values if source in FLOATS else _wide(values), target)
    size, signed = width(target), target[0] == "s"
    if source in FLOATS or "sat" in instruction.modifiers:
        low, high = (-(2 ** (size - 1)), 2 ** (size - 1) - 1) if signed else (0, 2**size - 1)
        clamped = np.clip(_wide(values), np.longdouble(low), np.longdouble(high)).astype(np.int64 if signed else Bits)
        of_nan = Bits(1 << size - 1 if size == 64 or source == "f64" else 0)
        values = np.where(np.isnan(values), of_nan, clamped.astype(Bits))
    # The register may be wider than the type, and then the sign extends.
    return decode(values.astype(Bits), target).astype(Bits)
