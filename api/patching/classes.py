"""A module is patched by giving it a subclass of its own class, with another `forward`.

A `forward` on the instance would be bound to it: replicas would run the original's weights, and the cycle would keep
a deleted model on the GPU. The subclass has the stock names, which transformers writes into saved configs, and by
which it looks up what to record, wrap and convert.
"""

from functools import cache
from importlib import import_module
from types import MethodType
from typing import Any, ClassVar, SupportsIndex

from torch import nn

from tgc.runtime.compat.modules import holder_of_forward


class Replacement(nn.Module):
    """Comes before the stock class, so `super().forward` is the stock code."""

    does: ClassVar[str]
    """For the summary."""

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
    homes = stock.__module__, stock.forward.__module__, getattr(stock.forward, "__globals__", {}).get("__name__", "")
    if not all(home.startswith(("transformers.", "torch.")) for home in homes):
        return False
    own = vars(module).get(holder_of_forward(module))
    if own is not None and own != MethodType(type(module).forward, module):
        return False
    writer = next(each for each in type(module).__mro__ if "forward" in vars(each))
    return writer is stock or (issubclass(writer, Replacement) and not issubclass(writer, stock))


@cache
def _joined(replacement: type, stock: type) -> Any:
    _used.add(replacement)
    names = {"__module__": stock.__module__, "__qualname__": stock.__qualname__, "__doc__": stock.__doc__}
    return type(stock.__name__, (replacement, stock), names)


def _blank(replacement: type, stock: type) -> Any:
    import_module("tgc.patching.families")  # The config names interfaces that a new process has yet to register.
    return object.__new__(_joined(replacement, stock))
