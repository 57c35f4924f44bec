"""A hash of a kernel and all that it calls, which is the same in every process.

Triton 3.6 hashes a callee's constants into its caller only if something has hashed that callee before. So its keys
depend on the order in which a process met its kernels, and two processes miss each other's binaries.
"""

import hashlib
import inspect
from collections.abc import Callable

import triton.language as tl
from triton.runtime.jit import DependenciesFinder, JITCallable

_read: dict[Callable[..., object], tuple[str, list[JITCallable]]] = {}
_digests: dict[Callable[..., object], str] = {}


def digest_of(kernel: JITCallable) -> str:
    if kernel.fn in _digests:
        return _digests[kernel.fn]
    reached, hasher = [kernel], hashlib.sha256()
    places = {kernel.fn: 0}
    for function in reached:
        if function.fn not in _read:
            _read[function.fn] = _Finder(function).read()
        own, callees = _read[function.fn]
        for callee in callees:
            if places.setdefault(callee.fn, len(reached)) == len(reached):
                reached.append(callee)
        hasher.update(f"{own}{[places[callee.fn] for callee in callees]}".encode())
    return _digests.setdefault(kernel.fn, hasher.hexdigest())


class _Finder(DependenciesFinder):  # type: ignore[misc]
    """Triton's own search of one function, which stops at its callees."""

    def __init__(self, function: JITCallable) -> None:
        nonlocals = inspect.getclosurevars(function.fn).nonlocals if function.fn.__closure__ else {}
        super().__init__(function.__name__, function.__globals__, nonlocals, function.src)
        self._function, self._callees = function, list[JITCallable]()

    def read(self) -> tuple[str, list[JITCallable]]:
        function = self._function
        self.visit(function.parse())
        used = self.used_global_vals.items()
        constants = [(name, value) for (name, _), (value, _) in used if isinstance(value, tl.constexpr)]
        facts = self.ret, function.starting_line_number, getattr(function, "noinline", None), constants
        return repr(facts), self._callees

    def _update_hash(self, func: JITCallable) -> None:
        self._callees.append(func)
