"""A Pygments lexer for tg, which Pygments finds by its entry point. It takes any text, whether or not it parses."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from tgc.dsl.core.builtins import FUNCTIONS
from tgc.dsl.core.elements import Prim
from tgc.grammar.lexer.tokens import KEYWORDS

_SUFFIX = r"(?:[a-z]\w*)?"


class TgLexer(RegexLexer):
    """The tg tile language."""

    name = "tg"
    aliases = ["tg"]  # noqa: RUF012
    filenames = ["*.tg"]  # noqa: RUF012

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"\s+", Whitespace),
            (r"//(?:/(?!/)|!).*", String.Doc),
            (r"//.*", Comment.Single),
            (r"/\*", Comment.Multiline, "comment"),
            (r'"', String.Double, "string"),
            (r"(#\[)(\w+)", bygroups(Punctuation, Name.Decorator)),
            (r"@[\w.:]+", Name.Decorator),
            (r"0[xob]\w+", Number.Integer),
            (rf"\d[\d_]*(?:\.\d[\d_]*(?:[eE][+-]?\d+)?|[eE][+-]?\d+|\.(?![.\w])){_SUFFIX}", Number.Float),
            (rf"\d[\d_]*{_SUFFIX}", Number.Integer),
            (r"\.\.=?", Operator),
            (r"(\.|::)([a-z_]\w*)(?=\(|::<)", bygroups(Punctuation, Name.Function)),
            (r"(fn)(\s+)(\w+)", bygroups(Keyword, Whitespace, Name.Function)),
            (words(("true", "false", "None"), suffix=r"\b"), Keyword.Constant),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            (r"axis(?= +\w+ *[,>])|impl(?=\s+Fn\b)", Keyword),
            (words(["dtype", "str", *(prim.value for prim in Prim)], suffix=r"\b(?! *=[^=])"), Keyword.Type),
            (words(list(FUNCTIONS), suffix=r"(?=\(|::<)"), Name.Builtin),
            (r"\w+!(?=\()", Name.Function.Magic),
            (r"[A-Z][A-Z\d_]*\b", Name.Constant),
            (r"[A-Z]\w*", Name.Class),
            (r"\w+", Name),
            (r"->|[()\[\]{},;:.#]", Punctuation),
            (r"[-+*/%&|^!<>=]", Operator),
            (r".", Text),
        ],
        "comment": [
            (r"/\*", Comment.Multiline, "#push"),
            (r"\*/", Comment.Multiline, "#pop"),
            (r"[^*/]+|[*/]", Comment.Multiline),
        ],
        "string": [
            (r'"', String.Double, "#pop"),
            (r"\\[\s\S]|\{\{", String.Escape),
            (r"\{\w+\}", String.Interpol),
            (r'[^"\\{]+|[\\{]', String.Double),
        ],
    }
