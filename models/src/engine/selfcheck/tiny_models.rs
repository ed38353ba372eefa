//! The tiny random models that a device is checked on.

use candle_core::quantized::GgmlDType::{self, *};
use serde_json::{Value, json};

use crate::Result;
use crate::arch::Architecture;
use crate::weights::{WeightType, Weights};

/// Odd, so that the output matrix comes in two parts, as a large one does.
pub(super) const VOCAB: usize = 301;

/// The index of the one among [`architectures`] with sliding layers, shared caches and per-layer
/// embeddings.
pub const WITH_MOST_PARTS: usize = 3;

/// Between them, every part that a [`Config`](crate::arch::Config) describes. Some widths fill no
/// whole K-quant block, as in real Gemmas.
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
    all.map(|(name, own)| (name, complete(&own))).into()
}

/// Between them, the parts of the other families.
pub fn other_architectures() -> Vec<(&'static str, Value)> {
    let yarn = json!({
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 8,
        "llama_4_scaling_beta": 0.2,
    });
    let all = [
        (
            "granite",
            json!({"model_type": "granite", "num_hidden_layers": 1, "residual_multiplier": 0.5}),
        ),
        (
            "qwen2",
            json!({"model_type": "qwen2", "num_hidden_layers": 1}),
        ),
        (
            "ministral3",
            json!({
                "model_type": "ministral3",
                "num_hidden_layers": 1,
                "sliding_window": null,
                "rope_parameters": yarn,
            }),
        ),
        (
            "qwen3.5",
            json!({
                "model_type": "qwen3_5",
                "full_attention_interval": 2,
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 4,
                "linear_key_head_dim": 32,
                "linear_value_head_dim": 64,
            }),
        ),
        ("lfm2", json!({"model_type": "lfm2", "full_attn_idxs": [0]})),
    ];
    all.map(|(name, own)| (name, complete(&own))).into()
}

fn complete(own: &Value) -> Value {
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
    extend(&mut config, own);
    config
}

fn extend(config: &mut Value, more: &Value) {
    for (key, value) in more.as_object().into_iter().flatten() {
        config[key] = value.clone();
    }
}

/// A random model whose matrices are `dtype` wherever their width allows.
pub fn model(config: &Value, dtype: GgmlDType) -> Result<Weights> {
    model_of_type(config, dtype.into())
}

pub fn model_of_type(config: &Value, weight_type: WeightType) -> Result<Weights> {
    let mut architecture = Architecture::from_transformers(config)?;
    for layer in &mut architecture.config.layers {
        // Gemma 4 leaves this scale to its trained norms. Without it, random attention is so
        // sharp that rounding alone changes which token is read.
        layer.heads.scale = 2.0 / (layer.heads.dim as f32).sqrt();
    }
    Weights::random_for(architecture, |name, shape| {
        let fits = |weight_type: &WeightType| {
            let width = shape.last().unwrap_or(&1);
            width.is_multiple_of(weight_type.block_size())
        };
        let choices = [weight_type, Q4_0.into()].into_iter();
        let chosen = choices
            .filter(|_| !name.contains("ffn_gate_inp"))
            .find(fits);
        chosen.unwrap_or(F32.into())
    })
}

/// Each model that a device is checked on. The kernels of a weight type are the same in every
/// family, so the other families take only an unquantised type and a quantised one.
pub fn every_model() -> Vec<(&'static str, Value, WeightType)> {
    let mut models = Vec::new();
    for (name, config) in architectures() {
        models.extend(super::weight_types().map(|it| (name, config.clone(), it)));
    }
    for (name, config) in other_architectures() {
        models.extend([BF16, Q4_0].map(|it| (name, config.clone(), it.into())));
    }
    models
}
