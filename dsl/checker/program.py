"""Checks the functions of a root file and those that they reach, callees first, and gathers the sound ones."""

from collections.abc import Iterable, Iterator, Mapping

from tgc.dsl import ir
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import items
from tgc.dsl.checker.functions import check_function
from tgc.dsl.checker.gradients import with_backward, with_derive
from tgc.dsl.checker.modules import Workspace
from tgc.dsl.checker.resolution import function_names
from tgc.dsl.checker.scope import Callee
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.pointers import functions as pointers
from tgc.grammar import Diagnostic, Source, syntax


def check_program(workspace: Workspace, source: Source) -> ir.Program:
    """Each function of the result is free of type errors, and so are its callees. The diagnostics go to `workspace`."""
    roots = workspace.module(source).functions()
    checker = _Checker(workspace, set(roots))
    for callee in roots:
        checker.check(callee)
    checker.check_gradients()
    return ir.Program(source.name, checker.sound_functions())


def check_apart(
    source: Source, known: Mapping[str, Callee], like: Workspace
) -> tuple[dict[Symbol, ir.Function], list[Diagnostic]]:
    """For a file that the compiler wrote. It imports nothing, but may call the `known` functions, which are checked."""
    workspace = Workspace(like.find)
    module = workspace.module(source)
    own = module.functions()
    module.provide(known)
    checker = _Checker(workspace, set(own), checked=known.values())
    for callee in own:
        checker.check(callee)
    checker.check_gradients()
    return {callee.symbol: callee.function for callee in own if callee.function}, workspace.diagnostics


class _Checker:
    def __init__(self, workspace: Workspace, roots: set[Callee], checked: Iterable[Callee] = ()) -> None:
        self._workspace, self._roots = workspace, roots
        self._started = set(checked)
        self._finished: list[Callee] = []
        self._differentiable: list[tuple[Callee, Context, syntax.Attribute]] = []

    def check(self, first: Callee) -> None:
        """Walks the calls with a stack of its own, so that a long chain of them needs no deep recursion."""
        stack: list[tuple[Callee | None, Iterator[Callee]]] = [(None, iter([first]))]
        while stack:
            caller, callees = stack[-1]
            callee = next((each for each in callees if each not in self._started), None)
            if callee:
                self._started.add(callee)
                stack.append((callee, self._named_in(callee, *callee.node.params, callee.node.body)))
            else:
                stack.pop()
                if caller:
                    self._check_one(caller)

    def _named_in(self, owner: Callee, *nodes: syntax.Spanned | None) -> Iterator[Callee]:
        """The functions that `nodes` call, or hand to another or to `#[backward]`."""
        module = self._workspace.homes[owner]
        found = (module.lookup(name) for name in function_names(owner.node, filter(None, nodes), module))
        return (binding for binding in found if isinstance(binding, Callee))

    def _check_one(self, callee: Callee) -> None:
        module, marks = self._workspace.homes[callee], {each.name.text: each for each in callee.node.attributes}
        check = pointers.check_function if pointers.works_on_blocks(callee.node, module) else check_function
        cx = check(module, callee, root=callee in self._roots)
        if callee.function and callee.function.exported:
            cx.attempt(_require_ordinary, callee.node.name)
        if "derive" in marks and callee.function:
            callee.function = cx.attempt(with_derive, callee.function, marks["derive"], marks.get("backward"))
        self._workspace.absorb(cx)
        if "backward" in marks and callee.function:
            self._differentiable.append((callee, cx, marks["backward"]))
        callee.checked = True
        self._finished.append(callee)

    def check_gradients(self) -> None:
        """These come last, since a backward function may call its forward one."""
        for callee, cx, attribute in self._differentiable:
            for named in self._named_in(callee, attribute):
                self.check(named)
            assert callee.function
            callee.function = cx.attempt(with_backward, cx, callee.function, attribute)
            self._workspace.absorb(cx)

    def sound_functions(self) -> dict[Symbol, ir.Function]:
        callers: dict[Callee, list[Callee]] = {callee: [] for callee in self._finished}
        for caller in self._finished:
            for callee in caller.usage.callees:
                callers[callee].append(caller)
        unsound = [callee for callee in self._finished if callee.function is None]
        for callee in unsound:
            unsound += callers.pop(callee, ())
        sound = [each for callee in callers for each in (*callee.usage.closures, callee.function) if each]
        return {function.symbol: function for function in sound}


def _require_ordinary(name: syntax.Name) -> None:
    if name.text.startswith("__") and name.text.endswith("__"):
        raise items.special_name(name)
