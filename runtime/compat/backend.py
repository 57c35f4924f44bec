"""All use of the private interfaces of Triton and torch, on the way to a GPU.

Kernels are compiled for an explicit signature, not through `kernel[grid]`, whose argument binding costs more than a
small launch.
"""

import hashlib
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource, CompiledKernel
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.jit import JITFunction

from tgc.runtime import device as helpers
from tgc.runtime import dtypes, scalars
from tgc.runtime.compat import gluon, hopper, sass
from tgc.runtime.compat.caches import despite_cache
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import SIGNATURE
from tgc.runtime.launch.recipe import Described, Integer, Launch, Passed, Pointer


def _public_stream(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


def _public_allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


current_gpu: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)
allocate: Callable[..., torch.Tensor] = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", _public_allocate)
"""A new tensor on the current GPU."""
is_deterministic: Callable[[], bool] = torch._C._get_deterministic_algorithms
warns_only: Callable[[], bool] = torch._C._get_deterministic_algorithms_warn_only
matmul_precision: Callable[[], str] = partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")

_compiled: dict[object, CompiledKernel] = {}
_UNSET = object()
_suspended: list[object] = []
_lock = threading.RLock()
"""Triton hashes a function, and builds its driver, on first use and with no lock."""
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Source(ASTSource):  # type: ignore[misc]
    """Triton's cache sees the source of `@triton.jit` functions alone, but more of tgc's code shapes a binary."""

    def hash(self) -> str:
        return hashlib.sha256(f"{super().hash()}{_own_code()}".encode()).hexdigest()


class _GluonSource(_Source, GluonASTSource):  # type: ignore[misc]
    pass


@cache
def _own_code() -> str:
    builtins = [module for _, module in inspect.getmembers(helpers, inspect.ismodule)]
    modules = (helpers, *builtins, scalars, dtypes, gluon, hopper, sass)
    return hashlib.sha256("".join(map(inspect.getsource, modules)).encode()).hexdigest()


def is_interpreting() -> bool:
    """Under `TRITON_INTERPRET=1` Triton compiles nothing."""
    return triton.knobs.runtime.interpret or not isinstance(tl.cdiv, JITFunction)


def compile_launch(launch: Launch, device: Device) -> CompiledKernel:
    """The kernel, compiled for the types, constants and alignments of `launch`.

    It needs no GPU, and suits any thread.
    """
    signature, constants, divisors = {}, {}, {}
    for at, (name, arg) in enumerate(zip(launch.kernel.arg_names, launch.args, strict=True)):
        signature[name] = _type_of(arg, launch.kernel.is_gluon())
        if signature[name] == "constexpr":
            constants[name] = arg
        divisor = 16 if isinstance(arg, Pointer) and arg.aligned else arg.divisor if isinstance(arg, Integer) else 1
        if divisor > 1:
            pairs = arg.value if isinstance(arg, Integer) and isinstance(arg.value, tuple) else ()
            paths: list[tuple[int, ...]] = [(at, stride) for stride in range(1, len(pairs), 2)]
            for path in paths or [(at,)]:
                divisors[path] = [["tt.divisibility", divisor]]
    options: dict[str, Any] = {"num_warps": launch.num_warps, "num_stages": launch.num_stages, "enable_fp_fusion": True}
    if device.capability:
        options |= {"enable_reflect_ftz": False, "maxnreg": launch.registers or None}
    if 0 < device.capability < 89:  # Our own functions convert f8e4m3 there, and Triton only moves it.
        options["supported_fp8_dtypes"] = ("fp8e4nv", "fp8e5")
    with _lock:
        key = (launch.kernel.cache_key, device, repr((signature, constants, divisors, options)))
    if key not in _compiled:
        source = (_GluonSource if launch.kernel.is_gluon() else _Source)(launch.kernel, signature, constants, divisors)
        with _keeping_ptx():
            kernel = despite_cache(lambda: triton.compile(source, target=device.target, options=options))
        if device.capability == 90 and kernel.metadata.shared <= device.shared_memory:
            kernel.kernel = hopper.sound_binary(kernel)
        # Plans hold only a kernel's handle, so one that another thread has stored must stay.
        _compiled.setdefault(key, kernel)
    return _compiled[key]


def load(kernel: CompiledKernel, device: Device) -> None:
    """Puts a kernel on its GPU. Raises `OutOfResources` if it does not fit."""
    if kernel.metadata.shared > device.shared_memory:
        raise triton.OutOfResources(kernel.metadata.shared, device.shared_memory, "shared memory")
    with _lock:
        despite_cache(lambda: triton.runtime.driver.active.get_current_target())
    with torch.cuda.device(device.gpu):
        despite_cache(kernel._init_handles)
    # Triton makes this test only the first time that it loads a kernel.
    if (threads := kernel.metadata.num_warps * kernel.metadata.target.warp_size) > kernel.n_max_threads:
        raise triton.OutOfResources(threads, kernel.n_max_threads, "threads")


@contextmanager
def _keeping_ptx() -> Iterator[None]:
    """Suspends `TRITON_STORE_BINARY_ONLY`, which would discard what `hopper` reads, until no thread is compiling."""
    settings = vars(triton.knobs.compilation)  # An assignment would change the environment too.
    with _lock:
        _suspended.append(_suspended[0] if _suspended else settings.get("store_binary_only", _UNSET))
        settings["store_binary_only"] = False
    try:
        yield
    finally:
        with _lock:
            before = _suspended.pop()
            if not _suspended:
                del settings["store_binary_only"]
                if before is not _UNSET:
                    settings["store_binary_only"] = before


def _type_of(arg: object, is_gluon: bool) -> str | tuple[str, ...]:
    match arg:
        case Pointer(dtype=dtype):
            return f"*{SIGNATURE[dtype]}"
        case Described(dtype=dtype, block=block):
            layout = f",{gluon.shared_layout(block, 8 * dtype.itemsize)!r}" if is_gluon else ""
            return f"tensordesc<{SIGNATURE[dtype]}{list(block)}{layout}>"
        case Integer(tuple() as values, name):
            return (name,) * len(values)
        case Integer(type=name) | Passed(type=name):
            return name
    return "constexpr"
