"""The strategies for kernels with little work in each iteration: bundles, sweeps, nests in parts, and copies."""

import pytest
import torch

import tgc
from tests.exact.candidates import try_all
from tests.exact.light import LIGHT, light
from tests.kernels.compiling import meta, searches
from tgc.runtime.launch.recipe import Described
from tgc.runtime.schedules.loop import Loop
from tgc.runtime.schedules.preference import Preference, forced

F32, I32 = torch.float32, torch.int32


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("ragged_sums", "bundle"),
        ("centred", "split"),
        ("centred", "split_inner"),
        ("class_sums", "copies"),
        ("resampled", "sweep"),
    ],
)
@pytest.mark.parametrize("tile", [4, 64])
def test_a_strategy_is_exact(name, strategy, tile):
    [loop] = (x for key, x in vars(light()).items() if isinstance(x, Loop) and key.startswith(f"_{name}"))
    assert strategy in loop.by_name
    with forced(Preference(strategy, tile=tile)):
        assert try_all(*LIGHT[name](128))[1] == []


@pytest.mark.parametrize(
    ("name", "args", "strategies"),
    [
        ("ragged_sums", (meta(2**18, dtype=I32), meta(2**23, dtype=torch.int64), meta(2**18, 1, dtype=F32)), "bundle"),
        ("centred", (meta(64, 8, 2**16, dtype=F32),), "split split_inner"),
        ("class_sums", (meta(2**22, 4, dtype=F32), meta(2**22, dtype=I32), meta(16, 8, dtype=F32)), "copies"),
    ],
)
def test_the_model_prefers_it(name, args, strategies):
    [search] = searches("sm_90", getattr(light(), name), *args)
    assert search.candidates()[0].strategy in strategies.split()


def test_a_stray_sum_names_the_tensor_and_not_its_copies():
    with forced(Preference("copies")), pytest.raises(IndexError, match="dimension 0 of `y`: index 7 is out of range"):
        light().class_sums(torch.ones(1, 2), torch.tensor([7], dtype=I32), torch.zeros(7, 4))


@pytest.mark.parametrize(("planes", "parts"), [(7, 1), (7, 3), (2, 5)])
def test_a_sweep_takes_each_plane_once(planes, parts):
    module = tgc.compile("""
    pub fn take<C, L, N>(x: &DenseTensor<[C, L], f32>, at: &DenseTensor<[N], i64>, y: &mut DenseTensor<[C, N], f32>) {
        par for (c, n) in (0..C, tiles(N)) {
            let mut v = x[c, at[n]];
            if c % 3 == 0 { continue; }
            v += c as f32;
            y[c, n] += v;
        }
    }""")
    x, at, c = torch.randn(planes, 5), torch.tensor([4, 0, 0, 2, 3, 1]), torch.arange(planes)[:, None]
    assert "sweep" in module._take_loop.by_name
    with forced(Preference("sweep", tile=4, parts=parts)):
        module.take(x, at, y := torch.ones(planes, 6))
        assert torch.equal(y, 1 + (x[:, at] + c) * (c % 3 > 0))
        with pytest.raises(IndexError, match="dimension 1 of `x`: index 5 is out of range"):
            module.take(x, at + 1, y)


def test_a_tensor_that_may_be_absent_gets_no_copies():
    count = tgc.compile("""
    pub fn count<E>(at: &DenseTensor<[E], i32>, counts: Option<&mut DenseTensor<[4], i32>>) {
        par for e in tiles(E) { if let Some(counts) = counts { counts[at[e]].atomic_add(1); } }
    }""").count
    with forced(Preference("copies")):
        count(torch.ones(5, dtype=I32), None)
        count(torch.ones(5, dtype=I32), counts := torch.zeros(4, dtype=I32))
    assert counts.tolist() == [0, 5, 0, 0]


@pytest.mark.parametrize(("rows", "blocks"), [(2, set()), (4, {(1, 4, 16)})])
def test_tma_takes_no_block_that_would_misalign_the_next(rows, blocks):
    with forced(Preference(tile=(rows, 16), tma="loads")):
        [search] = searches("sm_90", light().steps, meta(64, 16, 64), meta(64, 16, dtype=F32), meta(64, 16, 16))
        [launch] = search.recipe(search.settled()).launches
    halves = [arg for arg in launch.args if isinstance(arg, Described) and arg.dtype is torch.bfloat16]
    assert {arg.block for arg in halves} == blocks
