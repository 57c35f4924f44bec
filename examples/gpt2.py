"""GPT-2 written on tgc's library, and compared with the stock model whose weights it reads.

`tgc.patch` does not serve this family, so this shows the library in a model of your own. Needs the `models` extra. It
uses a GPU if there is one, and otherwise the CPU, where a token takes several seconds.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from tgc import ops

TOLERANCE = 1e-5
"""For the logits, by relative norm."""


def forward(model: GPT2LMHeadModel, ids: Tensor, cache: Any) -> tuple[Tensor, Any]:
    """The logits for tokens that follow those in `cache`, and the new cache. There is no padding."""
    if model.config.activation_function not in ("gelu_new", "gelu_pytorch_tanh"):
        raise ValueError(f"`linear_gelu` is GELU in its tanh form, not {model.config.activation_function}")
    parts, kept = model.transformer, []
    seen = cache[0][0].shape[2] if cache else 0
    x = ops.embedding(ids, parts.wte.weight) + parts.wpe.weight[seen : seen + ids.shape[1]]
    for at, block in enumerate(parts.h):
        heads = _linear(block.attn.c_attn, _norm(block.ln_1, x)).unflatten(-1, (3, block.attn.num_heads, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        if cache:
            k, v = torch.cat([cache[at][0], k], 2), torch.cat([cache[at][1], v], 2)
        kept.append((k, v))
        o = ops.attention(q, k, v, causal=True, scale=block.attn.scaling, offset=seen)
        x = x + _linear(block.attn.c_proj, o.transpose(1, 2).flatten(2))
        x = x + _linear(block.mlp.c_proj, _linear(block.mlp.c_fc, _norm(block.ln_2, x), ops.linear_gelu))
    return ops.linear(_norm(parts.ln_f, x), model.lm_head.weight), kept


def _linear(layer: nn.Module, x: Tensor, function: Callable[..., Tensor] = ops.linear) -> Tensor:
    """GPT-2 keeps its weights transposed."""
    return function(x, layer.weight.t(), layer.bias)


def _norm(layer: nn.LayerNorm, x: Tensor) -> Tensor:
    return ops.layer_norm(x, layer.weight, layer.bias, layer.eps)


def stock_forward(model: GPT2LMHeadModel, ids: Tensor, cache: Any) -> tuple[Tensor, Any]:
    output = model(ids, past_key_values=cache, use_cache=True)
    return output.logits, output.past_key_values


@torch.no_grad()
def greedy(run: Callable[[Tensor, Any], tuple[Tensor, Any]], prompt: Tensor, count: int) -> tuple[list[int], Tensor]:
    """The next `count` tokens, decoded with a cache, and the logits of every position that the model read."""
    ids, cache, tokens, logits = prompt, None, [], []
    for _ in range(count):
        scores, cache = run(ids, cache)
        ids = scores[:, -1:].argmax(-1)
        tokens.append(int(ids))
        logits.append(scores[0])
    return tokens, torch.cat(logits)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model", default="openai-community/gpt2", metavar="PATH", help="a folder or a name on the hub"
    )
    source.add_argument("--random", action="store_true", help="use random weights and tokens, and download nothing")
    source.add_argument("--tiny", action="store_true", help="as --random, with a very small model")
    parser.add_argument("--prompt", default="The best way to make a program fast is")
    parser.add_argument("--tokens", type=int, default=16, metavar="N", help="how many tokens to generate")
    options = parser.parse_args(arguments)
    if options.tokens < 1 or not options.prompt:
        parser.error("there must be a prompt, and at least one token to generate")

    torch.manual_seed(0)
    if options.random or options.tiny:
        tiny = {"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2}
        config = GPT2Config(bos_token_id=0, eos_token_id=0, **(tiny if options.tiny else {}))
        stock, prompt, show = GPT2LMHeadModel(config), torch.randint(config.vocab_size, (1, 9)), str
    else:
        stock, tokenizer = GPT2LMHeadModel.from_pretrained(options.model), AutoTokenizer.from_pretrained(options.model)
        prompt, show = tokenizer(options.prompt, return_tensors="pt").input_ids, tokenizer.decode
    device = "cuda" if torch.cuda.is_available() else "cpu"
    stock, prompt = stock.to(device, torch.float32).eval(), prompt.to(device)

    wanted_tokens, wanted = greedy(partial(stock_forward, stock), prompt, options.tokens)
    tokens, logits = greedy(partial(forward, stock), prompt, options.tokens)
    _, exact = greedy(partial(stock_forward, stock.double()), prompt, options.tokens)
    print(f"f32 on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    print(f"stock: {show(wanted_tokens)!r}\ntgc:   {show(tokens)!r}")
    print(f"logits, tgc against stock: relative error {_error(logits, wanted):.1e}")
    print(f"logits against stock in f64: tgc {_error(logits, exact):.1e}, stock {_error(wanted, exact):.1e}")
    if tokens != wanted_tokens or not _error(logits, wanted) < TOLERANCE:
        raise SystemExit("tgc does NOT match the stock model")
    print("tgc matches the stock model")


def _error(got: Tensor, wanted: Tensor) -> float:
    return float((got.double() - wanted).norm() / wanted.double().norm())


if __name__ == "__main__":
    main()
