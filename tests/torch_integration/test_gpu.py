"""What only a GPU shows: graphs, streams, real tuning, and memory."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tgc
from tests.kernels.support import EXAMPLES, assert_close, randn
from tgc.cli import main
from tgc.runtime.launch.site import forget_plans
from tgc.runtime.tuning import store, tuner

MATMUL = EXAMPLES / "matmul.tg"


@pytest.fixture
def restart(gpu, tmp_path_factory, monkeypatch):
    """Forgets all tuning, now and when it is called."""

    def restart():
        monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setattr(store, "_known", {})
        monkeypatch.setattr(tuner, "_untimed", {})
        tgc.pin(None)

    restart()
    yield restart
    tgc.pin(None)


@pytest.fixture
def tunings(caplog):
    caplog.set_level(logging.INFO, "tgc")
    return lambda: sum(": tuned " in message for message in caplog.messages)


def operands():
    return randn(2048, 2048, dtype=torch.bfloat16), randn(2048, 2048, dtype=torch.bfloat16)


def test_a_cold_capture_tunes_nothing_and_a_later_call_does(restart, tunings):
    matmul, (a, b), graph = tgc.load(MATMUL).matmul, operands(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = matmul(a, b)
    assert tunings() == 0
    matmul(a, b)
    assert tunings() == 1
    a.normal_()
    graph.replay()
    assert_close(c, a.double() @ b.double())


def test_a_graph_of_both_passes(kernels, gpu):
    x, w = randn(64, 32).requires_grad_(), randn(32).requires_grad_()
    layer = torch.cuda.make_graphed_callables(lambda x, w: kernels.affine(x, w, scale=2.0), (x, w))
    x, w = randn(64, 32).requires_grad_(), randn(32).requires_grad_()
    layer(x, w).sum().backward()
    assert_close(w.grad, 2 * x.sum(0))


def test_the_backward_pass_runs_on_the_forward_stream(kernels, gpu):
    x, w, stream = randn(64, 32), randn(32).requires_grad_(), torch.cuda.Stream()
    data = randn(64, 32)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for delay in (0, 200_000_000):
            y, grad = kernels.affine(x, w, scale=1.0), torch.zeros_like(x)
            torch.cuda._sleep(delay)
            [dw] = torch.autograd.grad(y, w, grad.copy_(data))
    torch.cuda.synchronize()
    assert_close(dw, (x * data).sum(0))


def test_a_warm_call_is_the_first_thing_that_a_thread_does(gpu):
    """Such a thread has no CUDA context yet, and the new addresses need new descriptors."""
    matmul, (a, b), (c, d) = tgc.load(MATMUL).matmul, operands(), operands()
    matmul(a, b)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(matmul, c, d).result(), c.double() @ d.double())


def test_the_command_writes_what_a_pin_uses(restart, tunings, tmp_path, monkeypatch):
    file = tmp_path / "tuning.json"
    assert main(["tune", str(MATMUL), "matmul(bf16[2048, 2048], bf16[2048, 2048])", "-o", str(file)]) == 0
    [entry] = json.loads(file.read_text())["entries"]
    assert (entry["gpu"], tunings()) == (torch.cuda.get_device_name(), 1)
    restart()
    tgc.pin(file)
    matmul, (a, b) = tgc.load(MATMUL).matmul, operands()
    assert_close(matmul(a, b), a.double() @ b.double())
    monkeypatch.setenv("TGC_TUNE", "0")
    assert_close(matmul(a[:1000], b), a[:1000].double() @ b.double())
    assert tunings() == 1


def test_determinism_gives_the_same_bits_or_raises(kernels, restart, tunings):
    matmul, a, b, x = tgc.load(MATMUL).matmul, randn(64, 16384), randn(16384, 64), randn(600, 130)
    kernels.column_sum(x)
    before = tunings()
    torch.use_deterministic_algorithms(True)
    try:
        first = matmul(a, b)
        restart()
        assert torch.equal(first, matmul(a, b))
        with pytest.raises(RuntimeError, match="no deterministic order"):
            kernels.column_sum(x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert tunings() == before


def test_tuning_a_write_into_a_cache_that_fills_the_gpu(kernels, restart, gpu):
    torch.cuda.empty_cache()
    rows = randn(4096, 4096, dtype=torch.float16)
    cache = torch.zeros(int(0.7 * torch.cuda.mem_get_info()[0]) // 8192, 4096, dtype=torch.float16, device=gpu)
    first = len(cache) - 5000
    forget_plans()
    kernels.append(cache, rows, first)
    is_right = torch.equal(cache[first : first + 4096], rows) and not cache[first + 4096 :].any().item()
    del cache
    torch.cuda.empty_cache()
    assert is_right


def test_the_profiler_gives_a_call_its_kernels(gpu):
    x = torch.ones(64, 64, device=gpu)
    tgc.ops.softmax(x)
    with torch.profiler.profile() as profile:
        tgc.ops.softmax(x)
        torch.cuda.synchronize()
    [call] = (event for event in profile.events() if event.name == "tgc::softmax")
    assert call.device_time_total > 0


def test_dtensors_on_nccl(gpu, splits, tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cuda", (1,))
        x = torch.randn(6, 4, dtype=torch.float64, device=gpu)
        for project in (splits.project, torch.compile(splits.project, fullgraph=True)):
            rows, w = (distribute_tensor(x, mesh, [each]).requires_grad_() for each in (Shard(0), Replicate()))
            y = project(rows, w)
            y.sum().backward()
            assert y.placements == (Shard(0),)
            torch.testing.assert_close([y.full_tensor(), w.grad.full_tensor()], [x @ x.T, x.sum(0).expand(6, 4)])
    finally:
        torch.distributed.destroy_process_group()
