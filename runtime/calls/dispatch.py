"""Functions as torch operators, for whatever watches a call: tracers, dispatch modes and tensor subclasses.

A plain eager call never comes here. An operator is named `tgc::NAME_DIGEST`, after its module's code, so an edited
file gives new operators, and no cache of compiled graphs can confuse the two. Nothing here imports dynamo.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from tgc.runtime.calls.schema import Schema
from tgc.runtime.compat.pytorch import any_requires_grad, below_autograd, count_modes, is_jit_tracing, refuse_transforms

PLAIN = (torch.Tensor, torch.nn.Parameter)

_library: Any = torch.library.Library("tgc", "FRAGMENT")  # type: ignore[no-untyped-call]
_defining = threading.Lock()
os.register_at_fork(after_in_child=_defining._at_fork_reinit)  # type: ignore[attr-defined]


def is_watched(args: Iterable[Any]) -> bool:
    """Whether a call must go through its operator."""
    if torch.compiler.is_dynamo_compiling() or count_modes() or is_jit_tracing():
        return True
    for arg in args:  # noqa: SIM110 (a generator would cost more than the test)
        if type(arg) not in PLAIN and isinstance(arg, torch.Tensor):
            return True
    return False


class Operation:
    """`run(args, traced)` is the implementation, and with `traced` the fake one.

    `differentiate(below, encoded)` serves a call that needs a gradient; `below` is the operator under autograd.
    """

    def __init__(
        self,
        name: str,
        digest: str,
        schema: Schema,
        run: Callable[[Sequence[Any], bool], Any],
        differentiate: Callable[[Callable[..., Any], Sequence[Any]], Any] | None = None,
    ) -> None:
        self._name, self.schema, self._run, self._differentiate = name, schema, run, differentiate
        self._written = [at for at, kind in enumerate(schema.args) if "!" in kind]
        self.operator: Any = None
        if text := schema.text():
            spelling = re.sub(r"\W|^_", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)
            self.operator = self._define(f"{spelling}_{digest}", text)

    def call(self, *args: Any) -> Any:
        if self.operator is None:
            raise NotImplementedError(f"`{self._name}` takes or returns a type that no torch operator can")
        return self.schema.decode_result(self.operator(*self.schema.encode_arguments(args)))

    def _define(self, name: str, text: str) -> Any:
        with _defining:
            # A second copy of a module has the same code, and shares the operators of the first.
            if not hasattr(torch.ops.tgc, name):
                _library.define(name + text, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
                _library.impl(name, lambda *args: self._compute(args, False), "CompositeExplicitAutograd")
                _library.impl(name, self._autograd, "Autograd")
                torch.library.register_fake(f"tgc::{name}", lambda *args: self._compute(args, True), lib=_library)
            return getattr(torch.ops.tgc, name).default

    def _compute(self, encoded: Sequence[Any], traced: bool) -> Any:
        args = self.schema.decode_arguments(encoded, mark=True)
        if not torch.is_grad_enabled():
            return self.schema.encode_result(self._run(args, traced))
        with torch.no_grad():
            return self.schema.encode_result(self._run(args, traced))

    def _autograd(self, *encoded: Any) -> Any:
        refuse_transforms(self._name, encoded)
        if self._differentiate and torch.is_grad_enabled() and any_requires_grad(*encoded):
            return self._differentiate(self._below, encoded)
        return self._below(*encoded)

    def _below(self, *encoded: Any) -> Any:
        if self._written:
            torch.autograd.graph.increment_version([encoded[at] for at in self._written if encoded[at] is not None])
        with below_autograd():
            return self.operator(*encoded)
