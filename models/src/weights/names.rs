//! From a file's names for its tensors to ours, which are mostly llama.cpp's.

use crate::arch::{Architecture, Definition};

/// Where the text model sits in text-only and multimodal checkpoints. Longer ones come first.
const PREFIXES: [&str; 3] = ["model.language_model.", "language_model.model.", "model."];
/// How the names begin of parts that a text evaluation never runs: the towers of multimodal
/// checkpoints, and the blocks that draft further tokens.
const UNUSED_PARTS: [&str; 7] = [
    "vision",
    "visual.",
    "audio",
    "multi_modal",
    "embed_vision",
    "embed_audio",
    "mtp.",
];
/// The same towers in Ollama's files.
const TOWERS_IN_GGUF: [&str; 7] = [
    "v.",
    "vision_tower.",
    "a.",
    "mm.",
    "model.vision_tower.",
    "model.audio_tower.",
    "model.embed_",
];

/// The modules of every family, unless its definition says otherwise.
const COMMON_NAMES: [(&str, &str); 16] = [
    ("embed_tokens", "token_embd.weight"),
    ("norm", "output_norm.weight"),
    ("input_layernorm", "attn_norm.weight"),
    ("self_attn.q_proj", "attn_q.weight"),
    ("self_attn.k_proj", "attn_k.weight"),
    ("self_attn.v_proj", "attn_v.weight"),
    ("self_attn.q_proj.bias", "attn_q.bias"),
    ("self_attn.k_proj.bias", "attn_k.bias"),
    ("self_attn.v_proj.bias", "attn_v.bias"),
    ("self_attn.o_proj", "attn_output.weight"),
    ("self_attn.q_norm", "attn_q_norm.weight"),
    ("self_attn.k_norm", "attn_k_norm.weight"),
    ("post_attention_layernorm", "ffn_norm.weight"),
    ("mlp.gate_proj", "ffn_gate.weight"),
    ("mlp.up_proj", "ffn_up.weight"),
    ("mlp.down_proj", "ffn_down.weight"),
];

pub fn is_other_modality(gguf_name: &str) -> bool {
    TOWERS_IN_GGUF.iter().any(|it| gguf_name.starts_with(it))
}

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    let found = table.iter().find(|(theirs, _)| *theirs == name);
    found.map(|(_, ours)| *ours)
}

/// The layer's number and the rest of a name such as `blk.3.attn_q.weight`.
fn in_layer<'a>(name: &'a str, prefix: &str) -> Option<(usize, &'a str)> {
    let (layer, part) = name.strip_prefix(prefix)?.split_once('.')?;
    Some((layer.parse().ok()?, part))
}

/// `None` for a tensor that is no part of the text model. A text tensor that we do not know keeps
/// its name, so that loading can refuse it.
pub fn from_transformers_name(name: &str, family: &Definition) -> Option<String> {
    if matches!(name, "lm_head.weight" | "language_model.lm_head.weight") {
        return Some("output.weight".into());
    }
    let inner = PREFIXES
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    if UNUSED_PARTS.iter().any(|part| inner.starts_with(part)) || inner.ends_with("inv_freq") {
        return None;
    }
    let module = inner.strip_suffix(".weight").unwrap_or(inner);
    let ours = |part| look_up(family.tensor_names, part).or(look_up(&COMMON_NAMES, part));
    let known = match in_layer(module, "layers.") {
        Some((layer, part)) => ours(part).map(|part| format!("blk.{layer}.{part}")),
        None => ours(module).map(str::to_owned),
    };
    Some(known.unwrap_or_else(|| name.to_owned()))
}

/// The same for a GGUF file, in which `draft_blocks` follow the model's layers.
pub fn from_gguf_name(
    name: &str,
    architecture: &Architecture,
    draft_blocks: usize,
) -> Option<String> {
    if is_other_modality(name) || name.starts_with("mtp.") {
        return None;
    }
    let ours = |part| look_up(architecture.family.gguf_tensor_names, part).unwrap_or(part);
    let Some((layer, part)) = in_layer(name, "blk.") else {
        return Some(ours(name).to_owned());
    };
    let beyond = layer.checked_sub(architecture.config.layers.len());
    let is_drafting = beyond.is_some_and(|block| block < draft_blocks);
    (!is_drafting).then(|| format!("blk.{layer}.{}", ours(part)))
}
