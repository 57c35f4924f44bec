"""The text of a function under `#[backward]`, and of the backward function that was derived for it."""

from collections.abc import Iterable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff.functions import Pair
from tgc.dsl.autodiff.heights import MANY_ROWS, SHORT, TALL
from tgc.dsl.autodiff.printing import Line, Printer
from tgc.dsl.autodiff.spelling import Names
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import build


def callees(pair: Pair) -> list[Symbol]:
    bodies = [each.body for each in (pair.forward, pair.backward) if each]
    return list(dict.fromkeys(call.callee for call in ir.find(bodies, ir.Call)))


class Writer:
    """The forward function is called `name`. `names` has those of the callees, and `taken` any others in the file."""

    def __init__(
        self,
        function: ir.Function,
        pair: Pair,
        program: ir.Program,
        name: str,
        names: dict[Symbol, str],
        taken: Iterable[str],
    ) -> None:
        self._function, self._pair, self._name, self._names = function, pair, name, names
        self._used = {*taken, *names.values(), name, *(symbol.name for symbol in _signature(function))}
        self._backward = self._new_name(pair.backward.symbol.name)
        self._printer = Printer(program, Names({*names.values(), self._backward}), names.__getitem__, self._new_name)
        for symbol in _signature(function):
            self._printer.names.bind(symbol)

    @staticmethod
    def renames(function: ir.Function) -> bool:
        """Whether a generic or a parameter has a name that derived code needs for something else."""
        names = Names(())
        return any(names.bind(symbol) != symbol.name for symbol in _signature(function))

    def _new_name(self, stem: str) -> str:
        names = (f"{stem}_{at + 1}" if at else stem for at in range(len(self._used) + 1))
        self._used.add(found := next(name for name in names if name not in self._used))
        return found

    def _generics(self) -> list[ir.Expr]:
        return list(map(_value, self._function.generics))

    def attribute(self) -> Line:
        printer, derive, saved = self._printer, self._function.derive, self._pair.saved
        assert derive
        wrt = [symbol for symbol in derive.wrt if symbol not in self._pair.shares]
        settings = [self._backward + printer.turbofish(self._pair.backward, self._generics())]
        settings.append(f"wrt = [{', '.join(printer.names[symbol] for symbol in wrt)}]")
        if saved:
            settings.append(f"saved = [{', '.join(f'out{at}' for at in saved)}]")
        return Line(f"#[backward({', '.join(settings)})]", derive.span)

    def forward(self) -> list[Line]:
        """If it keeps nothing, it just calls the source's function."""
        function, span = self._function, self._function.span
        if self._pair.forward:
            return self._printer.function(f"pub fn {self._name}", self._pair.forward)
        args = tuple(ir.Var(param.symbol, type=param.type, span=span) for param in function.params)
        call = ir.Call(function.symbol, tuple(self._generics()), args, type=function.result, span=span)
        return self._printer.function(f"pub fn {self._name}", replace(function, body=(ir.Return(call, span=span),)))

    def backward(self) -> list[Line]:
        """With the functions of all scans."""
        printer, backward, heights = self._printer, self._pair.backward, self._pair.heights
        if not heights:
            return [*printer.function(f"fn {self._backward}", backward), *printer.helpers]
        assert heights.rows
        name, span = self._new_name(f"{self._backward}_by_strips"), backward.span
        printer.names.bind(heights.generic, exactly=heights.generic.name)
        generic = ir.Generic(heights.generic, ir.GenericKind.CONST, USIZE, span=span)
        worker = replace(backward, generics=(*backward.generics, generic))
        lines = printer.function(f"fn {name}", worker)
        own = {symbol: printer.names[symbol] for symbol in _signature(self._function)}
        args = ", ".join(own.get(param.symbol, param.symbol.name) for param in worker.params)
        short, tall = (
            f"{name}{printer.turbofish(worker, [*self._generics(), build.usize(rows, span)])}({args})"
            for rows in (SHORT, TALL)
        )
        head, *end = printer.function(f"fn {self._backward}", replace(backward, body=()))
        choice = Line(f"if {printer.size(heights.rows)} < {MANY_ROWS} {{ {short} }} else {{ {tall} }}", span)
        return [head, choice, *end, *lines, *printer.helpers]


def _signature(function: ir.Function) -> list[Symbol]:
    return [*(generic.symbol for generic in function.generics), *(param.symbol for param in function.params)]


def _value(generic: ir.Generic) -> ir.Expr:
    if generic.kind is ir.GenericKind.ELEMENT and isinstance(generic.type, Tile):
        return build.type_value(generic.type.elem, generic.span)
    return ir.Var(generic.symbol, type=generic.type, span=generic.span)
