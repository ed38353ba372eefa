//! Qwen2 and 2.5: biases on the queries, keys and values, which no key of the config mentions.

use serde_json::json;

use super::Definition;
use super::definition::Parts;

pub static QWEN2: Definition = Definition {
    name: "Qwen2",
    model_types: &["qwen2"],
    gguf_name: "qwen2",
    parts: Parts {
        qkv_bias: true,
        ..Parts::PLAIN
    },
    defaults: |_| json!({"max_position_embeddings": 32_768}),
    ..Definition::PLAIN
};
