"""Random programs around one `Softmax`, against torch in f64.

The reference holds each value with the dimensions `m, r, n, d, e`, of length 1 for each axis that it lacks. Scores are
small multiples of a power of two, so that both sides round them alike however steep they are.
"""

from collections import Counter

import torch

import tgc
from tests.fuzz.harness import DTYPES, home_of, running_on
from tests.kernels.compiling import compiled
from tgc.runtime.schedules.preference import Preference, forced

_AXES = "mrnde"
_TOLERANCES = {"f64": 1e-11, "f32": 2e-5, "f16": 3e-3, "bf16": 2e-2}


class Mixes:
    def __init__(self, random):
        self._random, self.tensors = random, {}
        self._numbers = torch.Generator().manual_seed(random.getrandbits(32))
        self.sizes = {"m": random.choice([1, 5, 19]), "r": random.choice([1, 3]), "d": random.choice([3, 16]), "e": 2}
        self.sizes["n"] = random.choice([0, 1, 16, 37, 70, 70])
        self.rows = random.choice(["m", "m", "m", "mr", "r", ""])
        self.values = random.choice([None, "", "d", "d", "d", "de"])
        self.wide = random.choice(["f32"] * 5 + ["f64"])
        self.narrow = random.choice(["f16", "bf16", "bf16", self.wide])
        self.scale = random.choice([0.25, 0.25, 0.3, 1.0, 3.0, -0.5, 0.0])
        self.is_scale_given = random.random() < 0.4
        self.steepness = random.choice([1, 1, 1, 2.0**10, 2.0**34, 2.0**100])
        self.reads_top = random.random() < 0.4
        self._scores, self._weighted, self._loops = [], [], []
        for _ in range(random.choice([1, 1, 2, 3])):
            self._loops.append(self._loop())

    def __str__(self):
        def listed(axes):
            return f"[{', '.join(axes)}]"

        params = [f"{name}: &DenseTensor<{listed(a.upper())}, {prim}>" for name, (a, prim, _) in self.tensors.items()]
        params += [f"{name}: &mut DenseTensor<{listed(axes.upper())}, {self.wide}>" for name, axes in self.results()]
        made = [listed(self.rows), *([] if self.values is None else [listed(self.values)])]
        made += ["scale = scale"] if self.is_scale_given else []
        body = [f"let {axis} = whole({axis.upper()});" for axis in "rde"]
        body += [f"let mut mix = Softmax::new({', '.join(made)});", *self._loops]
        writes = " ".join(f"{name}{listed(axes)} = mix.{name}();" for name, axes in self.results())
        body.append(writes if "m" in self.rows else f"unsafe {{ {writes} }}")
        header = "m in tiles(M)" if "m" in self.rows else "_ in 0..1"
        lines = "".join(f"        {line}\n" for line in body)
        signature = f"pub fn kernel<M, R, N, D, E>(sizes: &DenseTensor<[M, R, N, D, E], bool>, {', '.join(params)}"
        return f"{signature}, scale: {self.wide}) {{\n    par for {header} {{\n{lines}    }}\n}}\n"

    def facts(self):
        return f"{self.sizes}, scale = {self.scale}, steepness = {self.steepness}"

    def results(self):
        """The name and the axes of each."""
        names = ["logsumexp", "max", "total"] if self.reads_top else ["logsumexp"]
        return [(name, self.rows) for name in names] + (
            [] if self.values is None else [("mean", self.rows + self.values)]
        )

    def wanted(self):
        scores = torch.cat([*self._scores, self._spread(torch.tensor(-torch.inf), 1)], 2)
        top = scores.amax(2, keepdim=True)
        weights = (scores - top.clamp(min=torch.finfo(torch.float64).min)).exp()
        total = weights.sum(2, keepdim=True)
        found = {"logsumexp": top + total.log(), "max": top, "total": total}
        if self.values is not None:
            terms = weights[:, :, :-1] * torch.cat(self._weighted, 2)
            found["mean"] = terms.sum(2, keepdim=True) / total.clamp(min=1)
        return {name: found[name].reshape([self.sizes[axis] for axis in axes]) for name, axes in self.results()}

    def _loop(self):
        random, n = self._random, self._positions("n")
        lo, hi = random.randint(-3, 20), random.randint(10, 80)
        bound = self._read("", "i32", lambda x: x * 0 + hi)[0]
        head, tail, counts = random.choice(
            [
                *[("for n in tiles(N) {", "}", 1)] * 4,
                ("for n in tiles(N).rev() {", "}", 1),
                ("for n in tiles(N, size = 32) {", "}", 1),
                (f"for n in tiles(N, range = {lo}..{bound} as usize) {{", "}", (n >= lo) & (n < hi)),
                (f"for n in tiles(N, range = ..{hi}) {{", "}", n < hi),
                ("{ let n = whole(N);", "}", 1),
                (f"for n in tiles(N) {{ if {bound} > 40 {{", "} }", hi > 40),
                (f"if {bound} > 40 {{ for n in tiles(N) {{", "} }", hi > 40),
                ("for _ in 0..2 { for n in tiles(N) {", "} }", 2),
            ]
        )
        (score, scores), (only, kept) = self._score(), self._only()
        args, weighted = ["n", score], torch.ones(())
        if self.values is not None:
            axes = random.choice(["", "", "", self.rows[:1], self.rows]) + "n" + self.values
            value, weighted = self._read(axes, self.narrow)
            args.append(value)
            if random.random() < 0.25:
                factor, factors = self._read(self.rows + "n", self.wide, torch.abs)
                args, weighted = [*args, f"factor = {factor}"], weighted * factors
        args += [f"only = {only}"] if only else []
        for turn in range(2):
            self._scores.append(self._spread(torch.where(kept & (torch.as_tensor(counts) > turn), scores, -torch.inf)))
            self._weighted.append(weighted * self._spread(torch.ones(())))
        return f"{head} mix.add({', '.join(args)}); {tail}"

    def _score(self):
        random = self._random
        if self.rows and self.narrow != "f64" and self.steepness < 2**11 and random.random() < 0.5:
            (q, left), (k, right) = self._read(self.rows + "d", self.narrow, self._steep), self._read("nd", self.narrow)
            text, value = f"(dot({q}, {k}) as {self.wide})", (left * right).sum(3, keepdim=True)
        else:
            text, value = self._read(random.choice([self.rows, self.rows, ""]) + "n", self.wide, self._steep)
        scale = torch.tensor(self.scale, dtype=DTYPES[self.wide]).double()
        if self.is_scale_given:
            return text, value * scale
        forms = [(text, value), (f"{text} * scale", value * scale), (f"{{ let s = scale * {text}; s }}", value * scale)]
        return random.choice([*forms, (f"{text} / 4.0", value / 4)])

    def _only(self):
        n, row = self._positions("n"), self.rows[:1] or "n"
        m = self._positions(row)
        forms = [
            ("", torch.tensor(True)),
            ("", torch.tensor(True)),
            (f"n <= {row}", n <= m),
            (f"n > {row} + 20 || n < 2", (n > m + 20) | (n < 2)),
            (f"{row} % 3 != 0", m % 3 != 0),
            ("N > 16", torch.tensor(self.sizes["n"] > 16)),
            self._read(self._random.choice([self.rows, ""]) + "n", "bool", lambda x: x > 0),
        ]
        return self._random.choice(forms)

    def _read(self, axes, prim, change=lambda x: x):
        name, shape = f"x{len(self.tensors)}", [self.sizes[axis] for axis in axes]
        data = change(torch.randint(-4, 5, shape, generator=self._numbers).double() / 2).to(DTYPES[prim])
        self.tensors[name] = axes, prim, data
        value = data.reshape([self.sizes[axis] if axis in axes else 1 for axis in _AXES])
        return f"{name}[{', '.join(axes)}]", value if prim == "bool" else value.double()

    def _steep(self, x):
        return x * self.steepness

    def _positions(self, axis):
        return torch.arange(self.sizes[axis]).reshape([self.sizes[axis] if each == axis else 1 for each in _AXES])

    def _spread(self, value, length=None):
        shape = [self.sizes[axis] if axis in self.rows else 1 for axis in "mr"]
        return value.double().expand(*shape, self.sizes["n"] if length is None else length, 1, 1)


def check(program, random, device, compile_for=None):
    """Raises unless the program is right, with its first loop split and not."""
    kernel, wanted = tgc.compile(str(program)).kernel, program.wanted()
    arguments = {name: data for name, (_, _, data) in program.tensors.items()}
    arguments["sizes"] = torch.empty([program.sizes[axis] for axis in _AXES], dtype=torch.bool)
    for strategy in "direct", "split":
        results = {name: torch.full_like(want, torch.nan, dtype=DTYPES[program.wide]) for name, want in wanted.items()}
        given = {name: x.to(home_of(device)) for name, x in (arguments | results).items()}
        with forced(Preference(strategy, tile=random.choice([16, 32]), parts=random.randint(2, 5))):
            with running_on(device):
                kernel(**given, scale=program.scale)
            if compile_for:
                compiled(compile_for, kernel, **{name: x.to("meta") for name, x in given.items()}, scale=program.scale)
        for name, want in wanted.items():
            got = given[name].cpu().double()
            if name == "max":
                got = torch.where(wanted["total"] == 0, want, got * (program.scale if program.is_scale_given else 1))
            tolerance = _TOLERANCES[program.narrow if name == "mean" else program.wide]
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, msg=f"{name} is wrong as {strategy}")
    return Counter(programs=1)
