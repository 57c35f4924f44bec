"""The wording of syntax errors: what was expected, and the tg spelling of a habit from another language."""

import re

from tgc.grammar.diagnostics import Diagnostic, Edit, Label
from tgc.grammar.lexer import lex
from tgc.grammar.lexer.tokens import END, KEYWORDS, Token
from tgc.grammar.parser.lalr import Parser
from tgc.grammar.parser.recovery import BRACKETS, STATEMENT_KEYWORDS
from tgc.grammar.source import Source, Span

_REST_OF_LINE = re.compile(r"[ \t]*(//)([^\r\n]{0,500})")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SEPARATORS = ("in", "for", "while", "fn", "::", ":", "=", ",", ";", "(", "[", "{", ")", "]", ">", "}", "None")
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_DIVISION = "`/` divides integers, rounding toward zero"
_FUNCTION_TYPE = "a parameter that takes a closure is written `f: impl Fn(f32) -> f32`"

# Advice for a word of another language, where it starts the line of the mistake or stands at it.
_FOREIGN_WORDS = {
    "def": "a function is written `fn name(x: f32) -> f32 { .. }`",
    "import": "`use file::item;` imports from `file.tg`, and `triton::` needs no import",
    "from": "`use file::item;` imports from `file.tg`, and `triton::` needs no import",
    "elif": "write `else if`",
    "lambda": "a closure is written `|x, y| x + y`",
    "assert": 'write `assert!(condition, "message");`',
    "var": "write `let` or `let mut`",
    "Fn": _FUNCTION_TYPE,
    "dyn": _FUNCTION_TYPE,
    "loop": "write `while true { .. }`",
    "match": "tg has no `match`; write `if` and `else if`",
    **dict.fromkeys(("class", "struct", "enum", "impl", "trait", "mod"), "items are `fn`, `const`, `type` and `use`"),
}


def unexpected(parser: Parser, tokens: list[Token], at: int) -> Diagnostic:
    """The error for a token that cannot stand where it does."""
    if division := floor_division(parser, tokens, at):
        return division
    token, previous = tokens[at], tokens[max(at - 1, 0)]
    expected = _expected(parser)
    span, labels = token.span, []
    # What is missing at the end of a line is shown there, not at the innocent start of the next.
    resumes = token.kind in STATEMENT_KEYWORDS or token.kind in (END, "}", "NAME")
    if at and token.starts_line and resumes and previous.kind not in (";", "{", "}", ","):
        span = previous.span.after()
    opening = _open_bracket(tokens, at)
    if opening and parser.accepts(_CLOSERS[opening.kind]):
        labels.append(Label(opening.span, f"this `{opening.kind}` is still open"))
    message = f"expected {expected}, found {_show(token)}"
    advice = _advice(parser, tokens, at)
    return Diagnostic("error", "syntax", message, span, f"expected {expected}", tuple(labels), advice)


def missing_semicolon(place: Span) -> Diagnostic:
    edits = (Edit(place, ";"),)
    closes = place.source.line_text(place.line)[place.column - 1 :].lstrip().startswith("}")
    message = "expected `;` before this `}`" if closes else "expected `;` at the end of this line"
    return Diagnostic("error", "missing-semicolon", message, place, "add `;`", edits=edits)


def semicolon_before_comment(place: Span) -> Diagnostic:
    advice = f"if `//` was meant to divide: it starts a comment, and {_DIVISION}"
    message = "expected `;` before the `//` comment"
    return Diagnostic("error", "missing-semicolon", message, place, "add `;`", help=advice)


def floor_division(parser: Parser, tokens: list[Token], at: int) -> Diagnostic | None:
    """The error for a `//` before the token, if the program would parse on with `/` in its place."""
    previous = tokens[max(at - 1, 0)].span
    if not at or not (comment := _REST_OF_LINE.match(previous.source.text, previous.end)):
        return None
    text = comment[2]
    while True:
        rest = Source("", "/ " + text.replace("//", "/"))
        kinds = [token.kind for token in lex(Span(rest, 0, len(rest.text))).tokens]
        if parser.accepts(*kinds, tokens[at].kind) or parser.accepts(*kinds, ";", tokens[at].kind):
            break
        text, real_comment, _ = text.rpartition("//")
        if not real_comment:
            return None
    message = "`//` starts a comment here; it does not divide as in Python"
    advice = f"{_DIVISION}; if a comment was meant, finish the statement before it"
    span = Span(previous.source, *comment.span(1))
    return Diagnostic("error", "python-syntax", message, span, "the rest of the line is ignored", help=advice)


def unpaired_brace(tokens: list[Token]) -> Diagnostic:
    """The error for an item with a brace too many or too few. Indentation tells which one it is."""
    opened: list[Span] = []
    suspect = stray = None
    for token in tokens:
        if token.kind == "{":
            opened.append(token.span)
        elif token.kind == "}" and not opened:
            stray = stray or token.span
        elif token.kind == "}":
            opening = opened.pop()
            if suspect is None and token.starts_line and _indentation(opening) != _indentation(token.span):
                suspect = opening, token.span
    if stray:
        return Diagnostic("error", "syntax", "this `}` closes nothing", suspect[1] if suspect else stray)
    return Diagnostic("error", "unclosed", "this `{` is never closed", suspect[0] if suspect else opened[-1])


def _indentation(span: Span) -> int:
    line = span.source.line_text(span.line)
    return len(line) - len(line.lstrip())


def _open_bracket(tokens: list[Token], at: int) -> Token | None:
    depth = 0
    for token in reversed(tokens[:at]):
        if token.kind in ("{", "}", ";"):
            break
        depth -= BRACKETS.get(token.kind, 0)
        if depth < 0:
            return token
    return None


def _show(token: Token) -> str:
    if token.kind == END:
        return "the end of the item"
    if token.kind == "STRING":
        return "a string"
    keyword = "the keyword " if token.kind in KEYWORDS else ""
    return f"{keyword}`{token.span.text[:40]}`"


def _expected(parser: Parser) -> str:
    accepts = parser.accepts
    if accepts("ERROR_ITEM"):
        return "an item (`fn`, `const`, `type` or `use`)"
    if accepts("ERROR_STATEMENT"):
        return "a statement"
    if accepts("FLOAT"):
        return "an expression"
    if accepts("INT"):
        return "a type or a dimension"
    if accepts("NAME"):
        return "a name"
    kinds = [kind for kind in _SEPARATORS if accepts(kind)]
    if accepts("|", "->"):
        return "`,` or `|`"
    if operand := accepts("*"):
        # Whatever could extend an operand is too long a list to be of use.
        kinds = [kind for kind in kinds if kind not in ("::", "(", "[") and not (kind == "=" and accepts("."))]
        kinds = [kind for kind in kinds if not (kind == ">" and accepts("=="))]
    options = [f"`{kind}`" for kind in kinds]
    if (operand and accepts(".")) or not options:
        options.append("an operator" if operand else "a string" if accepts("STRING") else "something else")
    return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))


def _advice(parser: Parser, tokens: list[Token], at: int) -> str | None:
    kind, previous = tokens[at].kind, tokens[at - 1].kind if at else ""
    first = next((index for index in range(at, 0, -1) if tokens[index].starts_line), 0)
    if kind in ("fn", "IMPL") and previous in (":", "&"):
        return _FUNCTION_TYPE
    if parser.accepts("|", "->"):
        return "a closure's parameters are names between two `|`, as in `|x, n: usize| x`"
    for token in (tokens[at], tokens[max(at - 1, 0)], *tokens[first : min(first + 2, at)]):
        if token.kind == "NAME" and token.span.text in _FOREIGN_WORDS:
            return _FOREIGN_WORDS[token.span.text]
    if kind == "." and tokens[at - 1].span.text == "tl":
        return "a `tl.constexpr` parameter is written `const BLOCK: usize`, and a type such as `tl.float32` is `f32`"
    if kind == ":" and parser.accepts("{"):
        return "a block stands between `{` and `}`"
    if kind == ":" and parser.accepts("]"):
        return "there are no slices; `:` stands alone, as in `x[:, None]`"
    if kind == ":" and previous == "NAME" and parser.accepts("="):
        return "a named argument is written `name = value`, and a new variable `let name: Type = value;`"
    if kind == previous == "*":
        return "write `powf(x, y)` for a power"
    if kind == previous == "+":
        return "write `x += 1`"
    if kind == "@":
        return "write `dot(a, b)` for a matrix product"
    if kind == "if" and parser.accepts("*"):
        return "write `if condition { a } else { b }`"
    if kind == "." and parser.accepts("FLOAT"):
        return "a number starts with a digit, as in `0.5`"
    if kind == "," and parser.accepts(";"):
        return "a tuple needs its parentheses: `(a, b)`"
    if kind == "fn" and parser.accepts("ERROR_STATEMENT"):
        return "functions do not nest; move it out, or write a closure: `let f = |x: f32| x * x;`"
    if kind in _COMPARISONS and parser.accepts("&&"):
        if kind == ">" and tokens[at - 2].kind == "<":
            return "generic arguments in an expression follow `::`, as in `zeros::<f32>(..)`"
        return "comparisons do not chain; write `a < b && b < c`"
    if kind == "=" and parser.accepts("{") and tokens[first].kind in ("if", "while", "}"):
        return "`==` compares"
    if kind == "where" and tokens[at + 1].kind == "(" and parser.accepts("FLOAT"):
        return "write `if condition { a } else { b }`, or in a pointer kernel `triton::where`"
    if kind == "::" and "use" in (token.kind for token in tokens[first:at]):
        return "a path has one file and one item, as in `use ops::softmax;`. There is no `std`: builtins need no `use`"
    if kind in KEYWORDS and not tokens[at].starts_line and parser.accepts("NAME"):
        return f"`{kind}` is reserved, so it cannot be a name"
    return None
