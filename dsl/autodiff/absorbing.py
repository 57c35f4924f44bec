"""Moves the conditions on a product into the read of an operand, so that its loop is a plain one."""

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import Mask
from tgc.dsl.autodiff.graph import Value
from tgc.dsl.autodiff.rewriting import replaced
from tgc.dsl.autodiff.sizes import Sizes


def absorbed(value: Value, mask: Mask, sizes: Sizes) -> tuple[Value, Mask]:
    """A read out of range gives 0, and so does its product. Gives the conditions that are left."""
    product, _ = algebra.factored(value)
    while product.op == "fold" and product.detail[0] == "sum":
        if any(product.detail[1] in each.loops for each in mask):
            return value, mask
        product = product.args[0]
    axes = frozenset().union(*(each.axes for each in mask))
    reads = [each for each in product.args if each.op == "load" and axes <= each.axes] if product.op == "dot" else []
    if not reads or not axes or not axes <= product.axes:
        return value, mask
    read = reads[0]
    pairs = zip(read.args, sizes.shape(read.detail.type), strict=True)
    implied = [each for pair in pairs for each in algebra.within(*pair)]
    tiles = [each for each in mask if each.axes and each not in implied]
    at = next(at for at, index in enumerate(read.args) if index.axes & axes)
    index = (
        *read.args[:at],
        algebra.select(algebra.all_of(tiles), read.args[at], algebra.size(-1)),
        *read.args[at + 1 :],
    )
    left = tuple(each for each in mask if not each.axes and each not in implied)
    return replaced(value, {read: algebra.load(read.detail, index)}), left
