//! Reads the shape from a GGUF header, where some of it shows only in which tensors exist.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Tensors;
use crate::arch::{
    Config, Experts, Family, Heads, LayerConfig, checked_layer_count, frequencies, kv_layers,
};
use crate::fields::Fields;
use crate::{Result, bad_input};

/// Gemma 3 27B scales scores by `hidden / heads`. No key says so; llama.cpp goes by the depth too.
const GEMMA3_27B_LAYERS: usize = 62;
/// llama.cpp's converter disables RoPE for a pair of dimensions by giving it a
/// frequency divisor of 1e30. Any divisor above this threshold means that.
const NO_ROPE_DIVISOR: f32 = 1e29;

/// A key that holds either one value for all layers, or one for each.
fn per_layer<T: DeserializeOwned + Clone>(
    keys: &Fields,
    key: &str,
    layers: usize,
) -> Result<Vec<T>> {
    match keys.list::<T>(key)? {
        values if values.len() == layers => Ok(values),
        values if values.len() > 1 => Err(bad_input!(
            "`{key}` lists {} layers, but there are {layers}",
            values.len()
        )),
        _ => Ok(vec![keys.need(key)?; layers]),
    }
}

fn sliding_layers(keys: &Fields, family: Family, count: usize) -> Result<Vec<bool>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    if !family.is_gemma() || keys.or("attention.sliding_window", 0usize)? == 0 {
        return Ok(vec![false; count]);
    }
    if keys.value(PATTERN).is_array() {
        return per_layer(keys, PATTERN, count);
    }
    let period: usize = keys.or(PATTERN, 6)?;
    Ok((1..=count)
        .map(|layer| !layer.is_multiple_of(period))
        .collect())
}

fn global_rope(keys: &Fields, family: Family, dim: usize, tensors: &Tensors) -> Result<Vec<f32>> {
    let factor = match keys.or("rope.scaling.type", "linear".to_owned())?.as_str() {
        "none" => 1.0,
        "linear" => keys
            .get("rope.scaling.factor")?
            .filter(|&factor| factor != 0.0)
            .unwrap_or(1.0),
        other => return Err(bad_input!("RoPE of type `{other}` is not supported")),
    };
    let divisors = tensors
        .get("rope_freqs.weight")
        .map(|stored| stored.floats(0..stored.rows()))
        .transpose()?;
    if divisors
        .as_ref()
        .is_some_and(|divisors| divisors.len() != dim / 2)
    {
        return Err(bad_input!(
            "`rope_freqs.weight` does not fit a head size of {dim}"
        ));
    }
    let base = keys.or("rope.freq_base", if family.is_gemma() { 1e6 } else { 1e4 })?;
    frequencies(base, dim, |pair, _| {
        match divisors.as_ref().map_or(1.0, |divisors| divisors[pair]) {
            divisor if divisor > NO_ROPE_DIVISOR => f64::INFINITY,
            divisor => factor * f64::from(divisor),
        }
    })
}

impl Config {
    /// Reads the shape from a GGUF header and its tensors.
    pub fn from_gguf(metadata: &Value, tensors: &Tensors) -> Result<Self> {
        let architecture: String = Fields::new(metadata).need("general.architecture")?;
        let family = match architecture.as_str() {
            "llama" => Family::Llama,
            "qwen3" => Family::Qwen3,
            "gemma3" => Family::Gemma3,
            "gemma4" => Family::Gemma4,
            other => {
                return Err(bad_input!(
                    "the architecture `{other}` is not supported; llama, qwen3, gemma3 and \
                     gemma4 are"
                ));
            }
        };
        let prefix = format!("{architecture}.");
        let keys = Fields::new(metadata).under(&prefix);
        let count = checked_layer_count(keys.need("block_count")?)?;
        let hidden: usize = keys.need("embedding_length")?;
        let query: usize = keys.need("attention.head_count")?;
        let global_dim = keys.or("attention.key_length", hidden / query.max(1))?;
        let sliding_dim = keys.or("attention.key_length_swa", global_dim)?;
        if keys.or("rope.dimension_count", global_dim)? != global_dim
            || keys.or("rope.dimension_count_swa", sliding_dim)? != sliding_dim
        {
            return Err(bad_input!(
                "RoPE over only a part of each head is not supported"
            ));
        }
        let kv_heads = match keys.value("attention.head_count_kv") {
            Value::Null => vec![query; count],
            _ => per_layer(&keys, "attention.head_count_kv", count)?,
        };
        let mlps = per_layer(&keys, "feed_forward_length", count)?;
        let sliding = sliding_layers(&keys, family, count)?;

        let mut ropes = Vec::new();
        let mut layers = Vec::new();
        for (index, kv_layer) in kv_layers(&sliding, keys.or("attention.shared_kv_layers", 0)?)?
            .into_iter()
            .enumerate()
        {
            let (dim, window, rope) = if sliding[index] {
                let rope =
                    frequencies(keys.or("rope.freq_base_swa", 1e4)?, sliding_dim, |_, _| 1.0)?;
                (sliding_dim, keys.get("attention.sliding_window")?, rope)
            } else {
                (
                    global_dim,
                    None,
                    global_rope(&keys, family, global_dim, tensors)?,
                )
            };
            let scale = match family {
                Family::Gemma4 => 1.0,
                Family::Gemma3 if count == GEMMA3_27B_LAYERS => {
                    (hidden as f32 / query as f32).sqrt().recip()
                }
                _ => (dim as f32).sqrt().recip(),
            };
            let has_value = ["attn_v", "attn_qkv"]
                .iter()
                .any(|name| tensors.contains_key(&format!("blk.{index}.{name}.weight")));
            layers.push(LayerConfig {
                heads: Heads {
                    query,
                    kv: kv_heads[index],
                    dim,
                    window,
                    scale,
                },
                rope: Self::rope_index(&mut ropes, rope),
                mlp: mlps[index],
                kv_layer,
                value_is_key: family == Family::Gemma4
                    && kv_layer == index
                    && !sliding[index]
                    && !has_value,
            });
        }
        let experts = match keys.or("expert_count", 0)? {
            0 => None,
            _ if family != Family::Gemma4 => {
                return Err(bad_input!("experts are supported only in gemma4"));
            }
            count => Some(Experts {
                count,
                used: keys.need("expert_used_count")?,
                width: keys.need("expert_feed_forward_length")?,
                fused: !tensors.contains_key("blk.0.ffn_gate_exps.weight"),
            }),
        };
        let embeddings = tensors.get("token_embd.weight");
        Self {
            family,
            vocab: embeddings
                .ok_or_else(|| {
                    bad_input!("it has no `token_embd.weight`, so it holds no language model")
                })?
                .rows(),
            hidden,
            context: keys.need("context_length")?,
            eps: keys.need("attention.layer_norm_rms_epsilon")?,
            tied: !tensors.contains_key("output.weight"),
            softcap: keys
                .get("final_logit_softcapping")?
                .filter(|&cap| cap != 0.0),
            layer_input_width: keys.or("embedding_length_per_layer_input", 0)?,
            experts,
            ropes,
            layers,
        }
        .checked()
    }
}
