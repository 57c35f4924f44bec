"""Prints host functions as tg source, with a line for each statement, and notes where each line came from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.hosts import Bind, is_tensor, tensor_type
from tgc.dsl.autodiff.spelling import ANY, ATOM, Names, Speller, Text, string, tuple_text
from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import FLOAT, FP8, INT, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Option, Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.safety.axes import Axes
from tgc.grammar.source import Span

_BOUNDS = {"Any": elements.ANY, "Float": FLOAT, "Fp8": FP8, "Int": INT}
_COMPOUND = ("+", "-", "*", "/", "&", "|")


class Line(NamedTuple):
    text: str
    origin: Span


class Printer(Speller):
    """`name_of` gives the name under which a function is called, and `new_name` one for a function of the printer's."""

    def __init__(
        self, program: ir.Program, names: Names, name_of: Callable[[Symbol], str], new_name: Callable[[str], str]
    ) -> None:
        super().__init__(names)
        self._program, self._name_of, self._new_name = program, name_of, new_name
        self.lines: list[Line] = []
        self.helpers: list[Line] = []
        self._axis_names: dict[str, str] = {}

    def add(self, text: str, origin: Span) -> None:
        self.lines.append(Line(text, origin))

    def function(self, head: str, function: ir.Function) -> list[Line]:
        """The generics, and the parameters of the source, must have their names."""
        self.lines = []
        with self.names.nested():
            for param in function.params:
                if param.symbol not in self.names:
                    self.names.bind(param.symbol, exactly=param.symbol.name)
            self.options = {param.symbol for param in function.params if isinstance(param.type, Option)}
            generics = f"<{', '.join(map(self._generic, function.generics))}>" if function.generics else ""
            params = ", ".join(map(self._param, function.params))
            facts = [self.text(fact.condition) for fact in function.facts if str(fact.message[0]).endswith("must hold")]
            where = f" where {', '.join(facts)}," if facts else ""
            self.add(f"{head}{generics}({params}) -> {self.type(function.result)}{where} {{", function.span)
            self._statements(function.body)
            self.add("}", function.span)
            self.add("", function.span)
        return self.lines

    def _generic(self, generic: ir.Generic) -> str:
        name = self.names[generic.symbol]
        default = f" = {self.text(generic.default)}" if generic.default else ""
        if generic.kind is ir.GenericKind.ELEMENT and isinstance(generic.type, Tile):
            return f"{name}: {_bound(possible(generic.type.elem))}{default}"
        if generic.kind is ir.GenericKind.CONST:
            return f"const {name}: {self.type(generic.type)}{default}"
        return f"..{name}" if generic.kind is ir.GenericKind.PACK else name + default

    def _param(self, param: ir.Param) -> str:
        start = ("#[broadcast] " if param.broadcast else "") + ("const " if param.const else "")
        default = f" = {self.argument(param.default, param)}" if param.default else ""
        return f"{start}{self.names[param.symbol]}: {self.type(param.type)}{default}"

    # Calls

    def argument(self, value: ir.Expr, param: ir.Param) -> str:
        if isinstance(value, ir.Const) and value.value is None:
            return "None"
        if isinstance(value, ir.Var) and value.symbol in self.options and isinstance(param.type, Option):
            return self.names[value.symbol]
        text = self.text(value, is_typed=isinstance(getattr(types.unwrapped(param.type), "elem", None), Prim))
        if is_tensor(param) and isinstance(value, ir.Var):
            borrow, own = tensor_type(param).borrow, tensor_type(value).borrow
            lent = f"{borrow.value}{text}" if own is Borrow.OWNED else text
            text = f"{text}.clone()" if borrow is Borrow.OWNED else lent
        return f"Some({text})" if isinstance(param.type, Option) else text

    def turbofish(self, callee: ir.Function, values: Iterable[ir.Expr]) -> str:
        """The generics that the arguments may not determine."""
        certain = [
            param.type for param in callee.params if isinstance(param.type, types.Tensor) and not param.broadcast
        ]
        known = {extent.size.symbol for type in certain for extent in type.shape or ()}
        known |= {type.elem.symbol for type in certain if isinstance(type.elem, elements.TypeVar)}
        pairs = zip(callee.generics, values, strict=True)
        given = [
            f"{g.symbol.name} = {self.text(v, ANY, True)}"
            for g, v in pairs
            if g.symbol not in known and g.kind is not ir.GenericKind.PACK
        ]
        return f"::<{', '.join(given)}>" if given else ""

    def call(self, name: str, callee: ir.Function, generics: Iterable[ir.Expr], args: Iterable[ir.Expr]) -> str:
        listed = (self.argument(arg, param) for arg, param in zip(args, callee.params, strict=True))
        return f"{name}{self.turbofish(callee, generics)}({', '.join(listed)})"

    def special(self, node: ir.Expr) -> Text:
        match node:
            case ir.Call(callee, generics, args):
                return self.call(self._name_of(callee), self._program.functions[callee], generics, args), ATOM
            case ir.IfValue(condition, then, otherwise):
                return self._text(ir.Select(condition, then, otherwise, type=node.type, span=node.span))
            case ir.Scan(operands, axis, reverse=reverse):
                values = tuple_text(map(self.text, operands)) if len(operands) > 1 else self.text(operands[0])
                call = (
                    f"scan({values}, {self.names[axis]}, {self._combine(node)}{', reverse = true' if reverse else ''})"
                )
                return call if len(operands) > 1 else f"({call},)", ATOM
        raise NoDerivative("this expression", node.span)

    def _combine(self, scan: ir.Scan) -> str:
        """A function for a scan. It is generic in each element type that is."""
        name, span = self._new_name("combine"), scan.span
        kinds = dict.fromkeys(each.elem for each in scan.operands if not isinstance(each.elem, Prim))
        own: dict[elements.Elem, elements.TypeVar] = {
            elem: elements.TypeVar(Symbol("E", span), possible(elem)) for elem in kinds
        }
        inner = Printer(self._program, Names([name]), self._name_of, self._new_name)
        generics = tuple(
            ir.Generic(each.symbol, ir.GenericKind.ELEMENT, Tile(each), span=span) for each in own.values()
        )

        def retyped(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Expr | ir.Declare) and isinstance(node.type, Tile):
                return replace(node, type=Tile(own.get(node.type.elem, node.type.elem)))
            return node

        assert isinstance(scan.combine.value, ir.Tuple)
        kinds_of = [Tile(own.get(each.elem, each.elem)) for each in scan.operands]
        params = tuple(
            ir.Param(s, kind, span=span) for s, kind in zip((*scan.earlier, *scan.later), kinds_of * 2, strict=True)
        )
        for each in (*generics, *params):
            inner.names.bind(each.symbol)  # type: ignore[attr-defined]
        value = scan.combine.value if len(kinds_of) > 1 else scan.combine.value.items[0]
        body = ir.rewrite((*scan.combine.body, ir.Return(value, span=span)), retyped)
        result = types.Tuple(tuple(kinds_of)) if len(kinds_of) > 1 else kinds_of[0]
        helper = ir.Function(
            Symbol(name, span), ir.Placement.EITHER, generics, params, result, (), (), body, False, "", span=span
        )
        self.helpers += inner.function(f"fn {name}", helper)
        return name

    # Statements

    def _statements(self, body: ir.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _block(self, body: ir.Body, value: ir.Expr | None = None) -> None:
        with self.names.nested():
            self._statements(body)
            if value is not None and value.type != types.UNIT and not (isinstance(value, ir.Tuple) and not value.items):
                self.add(
                    self.text(value.items[0] if isinstance(value, ir.Tuple) and len(value.items) == 1 else value),
                    value.span,
                )

    def _statement(self, node: ir.Stmt) -> None:
        text, names, span = self.text, self.names, node.span
        match node:
            case ir.Let(symbol, ir.Block(body, value)):
                start = len(self.lines)
                self._block(body, value)
                self.lines.insert(start, Line(f"let {names.bind(symbol)} = {{", span))
                self.add("};", span)
            case ir.Let(symbol, value, mutable):
                spelt = text(value)
                self.options |= {symbol} if isinstance(value.type, Option) else set()
                self.add(f"let {'mut ' if mutable else ''}{names.bind(symbol)} = {spelt};", span)
            case ir.Declare(symbol, type):
                self._statement(ir.Let(symbol, build.placeholder(type, span), True, span=span))
            case ir.Assign(symbol, ir.Binary(op, ir.Var(same), term)) if same is symbol and op in _COMPOUND:
                self.add(f"{names[symbol]} {op}= {text(term, ANY, True)};", span)
            case ir.Assign(symbol, value):
                self.add(f"{names[symbol]} = {text(value, ANY, True)};", span)
            case ir.Store(access, ir.Binary("+" | "-" as op, ir.Load(same, None), term)) if same == access:
                self.add(f"{self.access(access)} {op}= {text(term, ANY, True)};", span)
            case ir.Store(access, value):
                self.add(f"{self.access(access)} = {text(value, ANY, True)};", span)
            case ir.Evaluate(value):
                self.add(f"{text(value)};" if value.type == types.UNIT else f"let _ = {text(value)};", span)
            case ir.Return(value):
                self.add(text(value), span)
            case ir.Assert(condition) if any(map(_is_beyond_usize, ir.walk(condition))):
                pass  # No literal spells it, and the checker adds it again.
            case ir.Assert(condition, message):
                template = "".join(
                    part.replace("{", "{{").replace("}", "}}") if isinstance(part, str) else "{}" for part in message
                )
                shown = (text(part) for part in message if not isinstance(part, str))
                self.add(f"assert!({', '.join([text(condition), string(template), *shown])});", span)
            case Bind():
                self._bind(node)
            case ir.If(condition, then, otherwise):
                self._branch(condition, build.statements(then, span), build.statements(otherwise, span), span)
            case ir.Whole(axis, extent):
                self.add(f"let {names.bind(axis)} = whole({self.size(extent)});", span)
            case ir.Twin(axis, of):
                self.add(f"let {names.bind(axis)} = {names[of]}.twin();", span)
            case ir.NewSoftmax(symbol, type, scale):
                args = [self.axes(axes) for axes in (type.rows, type.values) if axes is not None]
                args += [f"scale = {text(scale)}"] if scale else []
                self.add(f"let mut {names.bind(symbol)} = Softmax::new({', '.join(args)});", span)
            case ir.SoftmaxAdd(symbol, axis, scores, values, only, factor):
                given = {"": values, "only = ": only, "factor = ": factor}
                args = [names[axis], text(scores), *(label + text(value) for label, value in given.items() if value)]
                self.add(f"{names[symbol]}.add({', '.join(args)});", span)
            case ir.For() | ir.ParFor():
                self._loop(_printable(node) if isinstance(node, ir.ParFor) else node)
            case ir.While(_, body) | ir.Unsafe(body):
                self.add(f"while {text(node.condition, 1)} {{" if isinstance(node, ir.While) else "unsafe {", span)
                self._block(body)
                self.add("}", span)
            case _:
                raise NoDerivative("this statement", span)

    def _bind(self, node: Bind) -> None:
        symbols, value, span, start = node.symbols, node.value, node.span, len(self.lines)
        if isinstance(value, ir.IfValue):
            assert isinstance(value.then, ir.Block) and isinstance(value.otherwise, ir.Block)
            self._branch(value.condition, value.then, value.otherwise, span)
        else:
            self.add(self.text(value), span)
            declared = self._program.functions[value.callee].result if isinstance(value, ir.Call) else value.type
            kinds = declared.items if isinstance(declared, types.Tuple) else (declared,)
            self.options |= {symbol for symbol, kind in zip(symbols, kinds, strict=True) if isinstance(kind, Option)}
        bound = [self.names.bind(symbol) for symbol in symbols]
        is_bare = len(bound) == 1 and (isinstance(value, ir.IfValue) or not isinstance(value.type, types.Tuple))
        pattern = bound[0] if is_bare else tuple_text(bound)
        if isinstance(value, ir.IfValue) and any(isinstance(k, types.Tensor) and k.shape is None for k in node.kinds):
            pattern += f": {self.type(node.kinds[0] if is_bare else value.type)}"
        if bound:
            self.lines[start] = Line(f"let {pattern} = {self.lines[start].text}", span)
        if bound or not isinstance(value, ir.IfValue):
            self.lines[-1] = Line(self.lines[-1].text + ";", span)

    def _branch(self, condition: ir.Expr, then: ir.Block, otherwise: ir.Block, span: Span) -> None:
        with self.tested(condition) as (test, is_swapped):
            then, otherwise = (otherwise, then) if is_swapped else (then, otherwise)
            self.add(f"if {test} {{", span)
            self._block(then.body, then.value)
        if otherwise.body or ir.operands(otherwise.value):
            self.add("} else {", span)
            self._block(otherwise.body, otherwise.value)
        self.add("}", span)

    def _loop(self, node: ir.For | ir.ParFor) -> None:
        headers, span, start = node.over if isinstance(node, ir.ParFor) else (node.over,), node.span, len(self.lines)
        ranges = list(map(self._header, headers))
        if len(headers) > 1 and all(
            type(h) is ir.Tiles and text == f"tiles({self.size(h.extent)})"
            for h, text in zip(headers, ranges, strict=True)
        ):
            ranges = [f"tiles({', '.join(text[6:-1] for text in ranges)})"]
        with self.names.nested():
            bound = []
            for header in headers:
                symbols = analysis.binders(header)
                bound += [
                    self.names.bind(each) for each in (symbols[::-1] if isinstance(header, ir.Segments) else symbols)
                ]
                self._axis_names[header.symbol.name] = self.names[header.symbol]
            pattern, over = (parts[0] if len(parts) == 1 else tuple_text(parts) for parts in (bound, ranges))
            self.add(f"{'par ' if isinstance(node, ir.ParFor) else ''}for {pattern} in {over} {{", span)
            self._statements(node.body)
            self.add("}", span)
        if node.any_tile_size:
            self.lines.insert(start, Line("#[any_tile_size]", span))
        if isinstance(node, ir.ParFor) and node.tuning:
            self.lines.insert(start, Line(f"#[autotune({', '.join(self._settings(node, dict(node.tuning)))})]", span))

    def _settings(self, kernel: ir.ParFor, tuning: Mapping[str, tuple[int, ...]]) -> Iterable[str]:
        free = {axis.name for axis in Axes(kernel).free}
        for name, values in tuning.items():
            if name in free or name.startswith("num_"):
                yield f"{self._axis_names[name] if name in free else name} = {list(values)}"

    def _header(self, header: ir.Header) -> str:
        if isinstance(header, ir.Runs):
            return f"runs({self.size(header.extent)}, {self.text(header.offsets)})"
        if isinstance(header, ir.Range):
            start, stop = self.operand(header.start, 1, [header.stop]), self.operand(header.stop, 1, [header.start])
            plain = f"{start}{'..=' if header.inclusive else '..'}{stop}"
            methods = (f".step_by({self.text(header.step)})" if header.step else "") + (
                ".rev()" if header.reverse else ""
            )
            return f"({plain}){methods}" if methods else plain
        size = f", size = {self.size(header.size)}" if header.size else ""
        if isinstance(header, ir.Segments):
            return f"segments({self.size(header.extent)}, {self.text(header.offsets)}{size})"
        ends = "..".join(self.text(end, 1) if end else "" for end in (header.lo, header.hi))
        extent = self.names[header.parent] if header.parent else self.size(header.extent)
        return f"tiles({extent}{size}{'' if ends == '..' else f', range = {ends}'}){'.rev()' if header.reverse else ''}"


def _is_beyond_usize(node: ir.Node) -> bool:
    match node:
        case ir.Const(bound, type=types.USIZE) | ir.Size(Dim(constant=bound)):
            return bound == 2**63
    return False


def _printable(kernel: ir.ParFor) -> ir.ParFor:
    """Makes up for what flattening knew of a kernel that has passed the checks, and its text would not show."""
    free, written = Axes(kernel).free, {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
    outside = ir.splice(kernel, lambda each: () if isinstance(each, ir.For) and each.any_tile_size else (each,))
    # A part of a promised loop's header may stand before the loop.
    is_promised = kernel.any_tile_size or any(query.axis in free for query in ir.find(outside, ir.AxisQuery))
    # An inlined pack is indexed by digits.
    stores = [store.access for store in ir.find(kernel, ir.Store) if analysis.tensor_of(store.access) in written]
    has_digits = any(
        isinstance(s.value, ir.Binary) and s.value.op == "%" and s.proven for each in stores for s in each.subscripts
    )
    is_wrapped = has_digits and not ir.contains(kernel, ir.Unsafe)
    return replace(
        kernel,
        any_tile_size=is_promised,
        body=(ir.Unsafe(kernel.body, span=kernel.span),) if is_wrapped else kernel.body,
    )


def _bound(among: frozenset[Prim]) -> str:
    parts = []
    for name, bound in _BOUNDS.items():
        if bound <= among:
            parts.append(name)
            among -= bound
    return " | ".join([*parts, *(str(prim) for prim in Prim if prim in among)])
