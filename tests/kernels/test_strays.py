"""An index out of range on a GPU: NaN, no access, and the CPU's error from a later call. With no GPU, as PTX."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import DEVICE, E4M3, E5M2, FLOATS, program
from tests.ptx import on_ptx
from tgc import ops
from tgc.cli import main
from tgc.runtime.schedules.preference import Preference, forced

ON_GPU = DEVICE.type == "cuda"
ROOT = Path(__file__).parents[2]
kernels = program("strays")


@contextmanager
def compiled_code(**schedule):
    """The evaluator has no TMA, and sm_89 no `wgmma`."""
    schedule = {"tile": 32} | schedule | ({} if ON_GPU else {"tma": "none"})
    with nullcontext() if ON_GPU else on_ptx("sm_89"), forced(Preference(**schedule)):
        yield
        tgc.check_indices()


def straying(function, *args, **schedule):
    """The result of compiled code, which must give the CPU's error once, from the next call, and change no input."""
    with pytest.raises(IndexError) as on_cpu:
        function(*(arg.clone() if torch.is_tensor(arg) else arg for arg in args))
    args = [arg.to(DEVICE) if torch.is_tensor(arg) else arg for arg in args]
    with compiled_code(**schedule):
        result = function(*args)
        result = (args[0] if result is None else result).cpu()
        with pytest.raises(IndexError) as later:
            function(*args)
    assert str(later.value) == str(on_cpu.value)
    return result


def ids(*values):
    return torch.tensor(values)


def digits(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


@pytest.mark.parametrize(
    ("dtype", "bad"), list(zip([*FLOATS, torch.float64, E4M3, E5M2], [3, -1, 2**32 + 1, -(2**63), 4, 3], strict=True))
)
def test_a_float_read_gives_nan(dtype, bad):
    table = digits(3, 48, dtype=dtype)
    rows = straying(kernels.lookup, table, ids(2, bad, 0)).float()
    assert rows[1].isnan().all() and torch.equal(rows[::2], table.float()[[2, 0]])


def test_an_integer_read_gives_zero():
    assert straying(kernels.lookup, ids(7, 8).view(2, 1), ids(1, 2)).tolist() == [[8], [0]]


@pytest.mark.parametrize(("name", "want"), [("scatter", [1, 0, 1]), ("count", [1, 0, 2])])
def test_a_write_is_dropped(name, want):
    assert straying(getattr(kernels, name), torch.zeros(3), ids(2, 3, 0, 2)).tolist() == want


def test_the_error_names_the_index_that_a_variable_held():
    straying(kernels.follow, ids(1, 77), 3)


def test_at():
    assert straying(kernels.pick, digits(3, 5), 5).isnan().all()


@pytest.mark.parametrize("tma", ["none", "all"])
def test_sizes_that_make_an_index_stray(tma):
    x, y = digits(40, 32), torch.zeros(38, 32, device=DEVICE)
    straying(kernels.shifted, x, y.cpu(), 3, tma=tma)
    with compiled_code(tma=tma), pytest.raises(IndexError, match=r"index 40 is out of range 0\.\.40"):
        kernels.shifted(x.to(DEVICE), y, 3)
        tgc.check_indices()
    assert y[-1].isnan().all() and torch.equal(y[:-1].cpu(), x[3:])


@pytest.mark.parametrize("schedule", [{}, {"strategy": "split", "parts": 2}, {"strategy": "jam", "tile": 64}], ids=str)
def test_a_gathered_product_has_nan_in_the_stray_row_alone(schedule):
    a, b = digits(3, 128, dtype=torch.half), digits(128, 96, dtype=torch.half)
    c = straying(kernels.gathered_product, a, ids(2, 3, 0), b, num_stages=3, **schedule)
    assert c[1].isnan().all() and torch.equal(c[::2], a.float()[[2, 0]] @ b.float())


@pytest.mark.parametrize("tma", ["none", "all"])
def test_a_stray_operand_spoils_no_later_product(tma):
    a, w = digits(32, 64, dtype=torch.half), digits(2, 64, 32, dtype=torch.half)
    c = straying(kernels.expert_products, a, ids(1, 2, 0), w, tma=tma)
    assert c[1].isnan().all() and torch.equal(c[::2], a.float() @ w.float()[[1, 0]])


def test_a_label():
    loss = straying(ops.cross_entropy, digits(3, 13), ids(4, -1, -100))
    assert loss[0] > 0 and loss[1].isnan() and loss[2] == 0


def test_a_page_spoils_its_sequence_alone():
    q, cache = torch.ones(2, 1, 16, dtype=torch.half), torch.ones(2, 4, 1, 16, dtype=torch.half)
    o = straying(ops.paged_attention, q, cache, cache, torch.tensor([[0, 2], [1, -1]]), ids(5, 4))
    assert o[0].isnan().all() and (o[1] == 1).all()


@pytest.mark.parametrize("cuts", [[0, 15, 9, 20], [0, 5, 9, 21], [-1, 5, 9, 20]], ids=str)
def test_offsets(cuts):
    straying(ops.grouped_mm, digits(20, 16, dtype=torch.half), digits(3, 16, 16, dtype=torch.half), ids(*cuts))
    straying(lambda *args: program("ragged").packed_sums(*args)[0], digits(20, 16, dtype=torch.int32), ids(*cuts))


def test_padding_conditions_and_get_raise_nothing():
    with compiled_code():
        assert kernels.careful(torch.tensor([1.0, 2, 4]).to(DEVICE), ids(2, -5, 1).to(DEVICE)).tolist() == [12, 1, 6]


def test_a_pipelined_loop_reads_nothing_past_its_end():
    a, w = digits(32, 32, dtype=torch.half).to(DEVICE), digits(2, 32, 32, dtype=torch.half).to(DEVICE)
    with compiled_code(num_stages=3):
        c = kernels.chosen_products(a, ids(1).to(DEVICE), ids(0, 1, 1).to(DEVICE), w)
    assert torch.equal(c, a.float() @ w.float()[[1, 0, 1, 1]].sum(0))


def test_the_first_mistake_is_raised_and_the_others_are_named():
    table, y, bad = digits(3, 4).to(DEVICE), torch.zeros(2, device=DEVICE), ids(5).to(DEVICE)
    both = tgc.compile(
        "pub fn f<V, D, W>(x: &DenseTensor<[V, D], f32>, y: &mut DenseTensor<[W], f32>, i: &DenseTensor<[1], i64>) {"
        "    par for once in 0..1 { unsafe { y[i[0]] = x[i[0], 0]; } }"
        "}"
    ).f
    with compiled_code(), pytest.raises(IndexError, match=r"`x`: index 5 is out of range 0\.\.3") as error:
        both(table, y, bad)
        tgc.check_indices()
    assert error.value.__notes__[-1].endswith("`y`: index 5 is out of range 0..2")


def test_a_backward_pass_raises_what_the_forward_met():
    logits = digits(2, 13).to(DEVICE).requires_grad_()
    with compiled_code():
        loss = ops.cross_entropy(logits, ids(4, 13).to(DEVICE)).sum()
        assert loss.isnan()
        with pytest.raises(IndexError, match="index 13 is out of range"):
            loss.backward()
    assert logits.grad is None


def test_a_compiled_graph_raises_when_it_runs_and_not_when_it_is_traced():
    table, good, bad = (x.to(DEVICE) for x in (digits(3, 4), ids(0), ids(3)))
    graph = torch.compile(lambda at: kernels.lookup(table, at) + 1, backend="aot_eager", fullgraph=True)
    with compiled_code():
        assert kernels.lookup(table, bad).isnan().all()
        with pytest.raises(IndexError, match="index 3 is out of range"):
            graph(good)
        assert torch.equal(graph(good), table[:1] + 1)


def test_a_forked_child_has_none_of_the_mistakes():
    table, good = digits(3, 4), ids(0)
    kernels.lookup(table, good)
    with compiled_code(), pytest.raises(IndexError):
        kernels.lookup(table.to(DEVICE), ids(3).to(DEVICE)).cpu()
        if (child := os.fork()) == 0:
            try:
                tgc.check_indices()
                kernels.lookup(table.to("meta"), good.to("meta"))
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        tgc.check_indices()


def python(script, folder=ROOT):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


def test_the_exit_reports_what_no_call_did(tmp_path):
    done = python(f"""
from tests.kernels.test_strays import *
from tgc.runtime import strays
if not ON_GPU:
    import tests.ptx.launching
    tests.ptx.launching._own_record = nullcontext
unclosed = open({str(tmp_path / "log")!r}, "w")
unclosed.write("kept")
with nullcontext() if ON_GPU else on_ptx("sm_89"):
    kernels.lookup(digits(3, 4).to(DEVICE), ids(3).to(DEVICE))
""")
    assert "IndexError: strays.tg:7: dimension 0 of `table`: index 3 is out of range 0..3" in done.stderr
    assert done.returncode == 1 and (tmp_path / "log").read_text() == "kept"


# The cost


def takes_addresses(function, *args):
    launches = (x for s in searches("sm_90", function, *args) for x in s.recipe(s.candidates()[0]).launches)
    return any(dict(zip(x.kernel.arg_names, x.args, strict=True)).get("STRAYS") for x in launches)


def test_sizes_settle_the_checks_of_positions():
    q, k = meta(2, 8, 512, 64), meta(2, 2, 512, 64)
    assert not takes_addresses(ops.attention, q, k, k)
    assert not takes_addresses(ops.rope, q, meta(512, 32), meta(512, 32))
    x, y = meta(40, 32, dtype=torch.float32), meta(38, 32, dtype=torch.float32)
    assert [takes_addresses(kernels.shifted, x, y, by) for by in (-1, 0, 2, 3, 2**63 - 1)] == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(("tma", "copy"), [("none", "cp.async.cg"), ("all", "cp.async.bulk.tensor")])
def test_a_checked_operand_still_goes_straight_to_the_tensor_cores(tma, copy):
    a, w = meta(512, 512, dtype=torch.half), meta(4, 512, 512, dtype=torch.half)
    with forced(Preference(tile=64, tma=tma, num_stages=3)):
        [kernel] = compiled("sm_90", kernels.expert_products, a, meta(8, dtype=torch.int64), w)
    assert copy in kernel.asm["ptx"] and "ttg.local_load" not in kernel.asm["ttgir"]


def test_a_gpu_with_no_ptx_reports_too():
    [kernel] = compiled("gfx942", kernels.lookup, meta(9, 64), meta(8, dtype=torch.int64))
    assert kernel.asm["ttir"].count("tt.store") == 4


# What only a GPU shows


def test_tuning_and_a_kernel_that_still_runs_give_one_error(gpu):
    table, bad = torch.ones(9, 4096, device=gpu), torch.full((4099,), 9, device=gpu)
    rows = kernels.lookup(table, bad)
    with pytest.raises(IndexError):
        torch.cuda._sleep(10**8)
        for _ in range(2):
            kernels.lookup(table, bad)
        tgc.check_indices()
    assert rows.isnan().all() and (kernels.lookup(table, bad - 1) == 1).all()
    tgc.check_indices()


def test_another_thread_and_stream(gpu):
    def stray():
        with torch.cuda.stream(torch.cuda.Stream()):
            kernels.lookup(torch.ones(3, 4, device=gpu), ids(3).to(gpu))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(stray).result()
    with pytest.raises(IndexError):
        tgc.check_indices()


def test_another_gpu(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    kernels.lookup(torch.ones(3, 4, device="cuda:0"), ids(0).to("cuda:0"))
    assert kernels.lookup(torch.ones(3, 4, device="cuda:1"), ids(3).to("cuda:1")).isnan().all()
    with pytest.raises(IndexError):
        kernels.lookup(torch.ones(3, 4, device="cuda:0"), ids(0).to("cuda:0"))


def test_a_standalone_file_first_used_in_a_graph(gpu, tmp_path):
    source = ROOT / "tests/kernels/programs/strays.tg"
    assert main(["compile", str(source), "--standalone", "-o", str(tmp_path / "alone.py")]) == 0
    script = """
import torch, alone
table, ids = torch.ones(3, 4, device="cuda"), torch.tensor([2, 0], device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    rows = alone.lookup(table, ids)
for index in (1, 7, 2, 8):
    ids[1] = index
    graph.replay()
    assert rows[1].isnan().all().item() == (index > 2)
    try:
        alone.lookup(table, ids % 3)
    except IndexError as error:
        print(error)
ids[1] = 9
graph.replay()
"""
    done = python(script, tmp_path)
    message = "strays.tg:7: dimension 0 of `table`: index {} is out of range 0..3\n".format
    assert done.stdout == message(7) + message(8), done.stderr
    assert message(9) in done.stderr and done.returncode == 1
