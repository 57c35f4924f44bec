"""`tgc bench` and `tgc inspect`."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
from triton.runtime.errors import PTXASError

from tgc.cli import main
from tgc.measuring import compiling

AUTHORED = str(Path(__file__).with_name("authored.tg"))
EXAMPLES = Path(__file__).parents[2] / "examples"
MATMUL = str(EXAMPLES / "matmul.tg")
ROLES_WIN = "M=8192,K=256,N=3072"
"""A short loop and a long epilogue, which roles overlap."""
ADD = [str(EXAMPLES / "pointer_add.tg"), "add_kernel((2,), f32[64], f32[64], f32[64], 64, BLOCK=32)"]


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(words) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.fixture
def bench(run):
    return lambda *words: list(map(json.loads, run("bench", *words, "--format", "json").splitlines()))


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_bench_counts_a_product(bench, no_gpu):
    rows = bench(MATMUL, "--dims", "M=5,K=7,N=3..8,T=f32", "--against", "torch:matmul")
    assert [row["dims"]["N"] for row in rows] == [3, 4, 8]
    for row, n in zip(rows, (3, 4, 8), strict=True):
        assert (row["flops"], row["bytes"], row["exact"]) == (2 * 5 * 7 * n, 4 * (35 + 7 * n + 5 * n), True)
        assert row["tflops"] == pytest.approx(row["flops"] / row["microseconds"] / 1e6)
        least = max(row["flops"] / row["peak_tflops"] / 1e6, row["bytes"] / row["peak_gbps"] / 1e3)
        assert row["roofline"] == pytest.approx(least / row["microseconds"])
        assert row["against_microseconds"] > 0 and row["schedules"][0]["config"]["strategy"] == "direct"


def test_bench_counts_only_what_is_touched(bench, no_gpu):
    assert bench(AUTHORED, "take", "--dims", "N=10,V=1000")[0]["bytes"] == 10 * (8 + 4 + 4)
    assert bench(AUTHORED, "add_to", "--dims", "M=3,N=5")[0]["bytes"] == 3 * 15 * 2
    with_bias, without = bench(AUTHORED, "affine", "--dims", "B=3,N=5,bias=some,none")
    assert (with_bias["bytes"], without["bytes"]) == (4 * 35, 4 * 30)
    assert [(row["bytes"], row["exact"]) for row in bench(*ADD)] == [(3 * 64 * 4, False)]


@pytest.mark.parametrize(
    ("value", "read", "exact"),
    [
        ("x[m, 0] + x[m, 0]", 10, True),
        ("x[m, 0] + x[m, 1] + x[m, 0]", 20, False),
        ("x[min(m, 3), 0]", 10, False),
        ("{ let n = whole(N); x[m, n].sum(n) + x[m, 0] }", 70, True),
        ("{ let mut j: usize = 0; let a = x[m, j]; j += 1; a + x[m, j] }", 20, False),
    ],
)
def test_bench_counts_a_repeated_read_once_or_says_that_it_may_not(bench, no_gpu, tmp_path, value, read, exact):
    (path := tmp_path / "reads.tg").write_text(f"""
        pub fn reads<M, N>(x: &DenseTensor<[M, N], f32>, y: &mut DenseTensor<[M], f32>) {{
            par for m in tiles(M) {{ y[m] = {value}; }}
        }}""")
    [row] = bench(str(path), "--dims", "M=10,N=7")
    assert (row["bytes"], row["exact"]) == (4 * (read + 10), exact)


def test_a_text_parameter_takes_words_as_they_are(run, bench, no_gpu, tmp_path):
    (path := tmp_path / "act.tg").write_text("""
        pub fn act<N>(y: &mut DenseTensor<[N], f32>, const act: &str, const other: Option<&str> = None) {
            par for n in tiles(N) { y[n] = if act == "relu" { max(y[n], 0.0) } else { y[n] }; }
        }""")
    words = ["relu", "none", "f16", "True", "2", "1..4"]
    rows = bench(str(path), "--dims", f"N=4,other=none,act={','.join(words)}")
    assert [(row["dims"]["act"], row["dims"]["other"]) for row in rows] == [(word, None) for word in words]
    assert run("test", str(path), "--dims", "act=none,inf", "--examples", "2").startswith("ok")


def test_bench_draws_a_table_and_a_plot(run, no_gpu, tmp_path):
    call, picture = "matmul(f32[M, 8], f32[4, 8].t())", tmp_path / "speed.svg"
    text = run("bench", MATMUL, call, "--dims", "M=1,2", "--against", "torch:mm", "--plot", str(picture))
    assert re.search(r"M +time +TFLOP/s +GB/s +roofline +torch:mm +speed-up +schedule\n1 .* direct .*\n2 ", text)
    assert "torch:mm" in picture.read_text()


def test_bench_takes_words_in_a_call_and_gives_them_in_json(bench, no_gpu):
    assert bench("ops", "attention(f32[1, 1, 4, 4], f32[1, 1, 4, 4], f32[1, 1, 4, 4], causal=true)")
    assert bench(AUTHORED, "affine(f32[2, 3], none, -inf)")
    rows = bench(AUTHORED, "affine", "--dims", "B=2,N=3,scale=nan,-inf")
    assert [row["dims"]["scale"] for row in rows] == ["nan", "-inf"]


def test_bench_reports_a_reference_that_disagrees(run, no_gpu):
    assert "should be" in run("bench", MATMUL, "--dims", "M=4,K=4,N=4", "--against", "torch:mul", status=1)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([MATMUL, "--dims", "M=4"], "needs `K` and `N`"),
        ([MATMUL, "--dims", "M=4,K=4,N=8..2"], "is empty"),
        ([MATMUL, "--dims", "M=4,K=4,N=x"], "`N` must be a size"),
        ([MATMUL, "--dims", "M=4,K=4,N=4,T=i8"], "`T` must be f16 or bf16 or f32"),
        ([MATMUL, "--dims", "4"], "must be like"),
        ([MATMUL, "--dims", "M=4,M=5"], "twice"),
        ([MATMUL, "mm"], "exports no function `mm`"),
        ([MATMUL, "--against", "no_such_module:f"], "cannot import"),
        ([MATMUL, "--plot", "a.txt"], "must name a .png"),
        ([AUTHORED, "repeat", "--dims", "N=4,G=2,K=5"], "K % 96"),
        ([AUTHORED, "total", "--dims", f"N={10**17}"], "too large for this machine's memory"),
        ([AUTHORED, "total", "--dims", f"N={2**62}"], "2^63 bytes"),
        ([AUTHORED, "total", "--dims", f"N={2**63}"], "`N` must be less than 2^63"),
        ([MATMUL, f"matmul(f32[{2**40}, 1], f32[1, {2**40}])"], "2^63 bytes"),
        ([AUTHORED, f"total(f32[{2**64}])"], "2^63 bytes"),
        (ADD[:1], "with the grid first"),
        ([AUTHORED, "add_to", "--dims", "M=2,N=2", "--against", "torch:broadcast_tensors"], "returns 2 values"),
    ],
)
def test_a_wrong_call_says_why(run, no_gpu, words, reason):
    assert reason in run("bench", *words, status=2)


def test_inspect_gives_strategies_reasons_and_resources(run):
    text = run("inspect", MATMUL, "--dims", "M=16,K=4096,N=32", "--strategy", "split")
    assert re.search(r"yes +split +programs share the loop over `k`", text)
    assert re.search(r"no +gather +there is no atomic", text) and re.search(r"yes +tma +it can read `a`", text)
    for kernel in ("matmul_split", "matmul_finish"):
        assert 16 <= int(re.search(rf"{kernel} +\d+ +(\d+) +0 B +[\d.]+ KiB", text)[1]) <= 255


def test_inspect_says_why_not(run):
    text = run("inspect", AUTHORED, "share", "--target", "sm_80", "--dims", "M=4,N=64")
    assert re.search(r"no +split +a tensor is written before the first loop ends \(line 5\)", text)
    assert re.search(r"no +tma +sm_80 has none", text)
    assert re.search(r"yes +gather", run("inspect", AUTHORED, "total", "--dims", "N=64", "--target", "gfx942"))
    assert "has no `split` schedule" in run("inspect", AUTHORED, "share", "--strategy", "split", status=2)


def test_inspect_takes_a_private_backward_function(run, tmp_path):
    (path := tmp_path / "private.tg").write_text("""
        #[backward(gradient)]
        pub fn f<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> { zeros_like(x) }

        fn gradient<N>(x: &DenseTensor<[N], f32>, grad_out: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> {
            let mut dx = zeros_like(x);
            if needs_grad(x) {
                par for n in tiles(N) { dx[n] = grad_out[n]; }
            }
            dx
        }
    """)
    assert "def _gradient_direct" in run("inspect", str(path), "gradient", "--emit", "triton")
    assert "softmax_backward" in run("inspect", "ops", "softmax_backward", "--emit", "triton")
    assert "no function `absent`" in run("inspect", str(path), "absent", status=2)


def test_inspect_finds_sizes_that_satisfy_the_facts(run):
    assert "K=4128" in run("inspect", AUTHORED, "repeat", "--emit", "triton")


@pytest.mark.parametrize(("emit", "part"), [("triton", "@triton.jit"), ("ttir", "tt.func"), ("ptx", ".target sm_90")])
def test_inspect_emits(run, emit, part):
    assert part in run("inspect", *ADD, "--emit", emit)


@pytest.mark.parametrize(
    ("emit", "parts"),
    [
        (
            "gluon",
            ["specialised m=", "consumers=2", "def _matmul_specialised_produce", "ws.wait_full", "ws.specialise"],
        ),
        ("triton", ["direct m=", "@triton.jit\ndef _matmul_direct"]),
        ("ttir", ["direct m=", "tt.dot"]),
        ("ptx", ["specialised m=", "setmaxnreg"]),
        ("sass", ["specialised m=", "HGMMA"]),
    ],
)
def test_inspect_emits_the_best_schedule_that_has_such_code(run, emit, parts):
    text = run("inspect", MATMUL, "--dims", ROLES_WIN, "--emit", emit)
    assert [part for part in parts if part not in text] == []


def test_inspect_names_the_back_end(run):
    assert "back end: Gluon, since" in run("inspect", MATMUL, "--dims", ROLES_WIN)
    assert "back end: Triton, since the cost model" in run("inspect", MATMUL, "--dims", "M=512,K=512,N=512")
    assert "`--emit gluon`" in run("inspect", MATMUL, "--strategy", "specialised", "--emit", "ttir", status=2)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([MATMUL, "--target", "sm_80"], "roles need sm_90, and this is sm_80"),
        ([MATMUL, "--dims", "T=f32"], "these are of f32"),
        ([MATMUL, "--dims", "M=1,K=64,N=1001"], "roles need TMA to copy `b`"),
        ([MATMUL, "--dims", "M=0"], "an axis is empty"),
        ([AUTHORED, "total"], "has no product"),
        (ADD, "pointer kernel"),
    ],
)
def test_inspect_says_why_a_call_gets_no_gluon(run, words, reason):
    assert reason in run("inspect", *words, "--emit", "gluon")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("b[k, n]", "b[k, n] * b[k, n]", "since the right operand"),
        ("par for", "#[autotune(num_warps = 4)] par for", "that `#[autotune]` allows"),
    ],
)
def test_inspect_says_why_a_kernel_gets_no_roles(run, tmp_path, old, new, reason):
    (path := tmp_path / "edited.tg").write_text(Path(MATMUL).read_text().replace(old, new))
    assert reason in run("inspect", str(path), "--emit", "gluon")


def test_roles_that_cannot_run_are_not_reported_as_tested(run):
    text = run("test", MATMUL, "--device", "cpu", "--dims", "M=4,K=8,N=8,T=bf16", "--examples", "20")
    assert "jam" in text and "specialised" not in text


def test_inspect_emits_the_ir_of_each_strategy(run):
    listing = run("inspect", MATMUL, "--emit", "ir")
    titles = re.findall(r"^// .*, (flat|kernel \w+)$", listing, re.MULTILINE)
    assert titles == ["flat", "kernel direct", "kernel split", "kernel finish", "kernel jam"]
    assert re.search(
        r"specialised, producer\n.*fill\(ring0\);.*specialised, consumer\n.*acquire\(ring0\);", listing, re.S
    )
    assert "acc_parts[part, m, n] = acc;" in listing
    assert "acc_parts" not in run("inspect", MATMUL, "--emit", "ir", "--strategy", "jam")
    assert "direct, split, jam" in run("inspect", MATMUL, "--emit", "ir", "--strategy", "x", status=2)


def test_a_function_may_follow_an_option(run):
    assert "total for sm_80" in run("inspect", AUTHORED, "--target", "sm_80", "total", "--emit", "triton")


@pytest.mark.parametrize("options", [[], ["--emit", "ptx"]])
def test_inspect_gives_the_error_of_ptxas(capsys, monkeypatch, options):
    def fail(launch, device):
        print("All the PTX")
        log = "ptxas /a.ptx, line 3; error   : Bad modifier\nptxas fatal   : Ptx assembly aborted due to errors\n"
        raise PTXASError(f"Internal Triton PTX codegen error\n`ptxas` stderr:\n{log}\nRepro command: ptxas /a.ptx\n")

    monkeypatch.setattr(compiling, "compile_launch", fail)
    assert main(["inspect", *ADD, *options]) == 1
    out, err = capsys.readouterr()
    assert re.fullmatch(r"error: add_kernel .* does not compile: ptxas: Bad modifier\n", err) and "PTX" not in out


def test_inspect_gives_the_error_of_a_pass(capfd, monkeypatch):
    def fail(launch, device):
        os.write(2, b"a.py:2:6: error: bad encoding\nmodule {}\na.py:1:0: error: Failures have been detected\n")
        raise RuntimeError("PassManager::run failed")

    monkeypatch.setattr(compiling, "compile_launch", fail)
    assert main(["inspect", *ADD]) == 1
    assert re.fullmatch(r"error: add_kernel .* does not compile: Triton: bad encoding\n", capfd.readouterr().err)


def test_bench_on_a_gpu(gpu, bench):
    [row] = bench(MATMUL, "--dims", "M=2048,K=2048,N=2048", "--against", "torch:matmul")
    assert row["bound"] == "compute" and 0.05 < row["roofline"] < 1.5 and row["difference"] is None
    assert len(row["schedules"]) == 1 and row["against_microseconds"] > 1
    # This reference waits for the GPU, so it cannot be captured.
    [row] = bench(AUTHORED, "total", "--dims", "N=65536", "--against", f"{__file__}:summed_on_the_host")
    assert row["bound"] == "memory" and row["against_microseconds"] > row["microseconds"]


def summed_on_the_host(x):
    return x.sum().item()
