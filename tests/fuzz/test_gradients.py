"""Random programs' derived gradients against the evaluator. To show that this test can fail, rules are made wrong."""

import os
from dataclasses import replace
from functools import cache
from random import Random

import pytest
import torch

import tgc
from tests.fuzz.gradients.harness import check
from tests.fuzz.gradients.programs import Program
from tests.kernels.support import DEVICE, examples
from tgc import _loader
from tgc.dsl.autodiff import memory, owners, reverse, slopes
from tgc.dsl.core.builtins import ELEMENTWISE

FORMS = {
    *("an if", "a cast", "a whole sum", "a whole max", "cumsum", "a scan", "sort", "topk", "gather", "Softmax"),
    *("a loop of sum", "a loop of max", "a dot", "a dot of any rank", "#[broadcast]", "an Option"),
    *("a shifted read", "a strided read", "a grouped read", "a window", "a loaded index"),
    *("a state in a counted loop", "a state in fixed tiles", "#[any_tile_size]", "a write: overwrite", "a write: view"),
    *("several kernels", "a view: narrow", "a view: expand", "a host branch", "a host loop", "a call with #[backward]"),
    *("a helper", "a helper with axes", "a closure", "a skeleton", "segments"),
}
SLOPES = [(name, at) for name, row in ELEMENTWISE.items() for at in range(len(row.slopes or ()))]
IS_LONG = bool(os.environ.get("TGC_LONG_TESTS"))


@cache
def drawn(seed):
    return Program(Random(seed))


def run(seed, device="cpu"):
    try:
        return check(drawn(seed), Random(seed), device)
    except Exception as error:
        error.add_note(f"{drawn(seed)}{drawn(seed).facts()}")
        raise


def assert_caught(needed, sabotage, monkeypatch):
    """By a short program in f64 that has this text, and that passes otherwise."""
    seeds = (seed for seed in range(20_000) if drawn(seed).prim == "f64" and len(str(drawn(seed))) < 700)
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match=r"wrong gradient|two lanes|programs$"):
        sabotage(patch)
        patch.setattr(_loader, "_loaded", {})
        for _, seed in zip(range(60), (seed for seed in seeds if needed in str(drawn(seed))), strict=False):
            run(latest := seed)
    assert run(latest)["programs"], "the wrong rule is not what failed"


def test_gradients_agree_with_the_evaluator():
    count = examples(5)
    assert sum(run(seed, DEVICE.type)["programs"] for seed in range(count)) >= count - 1


def test_reads_that_few_random_programs_make():
    """A window along the axis of a scan, and blocks along a diagonal."""
    kernels = tgc.compile("""
        #[derive(Backward)]
        pub fn rare<N>(x: &DenseTensor<[N], f32>, w: &DenseTensor<[N, N], f32>) -> DenseTensor<[N], f32> {
            let mut y = empty_like(x);
            par for n in tiles(N, size = 2) {
                let j = n.twin();
                let k = whole(3);
                y[n] = x.get([n + k], 0.0).cumsum(k).sum(k) + w[n, j].sum(j);
            }
            y
        }""")
    x, w = torch.ones(4, requires_grad=True), torch.ones(4, 4, requires_grad=True)
    kernels.rare(x, w).sum().backward()
    assert x.grad.tolist() == [3, 5, 6, 6] and torch.equal(w.grad, torch.block_diag(*[torch.ones(2, 2)] * 2))


def test_each_form_is_drawn():
    """`tanh_approx` is spelt as `tanh`."""
    features = set().union(*(drawn(seed).features for seed in range(300)))
    assert FORMS | {name for name, _ in SLOPES} - {"tanh_approx"} <= features


@pytest.mark.parametrize("name, at", SLOPES if IS_LONG else [("max", 0)])
def test_a_slope_that_is_off_by_a_millionth_is_caught(name, at, monkeypatch):
    row = ELEMENTWISE[name]
    wrong = replace(row, slopes=(*row.slopes[:at], f"1.000001 * ({row.slopes[at]})", *row.slopes[at + 1 :]))
    needed = "approx = true" if name == "tanh_approx" else f"{name}("
    assert_caught(needed, lambda patch: patch.setitem(ELEMENTWISE, name, wrong), monkeypatch)


def same_direction(node, term, moved=reverse._moved):
    is_sum = node.op == "cumsum"
    return moved(replace(node, detail=(node.detail[0], not node.detail[1])) if is_sum else node, term)


def without_conditions(*args, solve=owners.solve):
    return replace(solve(*args), conditions=())


def unreversed(variable, is_reversed, *parts, recurrence=reverse.Recurrence):
    return recurrence(variable, not is_reversed, *parts)


unreversed.of = reverse.Recurrence.of

# What is replaced, by what, and a text that a program needs to show it.
RULES = {
    "a running sum is reversed": (reverse, "_moved", same_direction, "cumsum"),
    "an arm that is not taken adds 0": (owners, "masked", lambda mask, value: value, "(if "),
    "an inverted read has conditions": (owners, "solve", without_conditions, ".get("),
    "loaded indices may repeat": (owners.Owners, "_is_distinct", lambda self, piece: True, "[ids"),
    "a state's gradient runs back": (reverse, "Recurrence", unreversed, "* 0.5 + "),
    "only the last write counts": (memory.Memory, "lasts", lambda *_: (), ".clone()"),
    "a quotient has two slopes": (slopes, "_OPERATORS", slopes._OPERATORS | {"/": ("g / b", "0.0")}, " / (0.25"),
}


@pytest.mark.parametrize("rule", RULES if IS_LONG else list(RULES)[:3])
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, fake, needed = RULES[rule]
    assert_caught(needed, lambda patch: patch.setattr(owner, name, fake), monkeypatch)
