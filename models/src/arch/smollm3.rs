//! SmolLM3: every fourth layer has no RoPE.

use serde_json::json;

use super::config::is_every_nth;
use super::gguf::GgufHeader;
use super::transformers::TextConfig;
use super::{Architecture, Definition};
use crate::{Result, bad_input};

const NO_ROPE_INTERVAL: usize = 4;

pub static SMOLLM3: Definition = Definition {
    name: "SmolLM3",
    model_types: &["smollm3"],
    gguf_name: "smollm3",
    defaults: |_| {
        json!({
            "num_key_value_heads": 4,
            "max_position_embeddings": 32_768,
            "rope_theta": 2e6,
            "tie_word_embeddings": true,
        })
    },
    from_transformers,
    from_gguf,
    pairs_rope_rows_in_gguf: true,
    ..Definition::PLAIN
};

fn from_transformers(text: &TextConfig) -> Result<Architecture> {
    let mut architecture = text.plain_stack()?;
    let interval = text.keys.or("no_rope_layer_interval", NO_ROPE_INTERVAL)?;
    // Despite its name, this list has 1 for a layer with RoPE.
    match text.keys.get::<Vec<u8>>("no_rope_layers")? {
        Some(listed) if listed.len() < text.layer_count()? => {
            return Err(bad_input!("`no_rope_layers` does not list every layer"));
        }
        Some(listed) => architecture.keep_rope_where(|layer| listed[layer] != 0),
        None => architecture.keep_rope_where(|layer| !is_every_nth(layer, interval)),
    }
    Ok(architecture)
}

fn from_gguf(header: &GgufHeader) -> Result<Architecture> {
    const PATTERN: &str = "attention.rope_pattern";
    let mut architecture = header.plain_stack()?;
    if header.keys.value(PATTERN).is_array() {
        let has_rope: Vec<bool> = header.per_layer(PATTERN)?;
        architecture.keep_rope_where(|layer| has_rope[layer]);
    } else {
        architecture.keep_rope_where(|layer| !is_every_nth(layer, NO_ROPE_INTERVAL));
    }
    Ok(architecture)
}
