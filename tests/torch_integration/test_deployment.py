"""Tuning files, the switch that forbids tuning, determinism, faults of the caches, and `tgc tune`."""

import json
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import triton

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import EXAMPLES
from tests.torch_integration.pretend import MATMUL, Pretence
from tgc.cli import main, options, samples
from tgc.runtime.compat import backend, caches
from tgc.runtime.devices import absent_gpu
from tgc.runtime.tuning import pins, tuner
from tgc.runtime.tuning.choice import Choice

PROGRAMS = str(Path(__file__).with_name("programs.tg"))
EDITED = MATMUL.replace("acc as T", "(acc * 2.0) as T")
TUNED, UNTUNED = ("last", True), ("first", True)


@pytest.fixture
def pretence(monkeypatch, tmp_path):
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "cache"))
    return Pretence(monkeypatch)


@pytest.fixture
def file(pretence, tmp_path, monkeypatch):
    """A tuning file, in what is like a new process on another machine, where tuning is forbidden."""
    with tgc.tune(path := tmp_path / "tuning.json"):
        pretence.matmul()
    pretence.restart()
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setenv("TGC_TUNE", "0")
    return path


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_a_caller_hears_once_that_something_must_be_timed(pretence):
    heard = []
    for _ in "cold", "warm":
        token = tuner.before_tuning.set(lambda device: heard.append((device.name, pretence.timed)))
        assert pretence.matmul() == pretence.matmul(source=EDITED) == TUNED
        tuner.before_tuning.reset(token)
    assert heard == [("One GPU", 0)]


def test_a_pinned_file_stands_in_for_tuning(pretence, file, monkeypatch):
    assert pretence.matmul() == UNTUNED
    with warnings.catch_warnings(action="error"):
        tgc.pin(file)
        assert (pretence.matmul(), pretence.matmul(m=64)) == (TUNED, UNTUNED)
        tgc.pin(None)
        assert pretence.matmul() == UNTUNED
        pretence.restart()
        monkeypatch.setenv("TGC_TUNING_FILE", str(file))
        assert (pretence.matmul(), pretence.timed) == (TUNED, 1)


def _digest(source):
    [search] = searches("sm_90", tgc.compile(source).matmul, meta(64, 64), meta(64, 64))
    return search.digest


def test_loops_share_a_tuning_only_if_they_admit_the_same_configurations():
    edits = [("tiles(K)", f"tiles(K, size = {size})") for size in (16, 32)]
    edits += [("b[k, n])", f"b[k, n], precision = {name})") for name in ('"ieee"', '"tf32"')]
    edits += [("par for", f"#[autotune(num_warps = [{count}])] par for") for count in (4, 8)]
    digests = [_digest(MATMUL.replace(*edit)) for edit in edits]
    assert len({_digest(MATMUL), *digests}) == len(edits) + 1
    assert _digest(f"// Moved.\n\n{MATMUL}") == _digest(MATMUL)


FILL = """
#[jit]
#[autotune(B = [512, 32, 64, 128, 256], key = [M])]
#[prune(B > N || 4 * B <= N)]
pub fn fill<M, N>(y: &mut DenseTensor<[M, N], f32>, const B: usize) {
    triton::store(y + triton::program_id(0) * N + triton::arange(0, B), 1.0);
}"""


def _fill(n, programs):
    [search] = searches("sm_90", tgc.compile(FILL).fill[(programs,)], y := meta(2**20, n, dtype=torch.float32))
    search.device, search.updated = replace(search.device, name="One GPU", gpu=0), ()
    return search, partial(tuner.choose_plan, search, [y], [(programs,)])


def test_a_tuning_that_this_call_prunes_gives_way_to_any_configuration_that_fits(pretence, monkeypatch):
    _fill(64, 2**20)[1]()
    search, choose = _fill(512, 2**20)
    first, second = map(search.recipe, search.candidates())

    def make_plan(recipe, device):
        if recipe.launches[0].args == first.launches[0].args:
            raise triton.OutOfResources(2, 1, "shared memory")
        return recipe

    monkeypatch.setattr(tuner, "make_plan", make_plan)
    assert (choose()[0].launches[0].args, pretence.timed) == (second.launches[0].args, 1)


def test_an_empty_grid_settles_nothing_for_later_grids(pretence):
    assert [_fill(512, programs)[1]()[1] for programs in (0, 2**20)] == [False, True]


def test_the_file_is_versioned_and_readable(file):
    data = json.loads(file.read_text())
    [entry] = data["entries"]
    assert (data["tgc_tuning_format"], entry["gpu"], entry["site"][:6]) == (1, "One GPU", "matmul")
    assert "M <= 2048" in entry["size_class"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"gpu": "Another"}, "made on One GPU, and this GPU is Another"), ({"source": EDITED}, "has changed")],
)
def test_a_file_for_something_else_is_ignored_with_one_warning(pretence, file, change, reason):
    tgc.pin(file)
    with pytest.warns(UserWarning, match=reason) as caught:
        assert [pretence.matmul(**change) for _ in range(2)] == [UNTUNED] * 2
    assert len(caught) == 1


def test_a_file_from_another_triton_serves_with_a_warning_until_it_is_tuned_again(pretence, file):
    def versions():
        return [entry["triton"] for entry in json.loads(file.read_text())["entries"]]

    data = json.loads(file.read_text()) | {"triton": "3.1.0"}
    del data["entries"][0]["triton"]
    file.write_text(json.dumps(data))
    with tgc.tune(file):
        pretence.matmul(m=512)
    assert versions() == ["3.1.0", triton.__version__]
    tgc.pin(file)
    with pytest.warns(UserWarning, match="timed with Triton 3.1, and this is") as caught:
        assert [pretence.matmul(m=m) for m in (2048, 2048, 512)] == [TUNED] * 3
    assert (len(caught), pretence.timed) == (1, 2)
    with tgc.tune(file):
        pretence.matmul()
    assert (versions(), pretence.timed) == ([triton.__version__] * 2, 3)


def test_moved_code_keeps_its_tuning_unless_it_changed(pretence, file, monkeypatch):
    monkeypatch.setattr(pins, "loaded", set())
    tgc.pin(file)
    with pytest.warns(UserWarning, match="has changed"):
        assert pretence.matmul(source=f"\n\n{EDITED}") == UNTUNED
    assert pretence.matmul(source=f"\n\n{MATMUL}") == TUNED


def test_tuning_adds_to_a_file_and_drops_what_is_stale(pretence, file):
    def tune(**call):
        with tgc.tune(file):
            assert pretence.matmul(**call) == TUNED
        return [entry["gpu"] for entry in json.loads(file.read_text())["entries"]]

    assert tune(m=512) == ["One GPU"] * 2
    assert tune(gpu="Another") == ["Another", "One GPU", "One GPU"]
    assert tune(source=EDITED) == ["Another", "One GPU"]


def test_a_failure_or_a_foreign_file_loses_nothing(pretence, file, tmp_path):
    before = file.read_text()
    with pytest.raises(ZeroDivisionError), tgc.tune(file):
        _ = pretence.matmul(m=512), 1 / 0
    (notes := tmp_path / "notes.json").write_text("{}")
    with pytest.raises(ValueError, match="not a tuning file"), tgc.tune(notes):
        pass
    assert (file.read_text(), notes.read_text()) == (before, "{}")


def test_a_damaged_file(pretence, file, monkeypatch):
    whole = file.read_text()
    file.write_text(whole.replace('"direct"', '"unknown"'))
    tgc.pin(file)
    with pytest.warns(UserWarning, match="is damaged"):
        assert pretence.matmul() == UNTUNED
    monkeypatch.setenv("TGC_TUNING_FILE", str(file))
    for text, reason in [(whole[:-9], "damaged"), (whole.replace('format": 1', 'format": 9'), "has format 9")]:
        pretence.restart()
        file.write_text(text)
        with pytest.raises(ValueError, match=reason):
            tgc.pin(file)
        with pytest.warns(UserWarning, match=reason):
            assert pretence.matmul() == UNTUNED


def test_a_damaged_cache_is_rebuilt(pretence, tmp_path):
    for text in ("", '{"format": 1, "timings": [{"config": {}, "microseconds": 1, "estimate": 1}]}', None, None):
        pretence.restart()
        assert pretence.matmul() == TUNED
        [path] = tmp_path.glob("cache/tuning/*.json")
        if text is not None:
            path.write_text(text)
    assert pretence.timed == 3


def test_tuning_waits_for_the_end_of_a_capture(pretence):
    pretence.capturing = True
    assert (pretence.matmul(), pretence.timed) == (("first", False), 0)
    pretence.capturing = False
    assert pretence.matmul() == TUNED
    pretence.capturing = True
    assert pretence.matmul() == TUNED


def test_the_winner_of_fastest_is_pinned_too(pretence, tmp_path, monkeypatch):
    device = replace(absent_gpu("sm_90"), gpu=0)
    choice = Choice("a.tg:1", "digest")

    def winner():
        return choice.run(device, [lambda: "first", lambda: "last"], [meta(8, 8)])

    assert winner() == "last"
    with tgc.tune(file := tmp_path / "tuning.json"):
        winner()
    pretence.restart()
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setenv("TGC_TUNE", "0")
    tgc.pin(None)
    assert winner() == "first"
    tgc.pin(file)
    assert (winner(), pretence.timed) == ("last", 1)


def test_determinism_ignores_all_timings(pretence, file, deterministic):
    tgc.pin(file)
    assert pretence.matmul() == UNTUNED


def test_determinism_refuses_float_atomics(kernels, deterministic):
    x = meta(600, 130, dtype=torch.float32)
    with pytest.raises(RuntimeError, match="float atomics on `y` have no deterministic order"):
        searches("sm_90", kernels.column_sum, x)
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="no deterministic order"):
        searches("sm_90", kernels.column_sum, x)


def test_tritons_cache_may_be_unwritable(kernels, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(caches, "_private", [])
    monkeypatch.setattr(backend, "_compiled", {})
    with triton.knobs.cache.scope(), pytest.warns(UserWarning, match="Triton's cache failed"):
        triton.knobs.cache.dir = str(tmp_path / "file" / "cache")
        [kernel] = compiled("sm_90", kernels.axpy, meta(8, 8, dtype=torch.float32), meta(8, 8, dtype=torch.float32))
    assert "fma" in kernel.asm["ptx"]


def test_calls_of_the_command(kernels):
    dims = options.parse_dims(["M=3..9,H=5", "K=1,2"])
    calls = samples.parse("halves(bf16[2 * H, M].t(), Out=f32, SUBTRACT=True)", dims, kernels)
    tensors = [call.args[0].make("cpu") for call in calls]
    assert [(x.shape, x.stride()) for x in tensors] == [((m, 10), (1, m)) for m in (3, 4, 8, 9)]
    assert (calls[0].args["Out"], calls[0].args["SUBTRACT"]) == (torch.float32, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["axpy(f32[2, 3], f32[2, 4])"], "dimension 1 of `x` is 4"),
        (["axpy(f32[2, 3])"], "missing 1 required"),
        (["axpy(f32[M, 3], f32[M, 3])"], "--dims M="),
        (["axpy(f32[M, 3], f32[M, 3])", "--dims", "M=9..1"], "is empty"),
        (["axpy(open('x'))"], "is not a tensor"),
        (["axpy("], "is not a call"),
        (["other()"], "no exported function `other`"),
        (["column_sum(f32[2, 3])", "--backward"], "#[backward"),
    ],
)
def test_a_wrong_call_of_the_command(arguments, message, capsys, tmp_path):
    assert main(["tune", PROGRAMS, *arguments, "-o", str(tmp_path / "tuning.json")]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_command_needs_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["tune", str(EXAMPLES / "matmul.tg"), "matmul(f16[8, 8], f16[8, 8])"]) == 2
    assert "needs a GPU" in capsys.readouterr().err


def test_the_command_runs_each_call(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(samples, "gpu", lambda: "cpu")
    arguments = ["powers(f64[N], f64[N])", "--dims", "N=2,3", "--backward", "-o", str(tmp_path / "tuning.json")]
    with pytest.warns(UserWarning, match="nothing was tuned"):
        assert main(["tune", PROGRAMS, *arguments]) == 0
    assert capsys.readouterr().err.count("tuning powers") == 2
    assert pins.read_file(str(tmp_path / "tuning.json")) == {}
