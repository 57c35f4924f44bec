"""Fuzzes the parser, guided by coverage. It needs `pip install atheris`, and no test runs it.

`python -m tests.robustness.fuzz_parser -max_total_time=60` takes libFuzzer's options. Any bytes must give a tree and
diagnostics that can be drawn, within ten seconds. An input that does not is saved in the working folder.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tgc"]):
    from tgc._pipeline import reformat
    from tgc.grammar import Source
    from tgc.grammar.encoding import decode
    from tgc.grammar.render import render

ROOT = Path(__file__).parents[2]


def try_bytes(data):
    """The formatter parses, and checks that its own output parses to the same tree."""
    source = Source("fuzz.tg", decode(data))
    formatted, diagnostics = reformat(source)
    assert formatted is not None or diagnostics
    for diagnostic in diagnostics:
        assert 0 <= diagnostic.span.start <= len(source.text)
        render(diagnostic)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for path in [*ROOT.glob("examples/*.tg"), *ROOT.glob("ops/*.tg")]:
            Path(corpus, path.name).write_bytes(path.read_bytes())
        atheris.Setup([sys.argv[0], "-timeout=10", "-max_len=1024", *sys.argv[1:], corpus], try_bytes)
        atheris.Fuzz()
