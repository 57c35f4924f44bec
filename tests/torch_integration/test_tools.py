"""The profiler, `FlopCounterMode` and selective checkpointing."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import tgc

PRODUCTS = """
extern "torch" fn mm<M, K, N>(a: &DenseTensor<[M, K], f32>, b: &DenseTensor<[K, N], f32>) -> DenseTensor<[M, N], f32>;

pub fn by_torch<N>(a: &DenseTensor<[N, N], f32>, times: usize) -> DenseTensor<[N, N], f32> {
    let mut power = a.clone();
    for _ in 0..times {
        power = mm(&power, a);
    }
    power
}

pub fn mixed<B, S, L, D>(
    q: &DenseTensor<[B, S, D], f32>,
    k: &DenseTensor<[B, L, D], f32>,
    first: usize,
    twice: bool,
) -> DenseTensor<[B, S, D], f32> {
    let mut o = empty_like(q);
    par for (b, m) in (0..B, tiles(S)) {
        let d = whole(D);
        let mut mix = Softmax::new([m], [d]);
        #[any_tile_size]
        for n in tiles(L, range = first..m.end()) {
            let mut score = dot(q[b, m, d], k[b, n, d]);
            if twice {
                score += dot(q[b, m, d] + 1.0, k[b, n, d]);
            }
            mix.add(n, score, k[b, n, d], only = n <= m);
        }
        o[b, m, d] = mix.mean();
    }
    o
}
"""


def flops(function, *args):
    with FlopCounterMode(display=False) as counter:
        function(*args)
    return counter.get_total_flops()


def test_the_profiler_names_an_eager_call(splits, device):
    x = torch.ones(2, 3, dtype=torch.float64, device=device, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        splits.project(x, x[:1].detach()).sum().backward()
    events = [
        (event.name, event.input_shapes) for event in profile.events() if event.name.startswith(("tgc", "projectB"))
    ]
    assert events == [("tgc::project", [[2, 3], [1, 3]]), ("projectBackward", [[2, 1]])]


@pytest.mark.parametrize("trained", [(True, True), (False, True)])
def test_flops_of_a_product_and_its_gradients_are_torchs(splits, device, trained):
    x, w = (
        torch.ones(n, 3, dtype=torch.float64, device=device, requires_grad=t)
        for n, t in zip((5, 7), trained, strict=True)
    )
    ours, torchs = (flops(lambda f: f(x, w).sum().backward(), f) for f in (splits.project, torch.nn.functional.linear))
    assert ours == torchs > 0


def test_flops_count_each_row_of_a_grouped_product_once():
    x, w = (torch.ones(shape, device="meta", requires_grad=True) for shape in [(6, 3), (5, 3, 4)])
    offsets = torch.zeros(6, dtype=torch.int32, device="meta")
    assert flops(lambda: tgc.ops.grouped_mm(x, w, offsets).sum().backward()) == 3 * (2 * 6 * 3 * 4)


def test_flops_follow_loops_and_branches():
    with FlopCounterMode(display=False) as counter:
        module = tgc.compile(PRODUCTS)
        module.by_torch(torch.ones(4, 4), 3)
    assert counter.get_total_flops() == 3 * 2 * 4**3
    q, k = torch.ones(2, 5, 8, device="meta"), torch.ones(2, 7, 8, device="meta")
    assert flops(module.mixed, q, k, 0, False) == 2 * (2 * 2 * 5 * 7 * 8)
    assert flops(module.mixed, q, k, 3, True) == 3 * (2 * 2 * 5 * 4 * 8)


@pytest.mark.parametrize("keeps", [True, False])
def test_selective_checkpointing(splits, device, keeps):
    def policy(_, op, *args, **kwargs):
        is_kept = keeps and op in splits.project.operators
        return CheckpointPolicy.MUST_SAVE if is_kept else CheckpointPolicy.PREFER_RECOMPUTE

    x = torch.randn(4, 4, dtype=torch.float64, device=device, requires_grad=True)
    contexts = partial(create_selective_checkpoint_contexts, policy)
    with FlopCounterMode(display=False) as counter:
        y = checkpoint(lambda x: splits.project(x, x).sin(), x, use_reentrant=False, context_fn=contexts)
        y.sum().backward()
    assert counter.get_total_flops() == (3 if keeps else 4) * 2 * 4**3
    assert_close(x.grad, torch.autograd.grad((x @ x.T).sin().sum(), x)[0])
