//! LFM2 and 2.5: most layers have a short gated convolution in place of attention.

use serde_json::{Value, json};

use super::definition::Parts;
use super::gguf::{GgufHeader, set_missing_pre_tokenizer};
use super::transformers::TextConfig;
use super::{Architecture, Definition, Family, Recurrence, TensorIndex};
use crate::Result;

pub static LFM2: Definition = Definition {
    name: "LFM2",
    model_types: &["lfm2"],
    gguf_name: "lfm2",
    nearest: Family::Qwen3,
    parts: Parts {
        head_norms: true,
        ..Parts::PLAIN
    },
    defaults: |given| {
        json!({
            "vocab_size": 65_536,
            "intermediate_size": 12_288,
            "num_key_value_heads": 8,
            "max_position_embeddings": 128_000,
            "rope_theta": 1e6,
            "tie_word_embeddings": given["tie_embedding"].as_bool().unwrap_or(true),
        })
    },
    from_transformers,
    complete_gguf,
    from_gguf,
    tensor_names: &[
        ("embedding_norm", "output_norm.weight"),
        ("operator_norm", "attn_norm.weight"),
        ("ffn_norm", "ffn_norm.weight"),
        ("conv.in_proj", "shortconv.in_proj.weight"),
        ("conv.conv", "shortconv.conv.weight"),
        ("conv.out_proj", "shortconv.out_proj.weight"),
        ("self_attn.q_layernorm", "attn_q_norm.weight"),
        ("self_attn.k_layernorm", "attn_k_norm.weight"),
        ("self_attn.out_proj", "attn_output.weight"),
        ("feed_forward.w1", "ffn_gate.weight"),
        ("feed_forward.w3", "ffn_up.weight"),
        ("feed_forward.w2", "ffn_down.weight"),
    ],
    gguf_tensor_names: &[("token_embd_norm.weight", "output_norm.weight")],
    ..Definition::PLAIN
};

/// The config gives a width from which the real one is worked out.
fn mlp_width(text: &TextConfig) -> Result<usize> {
    let keys = &text.keys;
    let nominal: usize = keys.or("block_ff_dim", keys.need("intermediate_size")?)?;
    if !keys.or("block_auto_adjust_ff_dim", true)? {
        return Ok(nominal);
    }
    let two_thirds = nominal.saturating_mul(2) / 3;
    let scaled = two_thirds as f64 * keys.or("block_ffn_dim_multiplier", 1.0)?;
    let rounded = (scaled as usize).checked_next_multiple_of(keys.or("block_multiple_of", 256)?);
    Ok(rounded.unwrap_or(0))
}

fn from_transformers(text: &TextConfig) -> Result<Architecture> {
    let keys = &text.keys;
    let mut architecture = text.uniform_stack(text.rope()?)?;
    architecture.config.eps = keys.or("norm_eps", 1e-5)?;
    let mlp = mlp_width(text)?;
    for layer in &mut architecture.config.layers {
        layer.mlp = mlp;
    }
    let attention_layers: Option<Vec<usize>> = keys.get("full_attn_idxs")?;
    architecture.recurrent_layers = match (text.layers_of_type("conv")?, attention_layers) {
        (Some(listed), _) => listed,
        (None, Some(others)) => (0..text.layer_count()?)
            .filter(|layer| !others.contains(layer))
            .collect(),
        (None, None) => Vec::new(),
    };
    let taps = keys.or("conv_L_cache", 3)?;
    architecture.recurrence = Some(Recurrence::ShortConv { taps });
    Ok(architecture)
}

/// Some of Ollama's files give the config's nominal width, and no word split.
fn complete_gguf(header: &mut Value, tensors: &dyn TensorIndex) -> bool {
    if let Some(width) = tensors.rows("blk.0.ffn_gate.weight") {
        header["lfm2.feed_forward_length"] = width.into();
    }
    set_missing_pre_tokenizer(header, "lfm2");
    false
}

fn from_gguf(header: &GgufHeader) -> Result<Architecture> {
    let taps = header.keys.need("shortconv.l_cache")?;
    Ok(Architecture {
        recurrence: Some(Recurrence::ShortConv { taps }),
        recurrent_layers: header.layers_without_attention()?,
        ..header.plain_stack()?
    })
}
