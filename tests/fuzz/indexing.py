"""Holds a kernel of index expressions to the values that were drawn with it."""

from collections import Counter

import numpy as np
import torch

import tgc
from tests.fuzz import numbers
from tests.fuzz.harness import DTYPES, home_of, running_on, unsupported
from tests.ptx import Unsupported
from tgc.runtime.schedules.preference import Preference, forced

_UNWRITTEN = 1


def check(kernel, device):
    """Raises if a result is wrong, on the CPU or on `device`, which is `cuda` or a target for PTX. Returns counts."""
    function = tgc.compile(str(kernel)).kernel
    try:
        for each in ("cpu", device):
            with forced(Preference(tile=kernel.tile, wide=kernel.wide)), running_on(each):
                _run(kernel, function, each)
    except Unsupported as error:
        return unsupported(error)
    return Counter(programs=1, expressions=len(kernel.stores))


def _run(kernel, function, device):
    def placed(values, prim):
        tensor = torch.tensor(values).to(DTYPES[prim]).to(home_of(device))
        return tensor.mT.contiguous().mT if kernel.transposed else tensor

    inputs = {name: placed(term.value, term.prim) for name, term in kernel.used(kernel.tensors).items()}
    inputs |= {name: term.value.item() for name, term in kernel.used(kernel.scalars).items()}
    before = [np.full(kernel.shape, _UNWRITTEN, store.term.value.dtype) for store in kernel.stores]
    outputs = {f"y{at}": placed(before[at], store.term.prim) for at, store in enumerate(kernel.stores)}
    function(**inputs, **outputs)
    tgc.check_indices()
    for (name, output), store, old in zip(outputs.items(), kernel.stores, before, strict=True):
        got = (output.double() if output.is_floating_point() else output).cpu().numpy()
        want = np.where(store.guard.value if store.guard else True, store.term.value, old)
        if (wrong := ~numbers.same(got, want)).any():
            at = tuple(map(int, np.argwhere(wrong)[0]))
            share = f"{wrong.sum()} of {wrong.size} are wrong"
            raise AssertionError(
                f"on {device}, {name}{list(at)} is {got[at].item()!r}, not {want[at].item()!r} ({share})"
            )
