"""The layout of items, statements and blocks."""

from collections.abc import Sequence

from tgc.grammar import InternalError
from tgc.grammar import syntax as s
from tgc.grammar.format.expressions import Expressions
from tgc.grammar.format.layout import Break, Doc, Group, Hanging, Indent, Trailing

# An `if` that ends a block may stand on one line, if it has no more characters than this.
_SHORT_TAIL = 50


class Items(Expressions):
    def module(self, module: s.Module) -> Doc:
        docs: list[Doc] = []
        previous = None
        for item in module.items:
            set_apart = any(isinstance(each, s.Function) and each.body for each in (previous, item))
            docs += [self.cursor.new_line(first=previous is None, set_apart=set_apart), self.node(item)]
            previous = item
        return [docs, self.cursor.new_line(first=previous is None)]

    def construct(self, node: s.Spanned) -> Doc:
        cursor = self.cursor
        take, word = cursor.take, cursor.take_word
        match node:
            case s.Function():
                return self._function(node)
            case s.Const():
                return [self._heading(node), take(), self.after(":", node.type), self._value(node.value), self._end()]
            case s.Alias():
                return [self._heading(node), take(), self._generics(node.generics), self._value(node.value), take()]
            case s.Use():
                path = [self._heading(node), take(), take()]
                return [path, self.listed(node.names) if cursor.token.kind == "{" else take(), take()]
            case s.Attribute(decorator=True):
                return [take() for _ in range(cursor.count_to(node.span.end))]
            case s.Attribute():
                return [take(), take(), take(), self.listed(node.args) if cursor.token.kind == "(" else "", take()]
            case s.PlainGeneric():
                name = take()
                bounds = [self.after(" |" if at else ":", bound) for at, bound in enumerate(node.bounds)]
                return [name, bounds, self.after(" =", node.default)]
            case s.AxisGeneric():
                return [take(), " ", take()]
            case s.ConstGeneric() | s.Param():
                marks = self._attributes(node.attributes, " ") if isinstance(node, s.Param) else ""
                name = [marks, word("const"), word("mut"), take()]
                return [name, self.after(":", node.type), self.after(" =", node.default)]
            case s.Fact():
                return [self.node(node.left), cursor.take_spaced(), self.node(node.right)]
            case s.Let():
                name = [word("let"), self.node(node.pattern), self.after(":", node.type)]
                return [name, self._value(node.value), self._end()]
            case s.DraftLetAssign():
                return [word("let"), take(), self._value(node.value), self._end()]
            case s.Assign():
                return [self.node(node.target), self._value(node.value), self._end()]
            case s.ExprStatement():
                return [self._standing(node.value), self._end() if node.terminated else ""]
            case s.Return():
                return [take(), [" ", self.node(node.value)] if node.value else "", self._end()]
            case s.Break() | s.Continue():
                return [take(), self._end()]
            case s.For():
                head = [self._attributes(node.attributes), word("par"), word("for"), self.node(node.pattern)]
                return [head, cursor.take_spaced(), self._condition(node.iterable), self._body(node.body)]
            case s.While():
                head = [self._attributes(node.attributes), word("while")]
                return [head, self._condition(node.condition), self._body(node.body)]
            case s.LetCondition():
                return [word("let"), take(), take(), self.node(node.pattern), take(), self.after(" =", node.value)]
            case s.If() | s.Unsafe() | s.Block():
                return Group(self._braced(node))
            case _:
                raise InternalError(f"no layout for {type(node).__name__}")

    def _heading(self, item: s.Function | s.Const | s.Alias | s.Use) -> Doc:
        """All that stands before an item's name."""
        words = ("pub", "extern", "STRING", "fn", "const", "type", "use")
        return [self._attributes(item.attributes), *map(self.cursor.take_word, words)]

    def _attributes(self, attributes: Sequence[s.Attribute], gap: Doc = Break.HARD) -> Doc:
        return [[self.node(attribute), gap] for attribute in attributes]

    def _generics(self, generics: Sequence[s.Generic]) -> Doc:
        return self.listed(generics) if generics else ""

    def _function(self, function: s.Function) -> Doc:
        cursor = self.cursor
        name = [self._heading(function), cursor.take(), self._generics(function.generics)]
        params, broken = self.list_parts(function.params)
        # With the result in their group, the parameters break before it does.
        docs: list[Doc] = [name, Group(params, self.after(" ->", function.result), broken=broken)]
        if function.facts:
            docs += [Break.HARD, cursor.take()]
            facts, _ = self.separated(function.facts, Break.HARD)
            ending = [",", self.last_comments()] if function.body else ""
            docs += [Indent([Break.HARD, facts, ending]), Break.HARD if function.body else ""]
        return [docs, [" ", self._body(function.body)] if function.body else cursor.take()]

    def _value(self, value: s.Spanned | None) -> Doc:
        """An `=` or the like, and what follows it."""
        if value is None:
            return ""
        return [self.cursor.take_spaced(), self.cursor.comments(), Hanging(self.node(value))]

    def _end(self) -> Doc:
        """A statement's `;`, which a draft or the last statement of a block may lack."""
        return self.cursor.take_if(";")

    def _condition(self, value: s.Spanned) -> Doc:
        """What stands before a `{`. After a broken chain of operators, the `{` starts a line, to set the body apart."""
        return Group(self.node(value), Break.LINE) if isinstance(value, s.Binary) else [self.node(value), " "]

    def _standing(self, value: s.Expr) -> Doc:
        """An expression that stands as a statement. Its blocks never share a line."""
        if isinstance(value, s.If | s.Unsafe | s.Block) and self.cursor.token.kind != "(":
            return Group(self._braced(value), broken=True)
        return self.node(value)

    def _body(self, block: s.Block) -> Doc:
        return [self.cursor.comments(), Group(self._braced(block), broken=True)]

    def _braced(self, node: s.If | s.Unsafe | s.Block) -> Doc:
        """The blocks of a whole `if` are in one group, so they break together."""
        cursor = self.cursor
        if isinstance(node, s.Block):
            return self._block(node)
        if isinstance(node, s.Unsafe):
            return [cursor.take(), " ", self._block(node.body)]
        docs = [cursor.take(), " ", self._condition(node.condition), self._block(node.then)]
        if node.otherwise is None:
            return Group(docs, broken=True)
        gap = Break.HARD if cursor.comment_ends_line() else " "
        return [docs, gap, cursor.take(), " ", self._braced(node.otherwise)]

    def _block(self, block: s.Block) -> Doc:
        cursor = self.cursor
        opening = cursor.take()
        lines: list[Doc] = []
        for statement in block.statements:
            self._drop_semicolons()
            lines += [cursor.new_line(first=not lines), self.node(statement)]
        self._drop_semicolons()
        if block.tail is not None:
            alone = not lines and not cursor.comment_ends_line()
            lines.append(Break.LINE if alone else cursor.new_line(first=not lines))
            short = cursor.length_to(block.tail.span.end) <= _SHORT_TAIL
            lines.append(self.node(block.tail) if short else self._standing(block.tail))
        if not block.statements and not cursor.comment_ends_line():
            lines.append(Trailing(cursor.comments()) if block.tail else cursor.comments())
            empty = lines == [[]]
            return [opening, Indent(lines), "" if empty else Break.LINE if block.tail else " ", cursor.take()]
        return [opening, Indent([lines, cursor.new_line(first=not lines)]), Break.HARD, cursor.take()]

    def _drop_semicolons(self) -> None:
        while self.cursor.drop(";"):
            pass
