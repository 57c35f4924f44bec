"""Prints the IR, in any of its forms, as text that reads like tg. Nothing parses it.

A node with no rule of its own prints as a call of its class, such as `let d = whole(D);`, with its bodies after it. So
a new kind of node needs nothing here. Symbols that share a name are told apart as `x`, `x#2` and so on.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import MISSING, fields
from textwrap import indent
from typing import Any

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Tile
from tgc.dsl.ir.analysis import binders


def show(node: ir.Node) -> str:
    return _Printer().text(node)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Symbol, Symbol] = {}
        self._counts: Counter[str] = Counter()

    def text(self, item: Any) -> str:
        text = self.text
        match item:
            case ir.Function():
                return self._function(item)
            case ir.Stmt():
                return self._statement(item)
            case ir.Expr():
                return self._expression(item)
            case ir.Access(tensor, subscripts):
                return f"{text(tensor)}[{self._each(subscripts)}]"
            case ir.Subscript(value, proven):
                return text(value) if proven else f"checked({text(value)})"
            case ir.Arg(value, keyword):
                return f"{keyword} = {text(value)}" if keyword else text(value)
            case ir.Range(_, start, stop, None, False) if type(item) is ir.Range:
                return f"{self._operand(start)}{'..=' if item.inclusive else '..'}{self._operand(stop)}"
            case ir.Node() | ir.Part():
                return self._call(item)
            case Symbol():
                return self._renamed(item).name
            case Dim():
                return str(item.substitute({symbol: dim(self._renamed(symbol)) for symbol in sorted(item.symbols())}))
            case Tile(elem, axes) if axes:
                return f"Tile<[{self._each(sorted(axes))}], {elem}>"
            case tuple():
                return f"[{self._each(item)}]"
            case frozenset():
                return " | ".join(sorted(map(text, item)))
            case str() | bool():
                return json.dumps(item, ensure_ascii=False)
        return str(item)

    def _function(self, function: ir.Function) -> str:
        generics = f"<{self._each(generic.symbol for generic in function.generics)}>" if function.generics else ""
        params = ", ".join(f"{self.text(param.symbol)}: {self.text(param.type)}" for param in function.params)
        result = "" if function.result == UNIT else f" -> {self.text(function.result)}"
        attributes = "".join(f"#[{self.text(each)}]\n" for each in (function.backward, function.launch) if each)
        head = f"{'pub fn' if function.exported else 'fn'} {function.symbol.name}{generics}({params}){result}"
        return f"{attributes}{head} {self._braces((*function.facts, *function.body))}"

    def _statement(self, node: ir.Stmt) -> str:
        text = self.text
        match node:
            case ir.Let(symbol, value, mutable):
                return f"{'let mut' if mutable else 'let'} {text(symbol)}: {text(value.type)} = {text(value)};"
            case ir.Declare(symbol, type):
                return f"let {text(symbol)}: {text(type)};"
            case ir.Assign(target, value) | ir.Store(target, value):
                return f"{text(target)} = {text(value)};"
            case ir.Evaluate(value):
                return f"{text(value)};"
            case ir.Return(value):
                return f"return {text(value)};"
            case ir.If(condition, then, otherwise):
                head = f"if {text(condition)} {self._braces(then)}"
                return f"{head} else {self._braces(otherwise)}" if otherwise else head
            case ir.While(condition, body):
                return f"while {text(condition)} {self._braces(body)}"
            case ir.For(over, body) | ir.ParFor(over, body):
                headers = over if isinstance(over, tuple) else (over,)
                head = ", ".join(f"{self._pattern(header)} in {text(header)}" for header in headers)
                attributes = "".join(f"#[{option}]\n" for option in self._arguments(node, skipped="over"))
                return f"{attributes}{'for' if isinstance(node, ir.For) else 'par for'} {head} {self._braces(body)}"
            case ir.Peeled(loop, interior, limits):
                return f"{text(loop)} peeled({self._each(limits)}) {self._braces(interior)}"
        start = f"let {self._pattern(node)} = " if binders(node) else ""
        return start + self._call(node) + ("" if ir.bodies(node) else ";")

    def _expression(self, node: ir.Expr) -> str:
        text, operand = self.text, self._operand
        match node:
            case ir.Const(part) | ir.Var(part) | ir.Positions(part) | ir.Size(part) | ir.TypeValue(part):
                return text(part)
            case ir.Tuple(items):
                return f"({self._each(items)})"
            case ir.Field(of, position):
                return f"{operand(of)}.{position}"
            case ir.Unary(op, value):
                return op + operand(value)
            case ir.Binary(op, left, right):
                return f"{operand(left)} {op} {operand(right)}"
            case ir.Cast(value):
                return f"{operand(value)} as {node.elem}"
            case ir.Bitcast(value):
                return f"{operand(value)}.bitcast::<{node.elem}>()"
            case ir.Apply(name, args) | ir.Intrinsic(name, args):
                return f"{name}({self._each(args)})"
            case ir.Call(callee, generics, args):
                return f"{callee.name}::<{self._each(generics)}>({self._each(args)})"
            case ir.Load(access, None):
                return text(access)
            case ir.Reduce(op, value, axis):
                return f"{operand(value)}.{op}({text(axis)})"
            case ir.AxisQuery(query, axis):
                return f"{text(axis)}.{query}()"
            case ir.Block(body, value):
                return self._braces((*body, value))
            case ir.Scan():
                return f"{self._call(node)} of {self._pattern(node)}"
        return self._call(node)

    def _operand(self, node: ir.Expr) -> str:
        compound = isinstance(node, ir.Binary | ir.Cast) or (isinstance(node, ir.Size) and not node.size.symbol)
        return f"({self.text(node)})" if compound else self.text(node)

    def _call(self, node: Any) -> str:
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", type(node).__name__).lower()
        call = f"{name}({', '.join(self._arguments(node))})"
        return " ".join([call, *map(self._braces, ir.bodies(node).values())])

    def _arguments(self, node: Any, skipped: str = "") -> Iterable[str]:
        """A field that has a default is shown by name, and only if it differs."""
        for field in fields(node):
            value = getattr(node, field.name)
            is_shown_elsewhere = field.type in (ir.Binder, tuple[ir.Binder, ...], ir.Body)
            if not is_shown_elsewhere and field.name not in ("span", "type", skipped) and value != field.default:
                yield self.text(value) if field.default is MISSING else f"{field.name} = {self.text(value)}"

    def _pattern(self, node: ir.Node) -> str:
        symbols = binders(node)
        return self._each(symbols) if len(symbols) == 1 else f"({self._each(symbols)})"

    def _braces(self, items: Iterable[ir.Node]) -> str:
        return "{\n" + indent("".join(f"{self.text(item)}\n" for item in items), "    ") + "}"

    def _each(self, items: Iterable[object]) -> str:
        return ", ".join(map(self.text, items))

    def _renamed(self, symbol: Symbol) -> Symbol:
        if symbol not in self._names:
            self._counts[symbol.name] += 1
            count = self._counts[symbol.name]
            self._names[symbol] = symbol if count == 1 else symbol.fresh(f"{symbol.name}#{count}")
        return self._names[symbol]
