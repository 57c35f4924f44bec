"""Has a pretrained model answer a question, stock and then after `tgc.patch`, and compares the two in f32.

Needs the `models` extra. It uses a GPU if there is one, and otherwise the CPU, where a token takes several seconds.
"""

import argparse
from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tgc

TOLERANCE = 1e-4
"""For the logits, by relative norm."""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", metavar="PATH", help="a folder or a name on the hub"
    )
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=8, metavar="N", help="the most tokens to generate")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("there must be at least one token to generate")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32, attn_implementation="eager")
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(device)
    model.to(device)

    def answer() -> tuple[str, torch.Tensor]:
        output = model.generate(
            **prompt, max_new_tokens=options.tokens, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return tokenizer.decode(output.sequences[0, prompt.input_ids.shape[1] :]), torch.stack(output.logits)

    wanted_text, wanted = answer()
    print(tgc.patch(model))
    text, logits = answer()
    print(f"stock: {wanted_text!r}\ntgc:   {text!r}")
    if text != wanted_text:
        raise SystemExit("tgc does NOT match the stock model")
    error = (logits - wanted).norm() / wanted.norm()
    print(f"logits, tgc against stock: relative error {error:.1e}")
    if not error < TOLERANCE:
        raise SystemExit("tgc does NOT match the stock model")
    print("tgc matches the stock model")


if __name__ == "__main__":
    main()
