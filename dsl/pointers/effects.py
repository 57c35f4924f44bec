"""Which checked code of a pointer kernel does more than give a value."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code
from tgc.dsl.ir import analysis
from tgc.dsl.ir.effects import JUMPS
from tgc.dsl.pointers import errors
from tgc.dsl.pointers.context import KernelContext


def has_effect(cx: KernelContext, value: ir.Expr) -> bool:
    """Whether it writes memory, assigns an outer variable or jumps. A helper can do only the first."""
    if ir.contains(value, *JUMPS) or analysis.carried(value):
        return True
    called = {call.callee for call in ir.find(value, ir.Call)}
    helpers = [callee for callee in cx.usage.callees if callee.symbol in called]
    for helper in helpers:
        helpers += [callee for callee in helper.usage.callees if callee not in helpers]
    bodies = (helper.function.body for helper in helpers if helper.function)
    return any(call.role in ("store", "atomic") for code in (value, *bodies) for call in ir.find(code, ir.Intrinsic))


def require_none(cx: KernelContext, value: ir.Expr, member: str) -> None:
    """For a value of which only a constant is asked, so that it is never computed."""
    if has_effect(cx, value):
        message = f"`.{member}` is a constant, so this would never run"
        raise errors.error(Code.NOT_CONSTANT, message, value.span, "give the value a name first, with `let`")


def may_skip_the_rest(cx: KernelContext, statement: ir.Stmt) -> bool:
    """Whether it holds a `return` of which the launch cannot tell whether it is reached."""
    if not ir.contains(statement, ir.Return):
        return False
    if isinstance(statement, ir.If) and cx.closed(statement.condition):
        arms = (arm for arm in (statement.then, statement.otherwise) if ir.contains(arm, ir.Return))
        return not all(analysis.ends_in(arm, ir.Return) for arm in arms)
    return True
