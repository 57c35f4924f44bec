"""Element-wise kernels that join their dimensions, and scatters that count before they add."""

import re
from pathlib import Path

import pytest
import torch

import tgc
from tests.exact.candidates import try_all
from tests.exact.lanes import confusion, doubled, lanes, marked, tallies, updated
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import LAYOUTS
from tgc.cli import main
from tgc.runtime.schedules.preference import Preference, forced

F32, I32, U8 = torch.float32, torch.int32, torch.uint8


def first_launch(function, *args):
    [search] = searches("sm_90", function, *args)
    launch = search.recipe(search.settled() or search.candidates()[0]).launches[0]
    return dict(zip(launch.kernel.arg_names, launch.args, strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_joined_dimensions_take_any_layout(layout):
    assert all("join" in getattr(lanes(), f"_{name}_loop").by_name for name in ("marked", "updated", "doubled"))
    with forced(Preference("join", tile=1024, wide=layout == "offset")):
        assert try_all(*marked(40, layout=LAYOUTS[layout]))[1] == []
        assert try_all(*updated(16, LAYOUTS[layout]))[1] == []


@pytest.mark.parametrize("gains", [(1,), (41,), (39, 1)])
def test_joined_dimensions_take_a_broadcast(gains):
    with forced(Preference("join", tile=512)):
        assert try_all(*marked(40, gains=gains))[1] == []
        assert try_all(*doubled(33))[1] == []


def test_full_tiles_of_odd_rows_move_16_bytes_at_once():
    x = meta(4095, 4097)
    [kernel] = compiled("sm_90", lanes().marked, x, x, meta(4095), meta(4097), None)
    assert re.search(r"ld\.global\.v4\.b32", kernel.asm["ptx"]) and re.search(r"st\.global\.v4\.b32", kernel.asm["ptx"])


@pytest.mark.parametrize(("x", "joins"), [(meta(2**24 - 1), True), (meta(2**24), False), (meta(2**24 + 8), False)])
def test_a_join_is_tried_only_where_it_widens_accesses(x, joins):
    [search] = searches("sm_90", lanes().doubled, x)
    assert any(config.strategy == "join" for config in search.candidates()) == joins


def test_inspect_does_not_blame_the_one_partial_tile(capsys):
    source = Path(__file__).parents[1] / "exact" / "lanes.tg"
    assert main(["inspect", str(source), "doubled(bf16[16777215])", "--target", "sm_90"]) == 0
    shown = capsys.readouterr().out
    assert "join" in shown and "slow:" not in shown


def test_a_product_of_sizes_may_need_wide_indices():
    x = meta(2**16 + 1, 2**15 + 1)
    with forced(Preference("join")):
        args = first_launch(lanes().marked, x, x, meta(2**16 + 1), meta(2**15 + 1), None)
    assert (args["ELEMENTS"].value, args["ELEMENTS"].type) == (x.numel(), "i64")


@pytest.mark.parametrize(
    "kernel",
    [
        "par for (m, n) in tiles(N, N) { y[m, n] = x[n, m]; }",
        "par for (m, n) in tiles(N, N) { y[m, n] = x[m, n] + x[n, m]; }",
        "par for (m, n) in tiles(N, N) { y[m, n] = x.get([m, n - 1], 0.0); }",
        "par for (m, n) in tiles(N, N / 2) { y[m, n] = 1.0; }",
        "par for (m, n) in (tiles(N), tiles(N, range = 1..)) { y[m, n] = x[m, n]; }",
        "par for m in tiles(N) { let n = whole(N); y[m, n] = x[m, n] - x[m, n].max(n); }",
        "par for m in 0..N { let mut s = 0.0; for n in tiles(N, size = 4) { s += 1.0; y[m, n] = s; } }",
        "par for m in 0..N { for n in tiles(N).rev() { y[m, n] = x[m, n]; } }",
        "par for m in tiles(N) { y[m, m] = 1.0; }",
    ],
)
def test_what_is_not_element_wise_is_not_joined(kernel):
    module = tgc.compile(f"pub fn f<N>(x: &DenseTensor<[N, N], f32>, y: &mut DenseTensor<[N, N], f32>) {{ {kernel} }}")
    [search] = searches("sm_90", module.f, meta(9, 9, dtype=F32), meta(9, 9, dtype=F32))
    assert "join" not in search.loop.by_name


@pytest.mark.parametrize("strategy", ["direct", "copies"])
@pytest.mark.parametrize("layout", ["transposed", "offset", "every other"])
def test_counts_go_to_a_table_of_any_layout(strategy, layout):
    with forced(Preference(strategy, tile=1024)):
        assert try_all(*confusion(128, layout=LAYOUTS[layout]))[1] == []
        assert try_all(*tallies(128))[1] == []


@pytest.mark.parametrize(("classes", "bins"), [(3, 32), (10, 128), (32, 1024), (33, 0)])
def test_only_a_small_table_is_counted(classes, bins):
    args = (meta(2**20, dtype=I32), meta(2**20, dtype=U8), 1.0, meta(classes, classes, dtype=F32))
    with forced(Preference(tile=4096)):
        assert first_launch(lanes().confusion, *args)["BINS"] == (bins,)


def test_a_count_leaves_other_elements_alone():
    counts = torch.full((2, 2), -0.0)
    lanes().confusion(torch.ones(500, dtype=I32), torch.zeros(500, dtype=U8), torch.inf, counts)
    assert str(counts.tolist()) == "[[-0.0, -0.0], [inf, -0.0]]"


def test_a_stray_count_raises_though_its_offset_is_in_the_table():
    b = torch.zeros(500, dtype=U8)
    b[77] = 4
    with pytest.raises(IndexError, match="dimension 1 of `counts`: index 4 is out of range"):
        lanes().confusion(torch.zeros(500, dtype=I32), b, 1.0, torch.zeros(4, 4))


def test_tables_of_unlike_sizes_are_tuned_apart():
    """The copies that suit a small table would not fit in memory for a large one."""
    a, b = meta(2**20, dtype=I32), meta(2**20, dtype=U8)
    found = [searches("sm_90", lanes().confusion, a, b, 1.0, meta(size, size, dtype=F32)) for size in (16, 2**13)]
    assert len({search.size_class() for [search] in found}) == 2
