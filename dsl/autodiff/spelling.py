"""Spells IR expressions and types as tg source that means the same."""

import json
import math
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tgc.dsl import ir
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.core import elements, types
from tgc.dsl.core.builtins import APPROXIMATE, FUNCTIONS, RANDOM
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import FLOATING, PRIMS, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Option, Tensor, Tile, Type
from tgc.dsl.ir import effects

_KEYWORDS = "and as break const continue else extern false fn for if in is let mut None not or par pub return true type"
RESERVED = frozenset({*_KEYWORDS.split(), "unsafe", "use", "where", "while", "impl", "Softmax", *FUNCTIONS, *PRIMS})
_LEVELS = ("||", "&&", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %")
_LEVEL = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}
ANY, CAST, PREFIX, ATOM = 0, 10, 11, 12
_EXACT = {row.name: name for name, row in APPROXIMATE.items()}

Text = tuple[str, int]
"""Some source, and how tightly it binds."""


class Names:
    """Gives each symbol a name that hides no other."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = RESERVED | set(taken)
        self._names: ChainMap[Symbol, str] = ChainMap()
        self._used: ChainMap[str, None] = ChainMap()

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer = self._names, self._used
        self._names, self._used = self._names.new_child(), self._used.new_child()
        try:
            yield
        finally:
            self._names, self._used = outer

    def bind(self, symbol: Symbol, exactly: str | None = None) -> str:
        stem = re.sub(r"\W", "_", symbol.name, flags=re.ASCII).strip("_") or "unused"
        name, count = exactly or stem, 1
        while not exactly and (name in self._used or name in self._taken or re.fullmatch(r"(grad_)?out\d*", name)):
            count += 1
            name = f"{stem}_{count}"
        self._names[symbol], self._used[name] = name, None
        return name

    def __contains__(self, symbol: Symbol) -> bool:
        return symbol in self._names

    def __getitem__(self, symbol: Symbol) -> str:
        if symbol not in self._names:
            raise NoDerivative(f"code in which `{symbol.name}` would be used outside its scope", symbol.origin)
        return self._names[symbol]


class Speller:
    """`options` has the variables that are `Option`s and that no `if let` around has unwrapped."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.options: set[Symbol] = set()

    def special(self, node: ir.Expr) -> Text:
        """For the expressions that hold statements or name functions."""
        raise NotImplementedError

    # Types

    def elem(self, elem: Elem) -> str:
        named = {s: elements.TypeVar(s.fresh(self.names[s]), elements.ANY) for s in elements.symbols(elem)}
        match elem:
            case elements.Acc(of):
                return f"{self.elem(of)}::Acc"
            case elements.Promote(left, right):
                return f"Promote<{self.elem(left)}, {self.elem(right)}>"
        return str(elements.substitute(elem, named))

    def size(self, size: Dim) -> str:
        return str(
            size.substitute({symbol: dim(symbol.fresh(self.names[symbol])) for symbol in sorted(size.symbols())})
        )

    def shape(self, shape: Iterable[Extent]) -> str:
        return f"[{', '.join(('..' if extent.pack else '') + self.size(extent.size) for extent in shape)}]"

    def axes(self, axes: Iterable[Symbol]) -> str:
        return f"[{', '.join(self.names[axis] for axis in sorted(axes))}]"

    def type(self, type: Type) -> str:
        match type:
            case Tensor(shape, elem, borrow):
                extents = "DynamicShape" if shape is None else self.shape(shape)
                return f"{borrow.value}DenseTensor<{extents}, {self.elem(elem)}>"
            case Option(of):
                return f"Option<{self.type(of)}>"
            case types.Tuple(items):
                return tuple_text(map(self.type, items))
        return self.elem(type.elem) if isinstance(type, Tile) else str(type)

    # Expressions

    def text(self, node: ir.Expr, level: int = ANY, is_typed: bool = False) -> str:
        """`is_typed` if its surroundings give a literal its type."""
        text, own = self._constant(node, is_typed) if isinstance(node, ir.Const) else self._text(node)
        return text if own >= level else f"({text})"

    def operand(self, node: ir.Expr, level: int = ANY, others: Iterable[ir.Expr] = ()) -> str:
        """In arithmetic, where an axis stands for its positions."""
        if isinstance(node, ir.Positions):
            return self.names[node.axis]
        return self.text(node, level, any(not _is_literal(other) for other in others))

    def access(self, access: ir.Access) -> str:
        return f"{self.text(access.tensor, ATOM)}[{', '.join(map(self._subscript, access.subscripts))}]"

    def _subscript(self, subscript: ir.Subscript) -> str:
        """A bare axis or counter would have to be proven to fit."""
        if subscript.proven or not isinstance(subscript.value, ir.Positions | ir.AxisQuery | ir.Var):
            return self.operand(subscript.value)
        is_bare = not isinstance(subscript.value, ir.Var) or subscript.value.type == types.USIZE
        return self.operand(subscript.value) + (" as usize" if is_bare else "")

    def _constant(self, node: ir.Const, is_typed: bool) -> Text:
        value = node.value
        if value is None or isinstance(value, bool | str):
            return "None" if value is None else string(value) if isinstance(value, str) else json.dumps(value), ATOM
        elem = getattr(types.unwrapped(node.type), "elem", Prim.USIZE)
        if not math.isfinite(value):
            name = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "NEG_INFINITY"
            is_direct = isinstance(elem, Prim) and elem in elements.WITH_INFINITY
            return (f"{elem}::{name}", ATOM) if is_direct else (f"f32::{name} as {self.elem(elem)}", CAST)
        is_float = possible(elem) <= FLOATING or not float(value).is_integer()
        text = repr(float(value) if is_float else int(value))
        level = PREFIX if text.startswith("-") else ATOM
        if is_typed or elem in (Prim.F32, Prim.USIZE):
            return text, level
        return (
            (f"{text}{elem}", level)
            if isinstance(elem, Prim)
            else (f"{text}{'f64' if is_float else 'i64'} as {self.elem(elem)}", CAST)
        )

    def _text(self, node: ir.Expr) -> Text:
        text, operand, names = self.text, self.operand, self.names
        match node:
            case ir.Var(symbol) if symbol in self.options and isinstance(node.type, Tile):
                return (
                    f"{names[symbol]}.unwrap_or({text(ir.Const(_zero(node.elem), type=node.type, span=node.span))})",
                    ATOM,
                )
            case ir.Var(symbol):
                return names[symbol], ATOM
            case ir.Positions(axis):
                return f"{names[axis]} as usize", CAST
            case ir.Size(size):
                return self.size(size), ATOM if size.symbol or (size.constant or -1) >= 0 else _LEVEL["+"]
            case ir.Limit(which):
                return f"{self.elem(node.elem)}::{which}", ATOM
            case ir.TypeValue(of):
                return self.elem(of), ATOM
            case ir.Tuple(items):
                return tuple_text(map(text, items)), ATOM
            case ir.Field(of, position):
                return f"{text(of, ATOM)}.{position}", ATOM
            case ir.IsSome(ir.Var(symbol)) if symbol not in self.options:
                return "true", ATOM
            case ir.IsSome(option):
                return f"{text(option, ATOM)}.is_some()", ATOM
            case ir.Unary(op, value):
                return op + operand(value, ATOM), PREFIX
            case ir.Binary(op, left, right):
                is_lazy = node.elem is Prim.BOOL and op in ("&", "|") and _is_plain(right)
                sign = op * 2 if is_lazy else op
                level, is_shift = _LEVEL[sign], op in ("<<", ">>")
                first = operand(left, level + (op in ir.COMPARISONS), () if is_shift else [right])
                return f"{first} {sign} {operand(right, level + 1, [left])}", level
            case ir.Cast(value):
                suffix = str(value.elem) if isinstance(value, ir.Const) and value.elem in (Prim.F32, Prim.USIZE) else ""
                inner = operand(value, CAST)
                return f"{inner}{suffix if inner[-1].isdigit() else ''} as {self.elem(node.elem)}", CAST
            case ir.Bitcast(value):
                return f"{text(value, ATOM)}.bitcast::<{self.elem(node.elem)}>()", ATOM
            case ir.Apply(name, args):
                listed = [operand(arg, ANY, () if name in RANDOM else args) for arg in args]
                return (
                    f"{_EXACT.get(name, name)}({', '.join([*listed, 'approx = true'] if name in _EXACT else listed)})",
                    ATOM,
                )
            case ir.Select(condition, then, otherwise):
                with self.tested(condition) as (test, is_swapped):
                    then, otherwise = (otherwise, then) if is_swapped else (then, otherwise)
                    first = text(then, ANY, not _is_literal(otherwise))
                return f"if {test} {{ {first} }} else {{ {text(otherwise, ANY, not _is_literal(then))} }}", ANY
            case ir.Load():
                return self._load(node)
            case ir.Atomic(op, access, value):
                method = f"atomic_{op}" if node.type == types.UNIT else "fetch_add"
                return f"{self.access(access)}.{method}({text(value, ANY, True)})", ATOM
        found = self._on_axes(node) or self._on_tensors(node)
        return (found, ATOM) if found else self.special(node)

    @contextmanager
    def tested(self, condition: ir.Expr) -> Iterator[tuple[str, bool]]:
        """The condition, and whether it is the opposite one. Inside, an `Option` that it tests is unwrapped."""
        inner = condition.operand if isinstance(condition, ir.Unary) else condition
        if isinstance(inner, ir.IsSome) and isinstance(inner.option, ir.Var) and inner.option.symbol in self.options:
            name = self.names[inner.option.symbol]
            self.options.remove(inner.option.symbol)
            yield f"let Some({name}) = {name}", inner is not condition
            self.options.add(inner.option.symbol)
        else:
            yield self.text(condition, 1), False

    def _load(self, node: ir.Load) -> Text:
        tensor = node.access.tensor
        if isinstance(tensor, ir.Var) and tensor.symbol in self.options:
            test = ir.IsSome(tensor, type=types.BOOL, span=node.span)
            absent = ir.Const(_zero(node.elem), type=Tile(node.elem), span=node.span)
            return self._text(ir.Select(test, node, absent, type=node.type, span=node.span))
        if node.fill is None:
            return self.access(node.access), ATOM
        index = ", ".join(self.operand(each.value) for each in node.access.subscripts)
        return f"{self.text(tensor, ATOM)}.get([{index}], {self.text(node.fill, ANY, True)})", ATOM

    def _on_axes(self, node: ir.Expr) -> str | None:
        text, names = self.text, self.names
        match node:
            case ir.Broadcast(ir.Const(0)) if node.axes and not str(node.operand.value).startswith("-"):  # type: ignore[attr-defined]
                return f"zeros::<{self.elem(node.elem)}>({self.axes(node.axes)})"
            case ir.Broadcast(value):
                return f"full({self.axes(node.axes)}, {text(value)})" if node.axes else text(value, ATOM)
            case ir.AxisQuery(query, axis):
                return f"{names[axis]}.{query}()"
            case ir.Reduce(op, value, axis):
                return f"{text(value, ATOM)}.{op}({names[axis]})"
            case ir.Cumsum(value, axis, reverse):
                return f"{text(value, ATOM)}.cumsum({names[axis]}{', reverse = true' if reverse else ''})"
            case ir.At(value, axis, position):
                return f"{text(value, ATOM)}.at({names[axis]}, {text(position)})"
            case ir.Rename(value, old, new):
                return f"{text(value, ATOM)}.rename({names[old]}, {names[new]})"
            case ir.Gather(value, axis, positions):
                return f"{text(value, ATOM)}.gather({names[axis]}, {text(positions)})"
            case ir.Argsort(value, axis, along, descending):
                call = (
                    f"argsort({names[axis]}, descending = {text(descending)})"
                    if along is axis
                    else f"topk({names[axis]}, {names[along]}).1"
                )
                return f"{text(value, ATOM)}.{call}"
            case ir.SoftmaxRead(query, of):
                return f"{text(of)}.{query}()"
            case ir.Dot(left, right, over, precision, fast_accum):
                args = [text(left), text(right)]
                if len(left.axes & right.axes) > 1:
                    args.append(f"over = {self.axes(over)}")
                if precision:
                    args.append(f"precision = {text(precision)}")
                if not isinstance(fast_accum, ir.Const) or fast_accum.value:
                    args.append(f"fast_accum = {text(fast_accum)}")
                return f"dot({', '.join(args)})"
        return None

    def _on_tensors(self, node: ir.Expr) -> str | None:
        text = self.text
        match node:
            case ir.DeviceQuery(query):
                return f"{query}()"
            case ir.TensorQuery("needs_grad", ir.Var(symbol)):
                return f"needs_grad({self.names[symbol]})"
            case ir.TensorQuery(query, tensor, position):
                argument = text(position) if position else ""
                return f"{text(tensor, ATOM)}.{f'shape[{argument}]' if query == 'shape' else f'{query}({argument})'}"
            case ir.Allocate(fill, like, type=Tensor(shape, elem)):
                kind = (
                    "empty"
                    if fill is None
                    else "zeros"
                    if isinstance(fill, ir.Const) and str(fill.value) in ("0", "0.0", "False")
                    else "full"
                )
                if like and kind != "full":
                    return f"{kind}_like{'' if like.elem == elem else f'::<{self.elem(elem)}>'}({text(like)})"
                value = f", {text(fill, ANY, True)}" if fill and kind == "full" else ""
                return f"{kind}::<{self.elem(elem)}>({self.shape(shape or ())}{value})"
            case ir.View(op, tensor, dims, start, type=Tensor(shape, elem)):
                source = text(tensor, ATOM)
                if (
                    op in ("to", "contiguous")
                    and isinstance(tensor.type, Tensor)
                    and tensor.type.borrow is not Borrow.OWNED
                ):
                    source = f"(&{source})"
                calls = {"to": f"to::<{self.elem(elem)}>()", "shaped": f"reshape({self.shape(shape or ())})"}
                if op == "permute":
                    return (
                        f"{source}.t()"
                        if dims == (1, 0) and not any(e.pack for e in shape or ())
                        else f"{source}.permute({list(dims)})"
                    )
                if op == "narrow" and start and shape:
                    return f"{source}.narrow({dims[0]}, {text(start)}, {self.size(shape[dims[0]].size)})"
                argument = self.shape(shape or ()) if op in ("reshape", "expand") else text(start) if start else ""
                return f"{source}.{calls.get(op, f'{op}({argument})')}"
        return None


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


def string(text: str) -> str:
    escaped = (f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in text)
    return f'"{"".join(escaped)}"'


def _zero(elem: Elem) -> bool | int:
    return False if elem is Prim.BOOL else 0


def _is_literal(node: ir.Expr) -> bool:
    """Whether its surroundings may decide its type."""
    parts = (node.then, node.otherwise) if isinstance(node, ir.Select) else ir.operands(node)
    return isinstance(node, ir.Const) or (
        isinstance(node, ir.Select | ir.Binary | ir.Unary | ir.Apply) and all(map(_is_literal, parts))
    )


def _is_plain(node: ir.Expr) -> bool:
    return not ir.contains(node, ir.Load, *effects.UNGUARDABLE)
