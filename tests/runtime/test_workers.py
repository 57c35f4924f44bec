"""Kernels compiled in other processes: the same binaries, whatever happens, and nothing left behind."""

import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import code_generator

from tests.kernels.compiling import compiled, meta, searches
from tgc import ops
from tgc.runtime import dtypes, formats
from tgc.runtime.compat import backend, sources, workers
from tgc.runtime.devices import absent_gpu
from tgc.runtime.schedules.loop import Loop
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.tuning import ahead, tuner

DAEMON = """
import multiprocessing, os, signal, sys, time
from tgc.runtime.compat import workers
print("main", flush=True)
def child():
    workers._FEWEST_CORES = 1
    workers.start()
    workers._pool.take()
    server = workers._pool.server.pid
    if (fork := os.fork()) == 0:
        sys.stdout.close()
        time.sleep(60)
        os._exit(0)
    print(server, fork, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
os.waitpid(process.pid, 0)
"""
CALLS = """
import triton, triton.language as tl
STEP = tl.constexpr({})
@triton.jit
def inner(x):
    return x {} STEP
@triton.jit
def outer(x):
    return inner(x)
@triton.jit
def kernel(x):
    tl.store(x, outer(1))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "_FEWEST_CORES", 1)
        patch.setattr(workers, "_IDLE", 600)
        patch.setattr(workers, "_useless", False)  # An earlier test may have changed code that workers cannot see.
        workers.start()
        yield workers._pool.server.pid
        workers.stop()


@pytest.fixture
def cold(server, monkeypatch, tmp_path):
    """Lists the kernels that this process compiles itself."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(backend, "_compiled", {})
    monkeypatch.setattr(workers, "_useless", False)
    own, front_end = [], code_generator.ast_to_ttir
    monkeypatch.setattr(code_generator, "ast_to_ttir", lambda *a, **k: own.append(a[0]) or front_end(*a, **k))
    return own


def small():
    return compiled("sm_90", ops.silu_mul, meta(8, 8), meta(8, 8))[0]


def running(session):
    """The processes of a session that have not ended."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(own) == session and state != "Z":
            found.append(int(path.parent.name))
    return found


def test_a_worker_gives_the_binary_that_this_process_would(server, cold, monkeypatch):
    binary = small().kernel
    assert not cold
    assert not any("libtorch" in Path(f"/proc/{pid}/maps").read_text() for pid in running(server))
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    backend._compiled.clear()
    assert (small().kernel, len(cold)) == (binary, 1)


def test_workers_take_roles_and_the_kernels_of_the_runtime(cold, monkeypatch):
    monkeypatch.setattr(workers, "give_up", pytest.fail)
    with forced(Preference("specialised", repack=True)):
        kernels = compiled("sm_90", ops.mm, meta(128, 65), meta(65, 128))
    assert {kernel.name for kernel in kernels} == {"copy_rows", "_mm_specialised"}
    assert not cold


def test_a_forward_pass_that_tunes_has_its_backward_pass_compiled(cold, monkeypatch):
    def step():
        gate = meta(32, 48).requires_grad_()
        ops.silu_mul(gate, meta(32, 48)).backward(meta(32, 48))

    def tuning(*args):
        tuner.searched[0] += 1
        return search(*args)

    search, compile_for = Loop.search, ahead.compile_for
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "search", tuning)
        patch.setattr(ahead, "compile_for", lambda body, _, args: compile_for(body, absent_gpu("sm_90"), args))
        _, backward = searches("sm_90", step)
    for thread in list(ahead._threads):
        thread.join()
    monkeypatch.setattr(workers, "are_ready", lambda: False)
    [launch] = backward.recipe(backward.candidates()[0]).launches
    assert backend.compile_launch(launch, backward.device).kernel and not cold


def test_a_key_follows_what_a_kernel_calls_and_not_what_was_met_before(tmp_path):
    def key(step, sign, first):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(CALLS.format(step, sign))
        exec(compile(path.read_text(), path, "exec"), names := {"__name__": "calls"})
        return [sources._Source(names[name], {"x": "*i32"}).hash() for name in (first, "kernel")][1]

    assert key(1, "+", "inner") == key(1, "+", "outer") == key(1, "+", "kernel")
    assert len({key(1, "+", "kernel"), key(2, "+", "kernel"), key(1, "-", "kernel")}) == 3


def test_workers_with_other_code_are_given_up(cold, monkeypatch):
    monkeypatch.setattr(sources, "_own_code", lambda: "another release")
    assert small().kernel and len(cold) == 1
    assert not workers.are_ready()


def test_a_dead_worker_costs_only_time(server, cold):
    compiled("sm_90", ops.silu_mul, meta(8, 16), meta(8, 16))
    for pid in set(running(server)) - {server}:
        os.kill(pid, signal.SIGKILL)
    assert small().kernel and len(cold) == 1
    assert workers.are_ready()


def test_idle_workers_end(server):
    workers._expire()
    assert not running(server) and not workers.are_ready()


def test_workers_follow_a_change_of_ptxas(cold, monkeypatch, tmp_path):
    """`torch.compile` makes one."""
    workers.start()
    small()
    (ptxas := tmp_path / "ptxas").write_text(f'#!/bin/sh\necho another\nexec {triton.knobs.nvidia.ptxas.path} "$@"\n')
    ptxas.chmod(0o700)
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    workers.stop()
    workers.start()
    assert compiled("sm_90", ops.silu_mul, meta(8, 16), meta(8, 16)) and not cold
    workers.stop()


def test_workers_end_with_a_killed_daemon_whose_fork_lives_on(tmp_path):
    (script := tmp_path / "unguarded.py").write_text(DAEMON)
    (temporary := tmp_path / "temporary").mkdir()
    with (tmp_path / "output").open("w") as output:
        subprocess.run([sys.executable, script], stdout=output, env=os.environ | {"TMPDIR": str(temporary)}, check=True)
    main, session, fork = (tmp_path / "output").read_text().split()
    try:
        deadline = time.monotonic() + 50
        while running(int(session)) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert (main, running(int(session)), list(temporary.iterdir())) == ("main", [], [])
    finally:
        os.kill(int(fork), signal.SIGKILL)


@pytest.mark.parametrize("dtype", [tl.float8e4nv, tl.float8e5, tl.bfloat16], ids=str)
def test_constants_have_torchs_bits_without_torch(dtype):
    width = dtype.primitive_bitwidth
    integers = torch.arange(-(2 ** (width - 1)), 2 ** (width - 1)).to(getattr(torch, f"int{width}"))
    numbers = integers.view(dtypes.as_torch(dtype)).double()
    bits = torch.tensor([formats.bits(number, dtype) for number in numbers.tolist()], dtype=integers.dtype)
    assert torch.equal(bits[~numbers.isnan()], integers[~numbers.isnan()])
    assert bits.view(dtypes.as_torch(dtype)).double()[numbers.isnan()].isnan().all()
    assert formats.limits(dtype)[1] == numbers[numbers.isfinite()].max()


@triton.jit
def _scaled(x, N: tl.constexpr):
    tl.store(x, tl.load(x) * N)


def test_threads_that_compile_leave_the_filters_of_warnings_alone(monkeypatch, tmp_path):
    def compile_after(turn):
        time.sleep(0.02 * turn)
        variant = sources.Variant({"x": "*fp32", "N": "constexpr"}, {"N": turn}, {}, {}, absent_gpu("sm_80").target)
        sources.compiled(_scaled, variant)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    visit = code_generator.CodeGenerator.visit_BinOp
    monkeypatch.setattr(code_generator.CodeGenerator, "visit_BinOp", lambda *args: time.sleep(0.1) or visit(*args))
    compile_after(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_after, (1, 2)))
    assert warnings.filters == before
