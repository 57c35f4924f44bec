"""Operands are evaluated in the order in which they are written, and a later one cannot spoil an earlier one."""

import pytest
import torch

import tgc
from tests.kernels.support import DEVICE

HELPERS = """type Pair = DenseTensor<[1, 2], f32>;
fn bump(y: &mut Pair) -> f32 { par for n in tiles(2) { y[0, n] += 1.0; } 0.0 }
fn look(x: &Pair, a: f32) {}
fn new() -> Pair { zeros([1, 2]) }
fn digits(a: f32, b: f32, c: f32 = a) -> f32 { a * 100.0 + b * 10.0 + c }
"""


@pytest.mark.parametrize(
    ("arguments", "want"), [("v, { v = 5.0; v }", 151), ("b = v, a = { v = 5.0; v }, c = 0.0", 510)]
)
def test_an_argument_keeps_the_value_that_it_had(arguments, want):
    assert tgc.compile(f"{HELPERS} pub fn f() -> f32 {{ let mut v = 1.0; digits({arguments}) }}").f() == want


def test_an_update_writes_the_element_that_it_read():
    f = tgc.compile("""pub fn f(y: &mut DenseTensor<[2], f32>) {
        par for once in 0..1 { let mut i = 0; y[i] += { i += 1; 10.0 }; }
    }""").f
    y = torch.tensor([1.0, 2.0], device=DEVICE)
    f(y)
    assert y.tolist() == [11, 2]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("look(y.contiguous(), bump(y));", "borrow-conflict"),
        ("let t = (new(), y.contiguous()); let z = t.0; bump(y); look(t.1, 0.0);", "borrow-conflict"),
        ("let mut a = new(); let t = (a, { let b = a; a = new(); b });", "borrow-conflict"),
        ("let mut a = new(); let b = a; let t = c && { a = new(); true }; bump(&mut a);", "moved"),
    ],
)
def test_a_tensor_is_not_changed_behind_a_value_that_holds_it(body, code):
    with pytest.raises(tgc.CompileError, match=rf"1 error\s+error\[{code}\]"):
        tgc.compile(f"{HELPERS} pub fn f(y: &mut Pair, c: bool) {{ {body} }}")


def test_a_plain_borrow_sees_a_later_write():
    y = torch.zeros(1, 2, device=DEVICE)
    tgc.compile(f"{HELPERS} pub fn f(y: &mut Pair) {{ look(y, bump(y)); }}").f(y)
    assert y.tolist() == [[1, 1]]
