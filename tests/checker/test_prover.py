from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tgc.dsl.core.dims import dim, operate
from tgc.dsl.core.prover import Claim, Facts, Verdict
from tgc.dsl.core.symbols import Symbol
from tgc.grammar import Source, Span

SYMBOLS = [Symbol(name, Span(Source("main.tg", ""), 0, 0)) for name in "MNK"]
M, N, K = map(dim, SYMBOLS)
NATURAL = Facts(frozenset(SYMBOLS[:2]))
"""`K` may be negative."""


def op(operation, left, right):
    return operate(operation, dim(left), dim(right))


def claim(left, relation, right):
    return Claim(dim(left), relation, dim(right))


@pytest.mark.parametrize(
    ("facts", "question", "verdict"),
    [
        ([], (M, "<=", M * 2), Verdict.YES),
        ([], (K, "<=", K * 2), Verdict.LAUNCH),
        ([], (op("/", M, 2), "<=", M), Verdict.YES),
        ([], (op("cdiv", M, 128) * 128, ">=", M), Verdict.YES),
        ([], (op("min", M, N), "<=", op("max", M, 1)), Verdict.YES),
        ([], (op("min", M, N), ">=", 0), Verdict.YES),
        ([], (M + 1, "==", M), Verdict.NO),
        ([], (op("%", M * 2 + 1, 2), "==", 0), Verdict.NO),
        ([], (M, "==", N), Verdict.LAUNCH),
        ([], (op("/", M, N), "<=", M), Verdict.LAUNCH),
        ([(N, "!=", 0)], (op("/", M, N), "<=", M), Verdict.YES),
        ([(N, "!=", 0), (op("%", M, N), "==", 0)], (op("/", M, N) * N, "==", M), Verdict.YES),
        ([(op("%", M, 2), "==", 0)], (op("/", M, 2) * 2, "==", M), Verdict.YES),
        ([(op("%", M, 4), "==", 0)], (op("%", M, 2), "==", 0), Verdict.YES),
        ([(M, "<=", N), (N, "<", K)], (M, ">=", K), Verdict.NO),
        ([(M, "==", N)], (op("cdiv", M * K, 8), "==", op("cdiv", N * K, 8)), Verdict.YES),
        ([(N, ">", 0)], (M, "<=", M * N), Verdict.YES),
    ],
)
def test_verdicts(facts, question, verdict):
    known = NATURAL
    for fact in facts:
        known = known.assume(claim(*fact))
    assert known.decide(claim(*question)) is verdict


def combine(operation, left, right):
    return {"+": left + right, "-": left - right, "*": left * right}.get(operation) or op(operation, left, right)


dims = st.recursive(
    st.sampled_from([M, N, K]) | st.integers(-2, 4).map(dim),
    lambda inner: st.builds(combine, st.sampled_from(["+", "-", "*", "/", "%", "cdiv", "min", "max"]), inner, inner),
    max_leaves=3,
)
claims = st.builds(Claim, dims, st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), dims)


def holds(question, values):
    """None where it divides by zero."""
    left, right = (side.substitute(values).constant for side in (question.left, question.right))
    if left is None or right is None:
        return None
    sign = "<" if left < right else ">" if left > right else "="
    return sign != "=" if question.relation == "!=" else sign in question.relation


@settings(max_examples=200)
@given(st.lists(claims, max_size=2), claims)
def test_no_verdict_has_a_counterexample(facts, question):
    known = NATURAL
    for fact in facts:
        known = known.assume(fact)
    verdict = known.decide(question)
    for numbers in product([0, 1, 2, 5], [0, 1, 3], [-3, -1, 0, 2]) if verdict is not Verdict.LAUNCH else ():
        values = dict(zip(SYMBOLS, map(dim, numbers), strict=True))
        if all(holds(fact, values) for fact in facts):
            assert holds(question, values) in (None, verdict is Verdict.YES)
