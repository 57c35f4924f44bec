"""A long generated statement is broken as a person would, and means the same."""

import ast

import pytest

from tgc.codegen.wrapping import wrap


@pytest.mark.parametrize(
    "lines",
    [
        ["x = f(a, b)"],
        ["result = function(", "    first_item, second_item", ")"],
        ["x = f(", "    the_first_argument,", "    the_second[:, None],", '    "a, (b + c",', ").to(T)"],
        ["x = f(", "    first_condition", "    & (a + b < limit)", "    & third_condition", ")"],
        ["x = (", "    a_tuple_of_one_long_item,", ")"],
        ["def name(", "    first: int, second: int", ") -> tuple[int, int, int]:"],
        ["a_statement_with = no_place + to_break_at"],
    ],
)
def test_layout(lines):
    statement = " ".join(line.strip() for line in lines).replace("( ", "(").replace(" )", ")")
    statement = statement.replace('",)', '")')
    assert wrap(statement, 30) == lines


@pytest.mark.parametrize("width", range(10, 120, 9))
def test_the_meaning_stays(width):
    statement = (
        r'x = f({"a\", [": (1,), "b": []}, g(h(a + b, c | d & e), p or q and r)[first, second], key=(u + v) * w)'
    )
    assert ast.dump(ast.parse("\n".join(wrap(statement, width)))) == ast.dump(ast.parse(statement))
