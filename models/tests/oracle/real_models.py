"""What transformers computes from real weights: a prompt, 64 greedy tokens, and a sample of the logits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import trained
import transformers as hf
from safetensors.torch import save_file


@dataclass
class Question:
    repository: str
    text: str
    tools: list[dict[str, Any]] | None = None


TRIP = "Book a trip of five legs: 2 seats to Pisa, 1 to Forlì, 3 to Lucca, 4 to Siena and 2 to the città of Rome."
QUESTIONS = {
    "smollm2-135m": Question(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "Why do trains in the città of Rome run on rails? Give 3 reasons."
    ),
    "granite-4.0-350m": Question("ibm-granite/granite-4.0-350m", TRIP, trained.TOOLS),
}


@torch.no_grad()
def save(name: str, fixtures: Path) -> None:
    question = QUESTIONS[name]
    model = hf.AutoModelForCausalLM.from_pretrained(question.repository, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(question.repository)
    messages = [{"role": "user", "content": question.text}]
    prompt = tokenizer.apply_chat_template(messages, tools=question.tools, add_generation_prompt=True)["input_ids"]
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)[0]
    logits = model(tokens[None]).logits[0]
    spread = torch.arange(0, logits.shape[1], logits.shape[1] // 48).expand(len(tokens), -1)
    columns = torch.cat([logits.topk(16).indices, spread], 1)
    sample = {"tokens": tokens, "columns": columns, "logits": logits.gather(1, columns)}
    save_file(sample, fixtures / f"{name}.logits")
    reply = {
        "question": question.text,
        "tools": question.tools,
        "prompt_tokens": len(prompt),
        "reply": tokenizer.decode(tokens[len(prompt) :]),
    }
    (fixtures / f"{name}.json").write_text(json.dumps(reply) + "\n")
