"""How the time of `tgc check` and `tgc compile` grows from 1,000 lines to 10,000. It needs no GPU.

Run `python -m benchmarks.scaling`. Times are those of the whole command on the CPU, so a busy machine changes them
little. The exit status is 1 if a target is missed.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL, LARGE = 1_000, 10_000
MOST_SECONDS, MOST_GROWTH = 2.0, 12.0

_PRODUCT = (Path(__file__).parents[1] / "examples" / "matmul.tg").read_text()
_VECTORS = "pub fn f<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[N], f32>, a: usize)"


def many_functions(lines: int) -> str:
    return "".join(_PRODUCT.replace("matmul", f"matmul{i}") for i in range(lines // _PRODUCT.count("\n")))


def one_tile_kernel(lines: int) -> str:
    step = "let u@ = x[n] * @.0 + v;\nif u@ > 1.0 { v = u@.sqrt(); }\nv += x.get([n + @], 0.0);\ny[n] += v;\n"
    return f"{_VECTORS} {{\npar for n in tiles(N) {{\nlet mut v = x[n];\n{_repeated(step, lines)}}}\n}}\n"


def one_pointer_kernel(lines: int) -> str:
    step = "let i@ = i + @;\nlet u = triton::load(x + i@, mask = i@ < N);\nif a > @ { v += u; }\n"
    step += "triton::store(y + i, v, mask = i < N);\n"
    start = "let i = triton::arange(0, 64);\nlet mut v = triton::zeros((64,), dtype = f32);\n"
    return f"#[jit]\n#[grid(1)]\n{_VECTORS} {{\n{start}{_repeated(step, lines)}}}\n"


def one_host_function(lines: int) -> str:
    step = "let mut t@ = empty_like(x);\npar for n in tiles(N) {\nt@[n] = t[n] + x[n];\n}\nlet t = t@;\n"
    return f"{_VECTORS} {{\nlet t = zeros_like(x);\n{_repeated(step, lines)}}}\n"


PROGRAMS = (many_functions, one_tile_kernel, one_pointer_kernel, one_host_function)


def main() -> int:
    print(f"| Program | Command | {SMALL:,} lines | {LARGE:,} lines | Growth |\n|---|---|---|---|---|")
    missed = False
    for program in PROGRAMS:
        for command in ("check", "compile"):
            small, large = (_seconds(command, program(lines)) for lines in (SMALL, LARGE))
            missed |= small > MOST_SECONDS or large > MOST_GROWTH * small
            name = program.__name__.replace("_", " ")
            print(f"| {name} | `tgc {command}` | {small:.2f} s | {large:.2f} s | {large / small:.1f}x |", flush=True)
    return int(missed)


def _repeated(step: str, lines: int) -> str:
    return "".join(step.replace("@", str(i)) for i in range(lines // step.count("\n")))


def _seconds(command: str, text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.tg")
        path.write_text(text)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, "-m", "tgc", command, path], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    sys.exit(main())
