//! What a family's file says, and finding the family that a model's files name.

use serde_json::{Value, json};

use super::gguf::GgufHeader;
use super::transformers::TextConfig;
use super::{Architecture, Config, FAMILIES, Family, TensorIndex};
use crate::{Error, Result, bad_input};

/// One family. [`Definition::PLAIN`] is Llama's way in everything, for the others to start from.
pub struct Definition {
    /// For messages.
    pub name: &'static str,
    /// What `config.json` calls it, without any `_text`.
    pub model_types: &'static [&'static str],
    /// What a GGUF header calls it.
    pub gguf_name: &'static str,
    /// The most similar family that a [`Config`] can name.
    pub nearest: Family,
    pub parts: Parts,
    /// The values that transformers gives to keys that `config.json` leaves out.
    pub(super) defaults: fn(&Value) -> Value,
    pub(super) from_transformers: fn(&TextConfig) -> Result<Architecture>,
    /// Adds what published GGUF headers leave out, and mends what they get wrong. It says whether
    /// an earlier release would have run the file, and computed otherwise.
    pub(super) complete_gguf: fn(&mut Value, &dyn TensorIndex) -> bool,
    pub(super) from_gguf: fn(&GgufHeader) -> Result<Architecture>,
    /// Its own modules in safetensors, each with our name for its tensor.
    pub tensor_names: &'static [(&'static str, &'static str)],
    /// Tensors that GGUF files call by another name, each with ours.
    pub gguf_tensor_names: &'static [(&'static str, &'static str)],
    /// Whether GGUF files have the two rows of each RoPE pair side by side.
    pub pairs_rope_rows_in_gguf: bool,
    /// What its norms add to their weights. GGUF files have that added already.
    pub norm_offset: f32,
    /// The chat template for GGUF files that come without one, as those that Ollama converts do.
    pub fallback_template: fn(&Config, HasToken) -> Option<String>,
}

/// Says whether a text is one token of the model's vocabulary.
pub type HasToken<'a> = &'a dyn Fn(&str) -> bool;

/// What a family's layers have beyond Llama's.
#[derive(Clone, Copy)]
pub struct Parts {
    /// GELU in place of SiLU.
    pub gelu: bool,
    /// An RMS norm on each head of the queries and keys.
    pub head_norms: bool,
    /// One without weights on each head of the values.
    pub value_norm: bool,
    /// Norms after attention and after the MLP, as well as before.
    pub post_norms: bool,
    /// A learnt factor on each layer's output.
    pub output_scale: bool,
    pub qkv_bias: bool,
    /// Each head's query is followed by a gate on that head's output.
    pub attention_gate: bool,
}

impl Parts {
    pub(super) const PLAIN: Self = Self {
        gelu: false,
        head_norms: false,
        value_norm: false,
        post_norms: false,
        output_scale: false,
        qkv_bias: false,
        attention_gate: false,
    };
}

impl Definition {
    pub(super) const PLAIN: Self = Self {
        name: "",
        model_types: &[],
        gguf_name: "",
        nearest: Family::Llama,
        parts: Parts::PLAIN,
        defaults: |_| json!({}),
        from_transformers: |text| text.plain_stack(),
        complete_gguf: |_, _| false,
        from_gguf: |header| header.plain_stack(),
        tensor_names: &[],
        gguf_tensor_names: &[],
        pairs_rope_rows_in_gguf: false,
        norm_offset: 0.0,
        fallback_template: |_, _| None,
    };

    pub(super) fn of_model_type(model_type: &str) -> Result<&'static Self> {
        let name = model_type.trim_end_matches("_text");
        let found = FAMILIES.iter().find(|it| it.model_types.contains(&name));
        found.copied().ok_or_else(|| unsupported(name))
    }

    pub fn of_gguf_name(name: &str) -> Result<&'static Self> {
        let found = FAMILIES.iter().find(|it| it.gguf_name == name);
        found.copied().ok_or_else(|| unsupported(name))
    }
}

/// Parts of architectures' names, each with the kind of layer that it stands for.
const LACKING: [(&str, &str); 8] = [
    ("mamba", "Mamba layers"),
    ("jamba", "Mamba layers"),
    ("granitehybrid", "Mamba layers"),
    ("nemotron_h", "Mamba layers"),
    ("falcon_h1", "Mamba layers"),
    ("rwkv", "RWKV layers"),
    ("gemma3n", "AltUp layers"),
    ("moe", "experts of a kind other than Gemma 4's"),
];

fn unsupported(architecture: &str) -> Error {
    let spelt = architecture.replace('-', "_");
    let lacking = LACKING.iter().find(|(part, _)| spelt.contains(part));
    let reason = lacking.map_or(String::new(), |(_, kind)| format!(", as it has {kind}"));
    let names: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
    bad_input!(
        "the architecture `{architecture}` is not supported{reason}; these are: {}",
        names.join(", ")
    )
}
