"""Bands, against evaluating each condition at every position."""

import itertools
from random import Random

import pytest

from tests.checker.support import check_text
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.ir.bands import Band
from tgc.dsl.ir.evaluate import OPERATIONS, UNKNOWN, as_arithmetic

SOURCE = """pub fn f<B, S, L>(
    y: &mut DenseTensor<[B, S, L], bool>, p: &DenseTensor<[B], i32>, w: usize, c: i32, flag: bool, o: Option<usize>,
) {{
    par for (b, m) in (0..B, tiles(S)) {{
        let position = m + L - S;
        for n in tiles(L) {{
            {statements}
            y[b, m, n] = {condition};
        }}
    }}
}}"""
S, L, MOST = 9, 14, 2**63 - 1
EDITED = "let mut keep = n <= m; if flag { keep = keep && m - n < w; }"
TIGHT = [
    "n <= m",
    "!(m < n)",
    "n <= position && position - n < w",
    "n > m - w",
    "abs(m - n) < w",
    "n < p[b] as usize || n <= m",
    "n <= m && (n < 2 || m - n <= w)",
    "m / 4 == n / 4",
    "m >> 2 != n >> 2",
    "(n - 5) / 3 <= m - 4",
    "cdiv(n, 3) > m - w",
    "n >= m - m % 4",
    "3 * n < m + w",
    "(m as i32) - (n as i32) < c",
    "!flag || n <= m",
    "n < if flag { m } else { w }",
    "if let Some(o) = o { m - n < o } else { n >= m }",
    "clamp(n, 3, 9) >= m",
    "m < w && n < w",
    "keep",
]
GUARDED = [
    "w != 0 && m / w == n / w",
    "w == 0 || n >= m / w * w",
    "w > 0 && n < m + L / w",
    "b + 1 < B && n < p[b + 1] as usize",
    "flag && n < p[w] as usize",
    "n + w > m",
    "(n as u8) - (m as u8) < 3",
    "n % 3 == 0 && n <= m",
    "n - m < n / 2",
]


class Machine:
    """Evaluates flat code at one position. It raises as the CPU does."""

    def __init__(self, values):
        self.values, self.symbols = values, {}

    def run(self, body):
        for statement in body:
            match statement:
                case ir.Let(symbol, value) | ir.Assign(symbol, value):
                    self.symbols[symbol] = self(value)
                case ir.If(condition, then, otherwise):
                    self.run(then if self(condition) else otherwise)
                case ir.Store(_, value):
                    return self(value)
        return None

    def __call__(self, node):
        value = self.exact(node)
        assert value is not UNKNOWN, "a division by zero"
        return node.elem.wrapped(value) if type(value) is int and node.elem is not Prim.BOOL else value

    def exact(self, node):
        match node:
            case ir.Const(value):
                return value
            case ir.Var(symbol) | ir.Positions(symbol):
                value = self.symbols[symbol] if symbol in self.symbols else self.values[symbol.name]
                assert value is not None
                return value
            case ir.Size(Dim() as size):
                return self(as_arithmetic(size, node.span))
            case ir.AxisQuery(query, axis):
                return self.values[f"{axis.name}.{query}"]
            case ir.IsSome(option):
                return self.values[option.symbol.name] is not None
            case ir.Load(access, fill):
                tensor, index = self.values[access.tensor.symbol.name], self(access.subscripts[0].value)
                assert fill or 0 <= index < len(tensor), "a stray read"
                return tensor[index] if 0 <= index < len(tensor) else self(fill)
            case ir.Select(condition, then, otherwise):
                return self(then if self(condition) else otherwise)
            case ir.Cast(operand) | ir.Broadcast(operand):
                return self(operand)
            case ir.Unary(op, operand):
                return -self(operand) if op == "-" else not self(operand)
        own = {"abs": abs, "clamp": lambda x, lo, hi: min(max(x, lo), hi)}
        return (OPERATIONS | own)[node.op if isinstance(node, ir.Binary) else node.name](*map(self, ir.operands(node)))


def check(condition, values, tight=False):
    statements = EDITED if condition == "keep" else ""
    checked = check_text(SOURCE.format(statements=statements, condition=condition))
    [kernel] = ir.find([function.body for function in checked.program.functions.values()], ir.ParFor)
    [loop], [store] = ir.find(kernel, ir.For), ir.find(kernel, ir.Store)
    band = Band(loop, kernel)
    asked = {value: (band.surely(store.value, value), band.possibly(store.value, value)) for value in (True, False)}
    hull, gap, covers = band.hull(asked[True][1]), band.gap(asked[True][1]), band.covers_tile(asked[True][0])
    ahead = band.before([[list(run) for pair in asked.values() for runs in pair for run in runs], list(hull), gap])
    for own, (start, end) in itertools.product(values, [(0, 4), (4, 5), (5, 9)]):
        known = {"B": 2, "S": S, "L": L, "b": 1, "p": [0, 6], "m.start": start, "m.end": end, **own}
        machine = Machine(known)
        machine.run(ahead)

        def inside(runs, machine=machine):
            ends = [(machine(lo) if lo else 0, machine(hi) if hi else L) for lo, hi in runs]
            return {n for n in range(L) if any(lo <= n < hi for lo, hi in ends)}

        try:
            truth = [
                {Machine(known | {"m": m, "n": n}).run((*kernel.body, *loop.body)) for m in range(start, end)}
                for n in range(L)
            ]
        except AssertionError:  # The source itself raises.
            continue
        for value, (surely, possibly) in asked.items():
            always, ever = {n for n in range(L) if truth[n] == {value}}, {n for n in range(L) if value in truth[n]}
            assert inside(surely) <= always and ever <= inside(possibly), (condition, value, known)
            if tight and value and own["w"] > 0 and ("+ w" not in condition or own["w"] < MOST):
                assert inside(possibly) == ever, (condition, known)
                # Where two runs meet, each row may hold by another.
                assert inside(surely) == always or "||" in condition or "!=" in condition, (condition, known)
        live = inside(asked[True][1])
        assert live <= inside([hull]) and not (gap and live & inside([gap])), (condition, known)
        for n in range(0, L, 2):
            known |= {"n.start": n, "n.end": n + 2}
            assert not machine(covers) or truth[n] == truth[n + 1] == {True}


def values(windows):
    return [
        {"w": w, "c": Prim.I32.wrapped(w), "flag": at % 2 == 0, "o": w if at % 3 else None}
        for at, w in enumerate(windows)
    ]


@pytest.mark.parametrize("condition", TIGHT)
def test_the_runs_are_as_tight_as_can_be(condition):
    check(condition, values([3, 1, MOST, 6, 0, -MOST - 1, -2]), tight=True)


@pytest.mark.parametrize("condition", GUARDED)
def test_nothing_raises_ahead_of_its_guard_or_wraps_unseen(condition):
    check(condition, values([3, 0, MOST, MOST - 5, -MOST - 1, -2, 1]))


def integer(random, axis, depth):
    if not depth:
        return axis
    inner, scalar = integer(random, axis, depth - 1), random.choice(["w", "3", "c as usize", "(L - S)", str(MOST)])
    other = random.choice([scalar, scalar, "m", "position"])
    forms = [f"({inner} + {other})", f"({inner} - {other})", f"({other} - {inner})", f"(-{inner})", f"abs({inner})"]
    forms += [f"({inner} {op} {scalar})" for op in "*/"] + [f"({inner} >> 1)", f"({inner} << 2)"]
    forms += [f"{name}({inner}, {other})" for name in ("min", "max")] + [f"cdiv({inner}, {scalar})"]
    forms += [f"({inner} as {prim} as usize)" for prim in ("i8", "u32", "u64")]
    return random.choice(forms).replace("c as usize", "(c as usize)")


def condition(random, depth):
    if not depth:
        sides = [integer(random, "n", random.randrange(4)), integer(random, "m", random.randrange(3))]
        return f" {random.choice(sorted(ir.COMPARISONS))} ".join(random.sample(sides, 2))
    a, b = condition(random, depth - 1), random.choice([condition(random, 0), condition(random, 0), "flag"])
    return random.choice([f"({a}) && ({b})", f"({b}) || ({a})", f"!({a})", f"if {b} {{ {a} }} else {{ n < 5 }}"])


@pytest.mark.parametrize("seed", range(4))
def test_random_conditions_are_sound(seed):
    random = Random(seed)
    for _ in range(10):
        windows = [2, random.choice([0, -3, 5, 2**31]), random.choice([MOST, MOST - 7, -MOST + 2, 2**59, 2**62])]
        check(condition(random, random.randrange(3)), values(windows))
