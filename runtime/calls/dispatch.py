"""Functions as torch operators, for whatever watches a call: tracers, transforms, modes and tensor subclasses.

A plain eager call never comes here. An operator is named `tgc::NAME_DIGEST`, after its module's code, so an edited
file gives new operators, and no cache of compiled graphs can confuse the two. Nothing here imports dynamo.
"""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.utils.flop_counter import register_flop_formula

from tgc.runtime.calls import flops
from tgc.runtime.calls.batches import Batching, batch_dims
from tgc.runtime.calls.schema import Schema
from tgc.runtime.calls.splits import Cut
from tgc.runtime.compat import pytorch
from tgc.runtime.compat.pytorch import any_requires_grad, below_autograd, count_modes, is_jit_tracing, is_transforming
from tgc.runtime.devices import Device

PLAIN = (torch.Tensor, torch.nn.Parameter)

is_hiding = ContextVar("is_hiding", default=False)

_library: Any = torch.library.Library("tgc", "FRAGMENT")  # type: ignore[no-untyped-call]
_defining = threading.Lock()
os.register_at_fork(after_in_child=_defining._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def hiding() -> Iterator[None]:
    """Around a call of an operator whose `saved` results will not reach the caller."""
    token = is_hiding.set(True)
    try:
        yield
    finally:
        is_hiding.reset(token)


def is_watched(args: Iterable[Any]) -> bool:
    """Whether a call must go through its operator."""
    if torch.compiler.is_dynamo_compiling() or count_modes() or is_transforming() or is_jit_tracing():
        return True
    for arg in args:  # noqa: SIM110 (a generator would cost more than the test)
        if type(arg) not in PLAIN and isinstance(arg, torch.Tensor):
            return True
    return False


def is_distributed(args: Iterable[Any]) -> bool:
    """Whether any is a DTensor."""
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and any(type(arg) not in PLAIN and isinstance(arg, kind) for arg in args)


class Differentiate(Protocol):
    def __call__(self, below: Callable[..., Any], encoded: Sequence[Any], /) -> Any:
        """Serves a call that needs a gradient. `below` is the operator under autograd."""


@dataclass(frozen=True, slots=True)
class Behaviour:
    """What an operator does. Each function but `differentiate` takes the arguments decoded."""

    run: Callable[[Sequence[Any], bool], Any]
    """The implementation, and with True the fake one."""
    differentiate: Differentiate | None = None
    cuts: Callable[[Sequence[Any]], list[Cut]] = lambda _: []
    takes_generics: bool = False
    run_on: Callable[[Device, Sequence[Any]], Any] | None = None
    """The implementation, with another `Device`."""
    spread: Callable[[Sequence[Any]], Any] | None = None
    """Serves a call on DTensors."""


class Operation:
    def __init__(self, name: str, digest: str, schema: Schema, does: Behaviour) -> None:
        self._name, self.schema, self._does, self._run = name, schema, does, does.run
        self._written = [at for at, kind in enumerate(schema.args) if "!" in kind]
        self.operator: Any = None
        if text := schema.text():
            spelling = re.sub(r"\W|^_", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)
            self.operator = self._define(f"{spelling}_{digest}", text)

    def call(self, *args: Any) -> Any:
        if self.operator is None:
            raise NotImplementedError(f"`{self._name}` takes or returns a type that no torch operator can")
        if self.schema.multiplies and not torch.compiler.is_dynamo_compiling() and count_modes():
            pytorch.tell_flop_counters(self.operator, self._flops)
        return self.schema.decode_result(self.operator(*self.schema.encode_arguments(args)))

    def batching(self, call: Callable[[Sequence[Any]], Any]) -> Batching:
        return Batching(self._name, call, self._does.cuts, self._written, self._does.takes_generics)

    def _define(self, name: str, text: str) -> Any:
        with _defining:
            # A second copy of a module has the same code, and shares the operators of the first.
            if not hasattr(torch.ops.tgc, name):
                _library.define(name + text, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
                _library.impl(name, lambda *args: self._compute(args, False), "CompositeExplicitAutograd")
                _library.impl(name, self._autograd, "Autograd")
                torch.library.register_fake(f"tgc::{name}", lambda *args: self._compute(args, True), lib=_library)
                torch.library.register_vmap(f"tgc::{name}", self._batched, lib=_library)
                if self.schema.multiplies:
                    register_flop_formula(getattr(torch.ops.tgc, name), get_raw=True)(self._flops)
            return getattr(torch.ops.tgc, name).default

    def _compute(self, encoded: Sequence[Any], traced: bool) -> Any:
        args = self.schema.decode_arguments(encoded, mark=True)
        if not torch.is_grad_enabled():
            return self.schema.encode_result(self._run(args, traced))
        with torch.no_grad():
            return self.schema.encode_result(self._run(args, traced))

    def _autograd(self, *encoded: Any) -> Any:
        schema, does = self.schema, self._does
        if self._meets_dtensors(encoded):
            return self._spread(encoded)
        pytorch.refuse_tangents(self._name, encoded)
        if not (does.differentiate and torch.is_grad_enabled() and any_requires_grad(*encoded)):
            return self._below(*encoded)
        marked = schema.also_trained(encoded, schema.trained(encoded))
        if not is_transforming():
            return does.differentiate(self._below, marked)
        with pytorch.at_this_level(), hiding():
            return does.differentiate(pytorch.for_lower_levels()(self._below), marked)

    def _meets_dtensors(self, encoded: Sequence[Any]) -> bool:
        """`inference_mode` skips autograd's kernel, so from then on DTensor's own dispatch knows the operator too."""
        if found := self._does.spread is not None and is_distributed(encoded):
            pytorch.handle_dtensors(self.operator, self._spread)
        return found

    def _spread(self, encoded: Sequence[Any]) -> Any:
        assert self._does.spread
        return self.schema.encode_result(self._does.spread(self.schema.decode_arguments(encoded, False)))

    def _below(self, *encoded: Any) -> Any:
        if self._written:
            torch.autograd.graph.increment_version([encoded[at] for at in self._written if encoded[at] is not None])
        with below_autograd():
            return self.operator(*encoded)

    def _batched(self, info: Any, dims: Sequence[Any], *encoded: Any) -> tuple[Any, Any]:
        schema = self.schema

        def call(args: Sequence[Any]) -> Any:
            marked = schema.also_trained(schema.encode_arguments(args), schema.trained(encoded))
            return schema.decode_result(self.operator(*marked))

        self._meets_dtensors(encoded)
        args = schema.decode_arguments(encoded, False)
        results, batched = self.batching(call).apply(info.batch_size, args, batch_dims(dims[: len(args)]))
        return schema.encode_result(results), schema.encode_beside_result(batched)

    def _flops(self, *encoded: Any, **_: Any) -> int:
        assert self._does.run_on
        with pytorch.without_modes():
            return flops.count(self._name, self._does.run_on, self.schema.decode_arguments(encoded, mark=True))
