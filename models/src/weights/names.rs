//! From transformers' tensor names to GGUF's.

use crate::arch::Family;

/// Where the text model sits in text-only and multimodal checkpoints. Longer ones come first.
const PREFIXES: [&str; 3] = ["model.language_model.", "language_model.model.", "model."];
/// The towers of multimodal checkpoints, which a text evaluation never runs.
const OTHER_MODALITIES: [&str; 5] = [
    "vision",
    "audio",
    "multi_modal",
    "embed_vision",
    "embed_audio",
];

/// `None` for a tensor that is no part of the text model. A text tensor that we do not know keeps
/// its name, so that loading can refuse it.
pub fn gguf_name(name: &str, family: Family) -> Option<String> {
    if matches!(name, "lm_head.weight" | "language_model.lm_head.weight") {
        return Some("output.weight".into());
    }
    let inner = PREFIXES
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    if OTHER_MODALITIES
        .iter()
        .any(|tower| inner.starts_with(tower))
        || inner.ends_with("inv_freq")
    {
        return None;
    }
    let inner = inner.strip_suffix(".weight").unwrap_or(inner);
    let known = match inner
        .strip_prefix("layers.")
        .and_then(|rest| rest.split_once('.'))
    {
        Some((layer, part)) => in_layer(part, family).map(|part| format!("blk.{layer}.{part}")),
        None => outside_layers(inner).map(str::to_owned),
    };
    Some(known.unwrap_or_else(|| name.to_owned()))
}

fn outside_layers(name: &str) -> Option<&'static str> {
    Some(match name {
        "embed_tokens" => "token_embd.weight",
        "norm" => "output_norm.weight",
        "embed_tokens_per_layer" => "per_layer_token_embd.weight",
        "per_layer_model_projection" => "per_layer_model_proj.weight",
        "per_layer_projection_norm" => "per_layer_proj_norm.weight",
        _ => return None,
    })
}

fn in_layer(name: &str, family: Family) -> Option<&'static str> {
    Some(match name {
        "input_layernorm" => "attn_norm.weight",
        "self_attn.q_proj" => "attn_q.weight",
        "self_attn.k_proj" => "attn_k.weight",
        "self_attn.v_proj" => "attn_v.weight",
        "self_attn.o_proj" => "attn_output.weight",
        "self_attn.q_norm" => "attn_q_norm.weight",
        "self_attn.k_norm" => "attn_k_norm.weight",
        "post_attention_layernorm" if family.is_gemma() => "post_attention_norm.weight",
        "post_attention_layernorm" | "pre_feedforward_layernorm" => "ffn_norm.weight",
        "post_feedforward_layernorm" => "post_ffw_norm.weight",
        "mlp.gate_proj" => "ffn_gate.weight",
        "mlp.up_proj" => "ffn_up.weight",
        "mlp.down_proj" => "ffn_down.weight",
        "layer_scalar" => "layer_output_scale.weight",
        "per_layer_input_gate" => "inp_gate.weight",
        "per_layer_projection" => "proj.weight",
        "post_per_layer_input_norm" => "post_norm.weight",
        "router.proj" => "ffn_gate_inp.weight",
        "router.scale" => "ffn_gate_inp.scale",
        "router.per_expert_scale" => "ffn_down_exps.scale",
        "experts.gate_up_proj" => "ffn_gate_up_exps.weight",
        "experts.down_proj" => "ffn_down_exps.weight",
        "pre_feedforward_layernorm_2" => "pre_ffw_norm_2.weight",
        "post_feedforward_layernorm_1" => "post_ffw_norm_1.weight",
        "post_feedforward_layernorm_2" => "post_ffw_norm_2.weight",
        _ => return None,
    })
}
