"""A module is patched by giving it a subclass of its own class, with another `forward`.

A `forward` on the instance would be bound to it: replicas would run the original's weights, and the cycle would keep
a deleted model on the GPU. The subclass has the stock names, which transformers writes into saved configs, and by
which it looks up what to record, wrap and convert.
"""

import inspect
from functools import cache
from importlib import import_module
from types import MethodType
from typing import Any, ClassVar, SupportsIndex

from torch import nn

from tgc.runtime.compat.modules import holder_of_forward

_LIBRARIES = ("transformers.", "kernels.", "torch.")
"""Whose code and decorators make up a stock `forward`."""


class Replacement(nn.Module):
    """Comes before the stock class, so `super().forward` is the stock code."""

    does: ClassVar[str]
    """For the summary."""
    takes_keywords: ClassVar[bool] = False
    """Whether callers see the stock signature, which `generate` and `Trainer` read, and which differs by release."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle finds a class by its name, which is the stock one's."""
        if type(self).__bases__[0] not in _used:
            return super().__reduce_ex__(protocol)
        return _blank, type(self).__bases__, self.__getstate__()  # type: ignore[no-untyped-call]


_used: set[type] = set()


def install(module: Any, replacement: Any) -> None:
    if isinstance(module, replacement):
        return
    module.__class__ = _joined(replacement, module.__class__)
    if (holder := holder_of_forward(module)) == "forward":
        vars(module).pop(holder, None)
    else:
        setattr(module, holder, MethodType(type(module).forward, module))


def runs_code_of(module: nn.Module, stock: type[nn.Module]) -> bool:
    """Whether `forward` is that of `stock` or of its replacement, as the library that defines it wrote it."""
    if not isinstance(module, stock):
        return False
    # Other libraries replace the class or its method for the whole process, perhaps under `functools.wraps`.
    written = _undecorated(stock.forward)
    if not all(home.startswith(_LIBRARIES) for home in (stock.__module__, _home(written))):
        return False
    own = vars(module).get(holder_of_forward(module))
    if own is not None and own != MethodType(type(module).forward, module):
        return False
    used = _undecorated(type(module).forward)
    return used is written or _home(used).startswith("tgc.patching.")


def is_stock(function: Any) -> bool:
    """Whether a function is transformers' own, or Liger's stand-in for it. It may have been made into a module."""
    home = _home(_undecorated(function)) or type(function).__module__
    return home.startswith((*_LIBRARIES, "liger_kernel."))


def written_as(function: Any) -> str:
    """The full name of the code under the libraries' decorators. `functools.wraps` cannot lend it to other code."""
    code = getattr(written := _undecorated(function), "__code__", None)
    return f"{_home(written)}.{code.co_qualname}" if code else ""


def _undecorated(function: Any) -> Any:
    return inspect.unwrap(function, stop=lambda each: not _home(each).startswith(_LIBRARIES))


def _home(function: Any) -> str:
    name: str = getattr(function, "__globals__", {}).get("__name__", "")
    return name


@cache
def _joined(replacement: Any, stock: Any) -> Any:
    _used.add(replacement)
    members = {"__module__": stock.__module__, "__qualname__": stock.__qualname__, "__doc__": stock.__doc__}
    if replacement.takes_keywords:
        members["forward"] = _with_signature(replacement.forward, inspect.signature(stock.forward))
    return type(stock.__name__, (replacement, stock), members)


def _with_signature(function: Any, signature: inspect.Signature) -> Any:
    """A method that passes all its arguments on to `function` by name, but for those left at None."""
    names = tuple(name for name, each in signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD)[1:]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(**dict(zip(names[: len(args)], args, strict=True)), **kwargs)
        return function(self, **{name: each for name, each in given.items() if each is not None or name not in names})

    forward.__signature__ = signature  # type: ignore[attr-defined]
    return forward


def _blank(replacement: type, stock: type) -> Any:
    import_module("tgc.patching.families")  # The config names interfaces that a new process has yet to register.
    return object.__new__(_joined(replacement, stock))
