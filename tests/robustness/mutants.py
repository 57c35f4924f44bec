"""Changes valid programs by a token or two. Each result must give a diagnostic, or a program that runs.

`python -m tests.robustness.mutants --count 20000 --seed 0` is the long run. A seed gives the same mutant for as long
as the sources are unchanged.
"""

import argparse
import random
import re
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

import tgc
from tests.kernels.compiling import compiled
from tgc.runtime.schedules.preference import Preference, forced
from tgc.sampling.calls import Calls, materialise
from tgc.sampling.signature import DEFAULT
from tgc.sampling.subject import subject_of

ROOT = Path(__file__).parents[2]
FOLDERS = ["examples", "ops", "tests/kernels/programs", "tests/checker/accept", "tests/safety"]
TOKEN = re.compile(r'"[^"\n]*"|\d[\d.]*\d|\w+|::|->|\.\.=?|&&|\|\||[-+*/<>=!]=|<<|\S')
KINDS = [
    "bool i8 u8 i32 u32 i64 u64 usize f16 bf16 f32 f64 f8e4m3 T",
    "Float Int Any Fp8",
    "+ - * / % & | ^ <<",
    "< <= > >= == !=",
    "= += -= *=",
    "&& ||",
    "0 1 2 3 16 128 0.0 1.0 0.5",
    "sum max min any all argmax argmin cumsum",
    "exp log sqrt rsqrt abs floor tanh sigmoid is_nan",
    "atomic_add atomic_max atomic_min fetch_add",
    "empty zeros",
    "empty_like zeros_like",
    "break continue return",
]
KIND_OF = {word: kind.split() for kind in KINDS for word in kind.split()}
SECONDS = 10


class Overdue(BaseException):
    pass


@cache
def programs():
    """Each `pub` function that needs no other file, with the items that it names."""
    found = []
    for path in sorted(path for folder in FOLDERS for path in (ROOT / folder).glob("*.tg")):
        text = re.sub(r"(?m)^\s*//.*\n", "", path.read_text())
        chunks = re.findall(r"(?ms)^(?=\S).*?(?:^\}|^(?:pub )?(?:use|const|type)\b[^;]*;|^\)[^\n]*;)$", text)
        items = {name[1]: chunk for chunk in chunks if (name := re.search(r"\b(?:fn|const|type) (\w+)", chunk))}
        imported = set(re.findall(r"\w+", " ".join(re.findall(r"\buse \w+::([^;]*);", text))))
        for name in (name for name, chunk in items.items() if "pub fn" in chunk):
            reached = [name]
            for each in reached:
                reached += [w for w in dict.fromkeys(TOKEN.findall(items[each])) if w in items and w not in reached]
            program = "\n".join(items[each] for each in reached)
            if imported.isdisjoint(TOKEN.findall(program)):
                found.append(program)
    return found


def mutant(seed):
    rng = random.Random(seed)
    text = rng.choice(programs())
    for _ in range(rng.choice([1, 1, 2])):
        text = rng.choice([_swap_indices, _change_kind, _change_kind, _rename, _delete_token, _move_line])(text, rng)
    return text


def _put(text, match, new):
    return text[: match.start()] + new + text[match.end() :]


def _swap_indices(text, rng):
    if not (pairs := list(re.finditer(r"(?<=[\[( ])(\w+), (\w+)(?=[\]),])", text))):
        return _change_kind(text, rng)
    pair = rng.choice(pairs)
    return _put(text, pair, f"{pair[2]}, {pair[1]}")


def _change_kind(text, rng):
    """A type for a type, an operator for an operator: at one place, or at all."""
    token = rng.choice([token for token in TOKEN.finditer(text) if token[0] in KIND_OF] or [TOKEN.search(text)])
    new = rng.choice(KIND_OF.get(token[0], [""]))
    if token[0].isalnum() and rng.random() < 0.4:
        return TOKEN.sub(lambda other: new if other[0] == token[0] else other[0], text)
    return _put(text, token, new)


def _rename(text, rng):
    names = list(re.finditer(r"\b[A-Za-z]\b", text)) or list(TOKEN.finditer(text))
    name = rng.choice(names)
    return _put(text, name, rng.choice([other[0] for other in names if other[0].isupper() == name[0].isupper()]))


def _delete_token(text, rng):
    return _put(text, rng.choice(list(TOKEN.finditer(text))), "")


def _move_line(text, rng):
    """Drops a statement, repeats it, or moves it a little."""
    lines = text.split("\n")
    at = rng.choice([at for at, line in enumerate(lines) if line.endswith(";")] or [0])
    line = lines.pop(at)
    for _ in range(rng.choice([0, 1, 1, 2])):
        lines.insert(max(at + rng.randint(-2, 2), 0), line)
    return "\n".join(lines)


def outcome(seed, target=None):
    """How far the mutant gets. Whatever this raises is a fault of tgc. With a `target`, what ran is compiled for it."""
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"), _deadline():
        try:
            module = tgc.compile(mutant(seed))
        except tgc.CompileError as error:
            assert "-->" in str(error)
            return "diagnostic"
        reached = [_call(getattr(module, name), rng, target) for name in module.__all__]
    return next((each for each in ("ran", "refused at run time") if each in reached), "compiled")


def _call(function, rng, target):
    calls = Calls(subject_of(function))
    wishes = {name: _wish(unknown, rng) for name, unknown in calls.unknowns.items()}
    if calls.undetermined() or calls.subject.takes_grid or (values := calls.solve(wishes)) is None:
        return "compiled"
    strategy, tma = rng.choice(["direct", "jam", "split", "gather", "bundle"]), rng.choice(["none", "all"])
    try:
        with forced(Preference(strategy, tile=16, tma=tma)):
            calls.subject.call(materialise(arguments := calls.arguments(wishes, values), "cpu"))
            if target:
                compiled(target, calls.subject.call, materialise(arguments, "meta"))
    except (tgc.LaunchError, IndexError, ArithmeticError) as error:
        if ".tg" not in str(error) and "<source>" not in str(error) and not isinstance(error, tgc.LaunchError):
            raise
        return "refused at run time"
    except Overdue:
        if not re.search(r"while|\.\.=?\w+::MAX|::MIN\.\.", calls.subject.source.text):
            raise
        return "compiled"  # A mutant may well loop for ever.
    return "ran"


def _wish(unknown, rng):
    if unknown.default is not None:
        return DEFAULT
    choices = {
        "type": [torch.float32] if torch.float32 in unknown.types and rng.random() < 0.5 else unknown.types,
        "size": [16, 32] if unknown.const else [1, 2, 3, 5, 18],
        "pack": [(2,), (1, 2)],
        "bool": [False, True],
        "int": [1, 2],
        "float": [0.5],
        "tensor": ["some"],
    }
    return rng.choice(choices.get(unknown.kind, [None]))


@contextmanager
def _deadline():
    def expire(*_):
        raise Overdue

    before = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", help="also compile for this GPU, such as sm_90; none is needed")
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        try:
            counts[outcome(seed, arguments.target)] += 1
        except (Exception, Overdue):
            counts["fault"] += 1
            print(f"seed {seed}:\n{mutant(seed)}\n{traceback.format_exc(-4)}", flush=True)
    print(dict(counts))
    return bool(counts["fault"])


if __name__ == "__main__":
    sys.exit(main())
