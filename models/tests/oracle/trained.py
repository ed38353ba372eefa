"""Tiny models that have each learnt one tool exchange by heart, in their family's call syntax."""

import json
from collections.abc import Callable
from dataclasses import dataclass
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

# For the syntaxes that write an argument at the top level otherwise than one inside an object.
FIELDS = {"who": {"type": "string"}, "code": {"type": "string"}, "paid": {"type": "boolean"}}
MIXED_PARAMETERS = {"type": "object", "properties": {**FIELDS, "legs": {"type": "array", "items": LEG}}}
MIXED_TOOLS = [
    {"type": "function", "function": {"name": "book", "description": "book", "parameters": MIXED_PARAMETERS}}
]
MIXED_ARGUMENTS = {"who": "ada", "code": "12", "paid": True, "legs": [{"seats": 2, "to": "pisa"}]}
MIXED_CALL = {"id": "call_1", "type": "function", "function": {"name": "book", "arguments": MIXED_ARGUMENTS}}

# A prompt as transformers renders it, and the reply to learn.
Lesson = tuple[str, str]
Render = Callable[..., str]


def gemma4_lessons(render: Render) -> list[Lesson]:
    lessons = []
    for thinking in (False, True):
        reply: dict[str, Any] = {"role": "assistant", "content": "", "tool_calls": [CALL]}
        if thinking:
            reply["reasoning_content"] = "two legs"
        first, called, second = (
            render(messages, enable_thinking=thinking)
            for messages in ([QUESTION], [QUESTION, reply], [QUESTION, reply, RESULT])
        )
        lessons.append((first, called.removeprefix(first)))
        lessons.append((second, ("it worked<channel|>" if thinking else "") + "booked<turn|>"))
    return lessons


def qwen35_lessons(render: Render) -> list[Lesson]:
    reply = {"role": "assistant", "content": "", "reasoning_content": "two legs", "tool_calls": [MIXED_CALL]}
    first = render([QUESTION])
    called = render([QUESTION, reply], add_generation_prompt=False).removeprefix(first).rstrip()
    return [(first, called), (render([QUESTION, reply, RESULT]), "it worked\n</think>\n\nbooked<|im_end|>")]


def ministral3_lessons(render: Render) -> list[Lesson]:
    reply = {"role": "assistant", "content": [{"type": "thinking", "thinking": "two legs"}], "tool_calls": [MIXED_CALL]}
    first = render([QUESTION])
    return [(first, render([QUESTION, reply]).removeprefix(first)), (render([QUESTION, reply, RESULT]), "booked</s>")]


def lfm2_lessons(render: Render) -> list[Lesson]:
    """Its template drops `tool_calls`, so the past call is in the text, as its makers' examples have it."""
    arguments = ", ".join(f"{key}={value!r}" for key, value in MIXED_ARGUMENTS.items())
    call = f"<|tool_call_start|>[book({arguments})]<|tool_call_end|>"
    second = render([QUESTION, {"role": "assistant", "content": call}, RESULT])
    return [(render([QUESTION]), f"<think>two legs</think>{call}<|im_end|>"), (second, "booked<|im_end|>")]


def gemma4() -> hf.PreTrainedModel:
    shape = {"num_hidden_layers": 4, "layer_types": [architectures.S, architectures.F] * 2, "hidden_size": 64}
    config = architectures.gemma4_edge_text(**shape, final_logit_softcapping=30.0, eos_token_id=[1, 106])
    return hf.Gemma4ForCausalLM(config)


SHAPE: dict[str, Any] = {"vocab_size": vocabularies.LEARNT_TOKENS, "hidden_size": 64, "tie_word_embeddings": True}


def qwen35() -> hf.PreTrainedModel:
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", architectures.F]}
    return hf.Qwen3_5ForCausalLM(architectures.qwen35_text(**SHAPE, **layers))


def ministral3() -> hf.PreTrainedModel:
    return hf.Ministral3ForCausalLM(architectures.ministral3_text(**SHAPE))


def lfm2() -> hf.PreTrainedModel:
    return hf.Lfm2ForCausalLM(architectures.lfm2_text(**SHAPE, num_hidden_layers=3))


@dataclass
class Pupil:
    build: Callable[[], hf.PreTrainedModel]
    template: str
    lessons: Callable[[Render], list[Lesson]]
    # The first starts a sequence, and the third ends one. Gemma has a vocabulary of its own.
    markers: list[str] | None = None


CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
MINISTRAL = ["<s>", "[INST]", "</s>", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"]
PUPILS = {
    "gemma4-trained": Pupil(gemma4, "gemma4-r4-2026-07-09-edge", gemma4_lessons),
    "qwen35-trained": Pupil(qwen35, "qwen3.5-think", qwen35_lessons, [*CHATML, "<tool_call>", "</tool_call>"]),
    "ministral3-trained": Pupil(ministral3, "ministral-3-reasoning", ministral3_lessons, MINISTRAL),
    "lfm2-trained": Pupil(lfm2, "lfm2.5-instruct", lfm2_lessons, [*CHATML, "<|tool_call_start|>", "<|tool_call_end|>"]),
}


def learn(model: hf.PreTrainedModel, examples: list[tuple[list[int], list[int]]]) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(2000):
        losses = [
            model(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss
            for prompt, reply in examples
        ]
        if max(losses) < 0.01:
            return
        torch.stack(losses).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    raise RuntimeError("the model did not learn the exchange")


def train(pupil: Pupil, templates: Path, folder: Path) -> None:
    template = (templates / f"{pupil.template}.jinja").read_text()
    tools, arguments = (MIXED_TOOLS, MIXED_ARGUMENTS) if pupil.markers else (TOOLS, ARGUMENTS)
    tokenizer = vocabularies.learnt(pupil.markers, []) if pupil.markers else vocabularies.gemma4()

    def render(messages: list[dict[str, Any]], add_generation_prompt: bool = True, **options: Any) -> str:
        return tokenizer.apply_chat_template(
            messages,
            tools=tools,
            chat_template=template,
            add_generation_prompt=add_generation_prompt,
            tokenize=False,
            **options,
        )

    lessons = pupil.lessons(render)
    if pupil.markers:
        tokenizer = vocabularies.learnt(pupil.markers, [prompt + reply for prompt, reply in lessons])
    examples = [(tokenizer.encode(prompt), tokenizer.encode(reply)) for prompt, reply in lessons]
    torch.manual_seed(0)
    model = pupil.build()
    learn(model, examples)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    expected = {"tools": tools, "arguments": arguments, "prompts": [prompt for prompt, _ in examples]}
    folder.with_suffix(".json").write_text(json.dumps(expected) + "\n")
