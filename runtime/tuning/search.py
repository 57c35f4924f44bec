"""What the tuner needs to know about the ways to run one call."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from tgc.runtime.devices import Device
from tgc.runtime.launch.recipe import Recipe

C = TypeVar("C")


class Unfit(Exception):
    """A configuration that suited another call of the size class does not suit this one."""


class Search(ABC, Generic[C]):
    """`C` is a configuration.

    Any that suits one call of a size class is right for all of them, unless `recipe` raises `Unfit`.
    """

    name: str
    """The site, as users are told of it."""
    digest: str
    """Changes when the site's code does."""
    device: Device
    updated: tuple[int, ...]
    """The slots of the tensors that a kernel writes, and on whose contents its result depends."""
    overwritten: tuple[int, ...] = ()
    """The slots of the others that it writes."""
    reaches_storage = False
    """Whether a kernel may write anywhere in the storage of those tensors, and not only their own elements."""
    is_typical = True
    """Whether its plan may serve other calls with these arguments. One for an empty grid from the caller may not."""

    @property
    def written(self) -> tuple[int, ...]:
        return (*self.updated, *self.overwritten)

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
    def untimed(self) -> list[C]:
        """The model's best, where nothing may be timed. They depend on this call alone, and are quick to find."""

    @abstractmethod
    def fallbacks(self) -> list[C]:
        """What to try if no candidate fits the GPU."""

    def first_choice(self) -> C:
        """What the cost model would run."""
        settled = self.settled()
        return settled if settled is not None else [*self.candidates(), *self.fallbacks()][0]

    def plainest(self) -> list[C]:
        """With no pipelining, the first of these that fits gives the results that candidates must agree with."""
        return self.candidates()

    def witnesses(self, config: C) -> list[C]:
        """With no pipelining, these show how far from those results `config` may be, and yet be right."""
        return [config]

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
