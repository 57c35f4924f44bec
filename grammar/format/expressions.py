"""The layout of types, patterns and expressions. Each rule takes exactly the tokens of its node from the cursor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tgc.grammar import InternalError
from tgc.grammar import syntax as s
from tgc.grammar.format.cursor import Cursor
from tgc.grammar.format.layout import Break, Doc, Group, Indent, Trailing

_LEVELS = ("||", "&&", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
# A list of no more characters, such as `[m, n]`, is not worth breaking.
_SHORT_LIST = 16
# The characters that may stand between a call's `(` and the `{` of its last argument, on one line.
_SHORT_HEAD = 50

_Postfix = s.Call | s.Member | s.Index


class Expressions(ABC):
    def __init__(self, module: s.Module) -> None:
        self.cursor = Cursor(module)

    @abstractmethod
    def construct(self, node: s.Spanned) -> Doc:
        """Any node that this class has no rule for."""

    def node(self, node: s.Spanned) -> Doc:
        cursor = self.cursor
        comments = cursor.comments()
        opening = []
        # Parentheses around a pattern lie outside its span, and all others inside.
        while cursor.token.span.start < node.span.start:
            opening.append(cursor.take())
        if isinstance(node, s.Expr | s.Term | s.Pack):
            pairs = cursor.parentheses(node.span)
            if isinstance(node, s.Tuple | s.TermTuple):
                pairs -= 1
            opening += [cursor.take() for _ in range(pairs)]
        return [comments, opening, self._bare(node), [cursor.take() for _ in opening]]

    def after(self, separator: str, node: s.Spanned | None) -> Doc:
        """An optional part, with the token that leads to it. `separator` shows the spaces around that token."""
        if node is None:
            return ""
        return [" " if separator.startswith(" ") else "", self.cursor.take(), " ", self.node(node)]

    def listed(self, items: Sequence[s.Spanned], *, is_tuple: bool = False) -> Doc:
        """A list in brackets. It has one item to a line if it is too long, or was written with a trailing comma."""
        short = not items or self.cursor.length_to(items[-1].span.end) <= _SHORT_LIST
        parts, broken = self.list_parts(items, is_tuple=is_tuple)
        group = Group(parts, broken=broken)
        return Group(_unbreakable(parts)) if short and not group.broken else group

    def list_parts(self, items: Sequence[s.Spanned], *, is_tuple: bool = False) -> tuple[Doc, bool]:
        """A list that is not yet in a group, and whether a trailing comma asks to break it."""
        cursor = self.cursor
        opening = cursor.take()
        lone = is_tuple and len(items) == 1
        inner, trailing_comma = self.separated(items, Break.LINE)
        if items:
            inner = [Break.SOFT, inner, "," if lone else Break.COMMA]
        closing_line = Break.SOFT if items or cursor.comment_ends_line() else ""
        parts = [opening, Indent([inner, self.last_comments()]), closing_line, cursor.take_closer()]
        return parts, trailing_comma and not lone

    def separated(self, items: Sequence[s.Spanned], gap: Doc) -> tuple[Doc, bool]:
        """Items with commas between them, and whether a comma followed the last."""
        docs: list[Doc] = []
        comma = False
        for item in items:
            docs += [[",", gap] if docs else "", self.node(item), self.cursor.comments(inline_only=True)]
            comma = self.cursor.drop(",")
        return docs, comma

    def last_comments(self) -> Doc:
        """The comments between the last item of a list and its end."""
        return [Break.SOFT if self.cursor.comment_ends_line() else "", self.cursor.comments()]

    def _bare(self, node: s.Spanned) -> Doc:
        cursor = self.cursor
        take = cursor.take
        match node:
            case s.IntLiteral() | s.FloatLiteral():
                # Without the space, `1. ..2.` would read as `1...2.`.
                number = take()
                return [number, " "] if node.span.text.endswith(".") and cursor.token.kind.startswith(".") else number
            case s.Name() | s.BoolLiteral() | s.StringLiteral() | s.NoneLiteral() | s.FullSlice():
                return take()
            case s.TermName(segments=segments, args=args) | s.Path(segments=segments, generics=args):
                return [[take() for _ in range(2 * len(segments) - 1)], self._generic_args(args)]
            case s.TermCall():
                return [self.node(node.callee), self.listed(node.args)]
            case s.TermFn():
                return [take(), " ", take(), self.listed(node.params), self.after(" ->", node.result)]
            case s.Closure():
                return self._closure(node)
            case s.ClosureParam():
                return [self._bare(node.pattern), self.after(":", node.type)]
            case s.TermBinary() | s.Binary():
                first, *rest = self._operands(node)
                return Group(first, Indent(rest))
            case s.TermReference(target=operand) | s.Unary(operand=operand):
                operator = cursor.token.kind
                mark = take()
                spaced = operator == "not" or operator == cursor.token.kind == "&"
                return [mark, " " if spaced else "", cursor.take_word("mut"), self.node(operand)]
            case s.TermShape(extents=items) | s.Array(items=items):
                return self.listed(items)
            case s.TermTuple() | s.Tuple() | s.TuplePattern():
                return self.listed(node.items, is_tuple=True)
            case s.Pack() | s.PackGeneric():
                return [take() for _ in range(cursor.count_to(node.span.end))]
            case s.GenericArg() | s.Argument():
                return self.node(node.value) if node.name is None else [take(), self.after(" =", node.value)]
            case s.NamePattern():
                return [cursor.take_word("mut"), take()]
            case s.IsNone():
                return [self.node(node.operand), cursor.take_spaced(), cursor.take_word("not"), take()]
            case s.Cast():
                return [self.node(node.operand), self.after(" as", node.target)]
            case s.Range():
                return [self.node(node.start) if node.start else "", take(), self.node(node.end) if node.end else ""]
            case s.MacroCall():
                return [take(), take(), self.listed(node.args)]
            case s.Call() | s.Member() | s.Index():
                return self._postfixes(node)
            case s.ErrorStatement() | s.ErrorItem():
                raise InternalError("a tree with errors cannot be formatted")
            case _:
                return self.construct(node)

    def _closure(self, node: s.Closure) -> Doc:
        cursor = self.cursor
        if cursor.token.kind == "||":
            head = cursor.take()
        else:
            opening = cursor.take()
            params, _ = self.separated(node.params, Break.LINE)
            head = [opening, Group(Indent(params)), cursor.take()]
        return [head, self.after(" ->", node.result), " ", self.node(node.body)]

    def _generic_args(self, args: Sequence[s.GenericArg] | None) -> Doc:
        return "" if args is None else [self.cursor.take_if("::"), self.listed(args)]

    def _postfixes(self, node: _Postfix) -> Doc:
        """A chain of calls, members and subscripts. With several methods, it breaks before each of them or none."""
        links = [node]
        while isinstance(base := _base(links[-1]), _Postfix) and not self.cursor.parentheses(base.span):
            links.append(base)
        called = [link.callee for link in links if isinstance(link, s.Call)]
        # A tuple's field must touch what it follows.
        methods = [
            link for link in links if isinstance(link, s.Member) and link in called and link.name.text.isidentifier()
        ]
        parts: list[list[Doc]] = [[self.node(base)]]
        for link in reversed(links):
            if len(methods) > 1 and link in methods:
                parts.append([Break.SOFT])
            parts[-1].append(self._postfix(link))
        first, *rest = parts
        return Group(first, Indent([*rest])) if rest else first

    def _postfix(self, link: _Postfix) -> Doc:
        if isinstance(link, s.Member):
            return [self.cursor.take(), self.cursor.take(), self._generic_args(link.generics)]
        if isinstance(link, s.Call) and self._ends_in_block(link):
            opening = self.cursor.take()
            args, _ = self.separated(link.args, " ")
            return [opening, args, self.cursor.take()]
        return self.listed(link.args if isinstance(link, s.Call) else link.indices)

    def _ends_in_block(self, call: s.Call) -> bool:
        """Whether its last argument is a closure with a block, which may open on the line of a few short ones."""
        match call.args:
            case [*others, s.Argument(value=s.Closure(body=s.Block() as body))]:
                cursor = self.cursor
                plain = not any(isinstance(part, s.Block | s.Closure) for each in others for part in s.walk(each))
                commas = cursor.kind_at(body.span.end) != ")"
                remarks = cursor.has_comment(cursor.token.span.start, body.span.start)
                remarks |= cursor.has_comment(body.span.end, call.span.end)
                return plain and not commas and not remarks and cursor.length_to(body.span.start) <= _SHORT_HEAD
        return False

    def _operands(self, node: s.Binary | s.TermBinary) -> list[Doc]:
        """A chain of operators of one precedence, which breaks before each of them or none."""
        left = node.left
        if (
            isinstance(left, s.Binary | s.TermBinary)
            and _PRECEDENCE[left.op] == _PRECEDENCE[node.op]
            and not self.cursor.parentheses(left.span)
        ):
            docs = self._operands(left)
        else:
            docs = [self.node(left)]
        return [*docs, [Break.LINE, self.cursor.take(), " ", self.node(node.right)]]


def _base(link: _Postfix) -> s.Expr:
    return link.callee if isinstance(link, s.Call) else link.base


def _unbreakable(doc: Doc) -> Doc:
    match doc:
        case list():
            return [_unbreakable(part) for part in doc]
        case Indent() | Group() | Trailing():
            return _unbreakable(doc.body)
        case Break():
            return " " if doc is Break.LINE else ""
        case _:
            return doc
