//! Dense Qwen3.5: three layers of linear attention (Gated DeltaNet) to each of full attention,
//! which has a gate on its output and turns only a part of each head.

use serde_json::json;

use super::config::is_every_nth;
use super::definition::Parts;
use super::gguf::GgufHeader;
use super::rope;
use super::transformers::TextConfig;
use super::{Architecture, Definition, DeltaNet, Family, Recurrence};
use crate::{Result, bad_input};

const FULL_ATTENTION_INTERVAL: usize = 4;

pub static QWEN35: Definition = Definition {
    name: "Qwen3.5",
    model_types: &["qwen3_5"],
    gguf_name: "qwen35",
    nearest: Family::Qwen3,
    parts: Parts {
        head_norms: true,
        attention_gate: true,
        ..Parts::PLAIN
    },
    defaults: |_| {
        json!({
            "vocab_size": 248_320,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "max_position_embeddings": 32_768,
            "partial_rotary_factor": 0.25,
        })
    },
    from_transformers,
    from_gguf,
    tensor_names: &[
        ("linear_attn.in_proj_qkv", "attn_qkv.weight"),
        ("linear_attn.in_proj_z", "attn_gate.weight"),
        ("linear_attn.in_proj_b", "ssm_beta.weight"),
        ("linear_attn.in_proj_a", "ssm_alpha.weight"),
        ("linear_attn.conv1d", "ssm_conv1d.weight"),
        ("linear_attn.A_log", "ssm_a"),
        ("linear_attn.dt_bias", "ssm_dt.bias"),
        ("linear_attn.norm", "ssm_norm.weight"),
        ("linear_attn.out_proj", "ssm_out.weight"),
    ],
    gguf_tensor_names: &[
        ("post_attention_norm.weight", "ffn_norm.weight"),
        ("ssm_dt", "ssm_dt.bias"),
    ],
    norm_offset: 1.0,
    ..Definition::PLAIN
};

/// Text has one position, so the `mrope` of images is the plain kind.
fn refuse_stretching(kind: Option<String>) -> Result<()> {
    match kind.as_deref() {
        None | Some("default" | "none" | "mrope") => Ok(()),
        Some(other) => Err(bad_input!(
            "RoPE of type `{other}` is not supported in this family"
        )),
    }
}

/// All but every `interval`th layer.
fn linear_layers(count: usize, interval: usize) -> Vec<usize> {
    let is_linear = |&layer: &usize| !is_every_nth(layer, interval);
    (0..count).filter(is_linear).collect()
}

fn from_transformers(text: &TextConfig) -> Result<Architecture> {
    let keys = &text.keys;
    let scaling = text.rope_scaling();
    refuse_stretching(scaling.get("rope_type")?.or(scaling.get("type")?))?;
    let dim = text.heads()?.dim;
    let rotary_dims = (dim as f64 * text.rotary_share()?) as usize;
    let rope = rope::partial(text.rope_base()?, rotary_dims, dim)?;

    let interval = keys.or("full_attention_interval", FULL_ATTENTION_INTERVAL)?;
    let recurrent_layers = match text.layers_of_type("linear_attention")? {
        Some(listed) => listed,
        None => linear_layers(text.layer_count()?, interval),
    };
    let net = DeltaNet {
        taps: keys.or("linear_conv_kernel_dim", 4)?,
        key_heads: keys.or("linear_num_key_heads", 16)?,
        value_heads: keys.or("linear_num_value_heads", 32)?,
        key_dim: keys.or("linear_key_head_dim", 128)?,
        value_dim: keys.or("linear_value_head_dim", 128)?,
        is_in_gguf_form: false,
    };
    Ok(Architecture {
        rotary_dims: Some(rotary_dims),
        recurrence: Some(Recurrence::GatedDeltaNet(net)),
        recurrent_layers,
        ..text.uniform_stack(rope)?
    })
}

fn from_gguf(header: &GgufHeader) -> Result<Architecture> {
    const LISTED: &str = "attention.recurrent_layers";
    let keys = &header.keys;
    refuse_stretching(keys.get("rope.scaling.type")?)?;
    let rotary_dims = keys.need("rope.dimension_count")?;
    let base = keys.or("rope.freq_base", 1e4)?;
    let rope = rope::partial(base, rotary_dims, header.heads()?.dim)?;

    let count = header.layer_count()?;
    let recurrent_layers = if keys.value(LISTED).is_array() {
        let is_recurrent: Vec<bool> = header.per_layer(LISTED)?;
        (0..count).filter(|&layer| is_recurrent[layer]).collect()
    } else if keys.value("attention.head_count_kv").is_array() {
        header.layers_without_attention()?
    } else {
        let interval = keys.or("full_attention_interval", FULL_ATTENTION_INTERVAL)?;
        linear_layers(count, interval)
    };
    let value_heads: usize = keys.need("ssm.time_step_rank")?;
    let net = DeltaNet {
        taps: keys.need("ssm.conv_kernel")?,
        key_heads: keys.need("ssm.group_count")?,
        value_heads,
        key_dim: keys.need("ssm.state_size")?,
        value_dim: keys.need::<usize>("ssm.inner_size")? / value_heads.max(1),
        is_in_gguf_form: true,
    };
    // Ollama's converter says so where it has reordered the value heads.
    if !keys.or("ssm.v_head_reordered", true)? && net.value_heads != net.key_heads {
        return Err(bad_input!(
            "its value heads are in the order of safetensors, which is not supported in GGUF"
        ));
    }
    Ok(Architecture {
        rotary_dims: Some(rotary_dims),
        recurrence: Some(Recurrence::GatedDeltaNet(net)),
        recurrent_layers,
        ..header.uniform_stack(rope)?
    })
}
