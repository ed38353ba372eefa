//! Dense Granite: Llama with four multipliers.
//!
//! Granite 4.0 is saved as a hybrid of Mamba layers and experts, even where it has neither.

use serde_json::json;

use super::architecture::Multipliers;
use super::gguf::GgufHeader;
use super::transformers::TextConfig;
use super::{Architecture, Definition};
use crate::{Result, bad_input};

pub static GRANITE: Definition = Definition {
    name: "Granite",
    model_types: &["granite", "granitemoehybrid"],
    gguf_name: "granite",
    defaults: |_| json!({"max_position_embeddings": 2048}),
    from_transformers,
    from_gguf,
    tensor_names: &[
        ("shared_mlp.input_linear", "ffn_gate_up.weight"),
        ("shared_mlp.output_linear", "ffn_down.weight"),
    ],
    pairs_rope_rows_in_gguf: true,
    ..Definition::PLAIN
};

fn refuse_mamba_and_experts(text: &TextConfig) -> Result<()> {
    let kinds: Vec<String> = text.keys.or("layer_types", Vec::new())?;
    let is_mamba = |kind: &String| matches!(kind.as_str(), "mamba" | "linear_attention");
    // Without the list, every layer is a Mamba layer.
    if kinds.is_empty() || kinds.iter().any(is_mamba) {
        return Err(bad_input!(
            "it has Mamba layers, which are not supported; the Granite models without `-h-` in \
             their names have none"
        ));
    }
    match text.keys.or("num_local_experts", 8usize)? {
        0 => Ok(()),
        count => Err(bad_input!(
            "it has {count} experts in each layer, and experts are supported only in Gemma 4"
        )),
    }
}

fn hybrid_stack(text: &TextConfig) -> Result<Architecture> {
    refuse_mamba_and_experts(text)?;
    let mut architecture = text.plain_stack()?;
    let mlp = text.keys.or("shared_intermediate_size", 1024)?;
    for layer in &mut architecture.config.layers {
        layer.mlp = mlp;
    }
    let has_rope = text.keys.value("position_embedding_type") == "rope";
    architecture.keep_rope_where(|_| has_rope);
    Ok(architecture)
}

fn from_transformers(text: &TextConfig) -> Result<Architecture> {
    let keys = &text.keys;
    let mut architecture = if keys.value("model_type") == "granitemoehybrid" {
        hybrid_stack(text)?
    } else {
        text.plain_stack()?
    };
    architecture.set_attention_scale(keys.or("attention_multiplier", 1.0)?);
    architecture.multipliers = Multipliers {
        embedding: keys.or("embedding_multiplier", 1.0)?,
        residual: keys.or("residual_multiplier", 1.0)?,
        logits: keys.or("logits_scaling", 1f32)?.recip(),
    };
    Ok(architecture)
}

fn from_gguf(header: &GgufHeader) -> Result<Architecture> {
    if !header.layers_without_attention()?.is_empty() {
        return Err(bad_input!("it has Mamba layers, which are not supported"));
    }
    // As in llama.cpp, zero means that there is none.
    let factor = |key: &str| -> Result<Option<f32>> {
        Ok(header.keys.get(key)?.filter(|&factor| factor != 0.0))
    };
    let mut architecture = header.plain_stack()?;
    if let Some(scale) = factor("attention.scale")? {
        architecture.set_attention_scale(scale);
    }
    architecture.multipliers = Multipliers {
        embedding: factor("embedding_scale")?.unwrap_or(1.0),
        residual: factor("residual_scale")?.unwrap_or(1.0),
        logits: factor("logit_scale")?.unwrap_or(1.0).recip(),
    };
    let has_rope = header.keys.or("rope.scaling.finetuned", true)?;
    architecture.keep_rope_where(|_| has_rope);
    Ok(architecture)
}
