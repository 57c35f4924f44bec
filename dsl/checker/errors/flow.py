"""Bindings, loops, conditions and jumps, and work in the wrong place."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, counted, listing, mark, quoted, reject
from tgc.dsl.checker.scope import PlacementReason
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option, Tile, Type
from tgc.grammar import Span, syntax


def host_work_in_kernel(what: str, span: Span, kernel: Span) -> Rejected:
    help = "do it before the `par for`"
    if "par for" in what:
        help = "a `par for` does not nest: list both variables in one, or make this a `for`"
    elif "allocating" in what:
        help = "a list of axes makes a tile, as in `zeros::<f32>([m, n])`; a list of dimensions makes a tensor"
    return reject(Code.WRONG_PLACE, f"{what} runs on the host", span, "", mark(kernel, "inside this kernel"), help=help)


def host_work_in_helper(host: PlacementReason, device: PlacementReason) -> Rejected:
    note = mark(device.span, "this makes the function a device helper")
    return reject(Code.WRONG_PLACE, f"{host.what} runs on the host", host.span, "", note)


def device_work_on_host(device: PlacementReason, host: PlacementReason) -> Rejected:
    why = mark(host.span, "this makes the function run on the host")
    message = f"{device.what} runs on the device"
    return reject(Code.WRONG_PLACE, message, device.span, "", why, help="put it inside a `par for`")


def device_bound(span: Span) -> Rejected:
    help = "loop over it inside the kernel with `for`, or use `tiles(N, range = lo..hi)`"
    message = "the host must know the bounds of a parallel range"
    return reject(Code.BAD_LOOP, message, span, "only the device knows this", help=help)


def run_as_value(run: Symbol, span: Span) -> Rejected:
    help = f"walk its rows with `for i in tiles({run.name})`, or read its ends from the offsets"
    message = f"the run `{run.name}` cannot stand here"
    return reject(Code.BAD_LOOP, message, span, "", mark(run.origin, "bound here"), help=help)


def not_iterable(span: Span, callee: str | None = None) -> Rejected:
    help = "a loop runs over `a..b`, `(a..b).step_by(n)`, `tiles(N)`, `segments(M, offsets)` or `runs(M, offsets)`"
    if callee == "range":
        help = "Python's `range(n)` is `0..n`, and `range(a, b, step)` is `(a..b).step_by(step)`"
    elif callee == "tile":
        help = "did you mean `tiles`?"
    return reject(Code.BAD_LOOP, "cannot loop over this", span, help=help)


def variable_count(pattern: syntax.Pattern, found: int, iterable: syntax.Expr, wanted: int) -> Rejected:
    message = f"this loop has {counted(wanted, 'variable')}, but names {found}"
    help = "each dimension of `tiles` gives a variable; a tile size is named, as in `tiles(N, size = 64)`"
    label = mark(iterable.span, f"this gives {wanted}")
    return reject(Code.BAD_LOOP, message, pattern.span, "", label, help=help if found < wanted else None)


def bound_on_tile(bound: ir.Expr) -> Rejected:
    axis = min(bound.axes).name
    help = f"use the largest, as in `{axis}.end()` or `.max({axis})`, and mask with an `if`; or make `{axis}` a range"
    message = "the bound of a loop must be a scalar"
    return reject(Code.EXTRA_AXIS, message, bound.span, f"this varies along `{axis}`", help=help)


def position_on_tile(position: ir.Expr) -> Rejected:
    help = "for a tile of positions, write `.gather(n, positions)`, or index the tensor with it"
    label = f"this varies along `{min(position.axes).name}`"
    return reject(Code.EXTRA_AXIS, "`at` takes one position, not a tile of them", position.span, label, help=help)


def while_on_tile(test: ir.Expr) -> Rejected:
    help = f"reduce it with `.any({min(test.axes).name})`"
    message = "the condition of a `while` must be a scalar"
    return reject(Code.BAD_LOOP, message, test.span, f"this is `{test.type}`", help=help)


def outside_loop(keyword: str, span: Span) -> Rejected:
    return reject(Code.BAD_LOOP, f"this `{keyword}` is not in the body of a loop", span)


def leaves_kernel(keyword: str, span: Span, kernel: Span) -> Rejected:
    where = mark(kernel, "its iterations run at once")
    message = f"`{keyword}` cannot leave a `par for`"
    return reject(Code.BAD_LOOP, message, span, "", where, help="`continue` ends this iteration")


def ambiguous_break(span: Span, loop: Span) -> Rejected:
    message = "`break` cannot leave a loop with several variables"
    return reject(Code.BAD_LOOP, message, span, "", mark(loop, "this loop"), help="write one loop for each")


def not_a_condition(value: ir.Expr) -> Rejected:
    text = quoted(value.span, "x")
    operand = f"({text})" if isinstance(value, ir.Binary) else text
    help = f"write `{operand} != 0`" if isinstance(value.type, Tile) else None
    if isinstance(value.type, Option):
        help = f"write `if let Some(x) = {text}`, or `{text}.is_some()`"
    return reject(Code.TYPE_MISMATCH, f"expected `bool`, found `{value.type}`", value.span, help=help)


def missing_else(then: ir.Expr, span: Span) -> Rejected:
    arm = mark(then.span, f"this is `{then.type}`")
    message = "an `if` with no `else` has no value"
    help = "add an `else`, or end the arm with `;`"
    return reject(Code.TYPE_MISMATCH, message, span.before().to(then.span.before()), "", arm, help=help)


def no_result(node: syntax.Function, result: Type) -> Rejected:
    assert node.body and node.result
    last = node.body.statements[-1] if node.body.statements else None
    message = f"`{node.name.text}` must give a `{result}`, but its body has no value"
    if isinstance(last, syntax.ExprStatement) and last.terminated:
        note = mark(node.result.span, "declared here")
        return reject(Code.TYPE_MISMATCH, message, last.span, "", note, help="remove the last `;`")
    return reject(Code.TYPE_MISMATCH, message, node.result.span, help="end the body with the result, and no `;`")


def under_tile_condition(what: str, span: Span, test: Span, axes: frozenset[Symbol]) -> Rejected:
    why = mark(test, f"this varies along {listing(axis.name for axis in sorted(axes))}")
    help = "select first and compute after, as in `(if keep { v } else { 0.0 }).sum(n)`, or branch on a scalar"
    if what in ("a `dot`", "`.rename`"):
        help = (
            "compute it before the `if`, as in `let p = dot(x, y);`, and select from the result; or branch on a scalar"
        )
    elif what in ("a sort", "`.gather`"):
        help = "compute it before the `if`, and select from the result; or branch on a scalar"
    return reject(Code.GUARDED_ARM, f"{what} cannot stand under a condition on a tile", span, "", why, help=help)


def lacks_guard_axes(what: str, axes: frozenset[Symbol], span: Span, test: Span) -> Rejected:
    names = listing(axis.name for axis in sorted(axes))
    help = f"give it {names}, or reduce the condition with `.any({min(axes).name})`"
    message = f"{what} does not vary along {names}, but its condition does"
    return reject(Code.GUARDED_ARM, message, span, "", mark(test, "the condition"), help=help)


def chosen_per_element(type: Type, span: Span, test: ir.Expr) -> Rejected:
    message = f"a condition on a tile cannot choose a `{type}`"
    return reject(Code.GUARDED_ARM, message, span, "", mark(test.span, f"this is `{test.type}`"))


def escapes(symbol: Symbol, value: ir.Expr) -> Rejected:
    message = f"the type `{value.type}` names `{symbol.name}`, which ends with this block"
    note = mark(symbol.origin, "bound here")
    return reject(Code.BAD_BINDING, message, value.span, "", note, help="bind it before the block")


def bound_twice(name: syntax.Name, first: syntax.Name) -> Rejected:
    message = f"`{name.text}` is bound twice in one pattern"
    return reject(Code.DUPLICATE_NAME, message, name.span, "", mark(first.span, "first here"))


def mutable_axis(span: Span) -> Rejected:
    return reject(Code.BAD_BINDING, "an axis, a loop variable or a `const` is never `mut`", span, help="drop the `mut`")


def no_initial_value(span: Span) -> Rejected:
    message = "a `let` needs a value"
    return reject(Code.BAD_BINDING, message, span, help="an `if` is an expression: `let x = if c { a } else { b };`")


def no_value(span: Span) -> Rejected:
    return reject(Code.BAD_BINDING, "this always jumps away, so it has no value to bind", span)


def not_assignable(span: Span) -> Rejected:
    message = "cannot assign to this"
    return reject(Code.BAD_BINDING, message, span, help="assign to a `let mut` variable, or to elements of a tensor")
