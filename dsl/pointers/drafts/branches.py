"""The repair for names that outlive an `if`, as they do in Python."""

from dataclasses import replace

from tgc.dsl.checker.resolution import names_in, plain_name, resolve
from tgc.dsl.pointers.drafts.context import Context, arms, line_break, nodes_of, substitute
from tgc.grammar import Edit, Span
from tgc.grammar import syntax as s


def lift_out_of_if(function: s.Function, context: Context) -> s.Function:
    """Names that every arm binds, and that are used afterwards with no other binding, become the value of the `if`."""
    if not any(_bound_by_all(node) for node in nodes_of(function) if isinstance(node, s.If)):
        return function
    lifter = _Lifter(function, context)
    for node in nodes_of(function):
        if isinstance(node, s.Block):
            lifter.plan(node)
    return substitute(function, lifter.replacements)


class _Lifter:
    """Blocks are planned from the outside in, so each knows which names it must hand out."""

    def __init__(self, function: s.Function, context: Context) -> None:
        self.context = context
        self.replacements: dict[s.Spanned, s.Spanned] = {}
        self.results: dict[s.Block, list[str]] = {}
        self.owner: dict[s.Block, int] = {}  # For each arm in `results`, the index of its warning.
        self.supplied = {edit.span for warning in context.diagnostics for edit in warning.edits if edit.text == ";"}
        nodes = nodes_of(function)
        bound = resolve(function).binding
        callees = {node.callee for node in nodes if isinstance(node, s.Call)}
        self.targets = {
            target
            for node in nodes
            if isinstance(node, s.Assign)
            for target in (node.target.items if isinstance(node.target, s.Tuple) else (node.target,))
        }
        self.unbound = {
            node: name
            for node in nodes
            if isinstance(node, s.Path) and node not in bound and node not in callees
            if (name := plain_name(node)) and name not in context.items
        }

    def plan(self, block: s.Block) -> None:
        results = self.results.get(block, [])
        statements = list(block.statements)
        tail = block.tail
        if results and tail:
            statements.append(s.ExprStatement(tail.span, tail, terminated=False))
            tail = None
        if not results and not any(map(_choice, statements)):
            return
        # Going backwards, `needed` has the unbound names that later code uses, and whether it assigns to them.
        needed = dict.fromkeys(set(results).difference(_declared(block)), False)
        self.note_uses(tail, needed)
        ended = not statements or self.is_ended(statements[-1])
        for index in reversed(range(len(statements))):
            statement = statements[index]
            choice = _choice(statement)
            if choice and (names := [name for name in _bound_by_all(choice) if name in needed]):
                statements[index] = self.lift(statement, choice, {name: needed.pop(name) for name in names})
                ended |= index == len(statements) - 1
            self.note_uses(statement, needed)
        if results:
            if not ended and isinstance(last := statements[-1], s.ExprStatement):
                statements[-1] = replace(last, terminated=True)
            tail = self.hand_out(block, results, None if ended else statements[-1])
        self.replacements[block] = s.Block(block.span, tuple(statements), tail)

    def note_uses(self, node: s.Spanned | None, needed: dict[str, bool]) -> None:
        for use in s.walk(node) if node and self.unbound else ():
            if isinstance(use, s.Path) and (name := self.unbound.get(use)):
                needed[name] = needed.get(name, False) or use in self.targets

    def is_ended(self, statement: s.Statement) -> bool:
        if isinstance(statement, s.ExprStatement):
            return statement.terminated or isinstance(statement.value, s.If | s.Block | s.Unsafe)
        if isinstance(statement, s.Assign | s.Jump):
            return statement.span.text.endswith(";") or statement.span.after() in self.supplied
        return True

    def lift(self, statement: s.Statement, choice: s.If, assigned: dict[str, bool]) -> s.Let:
        start = choice.span.before()
        spelt = _tuple_text([f"mut {name}" if mutable else name for name, mutable in assigned.items()])
        edits = [Edit(start, f"let {spelt} = ")]
        if not (isinstance(statement, s.ExprStatement) and statement.terminated):
            edits.append(Edit(choice.span.after(), ";"))
        for arm in arms(choice):
            self.results[arm] = list(assigned)
            self.owner[arm] = len(self.context.diagnostics)
        names = ", ".join(f"`{name}`" for name in assigned)
        keyword = Span(start.source, start.start, start.start + len("if"))
        advice = f"write `let {spelt} = if ..`, and end each arm with `{_tuple_text(list(assigned))}`"
        self.context.warn("draft-branch-binding", f"{names} would not outlive this `if`", keyword, advice, *edits)
        patterns = tuple(s.NamePattern(keyword, s.Name(keyword, name), mutable) for name, mutable in assigned.items())
        return s.Let(
            statement.span, patterns[0] if len(patterns) == 1 else s.TuplePattern(keyword, patterns), None, choice
        )

    def hand_out(self, arm: s.Block, names: list[str], unended: s.Statement | None) -> s.Expr:
        """The value that ends an arm. Its edits join the warning of the arm's `if`."""
        brace = Span(arm.span.source, arm.span.end - 1, arm.span.end)
        last = arm.tail or arm.statements[-1]
        gap = line_break(brace)
        indent = line_break(last.span).removeprefix(gap) if gap != " " and line_break(last.span).startswith(gap) else ""
        edits = [Edit(unended.span.after(), ";")] if unended else []
        edits.append(Edit(brace, f"{indent}{_tuple_text(names)}{gap}}}"))
        warnings, index = self.context.diagnostics, self.owner[arm]
        warnings[index] = replace(warnings[index], edits=(*warnings[index].edits, *edits))
        paths = tuple(s.Path(brace, (s.Name(brace, name),)) for name in names)
        return paths[0] if len(paths) == 1 else s.Tuple(brace, paths)


def _choice(statement: s.Spanned | None) -> s.If | None:
    value = statement.value if isinstance(statement, s.ExprStatement) else statement
    return value if isinstance(value, s.If) else None


def _declared(block: s.Block) -> list[str]:
    lets = (statement for statement in block.statements if isinstance(statement, s.Let))
    return [pattern.name.text for let in lets for pattern in names_in(let.pattern)]


def _bound_by_all(choice: s.If) -> list[str]:
    """The names that each path through an `if` binds, in the order of its first arm."""
    last = choice
    while isinstance(last.otherwise, s.If):
        last = last.otherwise
    if last.otherwise is None:
        return []
    per_arm = []
    for arm in arms(choice):
        inner = filter(None, map(_choice, (*arm.statements, arm.tail)))
        per_arm.append(dict.fromkeys([*_declared(arm), *(name for nested in inner for name in _bound_by_all(nested))]))
    return [name for name in per_arm[0] if name != "_" and all(name in names for names in per_arm)]


def _tuple_text(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"
