"""Lets a workspace take the memory of a kept tensor, which the kernel that fills it is the last to read.

The backward function then owns that tensor. Where autograd may need it again, the runtime gives it a copy.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff import hosts
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow
from tgc.dsl.ir import analysis


def with_spending(body: ir.Body, kept: list[ir.Var]) -> tuple[ir.Body, set[Symbol]]:
    """Also gives those of `kept` that it now writes."""
    blank = {
        let.symbol: let
        for let in body
        if isinstance(let, ir.Let) and isinstance(new := let.value, ir.Allocate) and not new.fill and not new.like
    }
    done: list[ir.Stmt] = []
    spent: set[Symbol] = set()
    for at, statement in enumerate(body):
        kernel = _unconditional(statement)
        if not isinstance(kernel, ir.ParFor):
            done.append(statement)
            continue
        earlier = analysis.mentioned([each for each in done if each not in blank.values()])
        later, pairs = analysis.mentioned(body[at + 1 :]), dict[Symbol, ir.Var]()
        changed = kernel
        for write in kernel.body:
            store = _unconditional(write)
            if (
                not isinstance(store, ir.Store)
                or (filled := analysis.tensor_of(store.access)) not in blank.keys() - earlier
            ):
                continue
            # A store that reads a spent tensor could not follow the one that spends it.
            usable = (
                [] if spent & analysis.mentioned(write) else [each for each in kept if each.symbol not in later | spent]
            )
            if free := [each for each in usable if _may_share(changed, write, store, each)]:
                tensor = min(free, key=lambda each: each.symbol.name.removeprefix("kept") not in filled.name)
                pairs[filled] = replace(tensor, type=hosts.with_borrow(tensor.type, Borrow.OWNED))
                spent.add(tensor.symbol)
                changed = replace(changed, body=(*(each for each in changed.body if each is not write), write))
        changed = hosts.renamed(changed, pairs)
        done = [each for each in done if not isinstance(each, ir.Let) or each.symbol not in pairs]
        done.append(replace(statement, then=(changed,)) if isinstance(statement, ir.If) else changed)
        done += (replace(blank[symbol], value=tensor) for symbol, tensor in pairs.items())
    return tuple(done), spent


def _unconditional(statement: ir.Stmt) -> ir.Stmt:
    match statement:
        case ir.If(_, (only,), ()):
            return only
    return statement


def _may_share(kernel: ir.ParFor, write: ir.Stmt, store: ir.Store, kept: ir.Var) -> bool:
    """Whether each program reads just the elements that it stores, and the store may be the kernel's last statement."""
    own, place = hosts.with_borrow(store.access.tensor.type, Borrow.SHARED), store.access.subscripts
    reads = [each for each in ir.find(kernel, ir.Access) if analysis.tensor_of(each) is kept.symbol]
    if own != kept.type or not reads or any(each.subscripts != place for each in reads):
        return False
    is_owned = {header.symbol for header in kernel.over} <= analysis.used(place) and all(each.proven for each in place)
    others = [each for each in kernel.body if each is not write]
    changing = analysis.assigned(others) | {analysis.tensor_of(each.access) for each in analysis.writes(others)}
    is_alone = analysis.tensor_of(store.access) not in analysis.mentioned(others)
    return is_owned and is_alone and changing.isdisjoint(analysis.read(write))
