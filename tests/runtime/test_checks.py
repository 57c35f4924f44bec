"""The faults that kernels report on the CPU."""

import re

import pytest
import torch

from tests.runtime.numerics import jit
from tgc.runtime import cpu

TEXT = "f.tg:24: `таблица` \"a\" 'b' {c} \\ %s"


def run(statement, *values, dtype=torch.int64):
    kernel = jit(
        "at", "i = tl.arange(0, 2)", "x = tl.load(at + i)", statement.replace("TEXT", repr(TEXT)), "tl.store(at, 1)"
    )
    x = torch.tensor(values, dtype=dtype)
    cpu.run(kernel, (1,), [x])
    assert x[0] == 1


@pytest.mark.parametrize(
    ("statement", "good", "bad", "error", "message"),
    [
        ("tg.check_index(x, 37, {}, TEXT)", 36, 37, IndexError, ": index 37 is out of range 0..37"),
        ("tg.check_index(x, i + 2, {}, TEXT)", 0, -1, IndexError, ": index -1 is out of range 0..3"),
        ("tg.check_index(x.to(tl.uint8), 200, {}, TEXT)", 199, 255, IndexError, ": index 255 is out of range 0..200"),
        ("tg.check_divisor(x, {}, TEXT); y = 7 // x + 7 % x", -1, 0, ZeroDivisionError, ": division by zero"),
        ("tg.check_shift(x, 32, {}, TEXT)", 31, 32, OverflowError, ": shift by 32 is out of range 0..32"),
    ],
)
def test_only_active_lanes_raise(statement, good, bad, error, message):
    run(statement.format("None"), good, good)
    run(statement.format("i == 0"), good, bad)
    for active in ("None", "i == 1", "(i < 2)[:, None]"):
        with pytest.raises(error, match=f"^{re.escape(TEXT + message)}$"):
            run(statement.format(active), good, bad)


def test_a_float_may_be_divided_by_zero():
    run("tg.check_divisor(x, None, TEXT)", 0, 0, dtype=torch.float32)


def test_check():
    run("tg.check(x > 0, TEXT)", 1, 2)
    with pytest.raises(IndexError, match=f"^{re.escape(TEXT)}$"):
        run("tg.check(x > 0, TEXT)", 1, 0)
