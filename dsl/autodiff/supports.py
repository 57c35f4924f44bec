"""Where a term of a fold may be other than its identity, so that its loop can skip the rest."""

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import TRUE, Mask
from tgc.dsl.autodiff.graph import Kind, Value, Variable, ordered
from tgc.dsl.autodiff.rewriting import rewritten

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def support(term: Value, op: str = "sum") -> Mask:
    """Conditions that all hold at some position of the current tiles, unless `term` is the identity of `op`."""
    found: dict[Value, Mask] = {}
    for node in ordered([term]):
        found[node] = _support(node, op, [found[arg] for arg in node.args])
    return found[term]


def _support(node: Value, op: str, given: list[Mask]) -> Mask:
    if node.op == "select" and node.args[2] is algebra.identity(op, node.elem):
        return algebra.conjuncts(node.args[0], *given[1])
    if node.op in ("reduce", "fold") and node.detail[0] == op:
        variable = node.detail[1]
        is_bound = node.op == "fold" or not variable.is_loop
        return tuple(each for each in given[0] if not (is_bound and variable in each.variables))
    if op != "sum":
        return ()
    match node.op:
        case "cast" | "neg" | "broadcast" | "/":
            return given[0]
        case "*" | "dot":
            return algebra.conjuncts(*given[0], *given[1])
        case "+" | "-" | "select":
            return tuple(each for each in given[-2] if each in given[-1])
    return ()


def exact_bounds(variable: Variable, mask: Mask) -> tuple[Value | None, Value | None, Mask]:
    """The scalar ends between which the variable meets some of the conditions, and which those are."""
    lo = hi = None
    met = []
    for condition in mask if variable.kind is not Kind.FIXED else ():
        if condition.op not in _MIRRORED:
            continue
        (left, right), op = condition.args, condition.op
        if _is_index(right, variable):
            left, right, op = right, left, _MIRRORED[op]
        if not _is_index(left, variable) or right.axes or variable in right.loops:
            continue
        if op in ("<=", ">"):
            if not variable.extent:
                continue
            right = algebra.add(algebra.apply("min", right, algebra.size(variable.extent)), algebra.size(1))
        if op.startswith("<"):
            hi = algebra.apply("min", hi, right) if hi else right
        else:
            lo = algebra.apply("max", lo, right) if lo else right
        met.append(condition)
    return lo, hi, tuple(met)


def _is_index(value: Value, variable: Variable) -> bool:
    return value.op == "index" and value.detail is variable


def assuming(root: Value, mask: Mask) -> Value:
    """`root` where the conditions hold. A loop inside it over one of their variables is another matter."""
    variables = frozenset().union(*(each.loops for each in mask))

    def rule(node: Value) -> Value | None:
        if node in mask:
            return TRUE
        is_rebound = node.op == "fold" and node.detail[1] in variables
        return node if is_rebound or node.op in ("recur", "until") else None

    return rewritten(root, rule) if mask else root
