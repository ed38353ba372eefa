//! Gemma 3 and 4: sliding windows, and norms on both sides of each block. Gemma 4 adds shared KV
//! caches, per-layer embeddings and experts.

mod gguf;
mod transformers;

use super::config::is_every_nth;
use super::definition::{HasToken, Parts};
use super::{Config, Definition, Family};
use crate::{Result, bad_input};

/// One layer in so many has full attention, unless the files say otherwise.
const GLOBAL_PERIOD: usize = 6;

const GEMMA3_PARTS: Parts = Parts {
    gelu: true,
    head_norms: true,
    post_norms: true,
    ..Parts::PLAIN
};

const GEMMA: Definition = Definition {
    from_transformers: transformers::read,
    from_gguf: gguf::read,
    tensor_names: &[
        ("post_attention_layernorm", "post_attention_norm.weight"),
        ("pre_feedforward_layernorm", "ffn_norm.weight"),
        ("post_feedforward_layernorm", "post_ffw_norm.weight"),
        ("embed_tokens_per_layer", "per_layer_token_embd.weight"),
        ("per_layer_model_projection", "per_layer_model_proj.weight"),
        ("per_layer_projection_norm", "per_layer_proj_norm.weight"),
        ("layer_scalar", "layer_output_scale.weight"),
        ("per_layer_input_gate", "inp_gate.weight"),
        ("per_layer_projection", "proj.weight"),
        ("post_per_layer_input_norm", "post_norm.weight"),
        ("router.proj", "ffn_gate_inp.weight"),
        ("router.scale", "ffn_gate_inp.scale"),
        ("router.per_expert_scale", "ffn_down_exps.scale"),
        ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
        ("experts.down_proj", "ffn_down_exps.weight"),
        ("pre_feedforward_layernorm_2", "pre_ffw_norm_2.weight"),
        ("post_feedforward_layernorm_1", "post_ffw_norm_1.weight"),
        ("post_feedforward_layernorm_2", "post_ffw_norm_2.weight"),
    ],
    ..Definition::PLAIN
};

pub static GEMMA3: Definition = Definition {
    name: "Gemma 3",
    model_types: &["gemma3"],
    gguf_name: "gemma3",
    nearest: Family::Gemma3,
    parts: GEMMA3_PARTS,
    defaults: transformers::gemma3_defaults,
    complete_gguf: gguf::complete_gemma3,
    norm_offset: 1.0,
    fallback_template: gemma3_template,
    ..GEMMA
};

pub static GEMMA4: Definition = Definition {
    name: "Gemma 4",
    model_types: &["gemma4", "gemma4_unified"],
    gguf_name: "gemma4",
    nearest: Family::Gemma4,
    parts: Parts {
        value_norm: true,
        output_scale: true,
        ..GEMMA3_PARTS
    },
    defaults: transformers::gemma4_defaults,
    complete_gguf: gguf::complete_gemma4,
    fallback_template: gemma4_template,
    gguf_tensor_names: &[("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale")],
    ..GEMMA
};

/// FunctionGemma has Gemma 3's shape, but a call syntax of its own.
fn gemma3_template(_: &Config, has_token: HasToken) -> Option<String> {
    (!has_token("<start_function_call>")).then(|| include_str!("gemma3.jinja").into())
}

/// The models without per-layer embeddings are shown an empty thought where they are not to think.
fn gemma4_template(config: &Config, _: HasToken) -> Option<String> {
    let is_large = config.layer_input_width == 0;
    let template = include_str!("gemma4.jinja");
    Some(format!("{{%- set is_large = {is_large} -%}}{template}"))
}

/// Whether each layer slides, where every `period`th does not.
fn sliding_by_period(count: usize, period: usize) -> Vec<bool> {
    (0..count)
        .map(|layer| !is_every_nth(layer, period))
        .collect()
}

/// For each layer, the one whose cache it reads: the last `borrowing` layers read that of the
/// last other layer of their own kind.
fn kv_layers(sliding: &[bool], borrowing: usize) -> Result<Vec<usize>> {
    let owners = sliding.len().saturating_sub(borrowing);
    let source = |layer: usize| {
        let found = (0..owners.min(layer + 1)).rfind(|&owner| sliding[owner] == sliding[layer]);
        found.ok_or_else(|| {
            bad_input!("layer {layer} borrows keys, but no earlier layer of its kind has any")
        })
    };
    (0..sliding.len()).map(source).collect()
}
