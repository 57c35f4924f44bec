"""Has Triton compile a kernel for an explicit signature. It needs no torch, so a worker process runs it too."""

import copy
import hashlib
import inspect
import os
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas_version
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.cache import triton_key

from tgc.runtime import device as helpers
from tgc.runtime import formats
from tgc.runtime.compat import gluon, hopper, sass
from tgc.runtime.compat.digests import digest_of
from tgc.runtime.device import copies

Signature = dict[str, str | tuple[str, ...]]

_hashing = threading.RLock()
"""Triton hashes itself on first use, with no lock. That reads half a gigabyte."""
os.register_at_fork(before=_hashing.acquire, after_in_parent=_hashing.release, after_in_child=_hashing.release)
_front_end = threading.RLock()
"""Triton 3.6 swaps the process's warning filters while it reads a kernel. Two threads would restore the wrong ones."""
os.register_at_fork(after_in_child=_front_end._at_fork_reinit)  # type: ignore[attr-defined]


class Variant(NamedTuple):
    """All that a binary depends on, besides its kernel's code."""

    signature: Signature
    constants: dict[str, object]
    divisors: dict[tuple[int, ...], object]
    options: dict[str, Any]
    target: GPUTarget


class NotCached(Exception):
    pass


def compiled(kernel: triton.JITFunction, variant: Variant, only_cached: bool = False) -> CompiledKernel:
    hash_compiler()
    _follow_ptxas(os.environ.get("TRITON_PTXAS_PATH"))
    source = (_GluonSource if kernel.is_gluon() else _Source)(kernel, *variant[:3])
    source.only_cached = only_cached
    result = _compile(source, target=variant.target, options=variant.options)
    if _is_hopper(variant.target) and not getattr(result.metadata, hopper.SEARCHED, False):
        raise hopper.UnsoundBinary("this Triton assembled a kernel without tgc's search of its machine code")
    return result


def hash_compiler() -> None:
    with _hashing:
        triton_key()
        _own_code()


@lru_cache(maxsize=1)
def _follow_ptxas(path: str | None) -> None:
    """`torch.compile` may name another ptxas. Triton's keys would keep the old version, and a new worker's not."""
    get_ptxas_version.cache_clear()


class _Source(ASTSource):  # type: ignore[misc]
    only_cached = False

    def hash(self) -> str:
        """Triton's cache sees the source of `@triton.jit` functions alone, but more of tgc's code shapes a binary."""
        hashed = copy.copy(self)
        hashed.fn = SimpleNamespace(cache_key=digest_of(self.fn) + _own_code())
        return str(ASTSource.hash(hashed))

    def make_ir(self, *args: Any) -> Any:
        if self.only_cached:
            raise NotCached
        with _front_end:
            return super().make_ir(*args)


class _GluonSource(_Source, GluonASTSource):  # type: ignore[misc]
    pass


@cache
def _own_code() -> str:
    # Only some processes import `copies`, and all must find the same key.
    builtins = [module for _, module in inspect.getmembers(helpers, inspect.ismodule) if module is not copies]
    modules = (helpers, *builtins, formats, gluon, hopper, sass)
    return hashlib.sha256("".join(map(inspect.getsource, modules)).encode()).hexdigest()


def _is_hopper(target: GPUTarget) -> bool:
    return (target.backend, target.arch) == ("cuda", 90)


def _backend(target: GPUTarget) -> Any:
    return hopper.Backend(target) if _is_hopper(target) else make_backend(target)


_compile: Callable[..., CompiledKernel] = FunctionType(
    triton.compile.__code__, triton.compile.__globals__ | {"make_backend": _backend}, None, triton.compile.__defaults__
)
"""`triton.compile` with our back end, which leaves Triton as it is for other users."""
