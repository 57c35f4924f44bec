"""Random products at real sizes, whose operands are computed, converted, transposed and gathered.

The inputs are small whole numbers, and no value outgrows its type, so a result is the same under every schedule.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import tgc
from tests.exact.candidates import small, try_all
from tests.fuzz.harness import DTYPES

_MOST = 3
"""The largest input."""
_LARGEST_OPERAND = 27
"""Two products of such operands, over 4,096 terms, stay under 2^24."""


@dataclass
class Term:
    text: str
    value: Callable[[dict], torch.Tensor]
    """Its values in f64, over its operand's two axes, from the arguments."""
    bound: int


class Products:
    def __init__(self, random):
        self._random, self.tensors, self.lookups = random, {}, {}
        self.prim = random.choice(["bf16", "bf16", "bf16", "f16", "f16", "f32", "i8"])
        self.sizes = {axis: random.choice([1024, 2048, 4096]) - random.choice([0, 0, 0, 8, 40, 1]) for axis in "mkn"}
        self.out = "i32" if self.prim == "i8" else random.choice(["f32", "bf16"])
        count = random.choice([1, 1, 1, 2])
        # Few tiles leave room for a deep pipeline, which is where faults of timing show.
        depths = [(random.choice([1, 1, 2]), random.choice([0, 0, 0, 1])) for _ in range(count)]
        self.pairs = [(self._term("mk", left), self._term("kn", right)) for left, right in depths]

    def __str__(self):
        params = [f"{name}: &DenseTensor<[{', '.join(a.upper())}], {prim}>" for name, (a, prim) in self.tensors.items()]
        params += [f"{name}: &DenseTensor<[{axis.upper()}], i32>" for name, axis in self.lookups.items()]
        precision = ', precision = "tf32"' if self.prim == "f32" else ""
        products = "".join(f"            acc += dot({a.text}, {b.text}{precision});\n" for a, b in self.pairs)
        return (
            f"pub fn kernel<M, K, N>({', '.join(params)}) -> DenseTensor<[M, N], {self.out}> {{\n"
            f"    let mut c = empty::<{self.out}>([M, N]);\n"
            "    par for (m, n) in tiles(M, N) {\n"
            f"        let mut acc = zeros::<{'i32' if self.prim == 'i8' else 'f32'}>([m, n]);\n"
            f"        for k in tiles(K) {{\n{products}        }}\n"
            f"        c[m, n] = acc as {self.out};\n"
            "    }\n    c\n}\n"
        )

    def facts(self):
        return ", ".join(f"{axis.upper()} = {size}" for axis, size in self.sizes.items())

    def _term(self, axes, depth):
        random = self._random
        if depth == 0 or random.random() < 0.15:
            return self._read(axes)
        x = self._term(axes, depth - 1)
        rows, columns = axes
        unary = [
            Term(f"-{x.text}", lambda at: -x.value(at), x.bound),
            Term(f"max({x.text}, 0)", lambda at: x.value(at).relu(), x.bound),
            Term(f"{x.text} * {x.text}", lambda at: x.value(at) ** 2, x.bound**2),
        ]
        if random.random() < 0.5:
            return self._one_of(unary)
        y = self._read(random.choice([axes, axes, *axes]), axes)
        binary = [
            Term(f"{x.text} * {y.text}", lambda at: x.value(at) * y.value(at), x.bound * y.bound),
            Term(f"{x.text} - {y.text}", lambda at: x.value(at) - y.value(at), x.bound + y.bound),
            Term(f"max({x.text}, {y.text})", lambda at: x.value(at).maximum(y.value(at)), x.bound),
            Term(f"abs({x.text}) + {y.text}", lambda at: x.value(at).abs() + y.value(at), x.bound + y.bound),
            Term(
                f"if {columns} <= {rows} {{ {x.text} }} else {{ {y.text} }}",
                lambda at: x.value(at).tril() + y.value(at).expand_as(x.value(at)).triu(1),
                x.bound,
            ),
            Term(
                f"if {y.text} > 0 {{ {x.text} }} else {{ 1 }}",
                lambda at: torch.where(y.value(at) > 0, x.value(at), 1),
                x.bound,
            ),
        ]
        return self._one_of(binary)

    def _one_of(self, forms):
        term = self._random.choice([form for form in forms if form.bound <= _LARGEST_OPERAND])
        return Term(f"({term.text})", term.value, term.bound)

    def _read(self, axes, within=None):
        """A read with these axes, as a term over those of `within`."""
        random, within = self._random, within or axes
        name, stored = f"x{len(self.tensors)}", random.choice([axes, axes, axes[::-1]])
        prim = random.choice(
            [self.prim] * (24 if within == "kn" else 8) + ["i8", "u8", "f8e4m3", "f8e5m2", "f16", "f32"]
        )
        self.tensors[name] = (stored, prim)
        indices, lookup = list(stored), f"{name}_at"
        if random.random() < 0.15:
            self.lookups[lookup], indices[0] = stored[0], f"{lookup}[{stored[0]}]"

        def value(at):
            x = at[name].double()
            x = x[at[lookup]] if lookup in self.lookups else x
            if len(axes) == 1:
                return x[:, None] if axes == within[0] else x[None, :]
            return x if stored == axes else x.T

        read = f"{name}[{', '.join(indices)}]"
        return Term(read if prim == self.prim else f"({read} as {self.prim})", value, _MOST)


def check(program, most=None):
    """Raises unless every candidate gives the exact result. With no GPU the sizes are cut down, and there is one."""
    sizes = {axis: size if torch.cuda.is_available() else size // 29 for axis, size in program.sizes.items()}
    arguments = {
        name: small(*map(sizes.get, axes), dtype=DTYPES[prim], most=_MOST)
        for name, (axes, prim) in program.tensors.items()
    }
    for name, axis in program.lookups.items():
        arguments[name] = small(sizes[axis], dtype=torch.int32, most=sizes[axis] - 1).abs()
    want = sum(left.value(arguments) @ right.value(arguments) for left, right in program.pairs)
    counts, failures = try_all(partial(tgc.compile(str(program)).kernel, **arguments), want, most)
    assert not failures, f"{len(failures)} of {counts['candidates']} candidates are wrong. {failures[0]}"
    return counts + Counter(programs=1)
