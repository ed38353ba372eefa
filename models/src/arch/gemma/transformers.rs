//! Gemma's `config.json`.

use serde_json::{Value, json};

use super::{GLOBAL_PERIOD, kv_layers, sliding_by_period};
use crate::arch::transformers::TextConfig;
use crate::arch::{Architecture, Config, Experts, Family, Heads, LayerConfig, rope};
use crate::fields::Fields;
use crate::{Result, bad_input};

pub fn gemma3_defaults(_: &Value) -> Value {
    json!({
        "vocab_size": 262_208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "tie_word_embeddings": true,
    })
}

pub fn gemma4_defaults(given: &Value) -> Value {
    let mut defaults = gemma3_defaults(given);
    defaults["vocab_size"] = 262_144.into();
    defaults["num_hidden_layers"] = 30.into();
    // The 12B's config class has Gemma 4's text stack, but some defaults of its own.
    let model_type = given["model_type"].as_str().unwrap_or_default();
    if model_type.contains("unified") {
        defaults["max_position_embeddings"] = 262_144.into();
        defaults["sliding_window"] = 1024.into();
    } else {
        defaults["sliding_window"] = 512.into();
        defaults["hidden_size_per_layer_input"] = 256.into();
    }
    defaults
}

fn is_gemma4(text: &TextConfig) -> bool {
    text.family.nearest == Family::Gemma4
}

fn sliding_layers(text: &TextConfig) -> Result<Vec<bool>> {
    let count = text.layer_count()?;
    let older = text.keys.or("_sliding_window_pattern", GLOBAL_PERIOD)?;
    let mut sliding = match text.layers_of_type("sliding_attention")? {
        Some(listed) => (0..count).map(|layer| listed.contains(&layer)).collect(),
        None => sliding_by_period(count, text.keys.or("sliding_window_pattern", older)?),
    };
    // transformers makes Gemma 4's last layer global, whatever the list says.
    sliding[count - 1] &= !is_gemma4(text);
    Ok(sliding)
}

fn frequencies(text: &TextConfig, sliding: bool, dim: usize) -> Result<Vec<f32>> {
    let keys = &text.keys;
    let (kind, older_base) = if sliding {
        ("sliding_attention", keys.or("rope_local_base_freq", 1e4)?)
    } else {
        ("full_attention", keys.or("rope_theta", 1e6)?)
    };
    let parameters = &keys.value("rope_parameters")[kind];
    let base = Fields::new(parameters).or("rope_theta", older_base)?;

    let older = keys.value("rope_scaling");
    let has_gemma4_default = is_gemma4(text) && !sliding && parameters.is_null();
    let gemma4_default = json!({"rope_type": "proportional"});
    let scaling = Fields::new(if older.is_object() && !sliding {
        older
    } else if has_gemma4_default {
        &gemma4_default
    } else {
        parameters
    });
    let default_share = if has_gemma4_default { 0.25 } else { 1.0 };
    let older_share = keys.or("partial_rotary_factor", default_share)?;
    let share = scaling.or("partial_rotary_factor", older_share)?;
    let rope = rope::from_transformers(&scaling, base, dim, share)?;
    if rope.magnitude != 1.0 {
        return Err(bad_input!("RoPE of type `yarn` is not supported in Gemma"));
    }
    Ok(rope.frequencies)
}

/// Gemma 4's global layers have key heads and a head size of their own, under either the first
/// release's keys or the `per_layer_config` that newer transformers saves.
fn heads(text: &TextConfig, layer: usize, sliding: bool) -> Result<Heads> {
    let keys = &text.keys;
    let mut heads = text.heads()?;
    if let Some(overrides) = keys.value("per_layer_config").as_object() {
        let own = overrides
            .iter()
            .find(|(index, _)| index.parse() == Ok(layer));
        let own = Fields::new(own.map_or(&Value::Null, |(_, own)| own));
        heads.kv = own.or("num_key_value_heads", heads.kv)?;
        heads.dim = own.or("head_dim", heads.dim)?;
    } else if is_gemma4(text) && !sliding {
        if keys.or("attention_k_eq_v", false)? {
            heads.kv = keys.or("num_global_key_value_heads", heads.kv)?;
        }
        heads.dim = keys.or("global_head_dim", 512)?;
    }
    heads.window = sliding.then(|| keys.need("sliding_window")).transpose()?;
    heads.scale = if is_gemma4(text) {
        1.0
    } else {
        keys.or("query_pre_attn_scalar", 256f32)?.sqrt().recip()
    };
    Ok(heads)
}

fn experts(keys: &Fields) -> Result<Experts> {
    let width = match keys.get("expert_intermediate_size")? {
        Some(width) => width,
        None => keys.need("moe_intermediate_size")?,
    };
    Ok(Experts {
        count: keys.need("num_experts")?,
        used: keys.need("top_k_experts")?,
        width,
        fused: true,
    })
}

pub fn read(text: &TextConfig) -> Result<Architecture> {
    let keys = &text.keys;
    let sliding = sliding_layers(text)?;
    let kv_layers = kv_layers(&sliding, keys.or("num_kv_shared_layers", 0)?)?;
    let mlp: usize = keys.need("intermediate_size")?;
    let mut ropes = Vec::new();
    let mut layers = Vec::new();
    for (index, kv_layer) in kv_layers.into_iter().enumerate() {
        let heads = heads(text, index, sliding[index])?;
        let frequencies = frequencies(text, sliding[index], heads.dim)?;
        let owns_cache = kv_layer == index;
        let is_doubled = !owns_cache && keys.or("use_double_wide_mlp", false)?;
        layers.push(LayerConfig {
            heads,
            rope: Config::rope_index(&mut ropes, frequencies),
            mlp: mlp.saturating_mul(if is_doubled { 2 } else { 1 }),
            kv_layer,
            value_is_key: owns_cache && !sliding[index] && keys.or("attention_k_eq_v", false)?,
        });
    }
    let mut architecture = text.stack(layers, ropes)?;
    architecture.config.layer_input_width = keys.or("hidden_size_per_layer_input", 0)?;
    if keys.or("enable_moe_block", false)? {
        architecture.config.experts = Some(experts(keys)?);
    }
    Ok(architecture)
}
