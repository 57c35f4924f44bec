"""The arguments of `test`, `bench` and `inspect`. Each mistake is a `UsageError`. Importing this loads torch."""

import importlib
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import Any

import torch

from tgc._errors import UsageError
from tgc.cli import samples
from tgc.dsl.checker.errors import listing
from tgc.runtime.errors import LaunchError
from tgc.sampling.calls import Arguments, Calls, format_values, launches
from tgc.sampling.signature import DEFAULT, Signature, Unknown
from tgc.sampling.subject import Subject, module_of, private_subject, subjects_in

_USUAL_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn, torch.int32)
_USUAL_SCALARS = {"bool": False, "int": 1, "float": 1.0}
_USUAL_SIZE, _USUAL_CONSTANT, _USUAL_COUNTED = 4096, 128, 256
_MOST_CALLS = 1000


class Values(list[Any]):
    """What `--dims` gives one name. The `words` are as they were typed."""

    def __init__(self) -> None:
        self.words: list[str] = []


Dims = dict[str, Values]


@dataclass(frozen=True, slots=True)
class Point:
    """One call, and the values that tell it from others."""

    values: dict[str, Any]
    arguments: Arguments


def parse_dims(texts: Sequence[str]) -> Dims:
    """`M=4096,N=256..8192,K=1,16,T=bf16`: a value with no name continues the list before it."""
    dims: Dims = {}
    for text in texts:
        values = None
        for item in text.split(","):
            name, equals, value = (part.strip() for part in item.rpartition("="))
            if equals and name in dims:
                raise UsageError(f"`--dims` gives `{name}` twice")
            values = dims.setdefault(name, Values()) if equals and name.isidentifier() else None if equals else values
            if values is None or not value:
                raise UsageError(f"`--dims {text}` must be like `M=4096,K=1,16,N=256..8192,T=bf16`")
            values += _values(value)
            values.words.append(value)
    return dims


def dims_for(subject: Subject, dims: Dims) -> dict[str, list[Any]]:
    """A `&str` parameter takes each word as it is, apart from the `none` of an `Option`."""
    found: dict[str, list[Any]] = dict(dims)
    for name, unknown in Signature(subject).unknowns.items():
        if name in dims and unknown.kind == "text":
            found[name] = [None if unknown.optional and word.lower() == "none" else word for word in dims[name].words]
    return found


def imported(reference: str, option: str) -> Any:
    """What `module:name` or `file.py:name` names. The working folder is searched first, as by `python -m`."""
    home, _, name = reference.rpartition(":")
    if not home or not name:
        raise UsageError(f"`{option} {reference}` must be like `module:name` or `file.py:name`")
    sys.path.insert(0, os.path.dirname(os.path.abspath(home)) if home.endswith(".py") else os.getcwd())
    try:
        module = _run_file(home) if home.endswith(".py") else importlib.import_module(home)
    except (Exception, SystemExit) as error:  # The module is the user's.
        raise UsageError(f"cannot import `{home}`: {type(error).__name__}: {error}") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"`{home}` has no `{name}`") from None


def reference_of(text: str | None) -> Callable[..., Any] | None:
    found = None if text is None else imported(text, "--against")
    if text is not None and not callable(found):
        raise UsageError(f"`{text}` is not a function")
    return found


def subjects_of(file: str, function: str | None) -> list[Subject]:
    """`function` is a name, or a call. It may be private."""
    name = function and function.partition("(")[0].strip()
    private = private_subject(file, name) if name and not hasattr(module_of(file), name) else None
    return [private] if private else subjects_in(file, name)


def only(subjects: Sequence[Subject], like: str | None = None) -> Subject:
    """The one function of a file, or else the one whose name ends the reference `like`."""
    named = [subject for subject in subjects if subject.name == re.split("[:.]", like or "")[-1]]
    if len(subjects) > 1 and not named:
        raise UsageError(f"name a function after the file: it has {listing([subject.name for subject in subjects])}")
    return (named or subjects)[0]


def points(subject: Subject, function: str | None, dims: Dims, target: str, guess: bool) -> list[Point]:
    """A call for each combination of `dims`, checked on meta tensors. With `guess`, missing sizes get usual values."""
    found, call = [], function if "(" in (function or "") else None
    for values in _combinations(dims if call else dims_for(subject, dims)):
        try:
            point = _from_call(subject, call, values) if call else _from_signature(subject, values, target, guess)
            launches(subject.call, point.arguments, target)
        except (LaunchError, TypeError) as error:
            raise UsageError(f"{error} (with {format_values(values)})" if values else str(error)) from None
        found.append(point)
    return found


def _combinations(dims: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    for count, values in enumerate(itertools.product(*dims.values())):
        if count == _MOST_CALLS:
            raise UsageError(f"`--dims` has more than {_MOST_CALLS} combinations")
        yield dict(zip(dims, values, strict=True))


def _from_signature(subject: Subject, given: Mapping[str, Any], target: str, guess: bool) -> Point:
    calls = Calls(subject)
    requested = {name: values[0] for name, values in calls.validated({n: [v] for n, v in given.items()}).items()}
    if missing := [name for name in calls.undetermined() if name not in requested or name in calls.tensors]:
        grid, order = ("(64,), ", ", with the grid first") if subject.takes_grid else ("", "")
        raise UsageError(
            f"the signature of `{subject.name}` does not determine {listing(missing)}: "
            f'write a call after the file, such as "{subject.name}({grid}f32[65536], ...)"{order}'
        )
    open_sizes = [n for n, u in calls.unknowns.items() if u.is_size and u.default is None]
    if not guess and (missing := [name for name in open_sizes if name not in requested]):
        example = ",".join(f"{name}={given.get(name, 1024)}" for name in open_sizes)
        raise UsageError(f"`{subject.name}` needs {listing(missing)}, as in `--dims {example}`")
    requested = {
        name: requested[name] if name in requested else _usual(unknown) for name, unknown in calls.unknowns.items()
    }
    fixed = [name for name in requested if name in given or name not in open_sizes]
    requested = calls.within_budget(requested, fixed, _USUAL_COUNTED, target) if guess else requested
    values = calls.solve(requested, fixed)
    if values is None:
        raise UsageError(
            f"no sizes were found that satisfy the `where` facts of `{subject.name}`: give them in `--dims`"
        )
    requested = {name: request if request is DEFAULT else values[name] for name, request in requested.items()}
    described = {name: value for name, value in calls.describe(values).items() if requested[name] is not DEFAULT}
    return Point(described, calls.arguments(requested, values))


def _from_call(subject: Subject, text: str, values: dict[str, Any]) -> Point:
    if unused := [name for name, v in values.items() if type(v) is not int or not re.search(rf"\b{name}\b", text)]:
        raise UsageError(f"with a call, `--dims` gives only the sizes that it names, and not {listing(unused)}")
    module = SimpleNamespace(**{subject.name: subject.python})
    [call] = samples.parse(text, {name: [value] for name, value in values.items()}, module)
    names = list(subject.spellings)
    if sum(isinstance(key, int) for key in call.args) > len(subject.function.params):
        raise UsageError(f"`{subject.name}` takes at most {len(subject.function.params)} arguments by position")
    return Point(values, {names[key] if isinstance(key, int) else key: arg for key, arg in call.args.items()})


def _usual(unknown: Unknown) -> Any:
    if unknown.kind == "tensor":
        return "some"
    if unknown.default is not None and not (unknown.kind == "type" and unknown.inferred):
        return DEFAULT
    if unknown.is_size:
        return unknown.validate(_USUAL_CONSTANT if unknown.const else _USUAL_SIZE)
    if unknown.optional:
        return None
    if unknown.kind == "type":
        return next((dtype for dtype in _USUAL_TYPES if dtype in unknown.types), unknown.types[0])
    return _USUAL_SCALARS[unknown.kind]


def _values(text: str) -> list[Any]:
    if found := re.fullmatch(r"(\d{1,19})\.\.(\d{1,19})", text):
        if (low := int(found[1])) > (high := int(found[2])):
            raise UsageError(f"the range `{text}` is empty")
        return sorted({low, high, *(2**n for n in range(high.bit_length()) if 2**n > low)})
    for number in (int, float):
        with suppress(ValueError):
            return [number(text)]
    return [samples.WORDS.get(text.lower(), text)]


def _run_file(path: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"_tgc_user_{os.path.basename(path)[:-3]}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
