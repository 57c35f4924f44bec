"""Random host functions under `#[derive(Backward)]`: a chain of kernels, views, calls, branches and loops."""

import re

from tests.fuzz.gradients.builder import Builder
from tests.fuzz.gradients.kernels import Kernel
from tests.fuzz.gradients.terms import Size, Statement, block, listed, perform, tupled

_MISLEADING = """#[backward(tripled)]
fn halved<U: Float | f64, ..B>(x: &DenseTensor<[..B], U>) -> DenseTensor<[..B], U> {
    let mut y = empty_like(x);
    par for n in tiles(B) {
        y[n] = x[n] * 0.5;
    }
    y
}

fn tripled<U: Float | f64, ..B>(grad_out: &DenseTensor<[..B], U>) -> DenseTensor<[..B], U> {
    let mut y = empty_like(grad_out);
    par for n in tiles(B) {
        y[n] = grad_out[n] * 3.0;
    }
    y
}"""
"""Its gradient is not its derivative, so a caller shows which of them it took."""


class Program:
    def __init__(self, random):
        self._b = b = Builder(random)
        self._body, self._tensors, self._results = [], [], []
        count, latest = b.pick({1: 14, 2: 5, 3: 1}), None
        b.features.add("several kernels" if count > 1 else "one kernel")
        for _ in range(count):
            if b.chance(0.4 if latest else 0.15):
                latest = self._view(latest or b.param(random.choices(b.dims, k=2)))
            steps = {self._kernel: 10, self._call: 2, self._branch: 1, self._loop: 1, self._own_gradient: 0.6}
            latest = b.pick(steps)(latest, b.pick({0: 8, 1: 11, 2: 1} if count == 1 else {0: 3, 1: 1}))
        self._results.append(latest)
        self.prim, self.features, self.sizes = b.prim, b.features, b.sizes()
        self.scalars = {"gain": 0.75, "flag": b.chance(0.5), "count": b.pick({0: 1, 1: 1, 2: 3, 3: 1})}
        code = "\n".join(map(str, self._body))
        self.params = [param for param in b.params if re.search(rf"\b{param.name}\b", code)]
        self.scalars = {name: value for name, value in self.scalars.items() if re.search(rf"\b{name}\b", code)}
        self.absent = {name for name in sorted(b.optional) if b.chance(0.3)}
        self.broadcast = b.broadcast
        if all(param.below for param in self.params):
            self.params.append(b.param([]))
        floats = [param.name for param in self.params if not param.below]
        chosen = b.some(floats, 2, 3)  # Each gradient is a kernel or two to compile.
        self.wrt = floats if b.chance(0.15) else [name for name in floats if name in chosen]
        self._attribute = "Backward" if self.wrt == floats else f"Backward(wrt = [{listed(self.wrt)}])"

    def __str__(self):
        b = self._b
        names = [*(param.name for param in self.params), *self.scalars]
        params = [f"{'#[broadcast] ' if name in b.broadcast else ''}{name}: {b.types[name]}," for name in names]
        results = tupled([b.types[result.name][1:] for result in self._results])
        body = block([*self._body, tupled([result.name for result in self._results])])
        signature = f"({block(params)[1:-1]}) -> {results}"
        function = f"#[derive({self._attribute})]\npub fn kernel<{listed(b.generics(signature + body))}>{signature}"
        return "\n\n".join([*map(str, b.items), f"{function.replace('<>', '')} {body}\n"])

    def facts(self):
        values = {"T": self.prim, **self.sizes, **self.scalars, **dict.fromkeys(sorted(self.absent))}
        return ", ".join(f"{name} = {value}" for name, value in values.items())

    def evaluate(self, run):
        """The results, from the arguments that `run` holds."""
        perform(self._body, run)
        return [run[result.name] for result in self._results]

    def _made(self, source, loop_count, shape=None):
        """A kernel's closures, its statements, and the tensors that it writes."""
        kernel = Kernel(self._b, self._tensors, source, shape, loop_count)
        return kernel.closures, kernel.statements, kernel.outputs

    def _keep(self, outputs):
        self._tensors += outputs
        self._results += outputs[:-1]
        return outputs[-1]

    def _kernel(self, source, loop_count):
        closures, statements, outputs = self._made(source, loop_count)
        self._body += [*closures, *statements]
        return self._keep(outputs)

    def _call(self, source, loop_count):
        b = self._b
        closures, statements, outputs = self._made(source, loop_count)
        b.features.add("a skeleton" if closures else "a host call")
        names = tupled([output.name for output in outputs])
        call = b.outlined(block([*statements, names]), tupled([b.types[output.name][1:] for output in outputs]))
        self._body += [*closures, Statement(f"let {names} = {call};", lambda run: perform(statements, run))]
        return self._keep(outputs)

    def _arm(self, source, loop_count, shape):
        closures, statements, [output] = self._made(source, loop_count, shape)

        def value(run):
            perform(statements, run)
            return run[output.name]

        return block([*closures, *statements, output.name]), value

    def _shape_after(self, source):
        return source.shape[:3] if source and source.shape else self._b.random.choices(self._b.dims, k=2)

    def _branch(self, source, loop_count):
        self._b.features.add("a host branch")
        result = self._b.tensor(self._shape_after(source))
        (first, then), (second, otherwise) = (self._arm(source, n, result.shape) for n in (loop_count, 0))
        text = f"let {result.name} = if flag {first} else {second};"
        self._body.append(
            Statement(text, lambda run: run.update({result.name: (then if run["flag"] else otherwise)(run)}))
        )
        return self._keep([result])

    def _loop(self, source, loop_count):
        b = self._b
        b.features.add("a host loop")
        first = source if source and 0 < len(source.shape) <= 3 else b.param(self._shape_after(None))
        state = b.tensor(first.shape)
        text, step = self._arm(state, loop_count, state.shape)

        def run(run):
            run[state.name] = run[first.name].clone()
            for _ in range(run["count"]):
                run[state.name] = step(run)

        loop = f"for _ in 0..count {block([f'{state.name} = {text};'])}"
        self._body.append(Statement(f"let mut {state.name} = {first.name}.clone();\n{loop}", run))
        return self._keep([state])

    def _own_gradient(self, source, loop_count):
        b, source = self._b, source or self._kernel(None, loop_count)
        b.features.add("a call with #[backward]")
        b.items += [] if _MISLEADING in b.items else [_MISLEADING]
        result = b.tensor(source.shape)

        def run(run):
            run[result.name] = 3 * run[source.name] - 2.5 * run[source.name].detach()

        self._body.append(Statement(f"let {result.name} = halved({source.name});", run))
        return self._keep([result])

    def _view(self, source):
        b, shape = self._b, list(source.shape)
        form = b.random.choice(["permute", "narrow", "reshape", "expand", "contiguous"] if shape else ["expand"])
        b.features.add(f"a view: {form}")
        order = b.random.sample(range(len(shape)), len(shape))
        match form:
            case "permute":
                shape, call = [shape[at] for at in order], f"permute([{listed(order)}])"
            case "narrow":
                at, size = order[0], shape[order[0]]
                shape[at] = half = size.per(2)
                call = f"narrow({at}, {size} - {half}, {half})"
            case "reshape":
                shape = [shape[0].times(shape[1]), *shape[2:]] if len(shape) > 1 else [Size.fixed(1), *shape]
                call = f"reshape([{listed(shape)}])"
            case "expand":
                shape = [b.random.choice(b.dims), *shape]
                call = f"expand([{listed(shape)}])"
            case _:
                call = f"narrow(0, 0, {shape[0]}).contiguous()"
        view = b.tensor(shape, "w")

        def run(run):
            x, sizes = run[source.name], [size.of(run.sizes) for size in shape]
            if form == "narrow":
                x = x.narrow(at, x.shape[at] - sizes[at], sizes[at])
            run[view.name] = (
                x.permute(order) if form == "permute" else x.expand(sizes) if form == "expand" else x.reshape(sizes)
            )

        self._body.append(Statement(f"let {view.name} = {source.name}.{call};", run))
        self._tensors.append(view)
        return view
