"""Runs GPT-2 with its linear layers, norms, GELU and attention on tgc kernels, and compares it with the stock model.

Needs the `models` extra. It uses a GPU if there is one, and otherwise the CPU, where a token takes several seconds.
"""

import argparse
import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoTokenizer, GPT2Config, GPT2LMHeadModel
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

from tgc import ops

TOLERANCE = 1e-5
"""For the logits, by relative norm."""


def with_tgc(stock: GPT2LMHeadModel) -> GPT2LMHeadModel:
    """A copy of the model that runs on tgc kernels, for inference on sequences with no padding."""
    if stock.config.activation_function not in ("gelu_new", "gelu_pytorch_tanh"):
        raise ValueError(f"`linear_gelu` is GELU in its tanh form, not {stock.config.activation_function}")
    model = copy.deepcopy(stock)
    for module in model.modules():
        if isinstance(module, Conv1D):
            module.forward = partial(_conv1d, ops.linear, module)
        elif isinstance(module, nn.Linear):
            module.forward = partial(ops.linear, w=module.weight, bias=module.bias)
        elif isinstance(module, nn.LayerNorm):
            module.forward = partial(ops.layer_norm, w=module.weight, b=module.bias, eps=module.eps)
    for block in model.transformer.h:
        block.mlp.c_fc.forward = partial(_conv1d, ops.linear_gelu, block.mlp.c_fc)
        block.mlp.act = nn.Identity()
    AttentionInterface.register("tgc", _attention)
    AttentionMaskInterface.register("tgc", sdpa_mask)
    model.set_attn_implementation("tgc")
    return model


def _conv1d(linear, module: Conv1D, x: Tensor) -> Tensor:
    return linear(x, module.weight.t(), module.bias)


def _attention(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scaling: float, **_):
    # transformers passes a mask only where `causal` is not enough.
    if mask is not None:
        raise ValueError("`attention` takes no mask: pass no padding, and one token at a time after the prompt")
    # `causal` aligns the first query with the first key. A new token comes after the whole cache, and sees all of it.
    return ops.attention(q, k, v, causal=q.shape[2] > 1, scale=scaling).transpose(1, 2), None


@torch.no_grad()
def greedy(model: GPT2LMHeadModel, prompt: Tensor, count: int) -> tuple[list[int], Tensor]:
    """The next `count` tokens, decoded with a cache, and the logits of every position that the model read."""
    ids, cache, tokens, logits = prompt, None, [], []
    for _ in range(count):
        output = model(ids, past_key_values=cache, use_cache=True)
        ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        tokens.append(int(ids))
        logits.append(output.logits[0])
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

    wanted_tokens, wanted = greedy(stock, prompt, options.tokens)
    tokens, logits = greedy(with_tgc(stock), prompt, options.tokens)
    _, exact = greedy(stock.double(), prompt, options.tokens)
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
