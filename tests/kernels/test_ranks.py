"""Products of tiles of any rank. The operands are small whole numbers, so each result is exact."""

import pytest
import torch

import tgc
from tests.exact.candidates import small
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import E4M3, EXAMPLES, program
from tgc.runtime.schedules.preference import Preference, forced

BF16, F32 = torch.bfloat16, torch.float32
SCHEDULES = {
    "pointers": Preference(tile=(4, 16, 16)),
    "tma": Preference(tile=(2, 32, 16), tma="all"),
    "split": Preference("split", tile=(16, 4), parts=2),
    "walk": Preference("walk", tile=32, tma="all"),
}
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
each_type = pytest.mark.parametrize("dtype", [BF16, F32, torch.float64, torch.int8, E4M3], ids=str)


@pytest.fixture(scope="module")
def ranks():
    return program("ranks")


def einsum(equation, *operands):
    return torch.einsum(equation, *(operand.double() for operand in operands))


def same(got, want):
    return torch.equal(got.double(), want)


@each_schedule
@pytest.mark.parametrize(("heads", "queries", "keys"), [(3, 21, 37), (4, 1, 20), (2, 3, 0)])
def test_heads_share_the_rows(device, ranks, schedule, heads, queries, keys):
    q, k, v = small(heads, queries, 24), small(keys, 24), small(keys, 24)
    scores = einsum("rmd,nd->rmn", q, k).clamp(-2, 2).tril(keys - queries)
    with forced(schedule):
        o, sums = ranks.heads(q, k, v)
    assert same(o, scores @ v.double()) and same(sums, scores.sum(-1))


@each_type
def test_each_type_has_each_form(device, ranks, dtype):
    a, b = small(2, 3, 5, 37, dtype=dtype), small(2, 3, 37, 6, dtype=dtype)
    with forced(Preference(tile=(2, 32))):
        assert same(ranks.batches(a, b), einsum("ihmk,ihkn->ihmn", a, b))
        assert same(ranks.two_sums(a[0].transpose(0, 1), b[0]), einsum("gmj,gjn->mn", a[0], b[0]))
        x = b[0, 0, :, 0]
        assert same(ranks.vectors(a[0, 0], x), einsum("mk,k->m", a[0, 0], x) + einsum("k,k->", x, x))


@each_schedule
def test_a_batch_and_two_sums(device, ranks, schedule):
    a, b = small(2, 3, 20, 24), small(2, 3, 24, 8)
    with forced(schedule):
        assert same(ranks.batches(a, b), einsum("ihmk,ihkn->ihmn", a, b))
        assert same(ranks.two_sums(a[0].transpose(0, 1), b[0]), einsum("gmj,gjn->mn", a[0], b[0]))


@each_schedule
def test_one_part_of_the_columns_is_reduced(device, ranks, schedule):
    a, b = small(20, 40), small(40, 96)
    want = einsum("mk,kn->mn", a, b).view(20, 3, 32)
    with forced(schedule):
        c, tops = ranks.in_groups(a, b)
    assert same(tops, want.amax(2)) and same(c, want - want.amax(2, keepdim=True))


@pytest.mark.parametrize("middle", [3, 0])
def test_two_products_merge_an_axis_differently(device, ranks, middle):
    x, w, u = small(5, middle, 7, dtype=F32), small(7, 6, dtype=F32), small(middle, 6, 9, dtype=F32)
    want = einsum("pqn,qnf->pf", einsum("pqk,kn->pqn", x, w) + 1, u)
    want[1::2] = 0
    assert same(ranks.overlapping(x, w, u), want)
    [search] = searches("sm_90", ranks.overlapping, *(each.to("meta") for each in (x, w, u)))
    assert search.candidates()


def test_a_stray_row_spoils_only_itself(device, ranks):
    rows, x, w = small(3, 5, dtype=torch.uint8).int(), small(4, 16, dtype=F32), small(16, 8, dtype=F32)
    want = einsum("pqk,kn->pqn", x[rows], w)
    want[:, 1] = 0
    assert same(ranks.gathered(rows, x, w), want)


@each_schedule
@pytest.mark.parametrize(("taps", "stride", "pad", "channels"), [(3, 1, 1, 24), (2, 2, 3, 8), (1, 1, 0, 0)])
def test_a_convolution(device, schedule, taps, stride, pad, channels):
    x, w = small(2, 4, 5, channels), small(8, taps, taps, channels)
    padded = torch.nn.functional.pad(x, (0, 0, pad, pad, pad, pad))
    want = einsum("npqcrs,frsc->npqf", padded.unfold(1, taps, stride).unfold(2, taps, stride), w)
    with forced(schedule):
        assert torch.equal(tgc.load(EXAMPLES / "conv2d.tg").conv2d(x, w, stride=stride, pad=pad), want.to(BF16))


def test_a_convolution_is_one_loop_of_copies_by_tma():
    conv2d = tgc.load(EXAMPLES / "conv2d.tg").conv2d
    with forced(Preference("specialised")):
        [kernel] = compiled("sm_90", conv2d, meta(32, 56, 56, 128), meta(128, 3, 3, 128), pad=1)
    text = kernel.asm["ttgir"]
    assert "tt.load" not in text and "tt.store" not in text and "ttng.async_tma_copy_global_to_local" in text
    assert text.count("scf.for") == 2 * 3  # The tiles of each of three roles, and their turns.


def test_few_heads_and_one_query_share_a_tile(ranks):
    [search] = searches("sm_90", ranks.heads, meta(4, 1, 128), meta(4096, 128), meta(4096, 128))
    sizes = [dict(config.kernels[0].blocks) for config in search.candidates() if not config.kernels[0].consumers]
    assert {(each["r"], each["m"]) for each in sizes} == {(4, 1)}
