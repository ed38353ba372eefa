"""Random LoRA adapters for the tiny models, built by PEFT."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@dataclass
class Recipe:
    base: str
    options: dict[str, Any]
    # Whether llama.cpp's converter keeps all that the adapter says.
    converts: bool = False


RECIPES = {
    "llama-lora": Recipe("llama", {"target_modules": [*PROJECTIONS, "lm_head"]}, converts=True),
    "qwen2-lora": Recipe(
        "qwen2",
        {
            "target_modules": PROJECTIONS,
            "rank_pattern": {"v_proj": 2, r"layers\.1\..*\.up_proj": 6},
            "alpha_pattern": {"^model.layers.0.self_attn.q_proj": 1, "q_proj": 20, "own_proj": 99},
            "modules_to_save": ["embed_tokens"],
        },
    ),
    "gemma3-lora": Recipe(
        "gemma3-text",
        {"target_modules": PROJECTIONS, "use_rslora": True, "modules_to_save": ["lm_head", "input_layernorm"]},
    ),
    "gemma3-embeddings-lora": Recipe(
        "gemma3-text", {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]}
    ),
    "gemma4-lora": Recipe("gemma4-edge", {"target_modules": "all-linear"}),
    "granite-lora": Recipe("granite-hybrid", {"target_modules": "all-linear"}, converts=True),
    "qwen35-lora": Recipe("qwen35", {"target_modules": "all-linear", "exclude_modules": ".*visual.*"}, converts=True),
    "lfm2-lora": Recipe("lfm2", {"target_modules": "all-linear"}, converts=True),
}


def save(base: hf.PreTrainedModel, recipe: Recipe, folder: Path) -> peft.PeftModel:
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **recipe.options)).eval()
    for name, tensor in model.named_parameters():
        if "lora_" in name:
            tensor.normal_(0, 0.15)
        elif "modules_to_save" in name:
            tensor.add_(torch.randn_like(tensor), alpha=0.05)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    return model
