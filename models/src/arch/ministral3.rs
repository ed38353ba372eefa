//! Ministral 3: YaRN at every position, and queries that grow past the original context.

use serde_json::{Value, json};

use super::gguf::{GgufHeader, copy_keys, set_missing_pre_tokenizer};
use super::transformers::TextConfig;
use super::{Architecture, Definition, TensorIndex};
use crate::{Result, bad_input};

pub static MINISTRAL3: Definition = Definition {
    name: "Ministral 3",
    model_types: &["mistral3", "ministral3"],
    gguf_name: "mistral3",
    defaults,
    from_transformers,
    complete_gguf,
    from_gguf,
    pairs_rope_rows_in_gguf: true,
    ..Definition::PLAIN
};

fn defaults(given: &Value) -> Value {
    let mut defaults = json!({
        "vocab_size": 131_072,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 262_144,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": true,
    });
    // Mistral Small has the same wrapper, around a text model with plain RoPE.
    if given["model_type"] != "mistral" {
        defaults["rope_parameters"] = json!({
            "rope_type": "yarn",
            "rope_theta": given["rope_theta"].as_f64().unwrap_or(1e6),
            "factor": 16.0,
            "original_max_position_embeddings": 16_384,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.1,
        });
    }
    defaults
}

fn from_transformers(text: &TextConfig) -> Result<Architecture> {
    if let Some(window) = text.keys.get::<usize>("sliding_window")? {
        return Err(bad_input!("`sliding_window: {window}` is not supported"));
    }
    let mut architecture = text.plain_stack()?;
    let keys = text.rope_scaling();
    if let Some(beta) = keys.get("llama_4_scaling_beta")? {
        let scaling = &mut architecture.rope_scaling;
        scaling.query_beta = beta;
        scaling.query_period = keys.need("original_max_position_embeddings")?;
    }
    Ok(architecture)
}

fn complete_gguf(header: &mut Value, _: &dyn TensorIndex) -> bool {
    let ollamas_keys = [
        ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
        ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
        (
            "rope.scaling.mscale_all_dim",
            "rope.scaling.yarn_log_multiplier",
        ),
        ("rope.scaling_beta", "attention.temperature_scale"),
    ];
    copy_keys(header, MINISTRAL3.gguf_name, &ollamas_keys);
    set_missing_pre_tokenizer(header, "tekken");
    false
}

fn from_gguf(header: &GgufHeader) -> Result<Architecture> {
    let mut architecture = header.plain_stack()?;
    let beta = header.keys.or("attention.temperature_scale", 0.0)?;
    if beta != 0.0 {
        let scaling = &mut architecture.rope_scaling;
        scaling.query_beta = beta;
        scaling.query_period = header.keys.need("rope.scaling.original_context_length")?;
    }
    Ok(architecture)
}
