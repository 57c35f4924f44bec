"""Trains a model shaped like Llama 3.2 1B for a few steps, and compares losses, step time and peak memory.

Needs the `models` extra, and `liger-kernel` for that row. All contenders get the same weights, tokens and fused AdamW.
Each runs in a process of its own, so that it inherits no memory or patch, and a failure costs only its own row.

  eager    the stock model of transformers
  tgc      the same after `tgc.patch(model)`
  liger    Liger's kernels, with its fused linear cross-entropy
  compile  torch.compile of each layer, the last norm and the loss

The work is one of:

  llama    two sequences of 2,048 tokens
  packed   one row of 4,096 tokens, in which `position_ids` mark eight sequences
  long     one sequence of 16,384 tokens
  moe      as llama, on a model of 1.9B parameters shaped like Qwen3-MoE: four layers that choose 8 of 64 experts
"""

import argparse
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedConfig, PreTrainedModel, Qwen3MoeConfig

import tgc

SHAPES = {"llama": (2, 2048), "packed": (1, 4096), "long": (1, 16384), "moe": (2, 2048)}
PACKED = (1400, 96, 700, 333, 811, 150, 402, 204)
WARM_UP = 3
"""The steps that compile and tune. They count in neither time nor memory."""


@dataclass(frozen=True)
class Figures:
    losses: list[float]
    first_step: float
    step: float
    """The median, in seconds."""
    host: float
    """The median time until a step's last launch. Where it nears `step`, the GPU waits for Python."""
    peak_bytes: int | None


def use_liger(model: PreTrainedModel) -> None:
    from liger_kernel import transformers as liger

    getattr(liger, f"apply_liger_kernel_to_{model.config.model_type}")(model=model)


def use_compile(model: PreTrainedModel) -> None:
    """The layers share one compilation, where the whole model would repeat it for each."""
    for module in (*model.model.layers, model.model.norm):
        module.compile()
    model.loss_function = torch.compile(model.loss_function)


CONTENDERS: dict[str, Callable[[PreTrainedModel], object]] = {
    "eager": lambda model: None,
    "tgc": tgc.patch,
    "liger": use_liger,
    "compile": use_compile,
}


def build(name: str, work: str, tiny: bool, layers: int | None = None) -> PreTrainedModel:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(_config(work, tiny, layers), dtype=torch.bfloat16)
    CONTENDERS[name](model)
    return model


def train(
    name: str, steps: int, tiny: bool, profile: bool = False, work: str = "llama", layers: int | None = None
) -> Figures:
    on_gpu = torch.cuda.is_available()
    model = build(name, work, tiny, layers).train()
    rows, length = SHAPES[work]
    with torch.device(model.device):
        batches = tokens(model.config.vocab_size, (steps, rows, 12 if tiny else length))
        positions = torch.cat([torch.arange(each) for each in ((5, 7) if tiny else PACKED)])
    given = {"position_ids": positions[None]} if work == "packed" else {}
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2 if tiny else 1e-4, fused=True)

    def step(ids: Tensor) -> Tensor:
        loss = model(input_ids=ids, labels=ids, use_cache=False, **given).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    losses, times, launches = [], [], []
    for ids in batches:
        if on_gpu and len(losses) == WARM_UP:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        loss = step(ids)
        launches.append(time.perf_counter() - start)
        losses.append(loss.item())  # It waits for the GPU.
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if on_gpu else None
    if profile:
        _profile(name, partial(step, batches[0]))
    return Figures(losses, times[0], statistics.median(times[WARM_UP:]), statistics.median(launches[WARM_UP:]), peak)


def train_apart(name: str, steps: int, tiny: bool = False, profile: bool = False, work: str = "llama") -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(train, name, steps, tiny, profile, work).result()


def _config(work: str, tiny: bool, layers: int | None) -> PreTrainedConfig:
    width, heads = (32, 2) if tiny else (2048, 32)
    if work == "moe":
        return Qwen3MoeConfig(
            vocab_size=99 if tiny else 151936,
            hidden_size=width,
            num_hidden_layers=1 if tiny else layers or 4,
            num_attention_heads=heads,
            num_key_value_heads=1 if tiny else 4,
            head_dim=16 if tiny else 128,
            moe_intermediate_size=16 if tiny else 768,
            num_experts=3 if tiny else 64,
            num_experts_per_tok=2 if tiny else 8,
            norm_topk_prob=True,
        )
    return LlamaConfig(
        vocab_size=99 if tiny else 128256,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=1 if tiny else layers or 16,
        num_attention_heads=heads,
        num_key_value_heads=1 if tiny else 8,
        max_position_embeddings=16384,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )


def tokens(vocabulary: int, shape: tuple[int, ...]) -> Tensor:
    """They follow Zipf's law, as words do, so there is something to learn."""
    return (vocabulary ** torch.rand(shape)).long() - 1


def _profile(name: str, step: Callable[[], Tensor], count: int = 8) -> None:
    """The mean of several steps. One alone runs at a clock that the GPU's power limit does not sustain."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(count):
            step().item()
    kernels = sorted(profiler.key_averages(), key=lambda kernel: -kernel.self_device_time_total)
    total = sum(kernel.self_device_time_total for kernel in kernels) / count
    print(f"\n| Kernel of {name}, of {total / 1e3:.1f} ms in all | Calls | ms |\n|---|---|---|")
    for kernel in kernels[:30]:
        milliseconds = kernel.self_device_time_total / count / 1e3
        print(f"| {kernel.key[:80]} | {kernel.count // count} | {milliseconds:.2f} |", flush=True)


def tables(results: dict[str, Figures]) -> str:
    eager = results.get("eager")
    titles = "Step, ms", "Host, ms", "Speed over eager", "Peak, GiB", "First step, s", "Largest gap to eager's loss"
    rows = [["Contender", *titles]]
    for name, own in results.items():
        speed = f"{eager.step / own.step:.2f}" if eager else ""
        gap = f"{(torch.tensor(own.losses) - torch.tensor(eager.losses)).abs().max():.4f}" if eager else ""
        peak = f"{own.peak_bytes / 2**30:.2f}" if own.peak_bytes else ""
        rows.append([name, f"{1e3 * own.step:.1f}", f"{1e3 * own.host:.1f}", speed, peak, f"{own.first_step:.1f}", gap])
    steps = enumerate(zip(*(own.losses for own in results.values()), strict=True), 1)
    losses = [["Loss at step", *results], *([str(at), *(f"{loss:.4f}" for loss in row)] for at, row in steps)]
    return f"{_markdown(losses)}\n\n{_markdown(rows)}"


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="NAME", help="run only these contenders")
    parser.add_argument("--work", choices=SHAPES, default="llama")
    parser.add_argument("--steps", type=int, default=20, metavar="N")
    parser.add_argument("--tiny", action="store_true", help="use a very small model, which also runs on the CPU")
    parser.add_argument("--profile", action="store_true", help="print the slowest kernels of each contender")
    options = parser.parse_args()
    if options.steps <= WARM_UP:
        parser.error(f"--steps must be more than the {WARM_UP} that warm up")
    if not torch.cuda.is_available() and (options.profile or not options.tiny):
        parser.error("there is no CUDA GPU: use --tiny, without --profile")

    results, names = {}, dict.fromkeys(options.only or CONTENDERS)
    for name in names:
        try:
            results[name] = train_apart(name, options.steps, options.tiny, options.profile, options.work)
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
