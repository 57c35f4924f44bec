"""Reads of tensors: bare, shifted, strided, grouped, reversed, and at indices that were loaded."""

from typing import NamedTuple

import torch

from tests.fuzz.gradients.terms import Size, Term, constant, listed, made


class Index(NamedTuple):
    term: Term
    size: Size
    may_stray: bool = False


def read(b, scope, axes):
    """A read that varies along all these axes: of a parameter, which may be new, or of what host code has made."""
    axes = b.random.sample(list(axes), len(axes))
    indices = []
    while axes:
        is_pair = len(axes) > 1 and b.chance(0.12)
        indices.append(_of_two(b, axes.pop(), axes.pop()) if is_pair else _of_one(b, axes.pop()))
    if indices and len(indices) < 3 and b.chance(0.1):
        indices.insert(b.random.randint(0, len(indices)), _further(b, scope, b.random.choice(indices)))
    sizes = sorted(index.size.text for index in indices)
    known = [each for each in (*scope.tensors, *b.params) if not each.below and each.name not in b.optional]
    fitting = [each for each in known if sorted(size.text for size in each.shape) == sizes]
    if fitting and b.chance(0.6):
        tensor, rest = b.random.choice(fitting), list(indices)
        return _loaded(b, tensor, [rest.pop([i.size for i in rest].index(size)) for size in tensor.shape])
    tensor = b.param([index.size for index in indices])
    term = _loaded(b, tensor, indices)
    if b.chance(0.04):
        b.features.add("#[broadcast]")
        b.broadcast.add(tensor.name)
    elif b.chance(0.05):
        return _optional(b, tensor, term)
    return term


def read_of(b, scope, tensor):
    """A read of this tensor, whatever axes there are."""
    unused, indices = list(scope.axes), []
    for size in tensor.shape:
        fitting = [axis for axis in unused if axis.size == size]
        axis = b.random.choice(fitting or unused or scope.axes)
        unused = [each for each in unused if each is not axis]
        if fitting and b.chance(0.8):
            indices.append(Index(axis.term, size))
        else:
            indices.append(looked_up(b, [axis], size) if b.chance(0.3) else _shifted(b, axis, size))
    return _loaded(b, tensor, indices)


def looked_up(b, axes, size):
    b.features.add("a loaded index")
    b.keep_filled(size)
    ids = b.param([axis.size for axis in axes], below=size)
    term = made(f"{ids.name}[{listed(axes)}]", None, *(axis.term for axis in axes))
    term.value = lambda run: run[ids.name][tuple(run[axis.name] for axis in axes)].long()
    return Index(term, size)


def _shifted(b, axis, size):
    b.features.add("a shifted read")
    shift = b.random.choice([-2, -1, -1, 1, 1, 2])
    return Index(made(f"{{}} {'-+'[shift > 0]} {abs(shift)}", lambda at: at + shift, axis.term), size, True)


def _of_one(b, axis):
    at, size, step = axis.term, axis.size, b.random.choice([2, 2, 3])
    offset, fixed = b.random.randrange(step), Size.fixed(step)
    form = b.pick(
        {"bare": 30, "shifted": 3, "loaded": 2, "strided": 2, "halo": 1, "grouped": 1, "cyclic": 1, "back": 2}
    )
    match form:
        case "shifted":
            return _shifted(b, axis, size)
        case "loaded":
            return looked_up(b, [axis], b.random.choice(b.dims))
        case "strided":
            b.features.add("a strided read")
            return Index(made(f"{step} * {{}} + {offset}", lambda i: step * i + offset, at), fixed.times(size))
        case "halo":
            return Index(made(f"{{}} + {offset}", lambda i: i + offset, at), size.plus(step - 1))
        case "grouped":
            b.features.add("a grouped read")
            return Index(made(f"{{}} / {step}", lambda i: i // step, at), size.per(step))
        case "cyclic":
            return Index(made(f"{{}} % {step}", lambda i: i % step, at), fixed)
        case "back" if b.chance(0.5):
            return Index(Term(f"{size} - 1 - {at}", at.axes, lambda run: size.of(run.sizes) - 1 - at.value(run)), size)
        case "back":
            b.keep_filled(size)
            return Index(Term(f"({at} + 1) % ({size})", at.axes, lambda r: (at.value(r) + 1) % size.of(r.sizes)), size)
    return Index(at, size)


def _of_two(b, outer, inner):
    """As in a convolution, a band, a flattened matrix or a table of indices."""
    stride, dilation, pad = b.random.choice([1, 1, 2, 3]), b.random.choice([1, 1, 2, -1]), b.random.randint(0, 2)
    i, j = outer.term, inner.term
    match b.pick({"window": 5, "flat": 2, "loaded": 1}):
        case "window":
            b.features.add("a window")
            form = f"{stride} * {{}} {'-+'[dilation > 0]} {abs(dilation)} * {{}} - {pad}".replace("1 * ", "")
            return Index(made(form, lambda p, r: stride * p + dilation * r - pad, i, j), b.random.choice(b.dims), True)
        case "flat":
            flat = made(f"{{}} * ({inner.size}) + {{}}", None, i, j)
            flat.value = lambda run: i.value(run) * inner.size.of(run.sizes) + j.value(run)
            return Index(flat, outer.size.times(inner.size))
    return looked_up(b, [outer, inner], b.random.choice(b.dims))


def _further(b, scope, other):
    """An index that brings no axis of its own: a diagonal, a constant, or one that is loaded for each row."""
    rows = [axis for axis in scope.axes if axis in other.term.axes]
    if rows and b.chance(0.4):
        return looked_up(b, rows[:1], b.random.choice(b.dims))
    at = b.random.randrange(2)
    return other if b.chance(0.5) else Index(Term(str(at), frozenset(), lambda _: torch.tensor(at)), Size.fixed(2))


def _loaded(b, tensor, indices):
    fill, text = b.random.choice([0.0, 0.0, 0.5]), f"[{listed(index.term for index in indices)}]"
    may_stray = any(index.may_stray for index in indices)

    def value(run):
        padded = run[tensor.name]
        at = [index.term.value(run) for index in indices]
        if may_stray:  # What strays reads a further element, at the end of each dimension.
            at = [torch.where((i >= 0) & (i < size), i, size) for i, size in zip(at, padded.shape, strict=True)]
            padded = torch.nn.functional.pad(padded, [0, 1] * len(at), value=fill)
        return run.guarded(padded[tuple(at)].clone())

    text = f"{tensor.name}.get({text}, {fill})" if may_stray else tensor.name + text
    return Term(b.widened(text), frozenset().union(*(index.term.axes for index in indices)), value, True)


def _optional(b, tensor, term):
    b.features.add("an Option")
    b.optional.add(tensor.name)
    b.types[tensor.name] = f"Option<{b.types[tensor.name]}>"
    name, zero = tensor.name, f"zeros::<{b.acc}>([{listed(sorted(map(str, term.axes)))}])" if term.axes else "0.0"
    text = f"(if let Some({name}) = {name} {{ {term} }} else {{ {zero} }})"
    return Term(text, term.axes, lambda run: (constant(0.0) if run[name] is None else term).value(run), True)
