"""Whether a product that is kept for the backward pass may be rounded to its operands' type, as a linear layer's is.

That halves its memory. But the forward pass goes on from the exact sum, so what follows may rely on digits, or on a
range, that the narrow type lacks. Only a layer's activation is taken to rely on neither.
"""

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.activity import is_float
from tgc.dsl.autodiff.graph import Value, ordered
from tgc.dsl.core.elements import REAL, Elem, possible

_SMOOTH = ("exp", "exp2", "expm1", "tanh", "tanh_approx", "erf", "sigmoid", "log1p", "fma")
_ARITHMETIC = ("+", "-", "*", "/", "neg", "cast", "select")
_LEAST_FACTOR = 1 / 64
"""What is scaled down further may be too large for f16."""


def kept_type(value: Value, written: list[Value], is_mean: bool) -> Elem:
    """`written` has all that the kernel stores. Anything may follow the mean of a `Softmax`, as it may attention."""
    nodes = ordered([value], lambda each: each.op != "reduce")
    elems = {node.args[0].elem for node in nodes if _is_matrix_product(node) and node.axes == value.axes}
    if len(elems) != 1 or not possible(narrow := elems.pop()) <= REAL:
        return value.elem
    after: dict[Value, None] = {}
    for node in ordered(written):
        if any(arg is value or arg in after for arg in node.args):
            after[node] = None
    are_results_narrow = all(each.elem == narrow for each in written if each is value or each in after)
    return narrow if are_results_narrow and (is_mean or _is_activation(value, after)) else value.elem


def _is_matrix_product(node: Value) -> bool:
    """One with a vector is a row's statistic, whose error would be in the whole row."""
    return node.op == "dot" and bool(node.args[0].axes - node.args[1].axes and node.args[1].axes - node.args[0].axes)


def _is_activation(product: Value, after: dict[Value, None]) -> bool:
    """Whether it meets one bias at most, no scale, and then only smooth functions and gates."""
    linear, biases = {product}, set[Value]()
    for node in after:
        if node.op not in _ARITHMETIC and node.detail not in _SMOOTH:
            return False
        if linear.isdisjoint(node.args):
            continue
        others = [arg for arg in node.args if arg is not product and arg not in after]
        number = algebra.number_of(others[0]) if others else None
        match node.op:
            case "neg" | "cast" | "select":
                linear.add(node)
            case "+" | "-" if not others or number is not None or _has_product(others[0], product):
                linear.add(node)
            case "+" if _is_read(others[0]):
                biases.add(others[0])
                linear.add(node)
            case "*" if number is not None and abs(number) >= _LEAST_FACTOR:
                linear.add(node)
            case "*" if others and _is_gate(others[0], product):
                pass
            case _ if others:
                return False
    return len(biases) <= 1


def _has_product(value: Value, like: Value) -> bool:
    return any(node.op == "dot" and node.axes == like.axes for node in ordered([value]))


def _is_read(value: Value) -> bool:
    """Perhaps of an `Option`. A computed term, such as the norms in a distance, may cancel the product."""
    nodes = ordered([value], lambda each: is_float(each) and each.op != "load")
    return all(node.op in ("cast", "select", "const") for node in nodes)


def _is_gate(value: Value, like: Value) -> bool:
    """Whether each element has a factor of its own, and no scale of its row, column or block."""
    reads = (node for node in ordered([value]) if node.op == "load" and node.axes == like.axes)
    return _has_product(value, like) or any(not any(arg.op == "/" for arg in node.args) for node in reads)
