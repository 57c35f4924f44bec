"""Which dimensions of a function are independent, so that ranks may share them out and `vmap` may lengthen them.

Note [Independence]
A dimension is independent if cutting all tensors along it, calling the function on each piece, and joining the results
gives what one call gives. Each written tensor, and each result but the `saved` ones, must have it. The proof follows
every value of the function and its callees, and looks for faults that reach those or steer the host:

- its size or one of its positions is used as a number;
- a dimension that holds it is indexed by anything but the position of the loop that runs over it;
- something is reduced or carried along it, or a tensor that lacks it is written in such a loop;
- a view or a call moves it where the proof cannot follow.

A fault under a condition on scalar arguments, such as a causal mask, counts only in calls that meet the condition. To
compare strides with each other, 0 or 1 is no fault: results are taken not to depend on how a tensor lies in memory.

By the chain rule, gradients can be cut in the same way, and that of a tensor which lacks the dimension is the sum of
the pieces'. An author's backward function need not be a derivative, so it must keep the positions apart too. It may
choose its kernels by the size, and add up the gradient of such a tensor in any way. But that sum may not compute
with the size or a position, as a mean does.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, Opaque, dim, operate
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Borrow, Extent, Tensor, Type, unwrapped
from tgc.dsl.independence.flows import Flows
from tgc.dsl.independence.frames import Frame, declared, is_dynamic, tensors_in
from tgc.dsl.independence.graph import Cell
from tgc.dsl.independence.layouts import TooLargeError
from tgc.dsl.independence.ledger import Ledger
from tgc.dsl.independence.places import Place
from tgc.dsl.ir import analysis
from tgc.dsl.ir.evaluate import as_dim

Dimensions = tuple[Symbol, ...]


class Split(NamedTuple):
    """An independent dimension, then any multiple of it that is cut with it, as heads are with their groups.

    It is independent in a call that does not meet all the conditions of any item of `unless`. If `even`, the pieces
    must have one size, which is not 0. `dynamic` is the shape that each result of `DynamicShape` then has.
    If `loose`, some `saved` result does not have the dimension just once. If `held`, a program takes all of it in
    one tile, so it may be cut but not lengthened.
    """

    dimensions: Dimensions
    unless: list[tuple[ir.Expr, ...]]
    even: bool
    dynamic: Sequence[Extent] | None = None
    loose: bool = False
    held: bool = False


def splits(function: ir.Function, program: ir.Program) -> tuple[list[Split], list[Split]]:
    """Those of a function, and those of its backward function as an operator of its own."""
    forward, backward = list[Split](), list[Split]()
    with suppress(TooLargeError):
        for dimensions in _candidates(function):
            split = _forward(function, Flows(program), dimensions)
            if () not in split.unless and function.backward:
                split, alone = _backward(function, function.backward, program, split)
                backward.append(alone)
            if () not in split.unless and _is_kept_by_training(function, program, split):
                forward.append(split)
    return forward, [each for each in backward if () not in each.unless]


def _is_kept_by_training(function: ir.Function, program: ir.Program, split: Split) -> bool:
    """A derived gradient is a derivative, unless it calls an author's backward function."""
    if not function.training or not any(each.backward for each in analysis.reached([function], program)):
        return True
    training = program.functions[function.training]
    generics = {generic.symbol.name: generic.symbol for generic in training.generics}
    own = Split(tuple(generics[symbol.name] for symbol in split.dimensions), [], split.even, held=split.held)
    return bool(training.backward and _backward(training, training.backward, program, own)[0] == own)


def _forward(function: ir.Function, flows: Flows, dimensions: Dimensions) -> Split:
    at = _start(function, dimensions)
    ledger, cells = at.ledger, at.frame.cells
    for each in _inputs(function):
        if each.default:
            flows.flow(each.default, ledger.course, at)
    flows.body((*function.facts, *function.body), at)
    written = [cells[param.symbol] for param in function.params if _is_written(param.type)]
    has_dynamic = any(map(is_dynamic, tensors_in(function.result)))
    if has_dynamic and _sizes(ledger.dynamic or (), dimensions) != [dim(dimensions[0])]:
        at.fault(ledger.course)
    unless = ledger.faults([cells[at.frame.result], *written, ledger.course])
    loose = not all(_has_once(tensor, dimensions) for tensor in tensors_in(function.result))
    even = ledger.layouts.needs_positions or len(dimensions) > 1
    return Split(dimensions, unless, even, ledger.dynamic if has_dynamic else None, loose, ledger.is_held)


def _backward(function: ir.Function, backward: ir.Backward, program: ir.Program, split: Split) -> tuple[Split, Split]:
    """What is left of `split`, and that of the backward function alone."""
    at = _start(function, split.dimensions)
    ledger, given = at.ledger, at.frame.types
    results = function.result.items if isinstance(function.result, types.Tuple) else (function.result,)
    args = []
    for source in backward.arguments:
        symbol = Symbol(source, backward.span) if isinstance(source, str) else source
        if isinstance(source, str):
            at.define(symbol, Cell(), results[int(source.rpartition("out")[2])])
        args.append(ir.Var(symbol, type=given[symbol], span=backward.span))
    if split.dynamic:
        ledger.erase(split.dynamic)
    wanted = tuple(unwrapped(given[symbol]) for symbol in backward.wrt)
    of = types.Tuple(wanted) if isinstance(program.functions[backward.callee].result, types.Tuple) else wanted[0]
    call = ir.Call(backward.callee, backward.generics, tuple(args), type=of, span=backward.span)
    gradients = list(zip(Flows(program).value(call, at).leaves(), wanted, strict=True))
    cut = [cell for cell, tensor in gradients if _sizes(declared(tensor), split.dimensions)]
    sums = [cell for cell, _ in gradients if cell not in cut]
    split = split._replace(even=split.even or ledger.layouts.needs_positions, held=split.held or ledger.is_held)
    # The backward function does not get the arguments that settle the shape of a dynamic result.
    is_alone = len(cut) == len(wanted) and not split.dynamic and not split.loose
    alone = split._replace(unless=ledger.faults([*cut, ledger.course]) if is_alone else [()])
    more = [each for each in ledger.faults(cut, sums) if not any({*known} <= {*each} for known in split.unless)]
    return split._replace(unless=[*split.unless, *more]), alone


def _start(function: ir.Function, dimensions: Dimensions) -> Place:
    ledger = Ledger(dimensions[0])
    frame = Frame(function, ledger.layouts)
    for each in _inputs(function):
        symbol, kind = each.symbol, each.kind if isinstance(each, ir.Generic) else None
        frame.cells[symbol], frame.types[symbol] = Cell.of(each.type), each.type
        if kind is ir.GenericKind.PACK:
            frame.bind_pack(symbol, [Extent(dim(symbol), pack=True)])
        elif unwrapped(each.type) == USIZE:
            frame.sizes[symbol] = dim(symbol)
        if symbol not in dimensions and kind in (None, ir.GenericKind.CONST, ir.GenericKind.DIMENSION):
            frame.arguments[symbol] = ir.Var(symbol, type=each.type, span=each.span)
        if is_dynamic(each.type):
            ledger.erase(None)
    for multiple in dimensions[1:]:
        members = dim(multiple.fresh())
        frame.sizes[multiple] = dim(dimensions[0]) * members
        ledger.layouts.ratios[members] = operate("/", dim(multiple), dim(dimensions[0]))
        ledger.layouts.link(dim(dimensions[0]), members, frame.sizes[multiple])
    return Place(ledger, frame, Cell())


def _inputs(function: ir.Function) -> list[ir.Generic | ir.Param]:
    return [*function.generics, *function.params]


def _candidates(function: ir.Function) -> Iterator[Dimensions]:
    """What the signature allows."""
    params = {param.symbol: param.type for param in function.params}
    inputs = [tensor for of in params.values() for tensor in tensors_in(of)]
    results = function.result.items if isinstance(function.result, types.Tuple) else (function.result,)
    shown = (of for at, of in enumerate(results) if not (function.backward and at in function.backward.saved))
    written = [tensor for tensor in inputs if _is_written(tensor)]
    outputs = [*written, *(tensor for of in shown for tensor in tensors_in(of))]
    if function.launch or not outputs or any(map(is_dynamic, written)) or _has_optional_tuple(function.result):
        return
    certain = (each for each in function.inferences if isinstance(params[each.param], Tensor))
    inferred = list(dict.fromkeys(each.generic for each in certain if each.entry is not None))
    multiples = [pair for pair in map(_multiple, function.facts) if pair and {*pair} <= {*inferred}]
    for dimensions in [*((symbol,) for symbol in inferred), *multiples]:
        holders = [tensor for tensor in inputs if _sizes(declared(tensor), dimensions)]
        if all(_has_once(tensor, dimensions) for tensor in (*holders, *outputs)):
            yield dimensions


def _has_once(tensor: Tensor, dimensions: Dimensions) -> bool:
    """A dynamic shape is left to the proof."""
    return is_dynamic(tensor) or _sizes(declared(tensor), dimensions) in [[dim(symbol)] for symbol in dimensions]


def _sizes(shape: Sequence[Extent], dimensions: Dimensions) -> list[Dim]:
    """Those that mention any of the dimensions."""
    return [entry.size for entry in shape if not entry.size.symbols().isdisjoint(dimensions)]


def _is_written(of: Type) -> bool:
    return any(tensor.borrow is Borrow.MUTABLE for tensor in tensors_in(of))


def _has_optional_tuple(of: Type) -> bool:
    inner = unwrapped(of)
    return isinstance(inner, types.Tuple) and (inner is not of or any(map(_has_optional_tuple, inner.items)))


def _multiple(fact: ir.Assert) -> tuple[Symbol, Symbol] | None:
    """`G` and `H`, from `where H % G == 0`."""
    match fact.condition:
        case ir.Binary("==", left, right) if as_dim(right, dim) == dim(0) and (remainder := as_dim(left, dim)):
            match remainder.terms:
                case [((Opaque("%", whole, part),), 1)] if whole.symbol and part.symbol and whole != part:
                    return part.symbol, whole.symbol
    return None
