"""Holds stored greedy episodes against transformers: the prompt, and each token of the first reply.

Run the episodes with `--quant none --temperature 0`. Where a reply differs, it prints both, with the gap between
the two logits at the first token that differs.
"""

import argparse
import json
import subprocess
from datetime import date
from typing import Any
from unittest import mock

import torch
import transformers as hf

# The date that edgeval shows to templates.
TODAY = date(2026, 1, 15)


def edgeval(arguments: argparse.Namespace, *words: str, given: str = "") -> str:
    return subprocess.run([arguments.edgeval, *words], input=given, capture_output=True, text=True, check=True).stdout


def compare(arguments: argparse.Namespace, model: Any, tokenizer: Any, episode: dict[str, Any]) -> dict[str, Any]:
    roles = [message["role"] for message in episode["messages"]]
    asked = {"messages": episode["messages"][: roles.index("assistant")], "tools": episode["tools"]}
    with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: TODAY):
        text = tokenizer.apply_chat_template(
            asked["messages"], asked["tools"], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer.encode(text, add_special_tokens=False)
    reply = episode["replies"][0]
    rendered = edgeval(arguments, "model", "render", episode["model"], given=json.dumps(asked))
    is_same_prompt = rendered == text and len(prompt) == reply["usage"]["input_tokens"]

    # One pass over our reply shows whether each of its tokens was the likeliest.
    ours = tokenizer.encode(reply["raw"], add_special_tokens=False)
    logits = model(torch.tensor([prompt + ours[:-1]]), logits_to_keep=len(ours)).logits[0]
    likeliest = logits.argmax(-1).tolist()
    found = {"task": episode["task"], "same_prompt": is_same_prompt, "tokens": len(ours), "same_reply": True}
    if likeliest == ours:
        return found
    at = next(at for at, token in enumerate(ours) if token != likeliest[at])
    whole = model.generate(
        torch.tensor([prompt + ours[:at]]), do_sample=False, max_new_tokens=episode["max_tokens"] - at
    )
    theirs = tokenizer.decode(whole[0, len(prompt) :])
    gap = float(logits[at].max() - logits[at, ours[at]])
    return found | {"same_reply": theirs == reply["raw"], "gap": gap, "ours": reply["raw"], "theirs": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("--db", default="edgeval.db")
    parser.add_argument("--edgeval", default="edgeval")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = hf.AutoTokenizer.from_pretrained(arguments.repository)
    model = hf.AutoModelForCausalLM.from_pretrained(arguments.repository, dtype=arguments.dtype)
    for line in edgeval(arguments, "export", "--db", arguments.db).splitlines():
        print(json.dumps(compare(arguments, model, tokenizer, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
