"""Frozen dataclasses that are cheap to define.

`@dataclass` compiles several methods for each class, which for a whole tree of node types is a tenth of the time that
a check may take. A `Record` shares its methods instead. `dataclasses.replace`, `fields` and `match` work as usual.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import TYPE_CHECKING, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """Subclasses compare and hash by identity. Their fields may have plain defaults."""

    _defaults: ClassVar[dict[str, object]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` works out a signature to put here.
        declared = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls._defaults = {field.name: field.default for field in declared}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    # The type checker has its own, exact, view of these.
    if not TYPE_CHECKING:

        def __init__(self, /, *args, **named):
            defaults, values = self._defaults, self.__dict__
            if len(args) == len(defaults) and not named:
                for at, name in enumerate(defaults):
                    values[name] = args[at]
                return
            values.update(defaults)
            values.update(zip(defaults, args, strict=False), **named)
            if max(len(values), len(args)) > len(defaults) or MISSING in values.values():
                raise TypeError(f"{type(self).__name__} takes the fields {', '.join(defaults)}")

        def __setattr__(self, name, value):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
