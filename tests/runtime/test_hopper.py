"""The binaries for Hopper: no operand is overwritten in flight, and no product waits without need."""

import re
from dataclasses import replace

import pytest
import torch
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas

from tests.exact.cases import operands
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import assert_close, randn
from tgc import ops
from tgc.runtime.compat import backend, hopper, sass, workers
from tgc.runtime.schedules.config import Config, KernelConfig
from tgc.runtime.schedules.preference import Preference, forced

SQUARE = meta(4096, 4096)
WAIT = "\twgmma.wait_group.sync.aligned 0;"


def built(function, *args, tma="all", **named):
    """The kernel, with tiles that show the fault where nothing mends it."""
    [search] = searches("sm_90", function, *args, **named)
    config = Config("direct", (KernelConfig((("m", 128), ("n", 128), ("k", 64)), 8, 4, tma),))
    [launch] = search.recipe(config).launches
    return backend.compile_launch(launch, search.device)


def assembled(kernel, ptx, ptxas_of=90):
    return CUDABackend(replace(kernel.metadata.target, arch=ptxas_of)).make_cubin(ptx, {}, kernel.metadata, 90)


def faults(binary):
    return sass.overwritten_operands(sass.disassemble(binary))


@pytest.mark.parametrize("tma", ["none", "all"])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("squared", (SQUARE, SQUARE)),
        ("converted", (meta(4096, 4096, dtype=torch.int8), SQUARE)),
        ("weighted", (SQUARE, SQUARE, meta(4096))),
        ("two_products", (SQUARE, SQUARE, SQUARE)),
    ],
)
def test_no_operand_is_overwritten_in_flight(name, args, tma):
    code = sass.disassemble(built(getattr(operands(), name), *args, tma=tma).kernel)
    assert re.search(r"HGMMA\S+ R\d+, R\d+", code)
    assert sass.overwritten_operands(code) == []


def test_nor_in_a_pointer_kernel_or_in_attention():
    heads = meta(2, 32, 4096, 128)
    calls = [(operands().squared_by_pointers, SQUARE, SQUARE), (ops.attention, heads, heads, heads)]
    for call in calls:
        [kernel] = compiled("sm_90", *call)
        assert "wgmma" in kernel.asm["ptx"]
        assert faults(kernel.kernel) == []


def test_the_fastest_binary_still_has_the_fault():
    """Once this fails on every supported Triton, `with_waits_ending_turns` may go."""
    kernel = built(operands().squared, SQUARE, SQUARE)
    assert faults(assembled(kernel, hopper.with_waits_on_exits(kernel.asm["ptx"])))


def test_an_operand_that_no_turn_changes_keeps_its_registers():
    [search] = searches("sm_90", operands().scaled_queries, *[meta(4096, 128)] * 3)
    [launch] = search.recipe(Config("direct", (KernelConfig((("m", 128), ("n", 128)), 8, 3, "all"),))).launches
    kernel = backend.compile_launch(launch, search.device)
    ptx = kernel.asm["ptx"]
    assert any(sass.merged_operands(sass.disassemble(assembled(kernel, ptx)))), "`with_operands_copied` may go"
    assert sass.merged_operands(sass.disassemble(kernel.kernel)) == [False] * 16


def test_only_operands_from_earlier_blocks_are_copied():
    ptx = """\t.reg .b32 %r<9>;
\tld.param.b32 %r1, [x];
$L__BB0_1:
\tmov.b32 %r2, %r1;
\tadd.s32 %r3, %r1, 1;
\twgmma.fence.sync.aligned;
\twgmma.mma_async.sync {%r8}, {%r1,%r2,%r3}, %rd1;
"""
    lines = [line.strip() for line in hopper.with_operands_copied(ptx).splitlines()]
    assert lines[0] == ".reg .b32 %tgc<3>;"
    assert lines[-4:] == [
        "xor.b32 %tgc1, %r1, %tgc0;",
        "xor.b32 %tgc2, %r1, %tgc0;",
        "wgmma.fence.sync.aligned;",
        "wgmma.mma_async.sync {%r8}, {%tgc1,%tgc2,%r3}, %rd1;",
    ]


def test_a_kernel_that_cannot_be_mended_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "_useless", True)  # They would not see the next change.
    monkeypatch.setattr(sass, "overwritten_operands", lambda code: ["an instruction"])
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(backend, "_compiled", {})
    with pytest.raises(hopper.UnsoundBinary), forced(Preference(tile=64)):
        compiled("sm_90", operands().squared, SQUARE, SQUARE)


PRODUCT = "HGMMA.64x16x16.F32.BF16 R24, R4, gdesc[UR4], R24, gsb0"
OTHER = "HGMMA.64x16x16.F32.BF16 R32, gdesc[UR4], R32, gsb0"
WAIT_FOR = "WARPGROUP.DEPBAR.LE gsb0, 0x"


@pytest.mark.parametrize(
    ("code", "is_faulty"),
    [
        ([PRODUCT, "MOV R7, R0"], True),
        ([PRODUCT, "MOV R8, R7", "STS [R4], R5"], False),
        ([PRODUCT, "SHFL.BFLY PT, R5, R0, 0x1, 0x1f"], True),
        ([PRODUCT, "HGMMA.64x16x16.F32.BF16 R0, gdesc[UR4], RZ, !UPT, gsb0"], True),
        ([PRODUCT, f"{WAIT_FOR}0", "MOV R7, R0"], False),
        ([PRODUCT, f"@P0 {WAIT_FOR}0", "MOV R7, R0"], True),
        ([PRODUCT, f"{WAIT_FOR}1", "MOV R7, R0"], True),
        ([PRODUCT, OTHER, f"{WAIT_FOR}1", "MOV R7, R0"], False),
        ([PRODUCT.removesuffix(", gsb0"), f"{WAIT_FOR}0", "MOV R7, R0"], True),
        ([".L_x_0:", "LDSM.16.M88.4 R4, [R0]", PRODUCT, f"{WAIT_FOR}1", "@P0 BRA `(.L_x_0)", "EXIT"], True),
        ([".L_x_0:", "LDSM.16.M88.4 R4, [R0]", PRODUCT, f"{WAIT_FOR}0", "@P0 BRA `(.L_x_0)", "EXIT"], False),
        ([PRODUCT, "@P0 BRA `(.L_x_0)", f"{WAIT_FOR}0", ".L_x_0:", "MOV R7, R0"], True),
        ([PRODUCT, "BRA `(.L_x_0)", "MOV R7, R0", ".L_x_0:", "EXIT"], False),
        ([PRODUCT, "CALL.REL.NOINC `($divide)", "EXIT", "$divide:", "MOV R7, R0", "RET.REL.NODEC R2 `(f)"], True),
    ],
)
def test_the_search_follows_every_path(code, is_faulty):
    text = "\n".join(line if line.endswith(":") else f"  /*{at:04x}*/  {line} ;" for at, line in enumerate(code))
    assert bool(sass.overwritten_operands(text)) == is_faulty


@pytest.mark.parametrize("strategy", ["direct", "jam"])
def test_several_products_need_a_later_ptxas(strategy):
    with forced(Preference(strategy, tile=64)):
        [kernel] = compiled("sm_90", ops.mixed_mm, meta(64, 512), meta(512, 768, dtype=torch.int8))
    is_later = strategy == "jam" and get_ptxas(90).version.startswith("12.8")
    ptx = hopper.with_waits_on_exits(kernel.asm["ptx"])
    assert kernel.kernel == assembled(kernel, ptx, 100 if is_later else 90)
    assert not is_later or kernel.kernel != assembled(kernel, ptx)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1100, 4096, 4096), (512, 4096, 4096), (2048, 2048, 2048)])
def test_the_products_of_a_step_do_not_wait_for_each_other(shape, transposed):
    m, n, k = shape
    [kernel] = compiled("sm_90", ops.mm, meta(m, k), meta(n, k).T if transposed else meta(k, n))
    products = re.findall(r"HGMMA[^;]*", sass.disassemble(kernel.kernel))
    # Only an instruction that names the scoreboard can be waited for.
    assert 0 < sum("gsb0" in product for product in products) <= len(products) // 4


def test_a_wait_is_repeated_only_on_the_one_way_out_of_a_loop_that_another_block_joins():
    loop = "$L__BB0_1:\n\twgmma.mma_async;\n\t@%p1 bra $L__BB0_1;\n"
    jump, zero, end = "\tbra.uni $L__BB0_3;\n", "$L__BB0_2:\n\tmov.b32 %r1, 0;\n", f"$L__BB0_3:\n{WAIT}\n\tret;\n"
    assert hopper.with_waits_on_exits(loop + jump + zero + end) == f"{loop}{WAIT}\n{jump}{zero}{end}"
    assert hopper.with_waits_on_exits(zero + jump + loop + end) == f"{zero}{jump}{loop}{WAIT}\n{end}"
    two_ways_out = loop.replace("\t@", "\t@%p2 bra $L__BB0_2;\n\t@")
    for untouched in (loop + end, two_ways_out + jump + zero + end):
        assert hopper.with_waits_on_exits(untouched) == untouched


def test_the_edits_only_add_waits():
    ptx = built(operands().two_products, SQUARE, SQUARE, SQUARE).asm["ptx"]
    edited = hopper.with_waits_ending_turns(ptx)
    assert edited != ptx
    assert edited.replace(f"\n{WAIT}", "") == ptx.replace(f"\n{WAIT}", "")


@pytest.mark.parametrize("tma", ["none", "all"])
def test_two_converted_operands_may_share_an_address(gpu, tma):
    a, b = randn(64, 512, dtype=torch.bfloat16), (randn(512, 768) * 30).to(torch.int8)
    with forced(Preference("jam", tile=64, tma=tma, num_stages=3)):
        assert_close(ops.mixed_mm(a, b), a.double() @ b.double())
