"""Short sources that ask for much work, and a command that compiles each under a cap on memory and CPU time.

`python -m tests.robustness.extremes [NAME ...]` prints one JSON object a source. Its outcome is "compiled", the code of
the first error, or what went wrong.
"""

import json
import os
import resource
import sys
import time
import traceback

import tgc.codegen  # noqa: F401  Loaded once, before the forks.
from tgc._files import Files
from tgc._pipeline import translate
from tgc.grammar import Source

MEMORY, SECONDS = 1 << 30, 10
VECTOR, MATRIX = "DenseTensor<[N], f32>", "DenseTensor<[N, N], f32>"


def repeat(line, count):
    """`count` lines, in which `@` is the line's number and `$` is that of the line before."""
    return "".join(line.replace("@", str(i + 1)).replace("$", str(i)) + "\n" for i in range(count))


def host(body, items=""):
    return f"{items}\npub fn f<N>(x: &{VECTOR}, y: &mut {VECTOR}, a: usize, b: usize) {{\n{body}\n}}\n"


def kernel(body, items=""):
    return host(f"par for n in tiles(N) {{ let mut v = x[n];\n{body}\ny[n] = v; }}", items)


def pointers(body, attributes="", generics="", items=""):
    head = f"{items}\n#[jit]\n{attributes}\n#[grid(1)]\npub fn f<{generics} const SPARE: bool>"
    start = "let i = triton::arange(0, 16); let mut v = triton::load(y + i);"
    return f"{head}(y: &mut DenseTensor<DynamicShape, f32>, a: usize) {{ {start}\n{body}\ntriton::store(y + i, v); }}\n"


def products(body):
    start = "par for (m, n) in tiles(N, N) { let mut acc = zeros::<f32>([m, n]);"
    return f"pub fn f<N>(x: &{MATRIX}, y: &mut {MATRIX}, a: usize) {{ {start}\n{body}\ny[m, n] = acc; }} }}"


def nest(opening, count, inner="", closing="}"):
    return repeat(opening, count) + inner + closing * count


def folded(pattern, count, seed):
    for _ in range(count):
        seed = pattern.replace("_", seed)
    return seed


PEELED = "for k@ in tiles(N, range = 0..a) { acc += dot(x[m, k@], x[k@, n]);"
DOUBLING = "fn g0(v: f32) -> f32 { v + 1.0 }\n" + repeat("fn g@(v: f32) -> f32 { g$(g$(v)) }", 30)
LETTERS = repeat("let d@ = a / (b + @);", 40)

# Each gives the outcome that is due, and the source.
CASES = {
    "doubling helpers": ("inline-limit", kernel("v = g30(v);", DOUBLING)),
    "doubling helpers of a pointer kernel": ("inline-limit", pointers("v = g30(v);", items=DOUBLING)),
    "many calls just under the limit": (
        "inline-limit",
        repeat("fn g@(v: f32) -> f32 { g$(g$(v)) }", 12)
        + "fn g0(v: f32) -> f32 { v + 1.0 }"
        + repeat(kernel("v = g12(v);").replace("fn f", "fn f@"), 20),
    ),
    "a doubling argument": ("compiled", kernel(f"v = {folded('g(_)', 40, 'v')};", "fn g(v: f32) -> f32 { v * v }")),
    "doubling host calls": (
        "compiled",
        host(
            "g30(y);",
            f"fn g0<N>(y: &mut {VECTOR}) {{ par for n in tiles(N) {{ y[n] = 1.0; }} }}"
            + repeat(f"fn g@<N>(y: &mut {VECTOR}) {{ g$(y); g$(y); }}", 30),
        ),
    ),
    "a chain of host calls": (
        "inline-limit",
        host(
            "g250(a);",
            "fn g0(a: usize) { assert!(a > 0); }" + repeat("fn g@(a: usize) { assert!(a > 0); g$(a); }", 250),
        ),
    ),
    "doubling constants": (
        "too-complex",
        kernel("v += C60;", "const C0: f32 = 1.5;" + repeat("const C@: f32 = C$ * C$;", 60)),
    ),
    "squared integer constants": (
        "compiled",
        host("assert!(a < C60);", "const C0: usize = 3;" + repeat("const C@: usize = C$ * C$;", 60)),
    ),
    "a chain of constants": (
        "too-complex",
        kernel("v += C0;", repeat("const C$: f32 = C@;", 300) + "const C300: f32 = 1.0;"),
    ),
    "a huge shift": ("out-of-range", host("let t = zeros::<f32>([1 << 100000000000]);")),
    "a huge exponent": ("invalid-literal", kernel("v += 1e999999999999;")),
    "a huge integer": ("invalid-literal", host(f"let t = {'9' * 100_000};")),
    "squared sizes": (
        "compiled",
        host("let d0 = 3;" + repeat("let d@ = d$ * d$;", 60) + "let t = zeros::<f32>([d60]);"),
    ),
    "squared integers in a kernel": (
        "compiled",
        kernel("let d0 = 3;" + repeat("let d@ = d$ * d$;", 60) + "v += x[n + d60];"),
    ),
    "doubling aliases": ("too-complex", "type T0 = f32;" + repeat("type T@ = (T$, T$);", 60) + "fn g(t: T60) {}"),
    "squaring aliases": (
        "too-complex",
        f"type T0<N> = {VECTOR};" + repeat("type T@<N> = T$<N * N + 1>;", 30) + "fn g<N>(t: &T30<N>) {}",
    ),
    "doubling tuples": ("too-complex", host("let t0 = a;" + repeat("let t@ = (t$, t$);", 60))),
    "doubling promotions": (
        "compiled",
        "type P0<A: Float, B: Float> = Promote<A, B>;"
        + repeat("type P@<A: Float, B: Float> = Promote<P$<A, B>, P$<B, A>>;", 30)
        + "pub fn f<A: Float, B: Float, N>(x: &DenseTensor<[N], A>, y: &DenseTensor<[N], B>) {"
        + "let t = zeros::<P30<A, B>>([N]); }",
    ),
    "a polynomial": (
        "not-a-dimension",
        host(LETTERS + "let t = zeros::<f32>([" + "*".join(f"(d{i + 1} + 1)" for i in range(40)) + "]);"),
    ),
    "squared polynomials": (
        "compiled",
        host("let d0 = a + b;" + repeat("let d@ = d$ * d$ + 1;", 60) + "let t = zeros::<f32>([d60]);"),
    ),
    "doubling quotients": (
        "compiled",
        host("let d0 = a;" + repeat("let d@ = max(d$, b) / min(d$, N);", 60) + "let t = zeros::<f32>([d60]);"),
    ),
    "nested minima": (
        "compiled",
        host(f"let u = x.narrow(0, 0, {folded('max(min(_, a) + 1, b) - 1', 14, 'N')});"),
    ),
    "shapes that square in calls": (
        "too-complex",
        host(
            "let t0 = zeros::<f32>([N]);" + repeat("let t@ = g(t$);", 40),
            f"fn g<N>(x: &{VECTOR}) -> DenseTensor<[N * N + 1], f32> {{ zeros::<f32>([N * N + 1]) }}",
        ),
    ),
    "a polynomial in a kernel": (
        "compiled",
        kernel(f"let d = {'*'.join(f'(a / {i + 2} + 1)' for i in range(40))}; v += x[n + d];"),
    ),
    "sizes that square in helpers": (
        "too-complex",
        kernel(
            "v += g30(x, a);",
            f"fn g0<N>(x: &{VECTOR}, a: usize) -> f32 {{ let d = whole(a); x.get([d], 0.0).sum(d) }}"
            + repeat(f"fn g@<N>(x: &{VECTOR}, a: usize) -> f32 {{ g$(x, a * a + N) }}", 30),
        ),
    ),
    "generics that square in helpers": (
        "too-complex",
        kernel(
            "v += g30::<N = N>();",
            "fn g0<N>() -> f32 { let d = whole(N); (d as f32).sum(d) }"
            + repeat("fn g@<N>() -> f32 { g$::<N = N * N + 1>() }", 30),
        ),
    ),
    "early continues": ("inline-limit", kernel(repeat("if a == @ { continue; }", 200))),
    "hundreds of inlined helpers": ("compiled", kernel("v = g9(v);", DOUBLING[: DOUBLING.index("fn g13")])),
    "a high power of a sum": (
        "too-complex",
        f"type T<N> = DenseTensor<[{'*'.join('N' * 60)}], f32>; fn g<A, B, C, D, E>(t: &T<A + B + C + D + E>) {{}}",
    ),
    "many facts": (
        "compiled",
        host(
            LETTERS
            + repeat("assert!(d@ <= d40 + a);", 39)
            + repeat("assert!(d@ + b >= d1);", 39)
            + "let u = x.narrow(0, d2, d40 - d1);"
        ),
    ),
    "doubling indices": ("compiled", kernel("let i0 = n + a;" + repeat("let i@ = i$ + i$;", 60) + "v += x[i60];")),
    "squared indices": (
        "compiled",
        kernel("let i0 = n + a + b;" + repeat("let i@ = i$ * i$ + a;", 60) + "v += x[i60];"),
    ),
    "doubling indices of a write": (
        "write-race",
        host("par for n in tiles(N) { let i0 = a + b;" + repeat("let i@ = i$ * i$ + a;", 60) + "y[n * i60] = 1.0; }"),
    ),
    "doubling offsets of a write": (
        "compiled",
        host(
            "par for n in tiles(N) { let i0 = a + b;"
            + repeat("let i@ = i$ * i$ / (i$ + a);", 60)
            + "y[n + i60] = 1.0; }"
        ),
    ),
    "doubling conditions": (
        "compiled",
        kernel("let c0 = v > 0.0;" + repeat("let c@ = c$ && !c$ || c$;", 60) + "if c60 { v += x[n + 1]; }"),
    ),
    "doubling values": ("compiled", kernel("let w0 = v;" + repeat("let w@ = w$ * w$;", 60) + "v = w60;")),
    "doubling partial sums": (
        "compiled",
        kernel("for k in tiles(N) { let w0 = x[k].sum(k);" + repeat("let w@ = w$ + w$;", 60) + "v += w60; }"),
    ),
    "doubling uniform indices": (
        "compiled",
        kernel("let i0 = a;" + repeat("let i@ = i$ + i$;", 60) + "v += x[(n + i60) / 128];"),
    ),
    "doubling offsets of pointers": (
        "compiled",
        pointers("let i0 = i + a;" + repeat("let i@ = i$ * i$ + i$;", 60) + "v += triton::load(y + i60);"),
    ),
    "doubling constants of a pointer kernel": (
        "not-constant",
        pointers(
            "let c0 = B;"
            + repeat("let c@ = max(c$, c$ / 2);", 60)
            + "v += triton::sum(triton::zeros((c60,), dtype = f32));",
            "#[autotune(B = [16, 32])]",
            "const B: usize,",
        ),
    ),
    "doubling heuristics": (
        "compiled",
        pointers(
            "v += B40 as f32;",
            "#[autotune(B0 = [16, 32])]" + repeat("#[heuristics(B@ = max(B$, B$ / 2))]", 40),
            "const B0: usize," + repeat("const B@: usize,", 40),
        ),
    ),
    "squared heuristics": (
        "compiled",
        pointers(
            "v += B40 as f32;",
            "#[autotune(B0 = [3, 5])]" + repeat("#[heuristics(B@ = B$ * B$)]", 40),
            "const B0: usize," + repeat("const B@: usize,", 40),
        ),
    ),
    "a huge search": (
        "bad-attribute",
        pointers("", f"#[autotune({repeat('B@ = [1, 2, 4, 8],', 30)})]", repeat("const B@: usize,", 30)),
    ),
    "many static branches": (
        "compiled",
        pointers(repeat("if B@ { v = v.to(f16).to(f32); }", 40), "", repeat("const B@: bool,", 40)),
    ),
    "nested loops of a pointer kernel": (
        "compiled",
        pointers(nest("let mut s@ = 0; for k@ in range(0, a) { s@ += 1;", 12, "v += 1.0;")),
    ),
    "nested loops": ("compiled", kernel(nest("let mut s@ = 0; for k@ in 0..a { s@ += 1;", 11, "v += 1.0;"))),
    "too many loops": ("inline-limit", kernel(nest("for k@ in 0..a {", 40, "v += 1.0;"))),
    "nested host loops": (
        "compiled",
        host(nest("let mut t@ = zeros::<f32>([N]); while a > @ { t@ = zeros::<f32>([N]);", 12)),
    ),
    "nested peeled loops": ("compiled", products(nest(PEELED.replace("for", "#[any_tile_size] for"), 11))),
    "many peeled loops": ("compiled", products(repeat(PEELED + "}", 16))),
    "nested branches": ("compiled", kernel(nest("if v > @.0 { v += x[n + @];", 30))),
    "a chain of else if": ("compiled", kernel("v = " + repeat("if a == @ { @.0 } else", 55) + "{ 0.0 };")),
    "early returns": (
        "inline-limit",
        kernel("v = g(v);", "fn g(v: f32) -> f32 {" + repeat("if v > @.0 { return v; }", 200) + "v }"),
    ),
    "nested selections": ("compiled", kernel(f"v = {folded('(if _ > 0.0 { v } else { 1.0 })', 25, 'v')};")),
    "nested literals": ("compiled", kernel(f"v = {folded('max(1.0, _ + 1)', 40, '1.0')} + v;")),
    "nested generic calls": (
        "compiled",
        kernel(f"v = {folded('g(1.0, _)', 40, 'v')};", "fn g<T: Float>(a: T, b: T) -> T { a + b }"),
    ),
    "nested reads": ("compiled", kernel(f"v = {folded('x[_ as usize]', 40, 'v')};")),
    "nested divisions": ("compiled", host(f"assert!({folded('cdiv(_ % b, a)', 40, 'N')} > 0);")),
    "nested divisions in a kernel": ("compiled", kernel(f"v = x[{folded('cdiv(_ % b, a)', 40, 'n')}];")),
    "nested casts": ("compiled", kernel(f"v = {folded('(-_ as i8 as bf16)', 28, 'v')} as f32;")),
    "nested contests": ("compiled", host(f"let t = {folded('fastest!(_, a)', 30, 'b')};")),
    "many options": (
        "compiled",
        f"pub fn f<N>(y: &mut {VECTOR}, {repeat(f'o@: Option<&{VECTOR}>,', 40)}) {{"
        f"par for n in tiles(N) {{ {repeat('if let Some(o) = o@ { y[n] += o[n]; }', 40)} }} }}",
    ),
    "many axes": (
        "compiled",
        f"pub fn f<N>(y: &mut DenseTensor<[{'N,' * 16}], f32>) {{"
        f"par for ({repeat('n@,', 16)}) in tiles({'N,' * 16}) {{ y[{repeat('n@,', 16)}] = 1.0; }} }}",
    ),
    "many unknown names": ("unknown-name", host(repeat("let value@ = valeu@;", 600))),
    "a long name": ("unknown-name", host(f"let {'ab' * 50_000} = 1; let t = {'ba' * 50_000};")),
}


def outcome(text):
    code, diagnostics = translate(Source("extreme.tg", text), Files())
    if code is None:
        return next((each.code, each.message[:200]) for each in diagnostics if each.severity == "error")
    compile(code, "extreme.py", "exec")
    return "compiled", f"{len(code)} characters"


def _report_capped(name):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    try:
        result, detail = outcome(CASES[name][1])
    except Exception as error:
        result, detail = type(error).__name__, traceback.format_exc(-3)
    _report(name, result, detail=detail, seconds=round(time.process_time(), 2))


def _report(name, result, **more):
    print(json.dumps({"name": name, "outcome": result, **more}), flush=True)


if __name__ == "__main__":
    outcome(kernel(""))
    for name in sys.argv[1:] or CASES:
        if not (child := os.fork()):
            _report_capped(name)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            _report(name, "killed")
