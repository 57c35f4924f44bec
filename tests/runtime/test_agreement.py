"""The tuner's check of each candidate against the plainest schedule. CPU tensors stand in where there is no GPU."""

import warnings
from functools import partial

import pytest
import torch

import tgc
from tests.exact.cases import operands
from tests.kernels.support import EXAMPLES, program, randn
from tgc.runtime.launch import site
from tgc.runtime.launch.plans import make_plan
from tgc.runtime.schedules.preference import Preference, preferred
from tgc.runtime.tuning import agreement, store, timing, tuner
from tgc.runtime.tuning.scratch import Scratch

WISHES = [Preference(tile=64), Preference("split", tile=16), Preference("jam", tile=32), Preference("gather")]
ILL_CONDITIONED = """
pub fn coarse_sums<M, N>(x: &DenseTensor<[M, N], bf16>) -> DenseTensor<[M], f32> {
    let mut y = empty::<f32>([M]);
    par for m in tiles(M) {
        let mut sum = zeros::<bf16>([m]);
        #[any_tile_size]
        for n in tiles(N) {
            sum += x[m, n].sum(n) as bf16;
        }
        y[m] = sum as f32;
    }
    y
}"""


def judged(monkeypatch, call, spoil=None):
    """How many of `WISHES` the check drops, for the call's first launch. `spoil` follows the first of them."""
    dropped = []

    def choose_plan(search, tensors, values):
        configs = [preferred(wish, search.problem, search.loop.strategies, search.read_only) for wish in WISHES]
        plans = {config: make_plan(search.recipe(config), search.device) for config in configs}
        first = plans[configs[0]]
        if spoil:
            plans[configs[0]] = partial(spoil, first, search.written[0])
        kept = agreement.agreeing(search, plans, partial(tuner._unpipelined, search), Scratch(search, tensors, values))
        dropped.append(len(plans.keys() - kept.keys()))
        return first, False

    monkeypatch.setattr(site, "choose_plan", choose_plan)
    site.forget_plans()
    call()
    return dropped[0]


def one_tile_off(plan, slot, *args):
    plan(*args)
    args[slot][..., :16, :16] *= 1.25


def one_tile_of_nan(plan, slot, *args):
    plan(*args)
    args[slot][..., :16, :16] = torch.nan


def nothing_written(plan, slot, *args):
    args[slot].fill_(0)


@pytest.mark.parametrize("spoil", [one_tile_off, one_tile_of_nan, nothing_written])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_wrong_candidate_is_dropped_with_a_warning(device, monkeypatch, spoil, dtype):
    a = randn(96, 96, dtype=dtype)
    with pytest.warns(RuntimeWarning, match=r"a schedule of .*matmul\.tg:\d+\) is not used.*Please report"):
        assert judged(monkeypatch, partial(tgc.load(EXAMPLES / "matmul.tg").matmul, a, a), spoil) == 1


def test_the_check_leaves_no_trace(device, monkeypatch):
    c, a = torch.ones(2, 48, 48, device=device), torch.ones(2, 48, 48, device=device)
    assert judged(monkeypatch, partial(program("products").batched_update, c, a, a)) == 0
    assert (c == 49).all()


def test_rounding_is_no_disagreement(device, monkeypatch):
    x = randn(600, 64)
    sums, special = tgc.load(EXAMPLES / "sums.tg"), x.clone()
    special[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    calls = [
        partial(sums.atomic_column_sums, x - x.mean(0)),
        partial(sums.column_sums, special),
        partial(tgc.compile(ILL_CONDITIONED).coarse_sums, randn(32, 4000, dtype=torch.bfloat16)),
    ]
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert [judged(monkeypatch, call) for call in calls] == [0, 0, 0]


@pytest.mark.parametrize("name", ["squared", "squared_by_pointers"])
def test_a_wrong_candidate_cannot_win_or_be_stored(gpu, monkeypatch, tmp_path, name):
    """Each pipelined kernel with 128 rows is made to do nothing, which is fastest."""

    def sabotaged(recipe, device):
        launch = recipe.launches[-1]
        rows = dict(zip(launch.kernel.arg_names, launch.args, strict=True)).get("BLOCK_M")
        return (lambda *args: args[2].zero_()) if rows == 128 and launch.num_stages > 1 else make_plan(recipe, device)

    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "_known", {})
    monkeypatch.setattr(tuner, "make_plan", sabotaged)
    monkeypatch.setattr(timing, "_BUDGET", 0)
    a = torch.randint(-3, 4, (2048, 2048), device=gpu).bfloat16()
    want = (a * a).double() @ a.double()
    site.forget_plans()
    with pytest.warns(RuntimeWarning, match="Please report"):
        getattr(operands(), name)(a, a)
    site.forget_plans()
    got = getattr(operands(), name)(a, a)
    site.forget_plans()
    assert torch.equal(got, want.to(got.dtype))
