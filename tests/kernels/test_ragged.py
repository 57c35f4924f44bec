"""Ragged and recurrent work: the language's features one by one, and the library's kernels against torch."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, assert_close, program, randn
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

SCHEDULES = {
    "small": Preference(tile=16),
    "persistent": Preference(tile=(32, 16, 64), tma="all", persistent=True, group=2),
    "split and wide": Preference(strategy="split", tile=(64, 32), wide=True),
}
CUTS = {"one": [0, 70], "empty runs": [0, 0, 3, 50, 50, 70, 70], "rows in no run": [7, 40, 61], "no run": [33]}
cuttings = pytest.mark.parametrize("cuts", CUTS.values(), ids=CUTS)


@pytest.fixture(params=SCHEDULES)
def schedule(request):
    with forced(SCHEDULES[request.param]):
        yield


def integers(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def digits(*shape, below=9):
    return torch.randint(below, shape, dtype=torch.int32, device=DEVICE)


def attended(q, k, v, **options):
    """torch's attention, for tensors of tokens, heads and features."""
    q, k, v = (x.cpu().double().transpose(0, 1)[None] for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)[0].transpose(0, 1)


@cuttings
def test_segments_visit_each_row_of_a_run_once(schedule, cuts):
    x = randn(70)
    sums, owner = program("ragged").runs(x, integers(cuts, torch.int64))
    assert_close(sums, torch.tensor([x[lo:hi].exp().sum().item() for lo, hi in pairwise(cuts)]))
    inside = [e for e, (lo, hi) in enumerate(pairwise(cuts)) for _ in range(lo, hi)]
    assert owner.tolist() == [-1] * cuts[0] + inside + [-1] * (70 - cuts[-1])


@pytest.mark.parametrize("cuts", [[0, 15, 9, 20], [0, 5, 21], [-1, 20], [0, 2**32 + 20]], ids=str)
def test_bad_offsets_raise_on_the_cpu(cuts):
    with pytest.raises(IndexError, match="offsets must not decrease"):
        program("ragged").runs(torch.ones(20), torch.tensor(cuts))
    with pytest.raises(IndexError, match="offsets must not decrease"):
        program("ragged").packed_sums(torch.ones(20, 3, dtype=torch.int32), torch.tensor(cuts))


@cuttings
def test_runs_are_walked_in_either_order(schedule, cuts):
    x = digits(70, 5)
    forwards, backwards, totals = torch.zeros_like(x), torch.zeros_like(x), x.new_zeros(len(cuts) - 1, 5)
    for e, (lo, hi) in enumerate(pairwise(cuts)):
        rows = x[lo:hi] + 1
        forwards[lo:hi], backwards[lo:hi], totals[e] = rows.cumsum(0), rows.flip(0).cumsum(0).flip(0), rows.sum(0)
    assert all(map(torch.equal, program("ragged").packed_sums(x, integers(cuts)), (forwards, backwards, totals)))


@cuttings
def test_fixed_segments_count_from_the_start_of_their_run(cuts):
    inside = [row - (row - lo) % 16 for lo, hi in pairwise(cuts) for row in range(lo, hi)]
    assert program("ragged").chunk_starts(integers(cuts), 70).tolist() == [-1] * cuts[0] + inside + [-1] * (
        70 - cuts[-1]
    )


@pytest.mark.parametrize("length", [1, 64, 75])
def test_reverse_order(schedule, length):
    x = digits(3, length)
    assert program("ragged").suffix_sums(x).tolist() == (x + 1).flip(1).cumsum(1).flip(1).tolist()


def test_twins_share_their_padding():
    x = randn(37) + 1
    want = torch.cat([(block[None] < block[:, None]).sum(1) for block in x.split(16)])
    assert program("ragged").ranks(x).tolist() == want.tolist()


def test_tiles_of_a_tile(schedule):
    x = digits(75, 5)
    y, sums = program("ragged").strips(x)
    assert torch.equal(y, x + 1)
    assert sums.tolist() == (x + 1).sum(0).tolist()


def test_fetch_add_hands_out_each_number_once(schedule):
    bins, counters = digits(75, below=3), integers([0, 100, 200])
    tickets = program("ragged").tickets(bins, counters)
    for at, count in enumerate(bins.bincount(minlength=3).tolist()):
        assert sorted(tickets[bins == at].tolist()) == list(range(100 * at, 100 * at + count))
        assert counters[at] == 100 * at + count


@pytest.mark.parametrize("length", [1, 37, 4096])
def test_a_shift_of_u16_takes_no_bit_from_a_neighbour(length):
    x = digits(length, below=2**16)
    assert torch.equal(program("ragged").shifted(x.to(torch.uint16)).int(), x >> 3)


@cuttings
def test_grouped_mm(schedule, cuts):
    x, w = randn(70, 40, dtype=torch.bfloat16), randn(len(cuts) - 1, 40, 24, dtype=torch.bfloat16)
    want = torch.zeros(70, 24, device=DEVICE)
    for e, (lo, hi) in enumerate(pairwise(cuts)):
        want[lo:hi] = x[lo:hi].float() @ w[e].float()
    assert_close(ops.grouped_mm(x, w, integers(cuts)), want)


@pytest.mark.parametrize("cuts", [*CUTS.values(), [0, 0]], ids=[*CUTS, "no row"])
def test_grouped_mm_gradients(cuts):
    rows = 70 if any(cuts) else 0
    x, w, dy = randn(rows, 40).requires_grad_(), randn(len(cuts) - 1, 40, 24).requires_grad_(), randn(rows, 24)
    dx, dw = torch.zeros_like(x), torch.zeros_like(w)
    for e, (lo, hi) in enumerate(pairwise(cuts)):
        dx[lo:hi], dw[e] = dy[lo:hi] @ w[e].T, x[lo:hi].T @ dy[lo:hi]
    ops.grouped_mm(x, w, integers(cuts)).backward(dy)
    assert_close(x.grad, dx)
    assert_close(w.grad, dw)


@pytest.mark.parametrize(("tokens", "choices", "count"), [(0, 2, 3), (1, 1, 1), (130, 3, 7), (5, 2, 40), (4, 1, 0)])
def test_moe_dispatch_is_a_stable_sort(tokens, choices, count):
    experts = digits(tokens, choices, below=count + 2) - 1
    offsets, slots, order = ops.moe_dispatch(experts, count)
    flat = experts.flatten().tolist()
    kept = sorted((at for at, expert in enumerate(flat) if 0 <= expert < count), key=flat.__getitem__)
    assert offsets.tolist() == [sum(flat[at] < e for at in kept) for e in range(count + 1)]
    assert slots.flatten().tolist() == [kept.index(at) if at in kept else -1 for at in range(len(flat))]
    assert order.tolist() == [at // choices for at in kept] + [-1] * (len(flat) - len(kept))


@pytest.mark.parametrize(("causal", "scale"), [(True, 0.2), (False, -0.3)])
@pytest.mark.parametrize("cuts", [CUTS["empty runs"], CUTS["rows in no run"]], ids=str)
def test_varlen_attention(schedule, cuts, causal, scale):
    q, k, v = randn(70, 8, 24, dtype=torch.float16).split([4, 2, 2], 1)
    for x in (k, v):
        x[: cuts[0]] = x[cuts[-1] :] = torch.nan
    want = torch.zeros(70, 4, 24)
    for lo, hi in pairwise(cuts):
        want[lo:hi] = attended(q[lo:hi], k[lo:hi], v[lo:hi], is_causal=causal, scale=scale)
    assert_close(ops.varlen_attention(q, k, v, integers(cuts), causal=causal, scale=scale), want)


@pytest.mark.parametrize(("heads", "page", "dtype"), [(6, 16, torch.bfloat16), (2, 5, torch.float32)], ids=str)
def test_paged_attention_reads_only_what_is_cached(schedule, heads, page, dtype):
    lengths, width = [290, 0, 1, 130], 320 // page
    q, (k, v) = randn(4, heads, 24, dtype=dtype), randn(2, 4 * width, page, 2, 24, dtype=dtype)
    table, want = torch.randperm(4 * width, device=DEVICE).view(4, width), torch.zeros(4, heads, 24)
    for b, length in enumerate(lengths):
        tokens = torch.arange(320, device=DEVICE)
        pages, slots = table[b, tokens // page], tokens % page
        if length:
            want[b] = attended(q[b, None], *(x[pages[:length], slots[:length]] for x in (k, v)))
        k[pages[length:], slots[length:]] = v[pages[length:], slots[length:]] = torch.nan
        table[b, -(-length // page) :] = -1
    assert_close(ops.paged_attention(q, k, v, table, integers(lengths)), want)


def test_a_page_that_does_not_exist_raises_on_the_cpu():
    q, cache = torch.ones(1, 1, 16), torch.ones(2, 4, 1, 16)
    with pytest.raises(IndexError, match="2 is out of range"):
        ops.paged_attention(q, cache, cache, torch.tensor([[0, 2]]), torch.tensor([5]))


def unpacked(packed, scales, group):
    """The weights, by the documented layout."""
    words = packed.int().unflatten(0, (-1, group // 4))
    levels = torch.cat([(words >> 4 * j & 15) - 8 for j in range(4)], 1)
    return (levels * scales[:, None]).flatten(0, 1)


@pytest.mark.parametrize(("group", "dtype"), [(128, torch.bfloat16), (32, torch.float16)], ids=str)
def test_int4_mm(schedule, group, dtype):
    x, scales = randn(5, 384, dtype=dtype), randn(384 // group, 40)
    packed = digits(96, 40, below=2**16).to(torch.uint16)
    assert_close(ops.int4_mm(x, packed, scales, group=group), x.float() @ unpacked(packed, scales, group))


def test_quantize_int4_rounds_to_the_nearest_level():
    w = randn(128, 21)
    w[:64, 3] = 0
    packed, scales = ops.quantize_int4(w, group=64)
    assert_close(scales, w.view(2, 64, 21).abs().amax(1) / 7)
    assert ((unpacked(packed, scales, 64) - w).abs() <= 0.5001 * scales.repeat_interleave(64, 0)).all()
    with pytest.raises(tgc.LaunchError, match="group"):
        ops.quantize_int4(w[:100], group=64)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (2, 3, 75)], ids=str)
def test_cumsum(schedule, shape):
    x = digits(*shape)
    for given in (x, x.float(), x.mT.contiguous().mT):
        assert torch.equal(ops.cumsum(given), given.cumsum(-1, dtype=given.dtype))


@pytest.mark.parametrize("shape", [(20001,), (16, 16400)], ids=str)
def test_cumsum_of_few_long_rows(shape):
    x = digits(*shape).bfloat16()
    assert torch.equal(ops.cumsum(x), x.float().cumsum(-1).bfloat16())


def recurred(a, b):
    gains = a.double().expand_as(b).cumprod(-1)
    return gains * (b / gains).cumsum(-1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_linear_recurrence(schedule, dtype):
    a, b = (randn(3, 75, dtype=dtype) + 3).sigmoid(), randn(2, 75, 3, dtype=dtype).mT
    assert_close(ops.linear_recurrence(a, b), recurred(a, b))


def test_linear_recurrence_of_a_long_row():
    a, b = 1 - randn(17000).abs() / 4000, randn(17000)
    assert_close(ops.linear_recurrence(a, b), recurred(a, b), 1e-4)


def test_reads_through_the_page_table_are_wide_and_asynchronous():
    cache, table, lengths = meta(512, 16, 8, 128), meta(2, 256, dtype=torch.int32), meta(2, dtype=torch.int32)
    parts, _ = compiled("sm_90", ops.paged_attention, meta(2, 32, 128), cache, cache, table, lengths)
    assert "cp.async.cg.shared.global" in parts.asm["ptx"]


def test_int4_weights_are_never_converted():
    packed, scales = meta(256, 512, dtype=torch.uint16), meta(8, 512, dtype=torch.float32)
    with forced(Preference(tile=128)):
        [kernel] = compiled("sm_90", ops.int4_mm, meta(16, 1024), packed, scales)
    assert "mma" in kernel.asm["ptx"]
    assert "cvt.f32.bf16" not in kernel.asm["ptx"]


def test_triton_leaves_the_sum_for_a_carry_in_its_loop():
    with forced(Preference(tile=(1, 4096))):
        [kernel] = compiled("sm_90", ops.cumsum, meta(512, 16384, dtype=torch.float32))
    text = kernel.asm["ttgir"]
    assert text.rindex('"tt.reduce"') < text.index("scf.yield")
    assert "0fBF800000" not in kernel.asm["ptx"]
