//! The tiny random models that a device is checked on.

use candle_core::quantized::GgmlDType::{self, *};
use serde_json::{Value, json};

use crate::Result;
use crate::arch::Config;
use crate::weights::Weights;

/// Odd, so that the output matrix comes in two parts, as a large one does.
pub(super) const VOCAB: usize = 301;

/// The index of the one among [`architectures`] with sliding layers, shared caches and per-layer
/// embeddings.
pub const WITH_MOST_PARTS: usize = 3;

/// Between them, every part that the decoder has. Some widths fill no whole K-quant block, as in
/// real Gemmas.
pub fn architectures() -> Vec<(&'static str, Value)> {
    let large = json!({
        "model_type": "gemma4",
        "attention_k_eq_v": true,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
    });
    let mut experts = json!({
        "enable_moe_block": true,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 96,
    });
    extend(&mut experts, &large);
    let all = [
        // From this width on, candle's norm on a GPU takes another path.
        (
            "llama",
            json!({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 1024}),
        ),
        (
            "qwen3",
            json!({"model_type": "qwen3", "num_hidden_layers": 1}),
        ),
        (
            "gemma3",
            json!({"model_type": "gemma3", "query_pre_attn_scalar": 64}),
        ),
        (
            "gemma4 edge",
            json!({
                "model_type": "gemma4",
                "num_hidden_layers": 4,
                "num_kv_shared_layers": 2,
                "hidden_size_per_layer_input": 32,
            }),
        ),
        ("gemma4 dense", large),
        ("gemma4 experts", experts),
    ];
    let complete = |own: Value| {
        let mut config = json!({
            "vocab_size": VOCAB,
            "hidden_size": 256,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "global_head_dim": 128,
            "sliding_window": 9,
            "sliding_window_pattern": 2,
            "final_logit_softcapping": (own["model_type"] == "gemma4").then_some(30.0),
        });
        extend(&mut config, &own);
        config
    };
    all.into_iter()
        .map(|(name, own)| (name, complete(own)))
        .collect()
}

fn extend(config: &mut Value, more: &Value) {
    for (key, value) in more.as_object().into_iter().flatten() {
        config[key] = value.clone();
    }
}

/// A random model whose matrices are `dtype` wherever their width allows.
pub fn model(config: &Value, dtype: GgmlDType) -> Result<Weights> {
    let mut config = Config::from_transformers(config)?;
    for layer in &mut config.layers {
        // Gemma 4 leaves this scale to its trained norms. Without it, random attention is so
        // sharp that rounding alone changes which token is read.
        layer.heads.scale = 2.0 / (layer.heads.dim as f32).sqrt();
    }
    Weights::random(config, |name, shape| {
        let fits = |dtype: &GgmlDType| {
            shape
                .last()
                .is_some_and(|width| width.is_multiple_of(dtype.block_size()))
        };
        if name.contains("ffn_gate_inp") {
            F32
        } else if fits(&dtype) {
            dtype
        } else {
            Q4_0
        }
    })
}
