"""An exported function's face: a typed Python function, and the code that binds generics and checks arguments."""

import keyword
import unicodedata

from tgc.codegen.host.body import HostStatements
from tgc.codegen.host.gradients import emit_backward, visible_result
from tgc.codegen.host.schema import generic_kind, kind, schema
from tgc.codegen.host.splits import emit_splits
from tgc.codegen.names import IMPORTS
from tgc.codegen.output import Output
from tgc.codegen.plan.interface import type_symbols, unwrapped
from tgc.codegen.text import INDENT, Code, Lines, call, docstring, list_of, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core import elements, types
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import FP8, INTEGRAL, REAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Option, Plain, Tensor, Tile, Type
from tgc.dsl.ir import analysis

_BOUNDS = {"FLOAT": elements.FLOAT, "FP8": FP8, "INT": elements.INT}


def emit_signature(function: ir.Function, program: ir.Program, output: Output) -> None:
    binder, entry = _Binder(function), output.names.fresh(f"{function.symbol.name}_entry")
    output.add_entry(entry, _description(binder, function.symbol.name, program, output).then(".call"))
    output.add_public(function.symbol.name, binder.public(entry))


def _description(binder: "_Binder", name: str, program: ir.Program, output: Output) -> Code:
    """The `rt.Function`, which users know as `name`."""
    function = binder.function
    binder.define(bind := output.names.fresh(f"{function.symbol.name}_bind"))
    output.hosts.append(str(binder.lines))
    training = program.functions[function.training] if function.training else None
    return call(
        "rt.Function",
        literal(name),
        output.digest_name,
        bind,
        output.names[function.symbol],
        params=list_of(binder.description(param) for param in function.params),
        schema=binder.schema(program),
        given=list_of(literal(generic.symbol.name) for generic in binder.given) if binder.given else None,
        backward=emit_backward(function, function.backward, program, output) if function.backward else None,
        autocast=_autocast(function.autocast) if function.autocast else None,
        training=_description(_Binder(training), name, program, output) if training else None,
        operator=literal(function.symbol.name) if function.symbol.name != name else None,
        splits=emit_splits(function, program, output),
    )


def _autocast(autocast: ir.Autocast) -> Code:
    rules = {device: tuple_of([literal(policy), list_of(positions)]) for device, policy, positions in autocast.rules}
    return call("rt.Autocast", **rules, since=tuple_of(autocast.since) if autocast.since else None)


def python_name(name: str, taken: set[str]) -> str:
    """`name`, with underscores added until Python takes it and `taken` lacks it."""
    name = "".join(c if f"a{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name))
    while keyword.iskeyword(name) or name in taken or name == "__debug__":
        name += "_"
    return name


def annotation(of: Type) -> str:
    match of:
        case Option(inner):
            return f"{annotation(inner)} | None"
        case Tensor():
            return "torch.Tensor"
        case types.Tuple(items):
            return f"tuple[{', '.join(map(annotation, items))}]" if items else "None"
        case Tile(elem):
            return "bool" if elem == Prim.BOOL else "int" if possible(elem) <= INTEGRAL else "float"
    return "torch.dtype" if of is Plain.DTYPE else "str"


class _Binder(HostStatements):
    """Its function returns the generics, then the scalar parameters that it reads, converted and with defaults."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self._params = {param.symbol: param for param in function.params}
        self._grid = function.params[0] if function.launch and function.launch.grid is None else None
        certain = {i.generic for i in function.inferences if not isinstance(self._params[i.param].type, Option)}
        self.given = [generic for generic in function.generics if generic.symbol not in certain]
        self._unsettled: dict[Symbol, ir.Generic | ir.Param] = {
            generic.symbol: generic for generic in function.generics
        }
        self._unsettled |= self._params
        read = analysis.used((function.facts, function.generics, function.params))
        for param in function.params:
            if isinstance(tensor := unwrapped(param.type), Tensor):
                read |= {symbol for entry in tensor.shape or () for symbol in entry.size.symbols()}
        self._bound = [
            param
            for param in function.params
            if not isinstance(of := unwrapped(param.type), Tensor)
            and (
                param.symbol in read
                or _is_computed(param.default)
                or not isinstance(of, Tile)
                or not isinstance(of.elem, Prim)
            )
        ]

    def define(self, name: str) -> None:
        function = self.function
        inputs = [*(self.names[param.symbol] for param in function.params), *map(self.generic, self.given)]
        with self.lines.block(f"def {call(name, 'check', *inputs)}"):
            self._settle({*self._unsettled})
            for fact in function.facts:
                self.require(fact)
            for param in function.params:
                if isinstance(tensor := unwrapped(param.type), Tensor):
                    shape = None if tensor.shape is None else self.shape(tensor.shape, param)
                    self.lines.add(call("check.tensor", literal(param.symbol.name), self.type(tensor.elem), shape))
            results = [*map(self.generic, function.generics), *(self.names[param.symbol] for param in self._bound)]
            self.lines.add(f"return {tuple_of(results)}")

    def description(self, param: ir.Param) -> Code:
        name, of, optional = literal(param.symbol.name), unwrapped(param.type), isinstance(param.type, Option) or None
        if param is self._grid:
            return call("rt.GridParam", name, "torch.int64")
        if not isinstance(of, Tensor):
            dtype = None if param in self._bound else self.type(of.elem) if isinstance(of, Tile) else None
            return call("rt.ScalarParam", name, dtype, optional=optional)
        shape = None if of.shape is None else tuple_of(literal(str(entry)) for entry in of.shape)
        mutable = of.borrow is Borrow.MUTABLE or None
        flags = {"optional": optional, "mutable": mutable, "broadcast": param.broadcast or None}
        return call("rt.TensorParam", name, literal(str(of.elem)), shape, **flags)

    def schema(self, program: ir.Program) -> Code:
        params = self.function.params
        kinds = ["Grid" if param is self._grid else kind(param.type) for param in params]
        omissible = [at for at, param in enumerate(params) if _is_computed(param.default)]
        omissible += [at for at, generic in enumerate(self.given, len(params)) if self._is_omissible(generic)]
        return schema([*kinds, *map(generic_kind, self.given)], self.function, program, omissible)

    def _is_omissible(self, generic: ir.Generic) -> bool:
        return _is_computed(generic.default) or any(i.generic is generic.symbol for i in self.function.inferences)

    def public(self, entry: str) -> str:
        function, taken = self.function, set[str]()
        spelling: dict[Symbol, str] = {}
        for symbol in (*self._params, *(generic.symbol for generic in self.given)):
            taken.add(spelling.setdefault(symbol, python_name(symbol.name, taken)))
        params, defaulted = [], False
        for param in function.params:
            # Python allows a parameter without a default after one with only if it is passed by name.
            if defaulted and not param.default and "*" not in params:
                params.append("*")
            defaulted = defaulted or param.default is not None
            shown = "rt.Grid" if param is self._grid else annotation(param.type)
            params.append(f"{spelling[param.symbol]}: {shown}{self._default(param.default)}")
        if self.given and "*" not in params:
            params.append("*")
        for generic in self.given:
            of = Plain.DTYPE if generic.kind is ir.GenericKind.ELEMENT else generic.type
            default = " = rt.DEFAULT" if self._is_omissible(generic) else self._default(generic.default)
            params.append(f"{spelling[generic.symbol]}: {annotation(of)}{default}")
        lines, name = Lines(), python_name(function.symbol.name, set(IMPORTS))
        if self._grid:
            lines.rows.append("@rt.Launchable")
        with lines.block(f"def {call(name, *params)} -> {annotation(visible_result(function))}"):
            if function.doc:
                lines.rows.append(INDENT + docstring(function.doc, INDENT))
            lines.add(f"return {call(entry, *spelling.values())}")
        return f"{lines}\n\n\n{name}.operators = {entry}.operators"

    def _default(self, default: ir.Expr | None) -> str:
        if default is None:
            return ""
        if _is_computed(default):
            return " = rt.DEFAULT"
        if not isinstance(default, ir.Const):
            return f" = {self.expression(default)}"
        is_real = isinstance(of := unwrapped(default.type), Tile) and possible(of.elem) <= REAL
        return f" = {literal(float(default.value) if is_real and isinstance(default.value, int) else default.value)}"

    def _settle(self, symbols: set[Symbol]) -> None:
        """Gives these generics and parameters their final values, after all that those depend on."""
        for symbol in sorted(symbols):
            match self._unsettled.pop(symbol, None):
                case ir.Generic() as generic:
                    self._settle_generic(generic)
                case ir.Param() as param if param in self._bound:
                    self._fall_back(self.names[symbol], param.default if _is_computed(param.default) else None)
                    self._convert(symbol, self.names[symbol], param.type)

    def _settle_generic(self, generic: ir.Generic) -> None:
        symbol, name = generic.symbol, self.generic(generic)
        inferences = [inference for inference in self.function.inferences if inference.generic is symbol]
        self._settle({s for inference in inferences for s in inference.factor.symbols() | inference.rest.symbols()})
        if generic not in self.given and len(inferences) > 1:
            inferences = [i for i in inferences if not isinstance(self._params[i.param].type, Option)]
        for inference in inferences:
            found = f"{name} = {self._inferred(generic, inference)}"
            if generic not in self.given:
                self.lines.add(found)
                break
            with self.lines.block(f"if {name} is rt.DEFAULT and {self.names[inference.param]} is not None"):
                self.lines.add(found)
        if generic in self.given:
            self._fall_back(name, generic.default if inferences or _is_computed(generic.default) else None)
            if generic.kind is ir.GenericKind.ELEMENT:
                self.lines.add(f"{name} = {call('check.dtype', literal(symbol.name), name, self._among(generic))}")
            elif generic.kind is ir.GenericKind.PACK:
                self.lines.add(f"{name} = {call('check.sizes', literal(symbol.name), name)}")
            elif generic.kind is ir.GenericKind.DIMENSION:
                self.lines.add(f"{name} = {call('check.size', literal(symbol.name), name)}")
            else:
                self._convert(symbol, name, generic.type)
        if generic.kind is ir.GenericKind.PACK:
            self.lines.add(f"{self.names[symbol]} = rt.product({name})")

    def _inferred(self, generic: ir.Generic, inference: ir.Inference) -> Code:
        names = (literal(generic.symbol.name), literal(inference.param.name))
        if inference.entry is None:
            return call("check.dtype_of", *names, self._among(generic))
        if generic.kind is ir.GenericKind.PACK:
            return call("check.pack_of", *names)
        factor = None if inference.factor == dim(1) else self.size(inference.factor, generic)
        rest = None if inference.rest == dim(0) else self.size(inference.rest, generic)
        return call("check.size_of", *names, inference.entry, factor=factor, rest=rest)

    def _fall_back(self, name: str, default: ir.Expr | None) -> None:
        if default:
            self._settle(analysis.used(default) | type_symbols(default))
            with self.lines.block(f"if {name} is rt.DEFAULT"):
                self.lines.add(f"{name} = {self.expression(default)}")

    def _convert(self, symbol: Symbol, name: str, of: Type) -> None:
        inner, optional = unwrapped(of), isinstance(of, Option) or None
        if isinstance(inner, Tile):
            self._settle(type_symbols(ir.Var(symbol, type=inner, span=symbol.origin)))
            converted = call("check.scalar", literal(symbol.name), name, self.type(inner.elem), optional=optional)
        else:
            converted = call(
                "check.text" if inner is Plain.STR else "check.dtype", literal(symbol.name), name, optional=optional
            )
        self.lines.add(f"{name} = {converted}")

    def _among(self, generic: ir.Generic) -> Code:
        assert isinstance(generic.type, Tile)
        rest, parts = possible(generic.type.elem), []
        if rest == elements.ANY:
            return Code("rt.ANY")
        for name, bound in _BOUNDS.items():
            if bound <= rest:
                rest -= bound
                parts.append(f"rt.{name}")
        if singles := sorted(self.type(prim).text for prim in rest):
            parts.append(f"{{{', '.join(singles)}}}")
        return Code(" | ".join(parts))


def _is_computed(default: ir.Expr | None) -> bool:
    """Whether a default cannot stand in a Python signature."""
    plain = isinstance(default, ir.Const) or (isinstance(default, ir.TypeValue) and isinstance(default.of, Prim))
    return default is not None and not plain
