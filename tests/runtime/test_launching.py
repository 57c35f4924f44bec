"""Compiling and launching beside Triton's own settings, caches, hooks and threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import triton

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import EXAMPLES, assert_close, randn
from tgc import ops
from tgc.runtime.compat import backend, sass, sources
from tgc.runtime.devices import device_of
from tgc.runtime.launch.plans import addresses, through_host
from tgc.runtime.schedules.preference import Preference, forced


def test_tritons_cache_sees_a_change_to_our_builtins(monkeypatch):
    [before] = compiled("sm_90", ops.silu_mul, meta(8, 8), meta(8, 8))
    monkeypatch.setattr(backend, "_compiled", {})
    monkeypatch.setattr(sources, "_own_code", lambda: "a later release")
    [after] = compiled("sm_90", ops.silu_mul, meta(8, 8), meta(8, 8))
    assert before.hash != after.hash


def test_storing_only_binaries_changes_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_STORE_BINARY_ONLY", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(backend, "_compiled", {})
    with forced(Preference(tile=64)):
        [kernel] = compiled("sm_90", ops.mm, meta(64, 64), meta(64, 64))
    assert "HGMMA" in sass.disassemble(kernel.kernel) and kernel.metadata.tgc_searched
    assert triton.knobs.compilation.store_binary_only


def test_tritons_interpreter_may_be_on(device):
    script = f"""
import torch, tgc
a = torch.randn(40, 40, device="{device}")
torch.testing.assert_close(tgc.ops.mm(a[1:], a.T), a[1:] @ a.T, atol=1e-4, rtol=0)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_copies_on_the_host_keep_views_of_one_storage_together(device):
    x = torch.arange(6.0, device=device).view(2, 3)
    tensors = [x[:, 0], None, x[:, 2]]
    through_host(lambda left, _, right, *rest: right.add_(left * rest[-1]), 3)(*tensors, *addresses(tensors), 10)
    assert x.tolist() == [[0, 1, 2], [3, 4, 35]]


def test_too_many_threads_are_refused_each_time(gpu):
    metadata = SimpleNamespace(shared=0, num_warps=32, target=SimpleNamespace(warp_size=32))
    loaded_before = SimpleNamespace(metadata=metadata, n_max_threads=512, _init_handles=lambda: None)
    with pytest.raises(triton.OutOfResources, match="threads"):
        backend.load(loaded_before, device_of(torch.empty(0, device=gpu).device))


def test_a_warm_call_works_in_a_new_thread(gpu):
    matmul, (a, b) = tgc.load(EXAMPLES / "matmul.tg").matmul, randn(2, 256, 256, dtype=torch.float16)
    with forced(Preference(tile=64, tma="all")):
        matmul(a, a)
        for operand in (a, b):
            with ThreadPoolExecutor(1) as new:
                assert_close(new.submit(matmul, operand, a).result(), operand.double() @ a.double())


def test_launch_hooks_see_our_kernels(gpu):
    x, seen, hooks = randn(8, 8), [], triton.knobs.runtime
    ops.softmax(x)

    def hook(metadata):
        seen.append(metadata.get()["name"])

    hooks.launch_enter_hook.add(hook)
    hooks.launch_exit_hook.add(hook)
    try:
        assert_close(ops.softmax(x), x.softmax(-1))
    finally:
        hooks.launch_enter_hook.remove(hook)
        hooks.launch_exit_hook.remove(hook)
    ops.softmax(x)
    assert len(seen) == 2
    assert "softmax" in seen[0]
