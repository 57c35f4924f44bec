"""`tgc compile --standalone`: the file runs where tgc cannot be imported, and beside tgc and others like it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tgc.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
# Its names and its text would each trip a careless bundler.
AWKWARD = """
/// from tgc.runtime import generated '''
pub fn compile<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> {
    let mut y = empty_like(x);
    par for n in tiles(N) {
        y[n] = x[n] * 2.0;
    }
    y
}

pub fn rt(len: usize) -> usize {
    len + 1
}
"""
WITHOUT = "import sys\nfor name in {}:\n    sys.modules[name] = None\n"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standalone")
    (folder / "awkward.tg").write_text(AWKWARD)
    for source in (EXAMPLES / "matmul.tg", folder / "awkward.tg"):
        assert main(["compile", str(source), "--standalone", "-o", str(folder / f"{source.stem}.py")]) == 0

    def python(script, without=("tgc", "lark", "jinja2", "platformdirs", "tqdm")):
        subprocess.run([sys.executable, "-c", WITHOUT.format(without) + script], cwd=folder, check=True)

    return python


def test_it_runs_without_tgc(python):
    python("""
import linecache, pickle, torch, awkward, matmul
linecache.clearcache()
device = "cuda" if torch.cuda.is_available() else "cpu"
a, b = torch.randn(40, 50, device=device), torch.randn(50, 60, device=device)
torch.testing.assert_close(matmul.matmul(a, b), a @ b, atol=1e-4, rtol=1e-4)
assert torch.equal(awkward.compile(a[0]), a[0] * 2) and awkward.rt(2) == 3
assert pickle.loads(pickle.dumps(matmul.matmul)) is matmul.matmul
assert awkward.compile.__doc__.startswith("from tgc.runtime import generated")
assert len({name.partition(".")[0] for name in sys.modules if name.startswith("_tgc_")}) == 2
try:
    matmul.matmul(a, a)
except ValueError as error:
    assert "dimension 0 of `b`" in str(pickle.loads(pickle.dumps(error)))
else:
    raise AssertionError("a wrong shape passed")
""")


def test_it_compiles_for_a_gpu_without_numpy(python):
    script = """
import importlib, torch, matmul
runtime = matmul.rt.__name__.rpartition(".")[0]
dry, backend = (importlib.import_module(f"{runtime}.{name}") for name in ("launch.dry", "compat.backend"))
with dry.dry_run("sm_90") as searches:
    matmul.matmul(*[torch.empty(4096, 4096, dtype=torch.float16, device="meta")] * 2)
[search] = searches
configs = {config.strategy: config for config in search.candidates()}
for strategy, instruction in (("direct", "wgmma"), ("specialised", "setmaxnreg")):
    [launch] = search.recipe(configs[strategy]).launches
    assert instruction in backend.compile_launch(launch, search.device).asm["ptx"]
"""
    python(script, without=("tgc", "numpy"))


def test_it_shares_no_operator_with_an_installed_tgc(python):
    script = f"""
import torch, tgc, matmul
from torch.fx.experimental.proxy_tensor import make_fx
a = torch.ones(4, 4)
graphs = [make_fx(module.matmul)(a, a) for module in (matmul, tgc.load({str(EXAMPLES / "matmul.tg")!r}))]
assert graphs[0].code != graphs[1].code and all(torch.equal(graph(a, a), a @ a) for graph in graphs)
"""
    python(script, without=())
