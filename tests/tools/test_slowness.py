"""`tgc inspect` and `tgc bench` name the line that is slow, and are silent about what is fast."""

import json
import re
from pathlib import Path

import pytest

from tgc.cli import main

SLOW = Path(__file__).with_name("slow.tg")


def findings(text):
    """The source line of each, its problem and its help."""
    lines = SLOW.read_text().split("\n")
    found = re.findall(r"slow: slow\.tg:(\d+): (.*)\n +help: (.*)", text)
    assert len(found) == text.count("slow: ")
    return [f"{lines[int(line) - 1].strip()} | {problem} | {help}" for line, problem, help in found]


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (["strided"], [r"let tile = x\[m, 3 \* n\]; \| `x` is read in \d+ scalar loads.*bare axis"]),
        (["stops", "--dims", "M=64,N=64,stop=4096"], [r"while at < stop .* not pipelined.*write a `for`"]),
        (["long_rows", "--dims", "N=131072"], [r".*row.* \| each thread spills \d+ bytes.*loop over `tiles`"]),
        (["by_hand", "--dims", "M=4,N=4000000"], [r"for n in tiles\(N\).*`Softmax::new", r"par for.*fills 4 of"]),
    ],
    ids=["scalar loads", "no pipeline", "spill", "softmax and grid"],
)
def test_inspect_names_the_line(capsys, call, wanted):
    assert main(["inspect", str(SLOW), *call, "--strategy", "direct"]) == 0
    found = findings(capsys.readouterr().out)
    assert len(found) == len(wanted) and all(map(re.match, wanted, found)), found


@pytest.mark.parametrize("call", [[str(SLOW), "long_rows"], ["ops", "embedding"]], ids=["short rows", "embedding"])
def test_a_fast_kernel_gets_no_advice(capsys, call):
    assert main(["inspect", *call]) == 0
    assert "slow: " not in capsys.readouterr().out


def test_bench_gives_advice_too(capsys):
    call = ["bench", str(SLOW), "by_hand", "--dims", "M=2,N=8,16"]
    assert main(call) == 0
    [found] = findings(capsys.readouterr().out)
    assert "softmax written by hand" in found
    assert main([*call, "--format", "json"]) == 0
    assert "`Softmax::new" in json.loads(capsys.readouterr().out.split("\n")[0])["advice"][0]["help"]
