"""Holds the results and derived gradients of a random program to those of the evaluator, under one schedule."""

import inspect
from collections import Counter
from contextlib import nullcontext

import torch

import tgc
from tests.fuzz import races
from tests.fuzz.gradients.terms import Run
from tests.fuzz.harness import DTYPES
from tests.kernels.compiling import compiled
from tgc.runtime.schedules.preference import Preference, forced

_TOLERANCES = {"f64": 1e-10, "f32": 5e-5, "f16": 4e-3, "bf16": 3e-2}
"""As a share of the largest element of a tensor, and of 1."""
_LARGEST = 1e4
_SENSITIVITY_MARGIN = 8


def check(program, random, device, compile_for=None):
    """Raises if the program is refused, or a result or a gradient is wrong. Returns counts of what was tested.

    It is undecided if the evaluator's values are not finite or very large, or if they differ near a kink.
    """
    kernel = tgc.compile(str(program)).kernel
    generator = torch.Generator().manual_seed(random.randrange(2**32))
    inputs = _inputs(program, random, generator)
    wanted = [name for name in program.wrt if inputs[name] is not None]
    if len(wanted) > 1 and random.random() < 0.3:
        wanted = random.sample(wanted, random.randint(1, len(wanted) - 1))
    seed = random.randrange(2**32)
    want, run = _evaluated(program, inputs, wanted, seed)
    if not wanted or not all((tensor.abs() < _LARGEST).all() for tensor in want.values()):
        return Counter(undecided=1)
    schedule = _schedule(program, random)
    given = {name: _placed(tensor, random, device).requires_grad_(name in wanted) for name, tensor in _present(inputs)}
    known = {**program.sizes, **program.scalars, **inputs, **given, "T": DTYPES[program.prim]}
    arguments = {name: known[name] for name in inspect.signature(kernel).parameters}
    try:
        with forced(schedule), races.watching() if device == "cpu" else nullcontext():
            got = _differentiated(kernel(**arguments), given, wanted, seed, run.dtype)
            tgc.check_indices()
        if wrong := _difference(program, got, want, lambda: _sensitivity(program, inputs, wanted, seed, want)):
            if run.closest < _TOLERANCES[program.prim]:
                return Counter(undecided=1)
            raise AssertionError(f"{wrong}, with gradients for {', '.join(wanted)}")
    except Exception as error:
        error.add_note(f"under {schedule}")
        raise
    counts = Counter(programs=1, gradients=len(wanted))
    if compile_for:
        meta = {name: tensor.detach().to("meta").requires_grad_(name in wanted) for name, tensor in given.items()}
        with forced(schedule):
            compiled(compile_for, lambda: _differentiated(kernel(**arguments | meta), meta, wanted, seed, run.dtype))
        counts[f"compiled for {compile_for}"] += 1
    return counts


def _present(inputs):
    return [(name, tensor) for name, tensor in inputs.items() if tensor is not None]


def _inputs(program, random, generator):
    """In a fifth of the programs they are halves, and so full of ties."""
    inputs, is_tied = {}, random.random() < 0.2
    for param in program.params:
        shape = [size.of(program.sizes) for size in param.shape]
        if param.name in program.broadcast:
            shape = [random.choice([1, size]) for size in shape][random.randint(0, 1) :]
        if param.below:
            tensor = torch.randint(max(param.below.of(program.sizes), 1), shape, generator=generator).int()
            if param.is_offsets:
                tensor = tensor.sort().values
                tensor[0], tensor[-1] = 0, param.below.of(program.sizes)
        else:
            tensor = torch.randn(shape, generator=generator, dtype=torch.float64) * 0.75
            tensor = ((tensor * 2).round() / 2 if is_tied else tensor).to(DTYPES[program.prim])
        inputs[param.name] = None if param.name in program.absent else tensor
    return inputs


def _placed(tensor, random, device):
    tensor = tensor.to(device, copy=True)
    return tensor.mT.contiguous().mT if tensor.ndim > 1 and random.random() < 0.2 else tensor


def _evaluated(program, inputs, wanted, seed):
    run = Run(program.sizes, DTYPES[program.prim])
    leaves = {name: x.double().clone() if x.is_floating_point() else x for name, x in _present(inputs)}
    run.update(program.scalars | inputs | {"gain": torch.tensor(program.scalars.get("gain", 0), dtype=torch.float64)})
    for param in program.params:
        if param.name in leaves:
            shape = [size.of(program.sizes) for size in param.shape]
            run[param.name] = leaves[param.name].requires_grad_(param.name in wanted).expand(shape)
    return _differentiated(program.evaluate(run), leaves, wanted, seed, run.dtype), run


def _differentiated(results, leaves, wanted, seed, dtype):
    """The results and the gradients, by the words for each. The seed gives the results' own gradients."""
    results, generator = (
        results if isinstance(results, tuple | list) else [results],
        torch.Generator().manual_seed(seed),
    )
    seeds = [torch.randn(result.shape, generator=generator).to(dtype).to(result) for result in results]
    live = [at for at, result in enumerate(results) if result.requires_grad]
    inputs = [leaves[name] for name in wanted]
    if live and inputs:
        found = torch.autograd.grad(
            [results[at] for at in live], inputs, [seeds[at] for at in live], materialize_grads=True
        )
    else:
        found = map(torch.zeros_like, inputs)
    named = {f"result {at}": result for at, result in enumerate(results)}
    named |= {f"gradient of {name}": gradient for name, gradient in zip(wanted, found, strict=True)}
    return {name: tensor.detach().double() for name, tensor in named.items()}


def _sensitivity(program, inputs, wanted, seed, want):
    """How far each tensor moves when the inputs move by a rounding error. Equal ones move alike."""
    error, furthest = torch.finfo(DTYPES[program.prim]).eps, dict.fromkeys(want, 0.0)
    for pitch in (1e3, 2e3, 3e3):
        floats = {name: x.double() for name, x in _present(inputs) if x.is_floating_point()}
        moved = {name: x * (1 + error * (x * pitch).sin()) for name, x in floats.items()}
        other, _ = _evaluated(program, inputs | moved, wanted, seed)
        furthest = {name: max(furthest[name], _largest(other[name] - want[name])) for name in want}
    return furthest


def _difference(program, got, want, sensitivity):
    furthest = None
    for name, expected in want.items():
        assert got[name].shape == expected.shape, f"wrong shape of {name}: {list(got[name].shape)}"
        errors = (got[name].cpu() - expected).abs().nan_to_num(torch.inf)
        allowed = _TOLERANCES[program.prim] * (1 + _largest(expected))
        if _largest(errors) > allowed and program.prim != "f64":
            furthest = furthest or sensitivity()
            allowed += _SENSITIVITY_MARGIN * furthest[name]
        if _largest(errors) > allowed:
            at = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape))) if errors.ndim else ()
            share = f"{int((errors > allowed).sum())} of {errors.numel()} are wrong"
            return f"wrong {name}: {list(at)} is {got[name][at].item()!r}, not {expected[at].item()!r} ({share})"
    return None


def _largest(tensor):
    return tensor.abs().max().item() if tensor.numel() else 0.0


def _schedule(program, random):
    """Most dimensions take two tiles. The CPU executor pays for each."""
    tiles = [16] if max(program.sizes.values()) > 8 else [4, 4, 4, 2, 8]
    return Preference(
        strategy=random.choice(["direct", "direct", "direct", "split", "gather"]),
        tile=tuple(random.choices(tiles, k=3)),
        parts=random.randint(2, 3),
        tma=random.choice(["none", "none", "loads", "all"]),
        persistent=random.random() < 0.2,
        wide=random.random() < 0.1,
    )
