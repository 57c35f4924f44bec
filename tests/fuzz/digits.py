"""Random kernels whose indices are sums of digits, and an oracle that finds their races by trying every iteration.

Sizes, bounds and indices are text that means the same in tg and in Python.
"""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

SIZES = ["A", "B", "s"]
FACTS = ["", "", "A <= B", "B <= s", "s > 0", "A == B", "2 * A <= s", "A % 2 == 0"]
EXTENTS = ["A", "B", "A", "B", "s", "1", "2", "3", "4", "2 * A", "A + 1"]
FIXED = 2
"""The size of a fixed tile."""


class Digit(NamedTuple):
    """`kind` is `par` or `for` and then `range`, `free` or `fixed`; or `whole`."""

    name: str
    kind: str
    stop: str
    start: str = "0"
    step: str = "1"

    @property
    def is_axis(self):
        return not self.kind.endswith("range")

    @property
    def owns(self):
        return self.kind.startswith("par") or self.kind == "for free"

    def header(self):
        if not self.is_axis:
            return f"({self.start}..{self.stop})" + (f".step_by({self.step})" if self.step != "1" else "")
        size = f", size = {FIXED}" if self.kind.endswith("fixed") else ""
        return (
            f"tiles({self.stop}{size})" if self.start == "0" else f"tiles(L{size}, range = {self.start}..{self.stop})"
        )

    def turns(self, sizes):
        """The values that each turn has at once. A free tile may be cut anywhere."""
        values = range(*(eval(text, sizes) for text in (self.start, self.stop, self.step)))
        size = len(values) if self.kind == "whole" else FIXED if self.kind.endswith("fixed") else 1
        return [values[at : at + size] for at in range(0, len(values), max(size, 1))]


class Kernel(NamedTuple):
    """It writes at the first indices, and reads or writes at the second."""

    digits: list
    fact: str
    first: list
    second: list | None
    second_writes: bool

    def __str__(self):
        parallel = [digit for digit in self.digits if digit.kind.startswith("par")]
        lines = [f"let {d.name} = whole({d.stop});" for d in self.digits if d.kind == "whole"]
        body = f"y[{', '.join(self.first)}] = 1.0;"
        if self.second:
            place = f"y[{', '.join(self.second)}]"
            body += f" {place} = 2.0;" if self.second_writes else f" let old = {place};"
        for digit in reversed(self.digits):
            if digit.kind.startswith("for"):
                body = f"for {digit.name} in {digit.header()} {{ {body} }}"
        names, headers = ", ".join(d.name for d in parallel), ", ".join(d.header() for d in parallel)
        shape, fact = ", ".join("L" for _ in self.first), f"where {self.fact}" if self.fact else ""
        return (
            f"pub fn f<A, B, L>(x: &DenseTensor<[A, B], f32>, y: &mut DenseTensor<[{shape}], f32>, s: usize)\n"
            f"{fact} {{\n"
            f"    par for ({names}) in ({headers}) {{ {' '.join(lines)} {body} }}\n}}\n"
        )

    def instances(self):
        for values in product(range(5), repeat=len(SIZES)):
            sizes = dict(zip(SIZES, values, strict=True))
            if not self.fact or eval(self.fact, dict(sizes)):
                yield sizes

    def touches(self, sizes):
        """Each access of each turn: its owners' values, whether it writes, and its elements."""
        accesses = [(self.first, True), *([(self.second, self.second_writes)] if self.second else [])]
        codes = [(compile(f"({', '.join(indices)},)", "index", "eval"), writes) for indices, writes in accesses]
        for turn in product(*(digit.turns(dict(sizes)) for digit in self.digits)):
            owner = tuple(values for digit, values in zip(self.digits, turn, strict=True) if digit.owns)
            for code, writes in codes:
                used = {d.name: values for d, values in zip(self.digits, turn, strict=True) if d.name in code.co_names}
                lanes = (dict(zip(used, values, strict=True)) for values in product(*used.values()))
                yield owner, writes, [eval(code, sizes | lane) for lane in lanes]

    def races(self, sizes):
        writers, users = defaultdict(set), defaultdict(set)
        for owner, writes, elements in self.touches(sizes):
            if writes and len(set(elements)) < len(elements):
                return True
            for element in elements:
                users[element].add(owner)
                if writes:
                    writers[element].add(owner)
        return any(len(users[element]) > 1 for element in writers)


def draw_kernel(random):
    """Its digits start as a number that has no race, and then may be disturbed."""
    kinds = ["par range", "par free", "par fixed", "for range", "for free", "for fixed", "whole", "whole"]
    digits = [_digit(random, name, random.choice(kinds[:3] if name == "i" else kinds)) for name in "ijk"]
    digits = digits[: random.choice([1, 2, 2, 3, 3])]
    places = [[] for _ in range(random.choice([1, 1, 1, 2]))]
    for digit in random.sample(digits, len(digits)):
        for place in random.sample(places, random.choice([1, 1, 1, len(places)])):
            place.append(digit)
    numbers = [_number(random, place) for place in places]
    first = [_spelt(random, terms, 0.1) for terms in numbers]
    second = [_spelt(random, terms, 0.6) for terms in numbers] if random.random() < 0.6 else None
    return Kernel(digits, random.choice(FACTS), first, second, random.random() < 0.5)


def _digit(random, name, kind):
    start = random.choice(["0", "0", "0", "0", "1", "A"]) if kind != "whole" else "0"
    step = random.choice(["1", "1", "2", "3", "B + 1"]) if kind.endswith("range") else "1"
    return Digit(name, kind, random.choice(EXTENTS), start, step)


def _number(random, digits):
    """Each digit with its factor, the lowest first, and the factor that would come next."""
    terms, factor = [], random.choice(["1", "1", "1", "2", "s"])
    for digit in digits:
        terms.append((digit.name, factor))
        radix = digit.stop if random.random() < 0.7 else random.choice([*EXTENTS, f"{digit.stop} - 1"])
        factor = f"{factor} * ({radix})" if digit.step == "1" or random.random() < 0.7 else factor
    return terms, factor


def _spelt(random, number, restless):
    terms, top = number
    offsets = ["1", "2", "-1", "A", "-B", "s", top, f"2 * {top} - 1", *(factor for _, factor in terms)]
    parts = [random.choice(offsets) if random.random() < restless else "0"]
    for name, factor in terms:
        slip = random.random() < restless / 5
        sign = "-" if random.random() < 0.08 else ""
        parts.append(f"{sign}({random.choice(['0', *EXTENTS]) if slip else factor}) * {name}")
    return " + ".join(parts)
