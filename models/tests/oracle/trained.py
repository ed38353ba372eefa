"""A tiny Gemma 4 that has learnt one tool exchange by heart, with and without thinking."""

import json
from pathlib import Path
from typing import Any

import architectures
import torch
import transformers as hf
import vocabularies

LEG = {"type": "object", "properties": {"to": {"type": "string"}, "seats": {"type": "integer"}}}
PARAMETERS = {"type": "object", "properties": {"legs": {"type": "array", "items": LEG}}}
TOOLS = [{"type": "function", "function": {"name": "book", "description": "book a trip", "parameters": PARAMETERS}}]
ARGUMENTS = {"legs": [{"seats": 2, "to": "pisa"}, {"seats": 1, "to": "forlì"}]}
QUESTION = {"role": "user", "content": "book it"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "book", "arguments": ARGUMENTS}}
RESULT = {"role": "tool", "name": "book", "tool_call_id": "call_1", "content": "ok"}


def lessons(template: str) -> list[tuple[list[int], list[int]]]:
    """Prompts as transformers renders them, each with the reply to learn."""
    tokenizer = vocabularies.gemma4()
    pairs = []
    for thinking in (False, True):
        reply: dict[str, Any] = {"role": "assistant", "content": "", "tool_calls": [CALL]}
        if thinking:
            reply["reasoning_content"] = "two legs"
        first, called, second = (
            tokenizer.apply_chat_template(
                messages,
                tools=TOOLS,
                chat_template=template,
                enable_thinking=thinking,
                add_generation_prompt=True,
                tokenize=False,
            )
            for messages in ([QUESTION], [QUESTION, reply], [QUESTION, reply, RESULT])
        )
        pairs.append((first, called.removeprefix(first)))
        pairs.append((second, ("it worked<channel|>" if thinking else "") + "booked<turn|>"))
    return [(tokenizer.encode(prompt), tokenizer.encode(reply)) for prompt, reply in pairs]


def train(template: str, folder: Path) -> None:
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 4, "layer_types": [architectures.S, architectures.F] * 2, "hidden_size": 64}
    config = architectures.gemma4_edge_text(**shape, final_logit_softcapping=30.0, eos_token_id=[1, 106])
    model = hf.Gemma4ForCausalLM(config)
    examples = lessons(template)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(2000):
        losses = [
            model(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss
            for prompt, reply in examples
        ]
        if max(losses) < 0.01:
            break
        torch.stack(losses).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    else:
        raise RuntimeError("the model did not learn the exchange")
    model.to(torch.bfloat16).save_pretrained(folder)
    vocabularies.gemma4().save_pretrained(folder)
    expected = {"tools": TOOLS, "arguments": ARGUMENTS, "prompts": [prompt for prompt, _ in examples]}
    folder.with_suffix(".json").write_text(json.dumps(expected) + "\n")
