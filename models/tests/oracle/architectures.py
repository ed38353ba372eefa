"""Tiny random models of each supported kind, built by transformers."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

S, F = "sliding_attention", "full_attention"
SMALL: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 8192,
}
BYTES: dict[str, Any] = {**SMALL, "vocab_size": 260, "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 2}
GEMMA3: dict[str, Any] = {**SMALL, "vocab_size": 384, "sliding_window": 9, "num_hidden_layers": 7}
GEMMA4: dict[str, Any] = {
    **SMALL,
    "vocab_size": 384,
    "vocab_size_per_layer_input": 384,
    "sliding_window": 9,
    "global_head_dim": 32,
    "final_logit_softcapping": 5.0,
    "hidden_size_per_layer_input": 0,
    "num_hidden_layers": 3,
    "layer_types": [S, S, F],
}
KEY_IS_VALUE: dict[str, Any] = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
TOWER: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def llama() -> hf.PreTrainedModel:
    rope = {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    return hf.LlamaForCausalLM(hf.LlamaConfig(**BYTES, rope_parameters=rope, rms_norm_eps=1e-5))


def wide_llama() -> hf.PreTrainedModel:
    """Wide enough for K-quants."""
    wide = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
    return hf.LlamaForCausalLM(hf.LlamaConfig(**{**BYTES, **wide}, tie_word_embeddings=True))


def qwen3() -> hf.PreTrainedModel:
    rope = {"rope_type": "default", "rope_theta": 1e6}
    return hf.Qwen3ForCausalLM(hf.Qwen3Config(**BYTES, rope_parameters=rope, tie_word_embeddings=True))


def gemma3_text() -> hf.PreTrainedModel:
    """Like 270M, FunctionGemma and 1B."""
    return hf.Gemma3ForCausalLM(hf.Gemma3TextConfig(**GEMMA3, query_pre_attn_scalar=16))


def gemma3_multimodal() -> hf.PreTrainedModel:
    """Like 4B and 12B: a vision tower, stretched global positions and spare embedding rows."""
    stretch = {"rope_type": "linear", "factor": 8.0}
    text = hf.Gemma3TextConfig(**{**GEMMA3, "vocab_size": 392}, query_pre_attn_scalar=16, rope_scaling=stretch)
    vision = hf.SiglipVisionConfig(**TOWER, image_size=8, patch_size=4, vision_use_head=False)
    config = hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4, image_token_index=390)
    return hf.Gemma3ForConditionalGeneration(config)


def gemma3_deep() -> hf.PreTrainedModel:
    """Like 27B: 62 layers, with scores scaled by hidden size over heads instead of the head size."""
    thin = {"hidden_size": 12, "intermediate_size": 8, "head_dim": 4, "num_attention_heads": 2}
    shape = {**GEMMA3, **thin, "num_key_value_heads": 1, "num_hidden_layers": 62}
    return hf.Gemma3ForCausalLM(hf.Gemma3TextConfig(**shape, query_pre_attn_scalar=6))


def gemma4_edge_text(**changes: Any) -> hf.PreTrainedConfig:
    edge = {
        "num_hidden_layers": 6,
        "layer_types": [S, F, S, F, S, F],
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
    }
    return hf.Gemma4TextConfig(**{**GEMMA4, **edge, **changes})


def gemma4_edge() -> hf.PreTrainedModel:
    """Like E2B and E4B, with a vision tower."""
    vision = hf.Gemma4VisionConfig(**TOWER, num_key_value_heads=1, head_dim=8, patch_size=2, position_embedding_size=4)
    return hf.Gemma4ForConditionalGeneration(hf.Gemma4Config(text_config=gemma4_edge_text(), vision_config=vision))


def gemma4_unified() -> hf.PreTrainedModel:
    """Like 12B; 31B has the same text stack."""
    shape = {key: value for key, value in GEMMA4.items() if "per_layer" not in key}
    text = hf.Gemma4UnifiedTextConfig(**shape, **KEY_IS_VALUE)
    return hf.Gemma4UnifiedForConditionalGeneration(hf.Gemma4UnifiedConfig(text_config=text))


def gemma4_experts() -> hf.PreTrainedModel:
    """Like 26B-A4B."""
    experts = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 32}
    return hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**GEMMA4, **KEY_IS_VALUE, **experts))


KINDS: dict[str, Callable[[], hf.PreTrainedModel]] = {
    "llama": llama,
    "qwen3": qwen3,
    "gemma3-text": gemma3_text,
    "gemma3-multimodal": gemma3_multimodal,
    "gemma3-deep": gemma3_deep,
    "gemma4-edge": gemma4_edge,
    "gemma4-unified": gemma4_unified,
    "gemma4-experts": gemma4_experts,
}


def randomise(model: hf.PreTrainedModel, gemma3: bool) -> None:
    """Moves every norm and scalar off its neutral value, where it would hide a mistake."""
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(0.5, 1.1)
            if gemma3 and name.endswith("norm.weight"):
                tensor.sub_(1)
            # Gemma 4 does not scale its scores, so its key norm has to, or attention is a hard
            # choice that the rounding of any quantised decoder can flip.
            if "gemma4" in model.config.model_type and name.endswith("k_norm.weight"):
                tensor.mul_(2 / len(tensor) ** 0.5)
        # The files are bf16, so the oracle must compute with the same rounded weights.
        tensor.copy_(tensor.to(torch.bfloat16))
