"""Matches the arguments of a call, by position and by name, with parameters."""

from collections.abc import Sequence

from tgc.dsl.checker.errors import calls
from tgc.grammar import Span, syntax


class Invocation:
    """A call of the function, method or macro `name`."""

    def __init__(
        self,
        name: syntax.Name,
        args: Sequence[syntax.Argument],
        span: Span,
        generics: tuple[syntax.GenericArg, ...] | None = None,
    ) -> None:
        self.name, self.args, self.span, self.generics = name, args, span, generics

    def match(
        self, params: Sequence[str], required: Sequence[str], origin: Span | None = None
    ) -> dict[str, syntax.Expr]:
        """The argument of each parameter that has one, in the order in which they are written."""
        owner = self.name.text
        found: dict[str, syntax.Argument] = {}
        for position, arg in enumerate(self.args):
            if arg.name is None and position and self.args[position - 1].name:
                raise calls.positional_after_named(arg.span)
            if arg.name is None and position >= len(params):
                raise calls.too_many_arguments(owner, params, arg.span, origin)
            if arg.name and arg.name.text not in params:
                raise calls.unknown_argument(owner, arg.name, params, "parameter")
            name = arg.name.text if arg.name else params[position]
            if found.setdefault(name, arg) is not arg:
                raise calls.repeated_argument(name, arg.span, found[name].span)
        if missing := [name for name in required if name not in found]:
            raise calls.missing_arguments(owner, missing, self.span, origin)
        return {name: arg.value for name, arg in found.items()}

    def take(self, *params: str, generic: bool = False) -> list[syntax.Expr]:
        """The arguments of a builtin that has no optional one. It takes a turbofish only if it is `generic`."""
        return self.take_with(params, (), generic=generic)[0]

    def take_with(
        self, params: Sequence[str], optional: Sequence[str], *, generic: bool = False
    ) -> tuple[list[syntax.Expr], dict[str, syntax.Expr]]:
        if self.generics is not None and (len(self.generics) != 1 or not generic or self.generics[0].name):
            raise calls.generic_count(self.name.text, int(generic), self.span)
        found = self.match([*params, *optional], params)
        return [found.pop(name) for name in params], found
