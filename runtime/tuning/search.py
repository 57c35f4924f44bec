"""What the tuner needs to know about the ways to run one call."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from tgc.runtime.devices import Device
from tgc.runtime.launch.recipe import Recipe

C = TypeVar("C")


class Search(ABC, Generic[C]):
    """`C` is a configuration.

    Any that suits one call of a size class is right for all of them, if not always fastest.
    """

    name: str
    """The site, as users are told of it."""
    digest: str
    """Changes when the site's code does."""
    device: Device
    updated: tuple[int, ...]
    """The slots of the tensors that a trial must not touch, since the result depends on what they hold."""
    reaches_storage = False
    """Whether a kernel may write anywhere in the storage of those tensors, and not only their own elements."""
    is_typical = True
    """Whether its plan may serve other calls with these arguments. One for an empty grid from the caller may not."""

    @abstractmethod
    def size_class(self) -> str:
        """A readable description of all calls that share one tuning."""

    @abstractmethod
    def settled(self) -> C | None:
        """The configuration, if there is nothing to choose: on the CPU, or for a call with no work."""

    @abstractmethod
    def candidates(self) -> list[C]:
        """The few configurations worth timing, the most promising first."""

    @abstractmethod
    def fallbacks(self) -> list[C]:
        """What to try if no candidate fits the GPU."""

    @abstractmethod
    def estimate(self, config: C) -> float | None:
        """The model's time for this call, in microseconds, if it has one."""

    @abstractmethod
    def recipe(self, config: C) -> Recipe: ...

    @abstractmethod
    def encode(self, config: C) -> dict[str, Any]:
        """`config` as JSON."""

    @abstractmethod
    def decode(self, data: dict[str, Any]) -> C:
        """The inverse of `encode`.

        For data that is no configuration of this site it raises ValueError, KeyError or TypeError.
        """
