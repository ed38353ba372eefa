//! Llama, and SmolLM2, which has its shape.

use serde_json::{Value, json};

use super::gguf::set_missing_pre_tokenizer;
use super::{Definition, TensorIndex};

pub static LLAMA: Definition = Definition {
    name: "Llama",
    model_types: &["llama"],
    gguf_name: "llama",
    defaults: |_| json!({"max_position_embeddings": 2048}),
    complete_gguf,
    pairs_rope_rows_in_gguf: true,
    ..Definition::PLAIN
};

/// Some of Ollama's Llama 3 files do not name their word split.
fn complete_gguf(header: &mut Value, _: &dyn TensorIndex) -> bool {
    const END_OF_TURN: usize = 128_009;
    if header["tokenizer.ggml.tokens"].get(END_OF_TURN) == Some(&json!("<|eot_id|>")) {
        set_missing_pre_tokenizer(header, "llama-bpe");
    }
    false
}
