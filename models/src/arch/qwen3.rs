//! Qwen3: a norm on each head of the queries and keys.

use serde_json::json;

use super::definition::Parts;
use super::{Definition, Family};

pub static QWEN3: Definition = Definition {
    name: "Qwen3",
    model_types: &["qwen3"],
    gguf_name: "qwen3",
    nearest: Family::Qwen3,
    parts: Parts {
        head_norms: true,
        ..Parts::PLAIN
    },
    defaults: |_| json!({"head_dim": 128, "max_position_embeddings": 32_768}),
    ..Definition::PLAIN
};
