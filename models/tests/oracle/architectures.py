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


GRANITE: dict[str, Any] = {
    **{key: value for key, value in BYTES.items() if key != "head_dim"},
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 3.0,
}


def granite() -> hf.PreTrainedModel:
    """With Llama's tensors, as in Granite 3 and 4.1."""
    return hf.GraniteForCausalLM(hf.GraniteConfig(**GRANITE))


def granite_hybrid() -> hf.PreTrainedModel:
    """Like 4.0 350M: the hybrid class, with neither Mamba layers nor experts."""
    config = hf.GraniteMoeHybridConfig(
        **GRANITE,
        layer_types=["attention"] * 2,
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=64,
        position_embedding_type="rope",
        mamba_n_heads=4,
        tie_word_embeddings=True,
    )
    return hf.GraniteMoeHybridForCausalLM(config)


def smollm3() -> hf.PreTrainedModel:
    """The fourth layer has no RoPE."""
    return hf.SmolLM3ForCausalLM(hf.SmolLM3Config(**{**BYTES, "num_hidden_layers": 5}, pad_token_id=0))


def qwen2() -> hf.PreTrainedModel:
    shape = {key: value for key, value in BYTES.items() if key != "head_dim"}
    return hf.Qwen2ForCausalLM(hf.Qwen2Config(**shape, rope_parameters={"rope_type": "default", "rope_theta": 1e6}))


def ministral3_text(**changes: Any) -> hf.PreTrainedConfig:
    # The oracle's tokens reach past the original context, where queries are scaled.
    rope = {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 256.0,
        "original_max_position_embeddings": 32,
        "beta_fast": 2.0,
        "beta_slow": 0.5,
        "mscale": 1.0,
        "mscale_all_dim": 0.7,
        "llama_4_scaling_beta": 0.3,
    }
    return hf.Ministral3Config(**{**BYTES, "rope_parameters": rope, "pad_token_id": 0, **changes})


def ministral3() -> hf.PreTrainedModel:
    """With a vision tower, as all of them have."""
    vision = hf.PixtralVisionConfig(**TOWER, image_size=8, patch_size=4)
    config = hf.Mistral3Config(text_config=ministral3_text(), vision_config=vision, image_token_index=259)
    return hf.Mistral3ForConditionalGeneration(config)


def qwen35_text(**changes: Any) -> hf.PreTrainedConfig:
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
    linear = {
        "num_hidden_layers": 5,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "rope_parameters": rope,
    }
    return hf.Qwen3_5TextConfig(**{**BYTES, **linear, **changes})


def qwen35() -> hf.PreTrainedModel:
    """With more value heads than key heads, as in 4B and 9B, and a vision tower."""
    vision = hf.Qwen3_5VisionConfig(
        depth=1,
        hidden_size=8,
        intermediate_size=8,
        num_heads=1,
        patch_size=2,
        out_hidden_size=32,
        num_position_embeddings=4,
    )
    return hf.Qwen3_5ForConditionalGeneration(
        hf.Qwen3_5Config(text_config=qwen35_text(mtp_num_hidden_layers=1), vision_config=vision)
    )


def lfm2_text(**changes: Any) -> hf.PreTrainedConfig:
    shape = {key: value for key, value in BYTES.items() if key != "head_dim"}
    hybrid = {"num_hidden_layers": 4, "full_attn_idxs": [1], "intermediate_size": 90, "block_multiple_of": 32}
    return hf.Lfm2Config(**{**shape, **hybrid, **changes})


def lfm2() -> hf.PreTrainedModel:
    """Its MLP is narrower than its config says, as in the real ones."""
    return hf.Lfm2ForCausalLM(lfm2_text())


KINDS: dict[str, Callable[[], hf.PreTrainedModel]] = {
    "llama": llama,
    "qwen3": qwen3,
    "gemma3-text": gemma3_text,
    "gemma3-multimodal": gemma3_multimodal,
    "gemma3-deep": gemma3_deep,
    "gemma4-edge": gemma4_edge,
    "gemma4-unified": gemma4_unified,
    "gemma4-experts": gemma4_experts,
    "granite": granite,
    "granite-hybrid": granite_hybrid,
    "smollm3": smollm3,
    "qwen2": qwen2,
    "ministral3": ministral3,
    "qwen35": qwen35,
    "lfm2": lfm2,
}


def randomise(model: hf.PreTrainedModel) -> None:
    """Moves every norm and scalar off its neutral value, where it would hide a mistake."""
    norms_add_one = model.config.model_type.startswith(("gemma3", "qwen3_5"))
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(0.5, 1.1)
            if norms_add_one and name.endswith("norm.weight") and "linear_attn" not in name:
                tensor.sub_(1)
            # A slow decay, so that a wrong state shows many tokens later.
            if name.endswith("A_log"):
                tensor.sub_(4)
            # Gemma 4 does not scale its scores, so its key norm has to, or attention is a hard
            # choice that the rounding of any quantised decoder can flip.
            if "gemma4" in model.config.model_type and name.endswith("k_norm.weight"):
                tensor.mul_(2 / len(tensor) ** 0.5)
        # The files are bf16, so the oracle must compute with the same rounded weights.
        tensor.copy_(tensor.to(torch.bfloat16))
