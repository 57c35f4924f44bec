"""The tuner with no GPU: real searches for an absent one, with compiling and timing replaced.

The clock finds the model's last candidate fastest, so a tuned choice differs from an untuned one.
"""

from dataclasses import replace
from functools import cache

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import EXAMPLES
from tgc.runtime.tuning import pins, store, timing, tuner
from tgc.runtime.tuning.search import Search

MATMUL = (EXAMPLES / "matmul.tg").read_text()


class Pretence:
    def __init__(self, monkeypatch):
        self.timed, self.capturing, self._monkeypatch = 0, False, monkeypatch
        monkeypatch.setattr(tuner, "make_plan", lambda recipe, device: lambda *args: recipe)
        monkeypatch.setattr(Search, "written", ())
        monkeypatch.setattr(timing, "measure", lambda *args: self.measure(*args))
        monkeypatch.setattr(timing, "may_time", lambda: not self.capturing)
        self.restart()

    def measure(self, runs, device, prepare):
        self.timed += 1
        return [1000.0 if at else 1.0 for at in reversed(range(len(runs)))]

    def restart(self):
        """Forgets what a new process would not know."""
        self._monkeypatch.setattr(store, "_known", {})
        self._monkeypatch.setattr(pins, "_chosen", [])
        pins._from_environment.cache_clear()

    def matmul(self, m=2048, source=MATMUL, gpu="One GPU"):
        """Which candidate runs, as `first` or `last`, and whether that choice is final."""
        tensors = [meta(m, 4096), meta(4096, 4096)]
        [search] = searches("sm_90", tgc.compile(source).matmul, *tensors)
        search.device = replace(search.device, name=gpu, gpu=0)
        first, last = candidates = _candidates(m)
        search.candidates = search.untimed = lambda: candidates
        search.fallbacks = list
        plan, final = tuner.choose_plan(search, tensors, [])
        return {search.recipe(first): "first", search.recipe(last): "last"}[plan()], final


@cache
def _candidates(m):
    """The model takes a while, so it runs once."""
    [search] = searches("sm_90", tgc.compile(MATMUL).matmul, meta(m, 4096), meta(4096, 4096))
    return search.candidates()[:2]
