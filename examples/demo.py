"""Checks the module that `tgc compile examples/matmul.tg` wrote against torch. `make demo` does both."""

import torch
from matmul import matmul


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    m, k, n = (4096, 4096, 4096) if on_gpu else (130, 200, 70)
    torch.manual_seed(0)
    a = torch.randn(m, k, device=device, dtype=torch.bfloat16)
    b = torch.randn(k, n, device=device, dtype=torch.bfloat16)

    got, want = matmul(a, b).double(), a.double() @ b.double()
    error = float((got - want).norm() / want.norm())
    where = torch.cuda.get_device_name() if on_gpu else "the CPU, in tgc's own executor"
    print(f"bf16 [{m}, {k}] x [{k}, {n}] on {where}: relative error {error:.1e}")
    if not error < torch.finfo(torch.bfloat16).eps:
        raise SystemExit("the result does NOT match torch")
    print("the result matches torch")


if __name__ == "__main__":
    main()
