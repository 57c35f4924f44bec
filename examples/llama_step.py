"""Trains a model shaped like Llama 3.2 1B for a few steps, and compares losses, step time and peak memory.

Needs the `models` extra, and `liger-kernel` for that row. All contenders get the same weights, tokens and fused AdamW.
Each runs in a process of its own, so that it inherits no memory or patch, and a failure costs only its own row.

  eager       the stock model of transformers
  tgc         norms, RoPE, attention, SiLU, embedding and loss on tgc kernels; torch's linear layers
  tgc-sdpa    the same, but with torch's attention
  tgc-linear  the same as tgc, but with tgc's linear layers too
  liger       Liger's kernels, with its fused linear cross-entropy
  compile     torch.compile of each layer, the last norm and the loss
"""

import argparse
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP, LlamaRMSNorm

from tgc import ops

IGNORED = -100
WARM_UP = 3
"""The steps that compile and tune. They count in neither time nor memory."""


@dataclass(frozen=True)
class Figures:
    losses: list[float]
    first_step: float
    step: float
    """The median, in seconds."""
    peak_bytes: int | None


def use_tgc(model: LlamaForCausalLM, sdpa: bool = False, linear: bool = False) -> None:
    """Moves the model onto tgc kernels, for training on whole sequences with no padding."""
    for module in model.modules():
        if isinstance(module, LlamaRMSNorm):
            module.forward = partial(ops.rms_norm, w=module.weight, eps=module.variance_epsilon)
        elif isinstance(module, nn.Embedding):
            module.forward = partial(ops.embedding, weight=module.weight)
        elif isinstance(module, nn.Linear) and linear:
            module.forward = partial(ops.linear, w=module.weight, bias=module.bias)
        elif isinstance(module, LlamaMLP):
            module.forward = partial(_mlp, module)
        elif isinstance(module, LlamaAttention):
            module.forward = partial(_attention, module, sdpa)
    model.loss_function = _loss


def _mlp(module: LlamaMLP, x: Tensor) -> Tensor:
    return module.down_proj(ops.silu_mul(module.gate_proj(x), module.up_proj(x)))


def _attention(module: LlamaAttention, sdpa: bool, hidden_states: Tensor, position_embeddings: Sequence[Tensor], **_):
    q, k, v = (
        project(hidden_states).unflatten(-1, (-1, module.head_dim)).transpose(1, 2)
        for project in (module.q_proj, module.k_proj, module.v_proj)
    )
    cosines, sines = (table[0, :, : module.head_dim // 2] for table in position_embeddings)
    q, k = ops.rope(q, cosines, sines), ops.rope(k, cosines, sines)
    if sdpa:
        o = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    else:
        o = ops.attention(q, k, v, causal=True)
    return module.o_proj(o.transpose(1, 2).flatten(2)), None


def _loss(logits: Tensor, labels: Tensor, **_) -> Tensor:
    targets = F.pad(labels[:, 1:], (0, 1), value=IGNORED)
    return ops.cross_entropy(logits, targets, IGNORED).sum() / (targets != IGNORED).sum()


def use_liger(model: LlamaForCausalLM) -> None:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama(model=model)


def use_compile(model: LlamaForCausalLM) -> None:
    """The layers share one compilation, where the whole model would repeat it for each."""
    for module in (*model.model.layers, model.model.norm):
        module.compile()
    model.loss_function = torch.compile(model.loss_function)


CONTENDERS: dict[str, Callable[[LlamaForCausalLM], None]] = {
    "eager": lambda model: None,
    "tgc": use_tgc,
    "tgc-sdpa": partial(use_tgc, sdpa=True),
    "tgc-linear": partial(use_tgc, linear=True),
    "liger": use_liger,
    "compile": use_compile,
}


def train(name: str, steps: int, tiny: bool, profile: bool = False) -> Figures:
    on_gpu = torch.cuda.is_available()
    torch.manual_seed(0)
    with torch.device("cuda" if on_gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(_config(tiny), dtype=torch.bfloat16).train()
        batches = _tokens(model.config.vocab_size, (steps, 2, 12 if tiny else 2048))
    CONTENDERS[name](model)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2 if tiny else 1e-4, fused=True)

    def step(ids: Tensor) -> float:
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()  # It waits for the GPU.

    losses, times = [], []
    for ids in batches:
        if on_gpu and len(losses) == WARM_UP:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        losses.append(step(ids))
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if on_gpu else None
    if profile:
        _profile(name, partial(step, batches[0]))
    return Figures(losses, times[0], statistics.median(times[WARM_UP:]), peak)


def train_apart(name: str, steps: int, tiny: bool = False, profile: bool = False) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(train, name, steps, tiny, profile).result()


def _config(tiny: bool) -> LlamaConfig:
    vocabulary, width, layers, heads = (99, 64, 1, 4) if tiny else (128256, 2048, 16, 32)
    return LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )


def _tokens(vocabulary: int, shape: tuple[int, ...]) -> Tensor:
    """They follow Zipf's law, as words do, so there is something to learn."""
    return (vocabulary ** torch.rand(shape)).long() - 1


def _profile(name: str, step: Callable[[], float]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        step()
    kernels = sorted(profiler.key_averages(), key=lambda kernel: -kernel.self_device_time_total)
    total = sum(kernel.self_device_time_total for kernel in kernels)
    print(f"\n| Kernel of {name}, of {total / 1e3:.1f} ms in all | Calls | ms |\n|---|---|---|")
    for kernel in kernels[:25]:
        print(f"| {kernel.key[:80]} | {kernel.count} | {kernel.self_device_time_total / 1e3:.2f} |", flush=True)


def tables(results: dict[str, Figures]) -> str:
    eager = results.get("eager")
    rows = [["Contender", "Step, ms", "Speed over eager", "Peak, GiB", "First step, s", "Largest gap to eager's loss"]]
    for name, own in results.items():
        speed = f"{eager.step / own.step:.2f}" if eager else ""
        gap = f"{(torch.tensor(own.losses) - torch.tensor(eager.losses)).abs().max():.4f}" if eager else ""
        peak = f"{own.peak_bytes / 2**30:.2f}" if own.peak_bytes else ""
        rows.append([name, f"{1e3 * own.step:.1f}", speed, peak, f"{own.first_step:.1f}", gap])
    steps = enumerate(zip(*(own.losses for own in results.values()), strict=True), 1)
    losses = [["Loss at step", *results], *([str(at), *(f"{loss:.4f}" for loss in row)] for at, row in steps)]
    return f"{_markdown(losses)}\n\n{_markdown(rows)}"


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="NAME", help="run only these contenders")
    parser.add_argument("--steps", type=int, default=20, metavar="N")
    parser.add_argument("--tiny", action="store_true", help="use a very small model, which also runs on the CPU")
    parser.add_argument("--profile", action="store_true", help="print the slowest kernels of one step with tgc")
    options = parser.parse_args()
    if options.steps <= WARM_UP:
        parser.error(f"--steps must be more than the {WARM_UP} that warm up")
    if not torch.cuda.is_available() and (options.profile or not options.tiny):
        parser.error("there is no CUDA GPU: use --tiny, without --profile")

    results, names = {}, dict.fromkeys(options.only or CONTENDERS)
    for name in names:
        profile = options.profile and name.startswith("tgc")
        try:
            results[name] = train_apart(name, options.steps, options.tiny, profile)
        except ModuleNotFoundError as error:
            print(f"{name} needs the module {error.name}", file=sys.stderr)
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
        else:
            print(f"{name}: {results[name]}", file=sys.stderr)
    if results:
        print(f"\n{torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'}, torch {torch.__version__}")
        print(f"\n{tables(results)}")
    return len(results) < len(names)


if __name__ == "__main__":
    sys.exit(main())
