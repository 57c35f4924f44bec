"""`#[autocast(policy, cuda = policy, cpu = policy, since = "2.12")]`: which arguments `torch.autocast` converts."""

import re

from tgc.dsl import ir
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.errors import items
from tgc.dsl.core.elements import FLOAT, HALVES, Prim, possible
from tgc.dsl.core.types import Borrow, Option, Tensor
from tgc.grammar import syntax

_DEVICES = ("cuda", "cpu")
_TARGETS = {"lower": HALVES, "f32": {Prim.F32}, "promote": FLOAT}
"""The types that each policy may convert to. It applies to the parameters that take them all."""


def check_autocast(attribute: syntax.Attribute, function: ir.Function, public: bool) -> ir.Autocast:
    if not public or function.placement is not ir.Placement.HOST:
        problem = "`#[autocast]` converts the arguments that Python gives, so it needs a `pub` host function"
        raise items.bad_attribute(attribute.span, problem)
    written = Invocation(attribute.name, attribute.args, attribute.span).match(["policy", *_DEVICES, "since"], [])
    if any(arg.name is None for arg in attribute.args[1:]):
        raise items.bad_attribute(attribute.span, "write one policy for all devices, or name them: `cuda = f32`")
    since = _version(written.pop("since")) if "since" in written else None
    rules = {key: _rule(node, function) for key, node in written.items()}
    if not rules:
        raise items.unknown_policy(attribute.span)
    by_device = {device: rules.get(device, rules.get("policy")) for device in _DEVICES}
    return ir.Autocast(tuple((device, *rule) for device, rule in by_device.items() if rule), since)


def _rule(node: syntax.Expr, function: ir.Function) -> tuple[str, tuple[int, ...]]:
    policy = node.span.text
    if policy not in _TARGETS:
        raise items.unknown_policy(node.span)
    types = [param.type.of if isinstance(param.type, Option) else param.type for param in function.params]
    fitting = {
        at: of for at, of in enumerate(types) if isinstance(of, Tensor) and _TARGETS[policy] <= possible(of.elem)
    }
    read = {at: of.elem for at, of in fitting.items() if of.borrow is Borrow.SHARED}
    for at, of in fitting.items():
        if at not in read and of.elem in read.values() and not isinstance(of.elem, Prim):
            raise items.autocast_of_written(node.span, function.params[at].symbol, str(of.elem))
    if not read:
        raise items.nothing_to_autocast(node.span, sorted(prim.value for prim in _TARGETS[policy]))
    return policy, tuple(read)


def _version(node: syntax.Expr) -> tuple[int, int]:
    found = isinstance(node, syntax.StringLiteral) and re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", node.value)
    if not found:
        raise items.bad_attribute(node.span, '`since` is a version of torch, such as `"2.12"`')
    return int(found[1]), int(found[2])
