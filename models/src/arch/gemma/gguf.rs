//! Gemma's GGUF headers, as llama.cpp, Google and Ollama write them.

use serde_json::Value;

use super::{GEMMA3, GLOBAL_PERIOD, kv_layers, sliding_by_period};
use crate::arch::gguf::{GgufHeader, copy_keys, set_if_missing};
use crate::arch::{Architecture, Config, Experts, Family, Heads, LayerConfig, TensorIndex, rope};
use crate::json::items;
use crate::{Result, bad_input};

/// Gemma 3 27B scales scores by `hidden / heads`. No key says so; llama.cpp goes by the depth too.
const GEMMA3_27B_LAYERS: usize = 62;
/// Gemma 3 reaches this context by stretching the RoPE of its global layers by this factor.
const GEMMA3_LONG_CONTEXT: u64 = 131_072;
const GEMMA3_ROPE_FACTOR: f64 = 8.0;

fn is_ollamas_gemma3(header: &Value, tensors: &dyn TensorIndex) -> bool {
    let own_keys = [
        "gemma3.mm.tokens_per_image",
        "gemma3.rope.global.freq_base",
        "gemma3.rope.local.freq_base",
        "tokenizer.ggml.add_padding_token",
        "tokenizer.ggml.add_unknown_token",
    ];
    tensors.has_other_modalities()
        || own_keys.iter().any(|key| !header[key].is_null())
        || header["gemma3.attention.layer_norm_rms_epsilon"].is_null()
}

/// SentencePiece matches tags such as `<table>` whole. Ollama's converter marks them as ordinary
/// tokens, which no merges lead to. Says whether any was.
fn restore_whole_tags(header: &mut Value) -> bool {
    const NORMAL: u64 = 1;
    const USER_DEFINED: u64 = 4;
    let tokens = items(&header["tokenizer.ggml.tokens"]);
    let scores = items(&header["tokenizer.ggml.scores"]);
    // Only those tokens, and the first merge, have a score of zero.
    let is_tag = |(token, score): (&Value, &Value)| {
        let text = token.as_str().unwrap_or_default();
        text.starts_with('<') && text.ends_with('>') && score.as_f64() == Some(0.0)
    };
    let tags: Vec<bool> = tokens.zip(scores).map(is_tag).collect();
    let kinds = header["tokenizer.ggml.token_type"].as_array_mut();
    let mut is_any = false;
    for (kind, is_tag) in kinds.into_iter().flatten().zip(tags) {
        if is_tag && *kind == NORMAL {
            *kind = USER_DEFINED.into();
            is_any = true;
        }
    }
    is_any
}

pub fn complete_gemma3(header: &mut Value, tensors: &dyn TensorIndex) -> bool {
    // Google's own files lack the key, and the usual default would put `▁` after every marker.
    let mut is_corrected = set_if_missing(header, "tokenizer.ggml.add_space_prefix", false);
    if is_ollamas_gemma3(header, tensors) {
        let bases = [
            ("rope.global.freq_base", "rope.freq_base"),
            ("rope.local.freq_base", "rope.freq_base_swa"),
        ];
        copy_keys(header, GEMMA3.gguf_name, &bases);
        is_corrected |= restore_whole_tags(header);
        if header["tokenizer.ggml.tokens"].get(2) == Some(&"<bos>".into()) {
            is_corrected |= set_if_missing(header, "tokenizer.ggml.bos_token_id", 2);
        }
        set_if_missing(header, "gemma3.attention.layer_norm_rms_epsilon", 1e-6);
        if header["gemma3.context_length"].as_u64() >= Some(GEMMA3_LONG_CONTEXT) {
            is_corrected |=
                set_if_missing(header, "gemma3.rope.scaling.factor", GEMMA3_ROPE_FACTOR);
        }
    }
    // Every Gemma 3 is published with these settings, which older converters did not copy.
    let has_sampling = header
        .as_object()
        .is_some_and(|keys| keys.keys().any(|key| key.starts_with("general.sampling.")));
    if !has_sampling {
        header["general.sampling.top_k"] = 64.into();
        header["general.sampling.top_p"] = 0.95.into();
    }
    is_corrected
}

/// Ollama's files name SentencePiece, though they hold Gemma 4's merges.
pub fn complete_gemma4(header: &mut Value, _: &dyn TensorIndex) -> bool {
    const MODEL: &str = "tokenizer.ggml.model";
    let is_misnamed = header[MODEL] == "llama" && header["tokenizer.ggml.merges"].is_array();
    if is_misnamed {
        header[MODEL] = "gemma4".into();
    }
    is_misnamed
}

fn sliding_layers(header: &GgufHeader) -> Result<Vec<bool>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let keys = &header.keys;
    let count = header.layer_count()?;
    if keys.or("attention.sliding_window", 0usize)? == 0 {
        return Ok(vec![false; count]);
    }
    if keys.value(PATTERN).is_array() {
        return header.per_layer(PATTERN);
    }
    Ok(sliding_by_period(count, keys.or(PATTERN, GLOBAL_PERIOD)?))
}

/// The heads and RoPE frequencies of one kind of layer.
fn attention(header: &GgufHeader, sliding: bool) -> Result<(Heads, Vec<f32>)> {
    let keys = &header.keys;
    let mut heads = header.heads()?;
    let rope = if sliding {
        heads.dim = keys.or("attention.key_length_swa", heads.dim)?;
        heads.window = keys.get("attention.sliding_window")?;
        if keys.or("rope.dimension_count_swa", heads.dim)? != heads.dim {
            return Err(bad_input!(
                "RoPE over only a part of each head is not supported in this family"
            ));
        }
        rope::plain(keys.or("rope.freq_base_swa", 1e4)?, heads.dim)?
    } else {
        header.rope(1e6)?
    };
    if rope.magnitude != 1.0 {
        return Err(bad_input!("RoPE of type `yarn` is not supported in Gemma"));
    }
    let hidden: usize = keys.need("embedding_length")?;
    heads.scale = if header.family.nearest == Family::Gemma4 {
        1.0
    } else if header.layer_count()? == GEMMA3_27B_LAYERS {
        (hidden as f32 / heads.query as f32).sqrt().recip()
    } else {
        (heads.dim as f32).sqrt().recip()
    };
    Ok((heads, rope.frequencies))
}

fn experts(header: &GgufHeader) -> Result<Option<Experts>> {
    let keys = &header.keys;
    match keys.or("expert_count", 0)? {
        0 => Ok(None),
        _ if header.family.nearest != Family::Gemma4 => {
            Err(bad_input!("experts are supported only in Gemma 4"))
        }
        count => Ok(Some(Experts {
            count,
            used: keys.need("expert_used_count")?,
            width: keys.need("expert_feed_forward_length")?,
            fused: header.tensors.rows("blk.0.ffn_gate_exps.weight").is_none(),
        })),
    }
}

pub fn read(header: &GgufHeader) -> Result<Architecture> {
    let keys = &header.keys;
    let is_gemma4 = header.family.nearest == Family::Gemma4;
    let kv_heads = header.kv_heads()?;
    let mlps = header.per_layer("feed_forward_length")?;
    let sliding = sliding_layers(header)?;
    let kv_layers = kv_layers(&sliding, keys.or("attention.shared_kv_layers", 0)?)?;
    let mut ropes = Vec::new();
    let mut layers = Vec::new();
    for (index, kv_layer) in kv_layers.into_iter().enumerate() {
        let (heads, frequencies) = attention(header, sliding[index])?;
        let has = |name: &str| header.tensors.rows(&format!("blk.{index}.{name}.weight"));
        let has_value = has("attn_v").or(has("attn_qkv")).is_some();
        layers.push(LayerConfig {
            heads: Heads {
                kv: kv_heads[index],
                ..heads
            },
            rope: Config::rope_index(&mut ropes, frequencies),
            mlp: mlps[index],
            kv_layer,
            value_is_key: is_gemma4 && kv_layer == index && !sliding[index] && !has_value,
        });
    }
    let mut architecture = header.stack(layers, ropes)?;
    architecture.config.layer_input_width = keys.or("embedding_length_per_layer_input", 0)?;
    architecture.config.experts = experts(header)?;
    Ok(architecture)
}
