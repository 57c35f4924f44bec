"""Interval arithmetic on the integers. Each result holds every value that the operation can give for its operands."""

from dataclasses import dataclass

from tgc.runtime.schedules.problem import cdiv


@dataclass(frozen=True, slots=True)
class Interval:
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    def __add__(self, other: "Integers") -> "Interval":
        other = interval(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Integers") -> "Interval":
        other = interval(other)
        return Interval(self.low - other.high, self.high - other.low)

    def __rsub__(self, other: int) -> "Interval":
        return interval(other) - self

    def __mul__(self, other: "Integers") -> "Interval":
        other = interval(other)
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(corners), max(corners))

    __radd__, __rmul__ = __add__, __mul__


Integers = Interval | int


def interval(value: Integers) -> Interval:
    return value if isinstance(value, Interval) else Interval(value, value)


def either(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), max(a.high, b.high))


def minimum(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), min(a.high, b.high))


def maximum(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), max(a.high, b.high))


def quotient(a: Interval, b: Interval) -> Interval:
    """Truncating. A division by zero gives some value on the GPU, at either width, so no result is owed for it."""
    if a.low < 0 or b.low < 0:
        return Interval(-a.magnitude, a.magnitude)
    return Interval(a.low // max(b.high, 1), a.high // max(b.low, 1))


def quotient_up(a: Interval, b: Interval) -> Interval:
    if b.low <= 0:
        return Interval(-a.magnitude, a.magnitude)
    corners = [cdiv(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Interval(min(corners), max(corners))


def remainder(a: Interval, b: Interval) -> Interval:
    """With the sign of `a`."""
    limit = max(b.magnitude - 1, 0)
    return Interval(max(min(a.low, 0), -limit), min(max(a.high, 0), limit))


OPERATIONS = {"/": quotient, "%": remainder, "cdiv": quotient_up, "min": minimum, "max": maximum, "or": either}
