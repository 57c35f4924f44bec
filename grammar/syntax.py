"""The syntax tree: what was written, with no meaning attached.

Nodes are frozen, and compare and hash by identity, so they serve as keys. Parentheses leave no node, but widen the
span of what they hold. Depth is bounded (see `limits`), so passes may recurse.

An `Error...` node stands where the parser has reported a mistake. Nothing that depends on one is reported again.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from tgc.grammar.record import Record
from tgc.grammar.source import Source, Span


class Spanned(Record):
    span: Span


def children(node: Spanned) -> list[Spanned]:
    """The nodes directly inside `node`, in the order of its fields."""
    found = []
    for value in vars(node).values():
        if isinstance(value, Spanned):
            found.append(value)
        elif isinstance(value, tuple) and value and isinstance(value[0], Spanned):
            found += value
    return found


def walk(node: Spanned) -> Iterator[Spanned]:
    """`node` and all nodes inside it, parents first."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Name):
            pending += children(node)[::-1]


class Name(Spanned):
    text: str


# Literals. Integers and booleans are both terms and expressions.


class IntLiteral(Spanned):
    """Never negative: `-1` is a `Unary`. `suffix` is the `i64` of `1i64`."""

    value: int
    suffix: str | None = None


class FloatLiteral(Spanned):
    value: float
    suffix: str | None = None


class BoolLiteral(Spanned):
    value: bool


class StringLiteral(Spanned):
    """`value` has its escapes resolved; braces stay as written."""

    value: str


class NoneLiteral(Spanned):
    pass


# Terms. Types and dimensions share one syntax, since `K` in `Axis<K>` and `T` in `Option<T>` look alike.


class TermName(Spanned):
    """`f32`, `M`, `T::Acc`, or with arguments `DenseTensor<[M, K], T>`."""

    segments: tuple[Name, ...]
    args: tuple[GenericArg, ...] | None = None


class TermCall(Spanned):
    """`cdiv(K, 128)`."""

    callee: TermName
    args: tuple[Term, ...]


class TermBinary(Spanned):
    op: Literal["+", "-", "*", "/", "%"]
    left: Term
    right: Term


class TermReference(Spanned):
    """`&T` or `&mut T`."""

    mutable: bool
    target: Term


class TermShape(Spanned):
    """`[..B, M, 2 * H]`."""

    extents: tuple[Term | Pack, ...]


class TermTuple(Spanned):
    """`(A, B)`, or `()`."""

    items: tuple[Term, ...]


class TermFn(Spanned):
    """`impl Fn(A, B) -> R`. `trait` is the `Fn`."""

    trait: Name
    params: tuple[Term, ...]
    result: Term | None


class Pack(Spanned):
    """`..B` in a shape: in a `TermShape`, or in an `Array` such as that of `empty::<T>([..B, N])`."""

    name: Name


class GenericArg(Spanned):
    """`f32`, or `Out = f32`."""

    name: Name | None
    value: Term


Term = IntLiteral | BoolLiteral | TermName | TermCall | TermBinary | TermReference | TermShape | TermTuple | TermFn

# Patterns.


class NamePattern(Spanned):
    """`x` or `mut x`. The wildcard is the name `_`."""

    name: Name
    mutable: bool = False


class TuplePattern(Spanned):
    """`(a, b)` or `(a,)`. A lone `(a)` is a `NamePattern`."""

    items: tuple[Pattern, ...]


Pattern = NamePattern | TuplePattern

# Expressions.

UnaryOp = Literal["-", "!", "not", "&", "&mut"]
ArithmeticOp = Literal["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]
CompareOp = Literal["==", "!=", "<", "<=", ">", ">="]
BinaryOp = ArithmeticOp | CompareOp | Literal["&&", "||"]


class Path(Spanned):
    """`x`, `triton::load`, `T::MAX`, or with a turbofish `zeros::<f32>`."""

    segments: tuple[Name, ...]
    generics: tuple[GenericArg, ...] | None = None


class Unary(Spanned):
    op: UnaryOp
    operand: Expr


class Binary(Spanned):
    """`and` and `or` arrive as `&&` and `||`."""

    op: BinaryOp
    left: Expr
    right: Expr


class IsNone(Spanned):
    """`x is None`, or `x is not None` if `negated`."""

    operand: Expr
    negated: bool


class Cast(Spanned):
    operand: Expr
    target: TermName


class Range(Spanned):
    """`a..b` or `a..=b`. An end is left out only in an argument or an array."""

    start: Expr | None
    end: Expr | None
    inclusive: bool = False


class Argument(Spanned):
    """`value`, or `name = value`."""

    name: Name | None
    value: Expr


class Call(Spanned):
    """A method call is a `Call` whose callee is a `Member`."""

    callee: Expr
    args: tuple[Argument, ...]


class MacroCall(Spanned):
    """`assert!(..)`; `name` lacks the `!`."""

    name: Name
    args: tuple[Argument, ...]


class Member(Spanned):
    """`x.shape`, `pair.0` (the name is "0"), or the `x.to::<T>` of a method call."""

    base: Expr
    name: Name
    generics: tuple[GenericArg, ...] | None = None


class FullSlice(Spanned):
    """The `:` of `x[:, None]`."""


class Index(Spanned):
    base: Expr
    indices: tuple[Expr | FullSlice, ...]


class Tuple(Spanned):
    items: tuple[Expr, ...]


class Array(Spanned):
    items: tuple[Expr | Pack, ...]


class Block(Spanned):
    """`tail` is the final expression with no `;`, which may be an `if` or a block. Loops, assignments and jumps are
    always among the statements."""

    statements: tuple[Statement, ...]
    tail: Expr | None


class Unsafe(Spanned):
    body: Block


class LetCondition(Spanned):
    """The `let Some(x) = value` of an `if`."""

    constructor: Name
    pattern: Pattern
    value: Expr


class If(Spanned):
    condition: Expr | LetCondition
    then: Block
    otherwise: Block | If | None


class ClosureParam(Spanned):
    pattern: NamePattern
    type: Term | None


class Closure(Spanned):
    """`|x, y| body`, or `|x: f32| -> f32 { .. }`."""

    params: tuple[ClosureParam, ...]
    result: Term | None
    body: Expr


Literals = IntLiteral | FloatLiteral | BoolLiteral | StringLiteral | NoneLiteral
Operation = Unary | Binary | IsNone | Cast | Range | Call | MacroCall | Member | Index
Expr = Literals | Operation | Path | Tuple | Array | Block | Unsafe | If | Closure

# Statements. A span includes the `;`.


class Attribute(Spanned):
    """`#[name]` or `#[name(args)]`. A draft's `@jit` has `decorator` set."""

    name: Name
    args: tuple[Argument, ...] = ()
    decorator: bool = False


class Let(Spanned):
    pattern: Pattern
    type: Term | None
    value: Expr | None


class Assign(Spanned):
    """`target = value`, or with an `op` `target op= value`."""

    target: Expr
    op: ArithmeticOp | None
    value: Expr


class ExprStatement(Spanned):
    """With no `;` (not `terminated`), `value` is an `if` or a block, and must be `()`."""

    value: Expr
    terminated: bool


class For(Spanned):
    attributes: tuple[Attribute, ...]
    parallel: bool
    pattern: Pattern
    iterable: Expr
    body: Block


class While(Spanned):
    attributes: tuple[Attribute, ...]
    condition: Expr
    body: Block


class Return(Spanned):
    value: Expr | None


class Break(Spanned):
    pass


class Continue(Spanned):
    pass


class Const(Spanned):
    """An item, or a statement."""

    name: Name
    type: Term
    value: Expr
    attributes: tuple[Attribute, ...] = ()
    public: bool = False
    doc: str | None = None


class ErrorStatement(Spanned):
    """A statement that did not parse. It may have bound `names`, written any tensor, or given its block's value."""

    names: tuple[Name, ...]


class DraftLetAssign(Spanned):
    """A draft's `let x += value`. The repairs remove every one, so the checker never sees it."""

    name: Name
    op: ArithmeticOp
    value: Expr


Jump = Return | Break | Continue
Statement = Let | Assign | ExprStatement | For | While | Jump | Const | ErrorStatement | DraftLetAssign

# Items.


class PlainGeneric(Spanned):
    """A dimension `M` (no bounds), or an element type `T: Float | f64 = f32`."""

    name: Name
    bounds: tuple[Name, ...]
    default: Term | None


class ConstGeneric(Spanned):
    name: Name
    type: Term
    default: Term | None


class PackGeneric(Spanned):
    """`..B`."""

    name: Name


class AxisGeneric(Spanned):
    """`axis m`."""

    name: Name


Generic = PlainGeneric | ConstGeneric | PackGeneric | AxisGeneric


class Param(Spanned):
    attributes: tuple[Attribute, ...]
    const: bool
    mutable: bool
    name: Name
    type: Term
    default: Expr | None


class Fact(Spanned):
    """One comparison of a `where` clause."""

    op: CompareOp
    left: Term
    right: Term


class Function(Spanned):
    """`body` is None after a `;`. `extern` is the string of `extern "torch"`, and `keyword` the span of `fn`.

    `missing_semicolons` are the line ends in the body at which the parser inserted a `;`. The repairs report them.
    """

    attributes: tuple[Attribute, ...]
    public: bool
    extern: StringLiteral | None
    keyword: Span
    name: Name
    generics: tuple[Generic, ...]
    params: tuple[Param, ...]
    result: Term | None
    facts: tuple[Fact, ...]
    body: Block | None
    doc: str | None = None
    missing_semicolons: tuple[Span, ...] = ()


class Alias(Spanned):
    """`type Name<..> = value;`."""

    attributes: tuple[Attribute, ...]
    public: bool
    name: Name
    generics: tuple[Generic, ...]
    value: Term
    doc: str | None = None


class Use(Spanned):
    """`use module::name;` or `use module::{a, b};`."""

    attributes: tuple[Attribute, ...]
    public: bool
    module: Name
    names: tuple[Name, ...]


class ErrorItem(Spanned):
    """An item that did not parse. It may have defined `names`."""

    names: tuple[Name, ...]


Item = Function | Const | Alias | Use | ErrorItem


class Module(Spanned):
    """A file. `comments` holds every comment, in order, and `doc` the text of the leading `//!` lines."""

    items: tuple[Item, ...]
    comments: tuple[Span, ...] = ()
    doc: str | None = None

    @property
    def source(self) -> Source:
        return self.span.source
