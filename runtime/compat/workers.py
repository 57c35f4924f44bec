"""Compiles kernels in other processes, since Triton's front end holds Python's lock.

Note [Workers]
A worker only fills Triton's cache, under a key that it computes from what it compiled. This process then compiles as it
would have, and finds the result there. So a worker that fails, dies or has other settings costs only time.

Workers are forks of one new Python, which imports Triton but neither torch nor the user's main module. They share
nothing with this process but a socket each, and `multiprocessing` does not know of them, so a daemon may have them too.
They end when this process does, in any way, or has had no work for them for a while.
"""

import atexit
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.nvidia.compiler import CUDABackend

from tgc.runtime.compat.sources import Variant
from tgc.runtime.compat.worker import code_of

log = logging.getLogger("tgc")

_FEWEST_CORES = 4
"""Threads keep fewer busy."""
_IDLE = 20.0
"""Seconds. Within this, the next kernel of a model finds the workers started."""
_SERVE = "from tgc.runtime.compat.worker import serve; serve()"


class _Pool:
    def __init__(self) -> None:
        self.requests, theirs = socket.socketpair()
        self.requests.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        theirs.setblocking(True)
        with theirs:
            quiet = subprocess.DEVNULL
            self.server = subprocess.Popen(
                _command(_SERVE), stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True
            )
        self.workers: list[Connection] = []
        self.idle: list[Connection] = []
        self.timer: threading.Timer | None = None

    def take(self) -> Connection:
        if self.idle:
            return self.idle.pop()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            socket.send_fds(self.requests, [b"."], [theirs.fileno()])
            self.workers.append(Connection(ours.detach()))
        return self.workers[-1]

    def close(self, workers: list[Connection]) -> None:
        self.requests.close()
        for worker in workers:
            worker.close()

    def expire_later(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = threading.Timer(_IDLE, _expire)
        self.timer.daemon = True
        self.timer.start()


_lock = threading.RLock()
_pool: _Pool | None = None
_useless = False


def start() -> None:
    """Until they expire, the workers take each kernel that Triton's cache lacks. It does not wait for them."""
    global _pool
    with _lock, suppress(OSError):
        if may_help():
            _pool = _pool or _Pool()
            _pool.expire_later()


def are_ready() -> bool:
    return _pool is not None and may_help()


def compile_apart(kernel: triton.JITFunction, variant: Variant, meanwhile: Callable[[], None]) -> bool:
    """Whether a worker compiled the kernel. A thread has a worker to itself while it waits."""
    worker = None
    try:
        job = pickle.dumps((code_of(kernel), variant, {**os.environ, "TRITON_CACHE_DIR": str(triton.knobs.cache.dir)}))
        with _lock:
            if (pool := _pool) is None:
                return False
            worker = pool.take()
        worker.send_bytes(job)
        meanwhile()
        done = bool(worker.recv())
    except BaseException as error:
        with _lock:
            if worker and pool:  # Its answer may yet come, so it cannot take another job.
                pool.workers.remove(worker)
                worker.close()
        if not isinstance(error, Exception):
            raise
        log.info("no worker compiled %s: %r", kernel.__name__, error)
        return False
    with _lock:
        pool.idle.append(worker)
        pool.expire_later()
    return done


def run(code: str) -> None:
    """Runs Python that only fills a cache, in a process of its own, and waits for it."""
    quiet = subprocess.DEVNULL
    with suppress(OSError):
        subprocess.run(_command(code), stdin=quiet, stdout=quiet, stderr=quiet, check=False)


def _command(code: str) -> list[str]:
    options = ["-B"] if sys.dont_write_bytecode else []
    return [sys.executable, *options, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {code}", *map(str, sys.path)]


def give_up() -> None:
    """For when what the workers compile is not what this process needs."""
    global _useless
    _useless = True
    log.info("the workers have other settings than this process, so it compiles by itself")


@atexit.register
def stop() -> None:
    global _pool
    with _lock:
        pool, _pool = _pool, None
        if pool is None:
            return
        pool.close(pool.idle)
        if pool.timer:
            pool.timer.cancel()
    pool.server.wait()


def _expire() -> None:
    with _lock:
        if _pool and len(_pool.idle) < len(_pool.workers):
            _pool.expire_later()
        else:
            stop()


def may_help() -> bool:
    """A standalone file has no modules to import, and a frozen program or an embedded Python has no Python to start."""
    can_start = __name__.startswith("tgc.") and os.path.basename(sys.executable or "").startswith("python")
    knobs = triton.knobs
    watchers = (
        knobs.compilation.always_compile,
        knobs.compilation.dump_ir,
        knobs.compilation.override,
        knobs.runtime.add_stages_inspection_hook,
        knobs.cache.manager_class,
        CUDABackend.instrumentation,
        any("DUMP" in name for name in get_cache_invalidating_env_vars()),
    )
    has_cores = len(os.sched_getaffinity(0)) >= _FEWEST_CORES
    return can_start and has_cores and not (_useless or hasattr(sys, "frozen") or any(watchers))


def _disown() -> None:
    """A fork must not keep its parent's workers alive."""
    global _pool
    if _pool:
        _pool.close(_pool.workers)
        _pool.server.returncode, _pool = 0, None
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown)
