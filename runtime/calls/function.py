"""An exported function: from Python's arguments to its host code, by way of autograd and the dispatcher if need be.

A table remembers what `bind` found for each exact set of shapes and types, so a warm call checks nothing twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tgc.runtime.calls import dispatch
from tgc.runtime.calls.arguments import ScalarParam, TensorParam
from tgc.runtime.calls.autocast import Autocast
from tgc.runtime.calls.batches import without_operator
from tgc.runtime.calls.binding import Binding, Signature
from tgc.runtime.calls.entry import Entry
from tgc.runtime.calls.gradients import Backward, Derivative
from tgc.runtime.calls.missing import without_gradient
from tgc.runtime.calls.nodes import node, own
from tgc.runtime.calls.schema import Schema
from tgc.runtime.calls.splits import Cut, Splits
from tgc.runtime.compat import pytorch
from tgc.runtime.compat.pytorch import any_requires_grad, tree_leaves
from tgc.runtime.devices import Device
from tgc.runtime.specialise import remember
from tgc.runtime.tuning.tuner import searched


class Function:
    """`call` takes the parameters, then the generics in `given`.

    `body` takes a `Device`, all generics, and the parameters. `digest` changes with any code of the module.
    `training` has the same parameters and a derived gradient, and takes over each call that needs one. `operator` is
    the name of the torch operator, if that is not `name`.
    """

    def __init__(
        self,
        name: str,
        digest: str,
        bind: Callable[..., tuple[Any, ...]],
        body: Callable[..., Any],
        params: Sequence[TensorParam | ScalarParam],
        schema: Schema,
        given: Sequence[str] = (),
        backward: Backward | None = None,
        autocast: Autocast | None = None,
        training: "Function | None" = None,
        operator: str | None = None,
        splits: Splits | None = None,
    ) -> None:
        self._signature, self._schema = Signature(name, bind, params), schema
        self._table: dict[object, Binding] = {}
        entry = Entry(self._signature, len(params) + len(given), body, self._table)
        self._run, self._find, self._convert = entry.run, entry.find, entry.convert
        does = dispatch.Behaviour(
            self._run_below, self._differentiate_operator, self._cuts, run_on=self._run_on, spread=self._spread
        )
        self._operation = dispatch.Operation(operator or name, digest, schema, does)
        self._training, self._splits = training, splits or Splits()
        self._derivative = Derivative(self._signature, self._splits, backward, digest) if backward else None
        self._differentiate: Callable[..., Any] = self._train if training else self._without_gradient
        shown = None
        if backward:
            self._differentiate = node(name, self._forward, self._backward)
            self._operator_node = node(name, self._forward_operator, self._backward_operator)
            shown = [at for at in range(len(schema.result)) if at not in backward.saved] if backward.saved else None
        self._shown = shown
        self.call = entry.public(
            shown,
            autocast,
            asks=schema.asks and backward is not None,
            miss=self._miss,
            unusual=self._unusual,
            compiling=self._compiling,
            differentiate=self._differentiate,
        )
        operators = (each._operation.operator for each in (self, training) if each)
        self.call.operators = list(filter(None, operators))  # type: ignore[attr-defined]

    def call_operator(self, args: Sequence[Any]) -> Any:
        """As `call`, but always through the dispatcher."""
        results = self._operation.call(*args)
        if self._shown is None:
            return results
        return results[self._shown[0]] if len(self._shown) == 1 else tuple(results[at] for at in self._shown)

    def _miss(self, key: object, args: Sequence[Any]) -> Binding | None:
        return None if dispatch.is_watched(args) else self._bind(key, args)

    def _bind(self, key: object, args: Sequence[Any]) -> Binding:
        binding = self._signature.bind(args)
        tensors = [args[at] for at in self._signature.tensors if args[at] is not None]
        if key is not None and tensors and all(type(tensor) in dispatch.PLAIN for tensor in tensors):
            remember(self._table, key, binding)
        return binding

    def _unusual(self, *args: Any) -> Any:
        self._signature.refuse_tensors_as_scalars(args)
        if dispatch.is_distributed(args) and not pytorch.is_transforming():
            return self._spread(args)
        if self._has_operator(args) and dispatch.is_watched(args):
            with dispatch.hiding():
                return self._operation.call(*args)
        if pytorch.is_transforming():
            return without_operator(self._operation.batching(lambda args: self._unusual(*args)), args)
        return self._directly(*args)

    def _compiling(self, *args: Any) -> Any:
        if self._has_operator(args):
            return self._operation.call(*args)
        return torch.compiler.disable(self._directly)(*args)  # type: ignore[no-untyped-call]

    def _has_operator(self, args: Sequence[Any]) -> bool:
        """No operator takes a grid that is a function."""
        return self._operation.operator is not None and not ("Grid" in self._schema.args and callable(args[0]))

    def _directly(self, *args: Any) -> Any:
        name = self._signature.name
        if any(map(pytorch.dispatches_to_python, args)):
            raise NotImplementedError(
                f"`{name}` cannot be traced: no operator takes these arguments and gives its result"
            )
        pytorch.refuse_tangents(name, args)
        trains = torch.is_grad_enabled() and any_requires_grad(*args)
        if trains and self._training:
            return self._training.call(*args)
        key, binding = (None, None) if dispatch.is_watched(args) else self._find(*args)
        with pytorch.profiled(f"tgc::{name}", args):
            return (self._differentiate if trains else self._run)(binding or self._bind(key, args), *args)

    def _spread(self, args: Sequence[Any]) -> Any:
        from tgc.runtime.calls import ranks

        if torch.is_grad_enabled() and any_requires_grad(*args):
            if derivative := (self._training or self)._derivative:
                derivative.refuse_trained_writes(args)
            else:
                return self._failing(lambda *args: self._spread(args), args)
        owners = [at for at, result in enumerate(self._splits.results) for _ in result]
        saved = [leaf for leaf, at in enumerate(owners) if self._shown is not None and at not in self._shown]
        return ranks.spread(self._signature, self._cuts(args), self._unusual, args, saved)

    def _cuts(self, args: Sequence[Any]) -> list[Cut]:
        """Raises if the arguments do not fit the signature, in the terms in which the caller gave them."""
        signature, splits = self._signature, self._splits
        binding = signature.bind(args, traced=True)
        if not splits.forward:
            return []
        params = enumerate(args[: len(signature.params)])
        values = [arg if at in signature.tensors else signature.scalar(binding, at, arg) for at, arg in params]
        shapes = {at: param.shape or () for at, param in signature.tensors.items()}
        found = splits.forward(*binding.generics, *values)
        results = [shape for result in splits.results for shape in result]
        return [splits.cut(split, binding.generics, shapes, results) for split in found]

    def _run_on(self, device: Device, args: Sequence[Any]) -> Any:
        return self._run(replace(self._signature.bind(args), device=device), *args)

    def _run_below(self, args: Sequence[Any], traced: bool) -> Any:
        """The operator's implementation. A compiled graph calls it at each step, so it keeps its bindings too."""
        if traced:
            return self._run(self._signature.bind(args, traced), *args)
        key, binding = self._find(*args)
        return self._run(binding or self._bind(key, args), *args)

    def _train(self, _: Binding, *args: Any) -> Any:
        assert self._training
        return self._training.call(*args)

    def _without_gradient(self, binding: Binding, *args: Any) -> Any:
        return self._failing(partial(self._run, binding), args)

    def _failing(self, call: Callable[..., Any], args: Sequence[Any]) -> Any:
        name, params = self._signature.name, self._signature.params
        written = {f"{name}: `{params[at].name}`": args[at] for at in self._signature.written if args[at] is not None}
        return without_gradient(
            f"`{name}` has no gradient: give it a `#[backward(...)]` attribute, or `#[derive(Backward)]`",
            call,
            args,
            written,
        )

    def _differentiate_operator(self, below: Callable[..., Any], encoded: Sequence[Any]) -> Any:
        if self._training:
            return self._schema.encode_result(
                self._training.call_operator(self._schema.decode_arguments(encoded, False))
            )
        if not self._derivative:
            # AOTAutograd takes a write under `no_grad` for one that gradients pass through unchanged.
            return self._failing(torch.enable_grad()(below), encoded)
        count = len(self._schema.args)
        return self._operator_node((below, encoded[count:]), *encoded[:count])

    def _forward(self, ctx: Any, binding: Binding, *args: Any) -> Any:
        assert self._derivative
        self._derivative.refuse_trained_writes(args)
        before = searched[0]
        result, args = self._run(binding, *args), self._convert(binding, *args)
        result = tuple(map(own, result)) if isinstance(result, tuple) else own(result)
        results = result if isinstance(result, tuple) else (result,)
        self._derivative.keep(ctx, binding, args, results, direct=True)
        if searched[0] != before:  # The backward pass is as new as this call was.
            self._derivative.compile_ahead(binding, args, results)
        return result

    def _forward_operator(self, ctx: Any, rest: tuple[Callable[..., Any], Sequence[Any]], *encoded: Any) -> Any:
        assert self._derivative
        self._derivative.refuse_trained_writes(encoded)
        below, extras = rest
        tensors = below(*encoded, *extras)
        tensors = tuple(map(own, tensors)) if isinstance(tensors, tuple) else own(tensors)
        args, result = self._schema.decode_arguments((*encoded, *extras), False), self._schema.decode_result(tensors)
        results = result if isinstance(result, tuple) else (result,)
        nested = [leaf for each in results if isinstance(each, tuple) for leaf in tree_leaves(each)]
        binding = self._signature.bind(args, traced=True)
        self._derivative.keep(ctx, binding, self._convert(binding, *args), [*results, *nested], direct=False)
        ctx.transformed = pytorch.is_transforming()
        return tensors

    def _backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        assert self._derivative is not None
        return None, *self._derivative.gradients(ctx, grads, False)

    def _backward_operator(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        assert self._derivative is not None
        return None, *self._derivative.gradients(ctx, self._schema.by_result(grads), ctx.transformed)
