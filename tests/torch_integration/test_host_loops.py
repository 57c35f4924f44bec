"""A host loop over a size, under `torch.compile(dynamic=True)`."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import tgc

SOURCE = """
fn add<R, N>(y: &mut DenseTensor<[N], f32>, x: &DenseTensor<[R, N], f32>) {
    par for (r, n) in tiles(R, N) { y[n].atomic_add(x[r, n].sum(r)); }
}

pub fn chunks<B, N>(x: &DenseTensor<[B, N], f32>) -> DenseTensor<[N], f32> {
    let mut y = zeros::<f32>([N]);
    for start in (0..B).step_by(4) { add(&mut y, x.narrow(0, start, min(4, B - start))); }
    y
}

pub fn counter<B, N>(x: &DenseTensor<[B, N], f32>) -> DenseTensor<[N], f32> {
    let mut y = zeros::<f32>([N]);
    let mut step = 1;
    while step < B {
        let row = step;
        add(&mut y, x.narrow(0, row, 1));
        step *= 2;
    }
    y
}

fn halved<B, N>(x: &DenseTensor<[B, N], f32>) -> DenseTensor<[B, N], f32> {
    let mut y = empty::<f32>([N, B]);
    par for (b, n) in tiles(B, N) { y[n, b] = x[b, n] * 0.5 + 1.0; }
    y.t()
}

pub fn recurrence<B, N>(x: &DenseTensor<[B, N], f32>) -> DenseTensor<[B, N], f32> {
    let mut state = zeros_like(x);
    for _ in 0..B { state = halved(state); }
    state
}

pub fn count<B, N>(x: &DenseTensor<[B, N], f32>) -> usize {
    let mut total = 0;
    for start in (0..B).step_by(8) { total += B - start; }
    total
}

pub fn early<B, N>(x: &DenseTensor<[B, N], f32>) -> usize {
    for start in (0..B).step_by(8) {
        if start > 0 { return start; }
    }
    1
}
"""


@pytest.mark.parametrize(
    ("name", "graphs"), [("chunks", 1), ("counter", 1), ("recurrence", 1), ("count", 2), ("early", 2)]
)
def test_sizes_share_a_graph(device, name, graphs):
    """Only a loop that decides a scalar result needs a graph for each number of turns."""
    function, backend = getattr(tgc.compile(SOURCE), name), CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sum() * function(x), backend=backend, dynamic=True, fullgraph=True)
    for rows in range(4, 15):
        x = torch.randn(rows, 3, device=device)
        torch.testing.assert_close(compiled(x), x.sum() * function(x))
    assert backend.frame_count == graphs


def test_a_tracer_is_told_the_real_strides(device):
    recurrence, x = tgc.compile(SOURCE).recurrence, torch.randn(4, 3, device=device)
    [node] = [
        n for n in torch.fx.experimental.proxy_tensor.make_fx(recurrence)(x).graph.nodes if "tgc" in str(n.target)
    ]
    torch.library.opcheck(node.target, (x,), test_utils="test_faketensor")
