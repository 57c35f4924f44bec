"""The dimensions that are proven independent. Each function of `independence.tg` states its own."""

import re
from pathlib import Path

from tests.checker.support import check_text
from tgc._files import Files
from tgc._pipeline import check
from tgc.dsl.independence import ledger, splits
from tgc.dsl.ir.show import show
from tgc.ops._library import FOLDER


def described(function, program):
    def one(split):
        names = " with ".join(symbol.name for symbol in split.dimensions) + (" evenly" if split.even else "")
        unless = " or ".join(" and ".join(map(show, conditions)) for conditions in split.unless)
        return f"{names} unless {unless}" if unless else names

    return ", ".join(map(one, splits(function, program)[0])) or "none"


def proven(text):
    program = check_text(text).program
    exported = (function for function in program.functions.values() if function.exported)
    return {each.symbol.name: (described(each, program), each.doc) for each in exported}


def test_each_function_has_the_dimensions_that_it_states():
    found = proven(Path(__file__).with_name("independence.tg").read_text())
    assert len(found) > 30
    assert {name: text for name, (text, doc) in found.items() if text != doc.splitlines()[-1]} == {}


def test_a_proof_gives_up_on_very_many_calls(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_STATEMENTS", 500)
    signature = "<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32>"
    lines = [f"fn f{n + 1}{signature} {{ f{n}(&f{n}(x)) }}" for n in range(40)]
    text = "\n".join([f"fn f0{signature} {{ x.clone() }}", *lines, f"pub fn f{signature} {{ f40(x) }}"])
    assert proven(text) == {"f": ("none", "")}


def test_the_library_keeps_the_dimensions_that_the_docs_promise():
    text = "pub use attention_saving::attention; pub use ops::{embedding, linear, rms_norm, softmax};"
    files = Files()
    program = check(files.add(str(FOLDER / "ops.some"), text), files).program
    found = {each.symbol.name: described(each, program) for each in program.functions.values() if each.exported}
    assert re.fullmatch(r"B unless dropout > 0.0, G with H evenly unless .*", found.pop("attention"))
    assert found == {"embedding": "B, D", "linear": "B, N", "rms_norm": "B", "softmax": "B"}
