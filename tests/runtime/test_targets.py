"""The device helpers compile for each supported GPU, with no GPU present, to the instructions that they should."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.runtime.numerics import jit
from tests.runtime.test_checks import TEXT
from tgc.codegen.triton import spellings
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.runtime.dtypes import FP8, NAMES, SIGNATURE

TARGETS = [GPUTarget("cuda", arch, 32) for arch in (80, 90, 100)] + [GPUTarget("hip", "gfx942", 64)]


def assemble(kernel, dtypes, target):
    signature = {name: f"*{SIGNATURE[dtype]}" for name, dtype in zip(kernel.arg_names, dtypes, strict=True)}
    options = {"num_warps": 1, "enable_fp_fusion": True}
    return triton.compile(ASTSource(kernel, signature), target=target, options=options).asm


def statements(dtype, targets):
    """Every use of a helper that `x` and `y` of type `dtype` allow, as pairs of a result's type and an expression."""
    yield from ((other, f"tg.cast(x, {NAMES[other]}.dtype.element_ty)") for other in targets)
    yield from ((dtype, f"tg.{call}x.dtype)") for call in ("const(0, ", "const(-0.0, ", "const(3, ", "lowest("))
    if dtype is torch.bool:
        yield from ((dtype, f"tg.{name}(x, 0)") for name in ("any", "all"))
    if dtype is torch.bool or dtype in FP8:
        return
    yield from ((dtype, f"tg.{name}(x, y)") for name in ("divide", "remainder", "minimum", "maximum"))
    yield from ((dtype, f"tg.reduce_{name}(x, 0)") for name in ("min", "max"))
    yield from ((torch.int32, f"tg.arg{name}(x, i, i < 5, 0)") for name in ("min", "max"))
    if dtype.itemsize >= 4:
        for row in ELEMENTWISE.values():
            if NAMES[dtype] in map(str, row.among):
                yield dtype, f"{spellings.ELEMENTWISE[row.name]}({', '.join('xyx'[: len(row.params)])})"


def compile_everything(target):
    dtypes = [dtype for dtype in NAMES if dtype is not torch.float8_e4m3fn or target.arch != 80]
    names = ", ".join(NAMES[dtype] for dtype in dtypes).replace("bool", "bool_")
    sources = [dtype for dtype in dtypes if NAMES[dtype] not in ("i16", "u8", "u16", "i32", "u64", "f16")]
    for dtype in sources:
        source = NAMES[dtype]
        lines = ["i = tl.arange(0, 32)", f"x, y = tl.load({source} + i), tl.load({source} + 32 + i)"]
        for n, (result, expression) in enumerate(statements(dtype, dtypes), start=2):
            lines.append(f"tl.store({NAMES[result]} + {32 * n} + i, {expression})")
        if dtype.itemsize >= 4:
            lines += [f"tg.atomic_{name}({source} + i, x, i < 5)" for name in ("add", "max", "min")]
        assemble(jit(names, *(re.sub(r"\bbool\b", "bool_", line) for line in lines)), dtypes, target)
    return len(sources)


def test_every_helper_compiles_for_every_target():
    # Triton 3.6 cannot compile e5m2 for sm_80 in a process that has compiled it for a later GPU.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert list(fresh.map(compile_everything, TARGETS)) == [8, 9, 9, 9]


def instructions(statement, source, result):
    """The operations in the sm_90 code of `statement`, which turns the scalar `x` into `y`."""
    kernel = jit("out, at", "x = tl.load(at)", "y = x", statement, "tl.store(out, y)")
    return re.findall(r"^\s*([a-z][\w.]+)\s.*;", assemble(kernel, [result, source], TARGETS[1])["ptx"], re.MULTILINE)


@pytest.mark.parametrize(
    ("statement", "want"),
    [
        ("y = tg.maximum(x, 1.0)", ["max.NaN.f32"]),
        ("y = tg.sigmoid(x)", ["mul.f32", "ex2.approx.ftz.f32", "add.f32", "rcp.approx.ftz.f32"]),
        ("y = tg.cast(x, tl.int32).to(tl.float32, bitcast=True)", ["cvt.rzi.s32.f32"]),
        (f"tg.check_index(x.to(tl.int32), 9, x > 0, {TEXT!r}); tg.check(x > 0, {TEXT!r})", []),
    ],
    ids=["maximum", "sigmoid", "saturation", "checks"],
)
def test_helpers_cost_no_more_than_their_instructions(statement, want):
    found = instructions(statement, torch.float32, torch.float32)
    assert [name for name in found if re.search(r"f32|setp.(?!eq)", name) and not name.startswith("mov")] == want


@pytest.mark.parametrize("source", [torch.int8, torch.uint8, torch.float8_e4m3fn])
def test_casts_that_feed_dot_are_tritons_own(source):
    ours = instructions("y = tg.cast(x, tl.bfloat16)", source, torch.bfloat16)
    assert ours == instructions("y = x.to(tl.bfloat16)", source, torch.bfloat16)
