"""The attributes of a pointer kernel: its search space, heuristics, grid, pruning and cleared outputs.

Assumes that the kernel's generics and parameters are in scope.
"""

import math
from collections.abc import Sequence

from tgc.dsl import ir
from tgc.dsl.checker import attributes, operators
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.errors import Rejected, calls, items
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.structure import ARITHMETIC, borrows, needs
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Borrow, Plain, Type
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import evaluate
from tgc.dsl.pointers import errors
from tgc.dsl.pointers.context import KernelContext
from tgc.grammar import Span, syntax

OPTIONS = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": tuple(range(17))}
_ATTRIBUTES = ("jit", "autotune", "heuristics", "grid", "prune", "zeroed")
_ON_THE_HOST = (*ARITHMETIC, ir.Var, ir.IsSome, ir.TensorQuery, ir.DeviceQuery, ir.Arg)
_MOST_CONFIGURATIONS = 4096


def read_launch(
    cx: KernelContext, node: syntax.Function, generics: Sequence[ir.Generic], params: Sequence[ir.Param]
) -> ir.Launch:
    """Reports each mistake, and raises if there is one."""
    reader, failures = _Reader(cx, node, generics, params), cx.failures
    cx.in_attribute = True
    for attribute in node.attributes:
        cx.attempt(reader.read, attribute)
    cx.in_attribute = False
    if cx.failures > failures:
        raise Rejected
    return reader.launch(node.span)


class _Reader:
    def __init__(
        self, cx: KernelContext, node: syntax.Function, generics: Sequence[ir.Generic], params: Sequence[ir.Param]
    ) -> None:
        self.cx = cx
        marked = {generic.name.text for generic in node.generics if isinstance(generic, syntax.ConstGeneric)}
        self.constants: dict[str, ir.Generic | ir.Param] = {
            g.symbol.name: g for g in generics if g.symbol.name in marked
        }
        self.constants |= {param.symbol.name: param for param in params if param.const}
        self.scalars = {g.symbol.name: g.symbol for g in generics}
        self.scalars |= {param.symbol.name: param.symbol for param in params if not borrows(param.type)}
        self.params = {param.symbol: param for param in params}
        self.options: dict[str, Symbol] = {}
        self.search: list[tuple[Span, dict[Symbol, ir.Setting]]] = []
        self.heuristics: dict[Symbol, ir.Setting] = {}
        self.grid: tuple[ir.Expr, ...] | None = None
        self.prune: list[ir.Expr] = []
        self.zeroed: dict[Symbol, ir.Zeroed] = {}
        self.key: list[Symbol] | None = None
        self.top_k: int | None = None

    def read(self, attribute: syntax.Attribute) -> None:
        match attribute.name.text:
            case "jit":
                attributes.flag(attribute)
            case "autotune":
                self._autotune(attribute)
            case "heuristics":
                for arg in attribute.args:
                    self._add(self.heuristics, self._setting(arg, [arg.value]))
            case "grid":
                self._grid(attribute)
            case "prune":
                for arg in attribute.args:
                    if arg.name is None:
                        self.prune.append(self._value(arg.value, BOOL))
                    elif not self._search_option(arg):
                        raise errors.bad_attribute("`#[prune]` takes conditions, and `top_k`", arg.span)
            case "zeroed":
                self._zeroed(attribute)
            case _:
                raise items.unknown_attribute(attribute.name, _ATTRIBUTES, "a pointer kernel")

    def launch(self, span: Span) -> ir.Launch:
        tuned = {symbol: setting for _, settings in self.search for symbol, setting in settings.items()}
        for place, settings in self.search:
            for symbol in sorted(tuned.keys() - settings.keys() - {*self.options.values()}):
                default = self.constants[symbol.name].default
                if default is None or needs(default):
                    message = f"this `#[autotune]` does not set `{symbol.name}`, as another does"
                    raise errors.bad_attribute(message, place)
                settings[symbol] = ir.Setting(symbol, (default,), span=place)
        waiting = set(self.heuristics)
        for symbol, setting in self.heuristics.items():
            if symbol in tuned:
                raise errors.bad_attribute(f"`{symbol.name}` is set by `#[autotune]` as well", setting.span)
            for later in sorted(needs(setting.values[0]) & waiting):
                raise errors.bad_attribute(f"`{later.name}` is used before `#[heuristics]` sets it", setting.span)
            waiting.remove(symbol)
        if (
            sum(math.prod(len(s.values) for s in settings.values()) for _, settings in self.search)
            > _MOST_CONFIGURATIONS
        ):
            message = f"a search holds at most {_MOST_CONFIGURATIONS} configurations"
            raise errors.bad_attribute(message, self.search[-1][0])
        key = None if self.key is None else tuple(s for s in self.key if s not in tuned and s not in self.heuristics)
        search = tuple(tuple(settings.values()) for _, settings in self.search)
        zeroed = tuple(self.zeroed.values())
        return ir.Launch(
            search, tuple(self.heuristics.values()), self.grid, tuple(self.prune), zeroed, key, self.top_k, span=span
        )

    def _autotune(self, attribute: syntax.Attribute) -> None:
        settings: dict[Symbol, ir.Setting] = {}
        for arg in attribute.args:
            if not self._search_option(arg):
                self._add(settings, setting := self._setting(arg, attributes.listed(arg.value)))
                for value in setting.values:
                    if needs(value) or any(isinstance(node, ir.DeviceQuery) for node in ir.walk(value)):
                        help = "`#[heuristics]` computes a constant from the arguments"
                        raise errors.bad_attribute("`#[autotune]` lists constant values", value.span, help)
        if settings:
            self.search.append((attribute.span, settings))

    def _search_option(self, arg: syntax.Argument) -> bool:
        name = arg.name.text if arg.name and arg.name.text not in self.constants else None
        if name == "top_k":
            number = evaluate(self._value(arg.value, USIZE))
            if not isinstance(number, int) or number < 1:
                raise errors.bad_attribute("`top_k` must be a positive constant", arg.value.span)
            self.top_k = number
        elif name == "key":
            empty = isinstance(arg.value, syntax.Array) and not arg.value.items
            self.key = [*(self.key or ()), *map(self._keyed, [] if empty else attributes.listed(arg.value))]
        return name in ("top_k", "key")

    def _keyed(self, node: syntax.Expr) -> Symbol:
        name = node.value if isinstance(node, syntax.StringLiteral) else plain_name(node)
        if name not in self.scalars:
            raise errors.bad_attribute("`key` lists parameters of the kernel that are not tensors", node.span)
        return self.scalars[name]

    def _setting(self, arg: syntax.Argument, nodes: Sequence[syntax.Expr]) -> ir.Setting:
        if arg.name is None:
            raise errors.bad_attribute("expected a setting, such as `BLOCK = 128`", arg.span)
        name = arg.name.text
        wanted: Type = USIZE
        if constant := self.constants.get(name):
            is_type = isinstance(constant, ir.Generic) and constant.kind is ir.GenericKind.ELEMENT
            symbol, wanted = constant.symbol, Plain.DTYPE if is_type else constant.type
        elif name in OPTIONS and name not in self.scalars:
            symbol = self.options.setdefault(name, Symbol(name, arg.name.span))
        elif name in self.scalars:
            message = f"only a constant can be set, and `{name}` is none"
            raise errors.bad_attribute(message, arg.name.span, "mark it `const`")
        else:
            raise calls.unknown_argument("this kernel", arg.name, [*self.constants, *OPTIONS], "constant")
        values = tuple(self._value(node, wanted) for node in nodes)
        for value in values if name in OPTIONS else ():
            if isinstance(number := evaluate(value), int) and number not in OPTIONS[name]:
                kind = "a power of two" if name == "num_warps" else "a number"
                raise errors.bad_attribute(f"`{name}` must be {kind}, up to {OPTIONS[name][-1]}", value.span)
        return ir.Setting(symbol, values, span=arg.span)

    def _add(self, settings: dict[Symbol, ir.Setting], setting: ir.Setting) -> None:
        if settings.setdefault(setting.symbol, setting) is not setting:
            raise errors.bad_attribute(f"`{setting.symbol.name}` is set twice", setting.span)

    def _grid(self, attribute: syntax.Attribute) -> None:
        nodes = [arg.value for arg in attribute.args]
        if len(nodes) == 1 and isinstance(nodes[0], syntax.Tuple):
            nodes = list(nodes[0].items)
        if self.grid or not 1 <= len(nodes) <= 3 or any(arg.name for arg in attribute.args):
            raise errors.bad_attribute("a kernel has one `#[grid]`, with one to three sizes", attribute.span)
        self.grid = tuple(self._value(node, None) for node in nodes)

    def _zeroed(self, attribute: syntax.Attribute) -> None:
        conditions = [arg for arg in attribute.args if arg.name]
        found = Invocation(attribute.name, conditions, attribute.span).match(["when"], [])
        when = self._value(found["when"], BOOL) if found else build.boolean(True, attribute.span)
        if len(conditions) == len(attribute.args):
            raise errors.bad_attribute("`#[zeroed]` names the tensors to clear", attribute.span)
        for arg in (arg for arg in attribute.args if arg.name is None):
            tensor = self.cx.infer(arg.value)
            if (
                not isinstance(tensor, ir.Var)
                or borrows(tensor.type) != {Borrow.MUTABLE}
                or tensor.symbol in self.zeroed
            ):
                raise errors.bad_attribute("`#[zeroed]` takes `&mut` parameters, each once", arg.span)
            self.zeroed[tensor.symbol] = ir.Zeroed(tensor.symbol, when, span=arg.span)

    def _value(self, node: syntax.Expr, type: Type | None) -> ir.Expr:
        """With no `type`, an integer."""
        with self.cx.block() as statements:
            value = self.cx.expect(node, type) if type else operators.integer_scalar(self.cx, node)
        for part in ir.walk((*statements, value)):
            is_constant = isinstance(part, ir.Intrinsic) and part.role == "constant"
            if not isinstance(part, _ON_THE_HOST) and not is_constant:
                message = "an attribute holds only arithmetic on the kernel's parameters and constants"
                raise errors.bad_attribute(message, part.span)
        return value
