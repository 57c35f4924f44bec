"""Turns the source of a `@triton.jit` function into a Python function that means what Triton's compiler takes it to.

The result takes a `Machine` before its own parameters, and hands it each operation whose meaning in Triton is not
Python's. It keeps the original's file name, line numbers and globals, and adds no name to them.
"""

import ast
import inspect
import textwrap
from types import CodeType, FunctionType

from triton import JITFunction

# No identifier is spelled so, so no name in a kernel can shadow it.
_MACHINE = "<machine>"
_CACHE = "_tgc_on_cpu"

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
    ast.Invert: "invert",
}


def rewritten(jitted: JITFunction) -> FunctionType:
    """The CPU's form of a `@triton.jit` function. It is made once."""
    result: FunctionType | None = vars(jitted).get(_CACHE)
    if result is None:
        # Triton's copy of the source is the one that was imported; the file may have changed since.
        lines = getattr(jitted, "raw_src", None) or inspect.getsourcelines(jitted.fn)[0]
        result = vars(jitted)[_CACHE] = _rewrite(jitted.fn, "".join(lines))
    return result


def _rewrite(function: FunctionType, source: str) -> FunctionType:
    module = ast.parse("\n" * (function.__code__.co_firstlineno - 1) + textwrap.dedent(source))
    [definition] = module.body
    assert isinstance(definition, ast.FunctionDef)
    # Only the code of the body is used, so the decorators, annotations and defaults are never evaluated.
    definition.args.posonlyargs.insert(0, ast.arg(_MACHINE))
    definition.body = [_Rewriter().visit(statement) for statement in definition.body]
    compiled = compile(ast.fix_missing_locations(module), function.__code__.co_filename, "exec")
    [code] = (item for item in compiled.co_consts if isinstance(item, CodeType) and item.co_name == definition.name)
    scope = function.__globals__
    if function.__closure__:
        scope = {**scope, **inspect.getclosurevars(function).nonlocals}
    result = FunctionType(code, scope, function.__name__, function.__defaults__)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _ask(method: str, at: ast.AST, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
    """A call of the machine's `method`, placed on the first line of `at`."""
    call = ast.Call(ast.Attribute(ast.Name(_MACHINE, ast.Load()), method, ast.Load()), list(args), keywords or [])
    ast.copy_location(call, at)
    call.end_lineno, call.end_col_offset = call.lineno, call.col_offset
    return call


def _operator(op: ast.AST) -> ast.expr:
    return ast.Constant(f"__{_OPERATORS[type(op)]}__")


class _Rewriter(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return _ask("constant", node, node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return node

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.expr:
        self.generic_visit(node)
        return _ask("tuple", node, node) if isinstance(node.ctx, ast.Load) else node

    visit_List = visit_Tuple

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        self.generic_visit(node)
        return _ask("tuple", node, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _ask("attribute", node, self.visit(node.value), ast.Constant(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        index = self.generic_visit(node.slice) if isinstance(node.slice, ast.Tuple) else self.visit(node.slice)
        assert isinstance(index, ast.expr)
        return _ask("item", node, self.visit(node.value), index)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return _ask("call", node, node.func, *node.args, keywords=node.keywords)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _ask("unary", node, _operator(node.op), self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _ask("binary", node, _operator(node.op), self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        [op], [right] = node.ops, node.comparators
        if isinstance(op, ast.Is | ast.IsNot):
            return _ask("identical", node, node.left, right, ast.Constant(isinstance(op, ast.Is)))
        return _ask("binary", node, _operator(op), node.left, right)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operands = (
            ast.Lambda(ast.arguments([], [], None, [], [], None, []), self.visit(value)) for value in node.values
        )
        return _ask("logical", node, ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_If(self, node: ast.If | ast.IfExp | ast.While | ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = _ask("truth", node, node.test)
        return node

    visit_IfExp = visit_While = visit_Assert = visit_If

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.iter = _ask("iterate", node, node.iter)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _ask("variable", node, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        assert isinstance(node.target, ast.Name)
        value = ast.copy_location(ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        assert node.value is not None
        method = "constant" if ast.unparse(node.annotation).endswith("constexpr") else "variable"
        return ast.copy_location(ast.Assign([node.target], _ask(method, node, self.visit(node.value))), node)
