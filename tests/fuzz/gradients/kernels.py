"""Random kernels: their parallel axes, their statements, and the ways in which they write."""

from dataclasses import replace

import torch

from tests.fuzz.gradients import loops
from tests.fuzz.gradients.builder import Scope
from tests.fuzz.gradients.expressions import closure, combined, condition, covering, expression, reduction
from tests.fuzz.gradients.reads import looked_up, read, read_of
from tests.fuzz.gradients.terms import Size, Statement, Term, block, listed, perform, tupled

_LOOPS = {
    loops.folding: 8,
    loops.mixing: 3,
    loops.stepping: 3,
    loops.chunking: 2,
    loops.promising: 2,
    loops.sweeping: 2,
}


class Kernel:
    """A `par for` that reads `source`, if there is one. `tensors` are those that it may read besides parameters.

    With a `shape`, it writes one tensor, of that shape. Otherwise it draws one, and its loops may write others.
    """

    def __init__(self, b, tensors, source=None, shape=None, loop_count=0):
        self._b, self._is_single = b, shape is not None
        self.outputs, self._before = [], []
        self.closures = []
        """The statements that name its closures, which must come first."""
        b.slots, b.wholes = 0, []
        if shape is None:
            is_alike = source and source.shape and b.chance(0.7)
            shape = source.shape[:3] if is_alike else b.random.choices(b.dims, k=b.pick({1: 2, 2: 6, 3: 1}))
        kinds = [b.pick({"free": 6, "counter": 1.5, "fixed": 0.5, "whole": 3 if at else 0}) for at in range(len(shape))]
        axes = [
            b.whole(size) if kind == "whole" else b.axis(kind, size) for size, kind in zip(shape, kinds, strict=True)
        ]
        self._parallel = [axis for axis in axes if axis.kind != "whole"]
        headers = {axis: ([axis.name], self._range(axis)) for axis in self._parallel}
        scope, body, walk = Scope(tuple(axes), (), tuple(tensors)), [], None
        if axes and axes[0].kind == "free" and b.chance(0.15):
            headers[axes[0]], walk, (statement, value) = self._in_runs(axes[0])
            scope, body = scope.knowing(value), [statement]
        body += self._body(scope, source, loop_count)
        wholes = list(b.wholes)

        def run(run):
            for axis in (*self._parallel, *wholes):
                axis.place(run)
            perform(body, run)

        lets = [f"let {axis} = whole({axis.size});" for axis in wholes]
        names = [name for own, _ in headers.values() for name in own]
        header = f"{tupled(names)} in {tupled([over for _, over in headers.values()])}"
        inside = [f"{walk} {block(body)}"] if walk else body
        self.statements = [*self._before, Statement(f"par for {header} {block([*lets, *inside])}", run)]

    def _range(self, axis):
        if axis.kind == "fixed":
            self._b.keep_short(axis.size)
        return {"free": "tiles({})", "fixed": "tiles({}, size = 4)", "counter": "0..{}"}[axis.kind].format(axis.size)

    def _in_runs(self, axis):
        """A header that cuts the axis into three runs, the loop along one if any, and a `let` of a run's own value."""
        b, number = self._b, self._b.name("e")
        b.features.add("segments")
        offsets, gains = b.param([Size.fixed(4)], below=axis.size), b.param([Size.fixed(3)])
        offsets.is_offsets = True

        def value(run):
            return run[gains.name][torch.searchsorted(run[offsets.name].long(), run[axis.name], right=True) - 1]

        term = Term(f"full([{axis}], {b.widened(f'{gains.name}[{number}]')})", frozenset([axis]), value)
        cut, run = f"{axis.size}, {offsets.name}", b.name("run")
        if b.chance(0.3):
            return ([number, run], f"runs({cut})"), f"for {axis} in tiles({run})", b.let(term)
        return ([number, axis.name], f"segments({cut}{b.pick({'': 3, ', size = 2': 1})})"), None, b.let(term)

    def _body(self, scope, source, loop_count):
        b, body, needed = self._b, [], []
        if source or b.chance(0.25):
            term = read_of(b, scope, source) if source else expression(b, scope.over(b.some(scope.axes, 1)), 1)
            statement, value = b.let(term)
            body, needed, scope = [statement], [value], scope.knowing(value)
        for _ in range(loop_count):
            forms = {loops.folding: 2, loops.mixing: 1} if self._is_single else _LOOPS
            statements, values = b.pick(forms)(b, scope, self._store_each_turn)
            body, needed, scope = [*body, *statements], [*needed, *values], scope.knowing(*values)
        term = covering(b, scope, scope.axes, 0 if loop_count else b.pick({1: 3, 2: 3, 3: 1}))
        if needed and b.chance(0.5):
            term = needed.pop()
        for value in needed:
            term = combined(b, term, value)
        if b.chance(0.12):
            term = self._through_closure(scope, term, body)
        return [*body, *self._stores(scope, term)]

    def _through_closure(self, scope, term, body):
        b, name, axis = self._b, self._b.name("apply"), self._b.random.choice(scope.axes)
        text, applied = closure(b, scope, b.axis("counter", axis.size))
        b.types[name] = f"impl Fn({b.acc}, Index<{axis.size}>) -> {b.acc}"
        # One that host code names makes a skeleton of the kernel, where that becomes a function.
        (self.closures if b.chance(0.6) else body).append(Statement(f"let {name} = {text};"))
        return applied(name, term, axis)

    def _allocated(self, shape, value=None, fill=None):
        """A new result, which starts with no values, zeros or those of a tensor."""
        b, tensor = self._b, self._b.tensor(shape)
        text = f"{value.name}.clone()" if value else f"{fill or 'empty'}::<{b.stored}>([{listed(shape)}])"

        def run(run):
            sizes = [size.of(run.sizes) for size in shape]
            start = torch.full(sizes, 0.0 if fill else torch.nan, dtype=torch.float64)
            run[tensor.name] = run[value.name].clone() if value else start

        self._before.append(Statement(f"let mut {tensor.name} = {text};", run))
        self.outputs.append(tensor)
        return tensor

    def _store_each_turn(self, scope, term):
        others = [axis for axis in scope.axes if axis not in self._parallel]
        axes = [*self._parallel, *(axis for axis in others if axis.kind != "whole" or axis in term.axes)]
        return self._write(self._allocated([axis.size for axis in axes]).name, [axis.term for axis in axes], term)

    def _stores(self, scope, term):
        b, axes = self._b, list(scope.axes)
        shape, at = [axis.size for axis in axes], [axis.term for axis in axes]
        forms = {"plain": 12, "update": 2, "overwrite": 1, "conditional": 1, "view": 1.5}
        form = b.pick(forms if self._is_single else forms | {"atomic": 1.5, "scatter": 0.7, "interleaved": 1})
        b.features.add(f"a write: {form}")
        if form in ("atomic", "scatter") and b.stored == b.acc:
            return [self._added(axes, term, is_scatter=form == "scatter")]
        if form == "interleaved":
            tensor = self._allocated([*shape[:-1], shape[-1].times(Size.fixed(2))])
            halves = [
                replace(at[-1], text=f"2 * {at[-1]} + {i}", value=lambda r, i=i: 2 * r[axes[-1].name] + i)
                for i in (0, 1)
            ]
            terms = term, expression(b, scope, 1)
            return [self._write(tensor.name, [*at[:-1], i], each) for i, each in zip(halves, terms, strict=True)]
        if form == "view":
            return [self._write(self._view(shape), at[::-1], term)]
        if form in ("update", "conditional"):
            name = self._allocated(shape, value=b.param(shape)).name
        else:
            name = self._allocated(shape).name
        old = Term(b.widened(f"{name}[{listed(at)}]"), frozenset(scope.tile_axes), lambda r: r[name][_index(r, at)])
        if form == "conditional":
            statement, value = b.let(term)
            return [statement, self._write(name, at, value, condition(b, scope))]
        if form == "overwrite":
            return [self._write(name, at, term), self._write(name, at, combined(b, old, expression(b, scope, 1)))]
        return [self._write(name, at, combined(b, old, term) if form == "update" else term)]

    def _view(self, shape):
        """The name of a `&mut` view, with the dimensions reversed, of all of a new result or of its middle."""
        b, name, order = self._b, self._b.name("view"), list(range(len(shape)))[::-1]
        start = 0 if self._is_single else b.random.randint(0, 1)
        outer = [shape[0].plus(2), *shape[1:]] if start else shape
        base = self._allocated(outer, value=b.param(outer)).name

        def run(run):
            run[name] = run[base].narrow(0, start, shape[0].of(run.sizes)).permute(order)

        text = f"let {name} = &mut {base}.narrow(0, {start}, {shape[0]}).permute([{listed(order)}]);"
        self._before.append(Statement(text, run))
        return name

    def _added(self, axes, term, is_scatter):
        """An `atomic_add` whose first index is loaded, or left out."""
        b, (first, *rest) = self._b, axes
        at, shape = [axis.term for axis in rest], [axis.size for axis in rest]
        if is_scatter:
            index = looked_up(b, [first], b.random.choice(b.dims))
            at, shape = [index.term, *at], [index.size, *shape]
        name = self._allocated(shape, fill="zeros").name
        if first.kind != "counter" and first not in term.axes:
            term = combined(b, term, read(b, Scope(), [first]))
        summed = term if is_scatter else reduction("sum", term, first)

        def run(run):
            *index, value = torch.broadcast_tensors(*_index(run, at), summed.along(run, *rest, *axes[:is_scatter]))
            run[name] = run[name].index_put(index, value, accumulate=True) if index else run[name] + value.sum()

        return Statement(f"{name}[{listed(at)}].atomic_add({summed});", run)

    def _write(self, name, at, term, test=None):
        term = self._b.narrowed(term)

        def run(run):
            index = _index(run, at)
            value = term.value(run) if not test else torch.where(test.value(run), term.value(run), run[name][index])
            *index, value = torch.broadcast_tensors(*index, value)
            run[name].index_put_(index, value)

        text = f"{name}[{listed(at)}] = {term};"
        return Statement(f"if {test} {block([text])}" if test else text, run)


def _index(run, terms):
    return tuple(term.value(run) for term in terms)
