"""The element-wise builtins, on the device and on the host."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tests.runtime.numerics import INF, INTEGERS, NAN, apply, assert_same, each, exact_cast
from tgc.codegen.triton import spellings
from tgc.dsl.core.builtins import ELEMENTWISE, NAMED
from tgc.runtime import scalars
from tgc.runtime.errors import LaunchError

each_wide = each([torch.float32, torch.float64])
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0, 1e30, INF, -INF, NAN]


def pairs(values, dtype):
    return torch.tensor(list(itertools.product(values, repeat=2)), dtype=dtype).t()


def on_host(function, dtype, *inputs):
    rows = zip(*(tensor.tolist() for tensor in inputs), strict=True)
    return torch.tensor([scalars.fit(function(*row), dtype) for row in rows], dtype=dtype)


@each_wide
@pytest.mark.parametrize("name", [name for name, row in NAMED.items() if row.params == ("x",)])
def test_functions_of_one_argument(name, dtype):
    x = torch.tensor([*SPECIAL, 1e-9, -1e-5, 0.3, 1.5, -7.25, 20, 1000, -1000], dtype=dtype)
    want = getattr(torch, name.replace("_", ""))(x)
    tolerance = {"rtol": 4e-6 if dtype is torch.float32 else 2e-15, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(apply(f"{spellings.ELEMENTWISE[name]}(x)", want.dtype, x=x), want, **tolerance)
    torch.testing.assert_close(on_host(getattr(scalars, name), want.dtype, x), want, **tolerance)


def test_each_builtin_has_a_spelling_and_runs_on_the_host():
    assert spellings.ELEMENTWISE.keys() == ELEMENTWISE.keys()
    assert all(callable(getattr(scalars, name)) for name in ELEMENTWISE)


def test_the_host_takes_other_functions_from_libdevice():
    assert (scalars.sinh(-1000.0), scalars.log10(0.0), scalars.hypot(3.0, 4.0)) == (-math.inf, -math.inf, 5.0)
    assert not hasattr(scalars, "tensor")


@each_wide
def test_powf(dtype):
    x, y = pairs(SPECIAL, dtype)
    for got in (apply("tg.powf(x, y)", dtype, x=x, y=y), on_host(scalars.powf, dtype, x, y)):
        torch.testing.assert_close(got, x**y, equal_nan=True)


@each([torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "pick"), [("min", min), ("max", max)])
def test_extremes_keep_nan_and_order_the_zeros(name, pick, dtype):
    a, b = pairs(SPECIAL, dtype)
    rows = zip(a.tolist(), b.tolist(), strict=True)
    want = [NAN if x != x or y != y else pick(x, y, key=lambda v: (v, math.copysign(1, v))) for x, y in rows]
    assert_same(apply(f"{spellings.ELEMENTWISE[name]}(a, b)", dtype, a=a, b=b), want)
    assert_same(on_host(getattr(scalars, name), dtype, a, b), want)


def test_a_literal_takes_the_type_of_the_other_operands():
    x = torch.tensor([0.0, 0.2, 9, NAN], dtype=torch.float64)
    assert_same(apply("tg.clamp(x, 0.1, 0.3)", x.dtype, x=x), [0.1, 0.2, 0.3, NAN])
    assert apply("tg.maximum(3, x)", torch.uint8, x=torch.tensor([1, 200]).byte()).tolist() == [3, 200]


@each(INTEGERS)
def test_integer_division(dtype):
    limits = torch.iinfo(dtype)
    values = [v for v in (limits.min, -23, -4, -1, 0, 1, 4, 23, 24, limits.max) if v >= limits.min]
    rows = [(a, b) for a in values for b in values if b != 0]
    a, b = torch.tensor(rows, dtype=dtype).t()
    for name, exact in [
        ("divide", lambda a, b: math.trunc(Fraction(a, b))),
        ("remainder", lambda a, b: a - b * math.trunc(Fraction(a, b))),
        ("cdiv", lambda a, b: math.ceil(Fraction(a, b))),
    ]:
        want = [exact_cast(exact(*row), dtype) for row in rows]
        assert apply(f"tg.{name}(a, b)", dtype, a=a, b=b).tolist() == want
        assert [scalars.fit(getattr(scalars, name)(*row, "here"), dtype) for row in rows] == want


@each([torch.bfloat16, torch.float32, torch.float64])
def test_float_division(dtype):
    a, b = pairs([*SPECIAL, 0.1], dtype)
    exact = torch.tensor(
        [math.fmod(x, y) if y and math.isfinite(x) else NAN for x, y in torch.stack([a, b], 1).tolist()], dtype=dtype
    )
    assert_same(apply("tg.remainder(a, b)", dtype, a=a, b=b), exact)
    assert_same(on_host(lambda a, b: scalars.remainder(a, b, "here"), dtype, a, b), exact)
    torch.testing.assert_close(apply("tg.divide(a, b)", dtype, a=a, b=b), a / b, equal_nan=True)
    assert_same(on_host(lambda a, b: scalars.divide(a, b, "here"), dtype, a, b), a / b)


@each_wide
def test_fma_rounds_once(dtype):
    eps = torch.finfo(dtype).eps
    # The second is just short of a tie, by less than f64 can tell.
    rows = [(1 + eps, 1 - eps, -1.0), (eps / 2 * (1 + eps), 1 - eps, 1 + eps), (3.0, 0.1, 1e-3)]
    a, b, c = torch.tensor([*rows, (INF, 0, 1), (-0.0, 1, -0.0)], dtype=dtype).t()
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in torch.stack([a, b, c], 1)[:3].tolist()]
    want = [exact_cast(value, dtype) for value in exact] + [NAN, -0.0]
    assert_same(apply("tg.fma(a, b, c)", dtype, a=a, b=b, c=c), want)
    assert_same(on_host(scalars.fma, dtype, a, b, c), want)


def test_rand_is_the_hosts_and_depends_on_every_bit():
    words = [scalars.fit(1 << bit, torch.int64) for bit in range(64)]
    seed, offset = torch.tensor([(0, 0), *((word, 0) for word in words), *((0, word) for word in words)]).t()
    got = apply("tg.rand(seed, offset)", torch.float32, seed=seed, offset=offset)
    assert_same(got, on_host(scalars.rand, torch.float32, seed, offset))
    # The first word of Philox's published answer for a key and a counter of zero.
    assert got[0].item() == 0x6627E8 / 2**24
    assert len(set(got.tolist())) == len(got)
    narrow = torch.tensor([-1, 5], dtype=torch.int32)
    assert apply("tg.rand(-7, n)", torch.float32, n=narrow).tolist() == [scalars.rand(-7, -1), scalars.rand(-7, 5)]


def test_shifts_and_bitcasts_on_the_host():
    assert scalars.shift_left(3, 6, torch.int8, "here") == -64
    assert scalars.shift_right(-7, 1, torch.int32, "here") == -4
    assert scalars.bitcast(-2.0, torch.bfloat16, torch.uint16) == 0xC000
    assert scalars.bitcast(2**64 - 1, torch.uint64, torch.int64) == -1
    assert scalars.bitcast(0x7E, torch.uint8, torch.float8_e4m3fn) == 448


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (scalars.divide, (1, 0), "division by zero"),
        (scalars.remainder, (1, 0), "division by zero"),
        (scalars.cdiv, (1, 0), "division by zero"),
        (scalars.shift_left, (1, 32, torch.int32), "shift by 32"),
        (scalars.shift_right, (1, -1, torch.int8), "shift by -1"),
    ],
)
def test_faults_on_the_host(function, args, message):
    with pytest.raises(LaunchError, match=f"f.tg:3: {message}"):
        function(*args, "f.tg:3")


def test_sizes_stay_symbolic():
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        n = mode.shape_env.create_unbacked_symint()
        torch._check(n >= 0)
        results = [function(n, 4, "here") for function in (scalars.divide, scalars.remainder, scalars.cdiv)]
        results += [shift(n, 2, torch.int64, "here") for shift in (scalars.shift_left, scalars.shift_right)]
        results += [scalars.clamp(n, 1, 9), scalars.cast(n, torch.int64)]
    assert [result.node.expr.subs(n.node.expr, 23) for result in results] == [5, 3, 6, 92, 5, 9, 23]
