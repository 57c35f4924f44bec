"""Barriers between a program's own accesses to one tensor.

Triton spreads a tile over threads as it likes, and may give one element to several. So a write and another access to
the same tensor are ordered only by a barrier. Atomics of one kind commute, and need none among themselves.
"""

from dataclasses import replace

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build

# A tensor, and what was done to it since the last barrier: "read", "write" or an atomic's operation.
_Accesses = frozenset[tuple[Symbol, str]]


def place_barriers(kernel: ir.ParFor) -> ir.ParFor:
    return replace(kernel, body=_in_body(kernel.body, frozenset())[0])


def _in_body(body: ir.Body, pending: _Accesses) -> tuple[ir.Body, _Accesses]:
    result: list[ir.Stmt] = []
    for statement in body:
        for step in _steps(statement):
            nested = isinstance(step, ir.For | ir.While | ir.If)
            accesses = _accesses(step)
            # A barrier inside a loop would stop its pipelining, so one that can stand before the loop does.
            if _conflict(pending, accesses):
                notes.applied("barrier", step, "all threads first finish their earlier accesses to a written tensor")
                result.append(ir.Barrier(span=step.span))
                pending = frozenset()
            result.append(_inside(step) if nested else step)
            pending |= accesses
    return tuple(result), pending


def _steps(statement: ir.Stmt) -> list[ir.Stmt]:
    """A write that also reads its tensor reads first, into a variable, so that a barrier can follow.

    `unsafe` waives races between iterations, not the order within one, so its statements count as any others.
    """
    if isinstance(statement, ir.Unsafe):
        return [step for inner in statement.body for step in _steps(inner)]
    write = statement.value if isinstance(statement, ir.Evaluate | ir.Let) else statement
    if not isinstance(write, ir.Store | ir.Atomic):
        return [statement]
    tensor = analysis.tensor_of(write.access)
    lets: list[ir.Stmt] = []

    def early(value: ir.Expr) -> ir.Expr:
        if not analysis.accesses(value, tensor):
            return value
        return build.spill(tensor.fresh(f"{tensor.name}_next"), value, lets)

    subscripts = tuple(replace(subscript, value=early(subscript.value)) for subscript in write.access.subscripts)
    late = replace(write, access=replace(write.access, subscripts=subscripts), value=early(write.value))
    return [*lets, late if isinstance(late, ir.Store) else replace(statement, value=late)]  # type: ignore[call-arg]


def _inside(statement: ir.Stmt) -> ir.Stmt:
    if isinstance(statement, ir.If):
        header = _accesses(statement.condition)
        then, pending = _in_body(statement.then, header)
        # Both arms of a condition on a tile run, one after the other.
        otherwise, _ = _in_body(statement.otherwise, pending if statement.condition.axes else header)
        return replace(statement, then=then, otherwise=otherwise)
    assert isinstance(statement, ir.For | ir.While)
    header = _accesses(statement.over if isinstance(statement, ir.For) else statement.condition)
    shared = frozenset(each for each in _accesses(statement) if not _turns_are_apart(statement, each[0]))
    body, pending = _in_body(statement.body, header)
    if _conflict(pending, shared):
        body = (*body, ir.Barrier(span=statement.span))
    return replace(statement, body=body)


def _turns_are_apart(loop: ir.For | ir.While, tensor: Symbol) -> bool:
    """Whether that is proven, or the loop's variable or its twin stands at one position of each access to it."""
    if isinstance(loop, ir.While):
        return False
    if tensor in loop.apart:
        return True
    own = {loop.over.symbol} | {twin.axis for twin in ir.find(loop, ir.Twin) if twin.of is loop.over.symbol}

    def is_own(index: ir.Expr) -> bool:
        return (isinstance(index, ir.Positions) and index.axis in own) or (
            isinstance(index, ir.Var) and index.symbol in own
        )

    accesses = [access.subscripts for access in analysis.accesses(loop, tensor)]
    return any(all(is_own(subscript.value) for subscript in column) for column in zip(*accesses, strict=True))


def _accesses(root: ir.Node) -> _Accesses:
    kinds = {ir.Load: "read", ir.Store: "write"}
    return frozenset(
        (analysis.tensor_of(node.access), node.op if isinstance(node, ir.Atomic) else kinds[type(node)])
        for node in ir.walk(root)
        if isinstance(node, ir.Load | ir.Store | ir.Atomic)
    )


def _conflict(earlier: _Accesses, later: _Accesses) -> bool:
    """Whether the order of two accesses matters."""
    return any(a is b and (first != second or first == "write") for a, first in earlier for b, second in later)
