//! Reads a Hugging Face `config.json`. Missing keys take the defaults that transformers gives them.

use std::f64::consts::TAU;

use serde_json::Value;

use super::{
    Config, Experts, Family, Heads, LayerConfig, checked_layer_count, frequencies, kv_layers,
};
use crate::fields::Fields;
use crate::{Result, bad_input};

/// The value of `key`, or this family's default for it.
fn size(text: &Fields, family: Family, key: &str) -> Result<usize> {
    use Family::*;
    // The 12B's config class has Gemma 4's text stack, but some defaults of its own.
    let unified = text
        .value("model_type")
        .as_str()
        .is_some_and(|kind| kind.contains("unified"));
    let default = match (key, family) {
        ("vocab_size", Gemma3) => 262_208,
        ("vocab_size", Gemma4) => 262_144,
        ("hidden_size", Gemma3 | Gemma4) => 2304,
        ("intermediate_size", Gemma3 | Gemma4) => 9216,
        ("num_hidden_layers", Gemma3) => 26,
        ("num_hidden_layers", Gemma4) => 30,
        ("num_attention_heads", Gemma3 | Gemma4) => 8,
        ("num_key_value_heads", Gemma3 | Gemma4) => 4,
        ("num_key_value_heads", Llama | Qwen3) => text.need("num_attention_heads")?,
        ("head_dim", Gemma3 | Gemma4) => 256,
        ("head_dim", Qwen3) => 128,
        ("head_dim", Llama) => {
            text.need::<usize>("hidden_size")? / text.need::<usize>("num_attention_heads")?.max(1)
        }
        ("max_position_embeddings", Gemma4) if unified => 262_144,
        ("max_position_embeddings", Gemma3 | Gemma4) => 131_072,
        ("max_position_embeddings", Qwen3) => 32_768,
        ("max_position_embeddings", Llama) => 2048,
        ("sliding_window", Gemma3) => 4096,
        ("sliding_window", Gemma4) if unified => 1024,
        ("sliding_window", Gemma4) => 512,
        ("hidden_size_per_layer_input", Gemma4) if !unified => 256,
        ("hidden_size_per_layer_input", _) => 0,
        _ => return text.need(key),
    };
    text.or(key, default)
}

fn family(root: &Fields) -> Result<Family> {
    match root.need::<String>("model_type")?.trim_end_matches("_text") {
        "llama" => Ok(Family::Llama),
        "qwen3" => Ok(Family::Qwen3),
        "gemma3" => Ok(Family::Gemma3),
        "gemma4" | "gemma4_unified" => Ok(Family::Gemma4),
        other => Err(bad_input!(
            "the architecture `{other}` is not supported; llama, qwen3, gemma3 and gemma4 are"
        )),
    }
}

/// Ignoring any of these would give fluent but wrong text.
fn refuse_unsupported(text: &Fields, family: Family) -> Result<()> {
    let switches = [
        "attention_bias",
        "mlp_bias",
        "use_sliding_window",
        "rope_interleaved",
        "attn_logit_softcapping",
    ];
    for key in switches.into_iter().chain(["use_bidirectional_attention"]) {
        let value = text.value(key);
        // "vision" makes only image tokens see ahead.
        if !(value.is_null() || *value == false || *value == "vision") {
            return Err(bad_input!("`{key}: {value}` is not supported"));
        }
    }
    let (key, expected) = if family.is_gemma() {
        ("hidden_activation", "gelu_pytorch_tanh")
    } else {
        ("hidden_act", "silu")
    };
    match text.get::<String>(key)? {
        Some(other) if other != expected => Err(bad_input!(
            "`{key}` is `{other}`, but only `{expected}` is supported"
        )),
        _ => Ok(()),
    }
}

fn sliding_layers(text: &Fields, family: Family) -> Result<Vec<bool>> {
    let count = checked_layer_count(size(text, family, "num_hidden_layers")?)?;
    if !family.is_gemma() {
        return Ok(vec![false; count]);
    }
    let period: usize = text.or(
        "sliding_window_pattern",
        text.or("_sliding_window_pattern", 6)?,
    )?;
    let mut sliding: Vec<bool> = match text.get::<Vec<String>>("layer_types")? {
        Some(kinds) => kinds
            .iter()
            .map(|kind| kind == "sliding_attention")
            .collect(),
        None => (1..=count)
            .map(|layer| !layer.is_multiple_of(period))
            .collect(),
    };
    if sliding.len() != count {
        return Err(bad_input!(
            "`layer_types` lists {} layers, but there are {count}",
            sliding.len()
        ));
    }
    // transformers makes Gemma 4's last layer global, whatever the list says.
    sliding[count - 1] &= family != Family::Gemma4;
    Ok(sliding)
}

fn rope(text: &Fields, family: Family, sliding: bool, dim: usize) -> Result<Vec<f32>> {
    let mut parameters = text.value("rope_parameters");
    if family.is_gemma() {
        parameters = &parameters[if sliding {
            "sliding_attention"
        } else {
            "full_attention"
        }];
    }
    let older = text.value("rope_scaling");
    let scaling = Fields::new(if older.is_object() && !sliding {
        older
    } else {
        parameters
    });
    let default_base = if family.is_gemma() && !sliding {
        1e6
    } else {
        1e4
    };
    let older_base = text.or(
        if sliding {
            "rope_local_base_freq"
        } else {
            "rope_theta"
        },
        default_base,
    )?;
    let base = Fields::new(parameters).or("rope_theta", older_base)?;

    let factor: f64 = scaling.or("factor", 1.0)?;
    let gemma4_default = family == Family::Gemma4 && !sliding && parameters.is_null();
    let default_kind = if gemma4_default {
        "proportional"
    } else {
        "default"
    };
    let share = scaling.or(
        "partial_rotary_factor",
        text.or(
            "partial_rotary_factor",
            if gemma4_default { 0.25 } else { 1.0 },
        )?,
    )?;
    match scaling
        .or("rope_type", scaling.or("type", default_kind.to_owned())?)?
        .as_str()
    {
        "proportional" => {
            let rotary_pairs = (share * dim as f64 / 2.0) as usize;
            frequencies(base, dim, |pair, _| {
                if pair < rotary_pairs {
                    factor
                } else {
                    f64::INFINITY
                }
            })
        }
        _ if share != 1.0 => Err(bad_input!(
            "`partial_rotary_factor` is supported only with proportional RoPE"
        )),
        "default" => frequencies(base, dim, |_, _| 1.0),
        "linear" => frequencies(base, dim, |_, _| factor),
        "llama3" => {
            let low: f64 = scaling.need("low_freq_factor")?;
            let high: f64 = scaling.need("high_freq_factor")?;
            let trained: f64 = scaling.need("original_max_position_embeddings")?;
            // Llama 3 RoPE scaling: low frequencies are divided by the factor, high ones are
            // unchanged, and those between are interpolated.
            frequencies(base, dim, |_, frequency| {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                1.0 / (kept + (1.0 - kept) / factor)
            })
        }
        other => Err(bad_input!("RoPE of type `{other}` is not supported")),
    }
}

/// A layer's key heads and head size. Gemma 4's global layers have their own, under either the
/// first release's keys or the `per_layer_config` that newer transformers saves.
fn head_shape(
    text: &Fields,
    family: Family,
    layer: usize,
    sliding: bool,
) -> Result<(usize, usize)> {
    let kv = size(text, family, "num_key_value_heads")?;
    let dim = size(text, family, "head_dim")?;
    if let Some(overrides) = text.value("per_layer_config").as_object() {
        let own = overrides
            .iter()
            .find(|(index, _)| index.parse() == Ok(layer));
        let own = Fields::new(own.map_or(&Value::Null, |(_, own)| own));
        return Ok((own.or("num_key_value_heads", kv)?, own.or("head_dim", dim)?));
    }
    if family != Family::Gemma4 || sliding {
        return Ok((kv, dim));
    }
    let kv = if text.or("attention_k_eq_v", false)? {
        text.or("num_global_key_value_heads", kv)?
    } else {
        kv
    };
    Ok((kv, text.or("global_head_dim", 512)?))
}

impl Config {
    /// Reads a Hugging Face `config.json`.
    pub fn from_transformers(json: &Value) -> Result<Self> {
        let root = Fields::new(json);
        let family = family(&root)?;
        let text = Fields::new(json.get("text_config").unwrap_or(json));
        let size = |key| size(&text, family, key);
        refuse_unsupported(&text, family)?;

        let sliding = sliding_layers(&text, family)?;
        let mut ropes = Vec::new();
        let mut layers = Vec::new();
        for (index, kv_layer) in kv_layers(&sliding, text.or("num_kv_shared_layers", 0)?)?
            .into_iter()
            .enumerate()
        {
            let (kv, dim) = head_shape(&text, family, index, sliding[index])?;
            let scale = match family {
                Family::Gemma4 => 1.0,
                Family::Gemma3 => text.or("query_pre_attn_scalar", 256f32)?.sqrt().recip(),
                Family::Llama | Family::Qwen3 => (dim as f32).sqrt().recip(),
            };
            let window = sliding[index].then(|| size("sliding_window")).transpose()?;
            let doubled = kv_layer != index && text.or("use_double_wide_mlp", false)?;
            layers.push(LayerConfig {
                heads: Heads {
                    query: size("num_attention_heads")?,
                    kv,
                    dim,
                    window,
                    scale,
                },
                rope: Self::rope_index(&mut ropes, rope(&text, family, sliding[index], dim)?),
                mlp: size("intermediate_size")?.saturating_mul(if doubled { 2 } else { 1 }),
                kv_layer,
                value_is_key: kv_layer == index
                    && !sliding[index]
                    && text.or("attention_k_eq_v", false)?,
            });
        }
        let experts = || -> Result<_> {
            let width = text
                .get("expert_intermediate_size")?
                .map_or_else(|| size("moe_intermediate_size"), Ok)?;
            Ok(Experts {
                count: size("num_experts")?,
                used: size("top_k_experts")?,
                width,
                fused: true,
            })
        };
        Self {
            family,
            vocab: size("vocab_size")?,
            hidden: size("hidden_size")?,
            context: size("max_position_embeddings")?,
            eps: text.or("rms_norm_eps", 1e-6)?,
            tied: root.or(
                "tie_word_embeddings",
                text.or("tie_word_embeddings", family.is_gemma())?,
            )?,
            softcap: text.get("final_logit_softcapping")?,
            layer_input_width: size("hidden_size_per_layer_input")?,
            experts: text
                .or("enable_moe_block", false)?
                .then(experts)
                .transpose()?,
            ropes,
            layers,
        }
        .checked()
    }
}
