//! Reads the shape from a GGUF header, where some of it shows only in which tensors exist.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::config::checked_layer_count;
use super::rope::{self, Rope, Yarn};
use super::{Architecture, Config, Definition, Heads, LayerConfig};
use crate::fields::Fields;
use crate::{Result, bad_input};

/// llama.cpp's converter disables RoPE for a pair of dimensions by giving it a
/// frequency divisor of 1e30. Any divisor above this threshold means that.
const NO_ROPE_DIVISOR: f32 = 1e29;

/// What reading a header needs to know of the file's tensors.
pub trait TensorIndex {
    fn rows(&self, name: &str) -> Option<usize>;
    fn values(&self, name: &str) -> Result<Option<Vec<f32>>>;
    /// Whether the file also holds an image or audio encoder, as only Ollama's do.
    fn has_other_modalities(&self) -> bool;
}

pub struct GgufHeader<'a> {
    pub(super) family: &'static Definition,
    /// Those under the architecture's name.
    pub(super) keys: Fields<'a>,
    pub(super) tensors: &'a dyn TensorIndex,
}

/// Gives a key its value, if the header lacks it, and says whether it did.
pub(super) fn set_if_missing(header: &mut Value, key: &str, value: impl Into<Value>) -> bool {
    let is_missing = header[key].is_null();
    if is_missing {
        header[key] = value.into();
    }
    is_missing
}

/// Each pair has a key as Ollama writes it, and as llama.cpp does.
pub(super) fn copy_keys(header: &mut Value, prefix: &str, pairs: &[(&str, &str)]) {
    for (from, to) in pairs {
        let value = header[format!("{prefix}.{from}")].clone();
        set_if_missing(header, &format!("{prefix}.{to}"), value);
    }
}

/// Names the word split, where the header leaves it open.
pub(super) fn set_missing_pre_tokenizer(header: &mut Value, name: &str) {
    const KEY: &str = "tokenizer.ggml.pre";
    if matches!(header[KEY].as_str(), None | Some("" | "default")) {
        header[KEY] = name.into();
    }
}

fn family(header: &Value) -> Result<&'static Definition> {
    Definition::of_gguf_name(&Fields::new(header).need::<String>("general.architecture")?)
}

/// Adds what the header leaves out, and says whether that corrects an earlier release's results.
pub fn complete_gguf_header(header: &mut Value, tensors: &dyn TensorIndex) -> Result<bool> {
    Ok((family(header)?.complete_gguf)(header, tensors))
}

impl GgufHeader<'_> {
    /// Blocks that only draft further tokens are not counted.
    pub(super) fn layer_count(&self) -> Result<usize> {
        let blocks: usize = self.keys.need("block_count")?;
        checked_layer_count(blocks.saturating_sub(self.keys.or("nextn_predict_layers", 0)?))
    }

    /// A key that holds either one value for all layers, or one for each.
    pub(super) fn per_layer<T: DeserializeOwned + Clone>(&self, key: &str) -> Result<Vec<T>> {
        let layers = self.layer_count()?;
        let blocks: usize = self.keys.need("block_count")?;
        let mut values = self.keys.list::<T>(key)?;
        if values.len() == blocks || values.len() == layers {
            values.truncate(layers);
            return Ok(values);
        }
        if values.len() > 1 {
            return Err(bad_input!(
                "`{key}` lists {} layers, but there are {layers}",
                values.len()
            ));
        }
        Ok(vec![self.keys.need(key)?; layers])
    }

    /// For each layer; zero where it has no attention.
    pub(super) fn kv_heads(&self) -> Result<Vec<usize>> {
        match self.keys.value("attention.head_count_kv") {
            Value::Null => self.per_layer("attention.head_count"),
            _ => self.per_layer("attention.head_count_kv"),
        }
    }

    /// The layers that the list of key heads gives none.
    pub(super) fn layers_without_attention(&self) -> Result<Vec<usize>> {
        let kv_heads = self.kv_heads()?;
        Ok((0..kv_heads.len())
            .filter(|&at| kv_heads[at] == 0)
            .collect())
    }

    /// Full attention, in the layers that have any.
    pub(super) fn heads(&self) -> Result<Heads> {
        let most = |counts: Vec<usize>| counts.into_iter().max().unwrap_or(0);
        let hidden: usize = self.keys.need("embedding_length")?;
        let query = most(self.per_layer("attention.head_count")?);
        let dim = self
            .keys
            .or("attention.key_length", hidden / query.max(1))?;
        Ok(Heads {
            query,
            kv: most(self.kv_heads()?),
            dim,
            window: None,
            scale: (dim as f32).sqrt().recip(),
        })
    }

    fn yarn(&self) -> Result<Yarn> {
        let keys = &self.keys;
        Ok(Yarn {
            factor: keys.need("rope.scaling.factor")?,
            original_context: keys.need("rope.scaling.original_context_length")?,
            beta_fast: keys.or("rope.scaling.yarn_beta_fast", 32.0)?,
            beta_slow: keys.or("rope.scaling.yarn_beta_slow", 1.0)?,
            truncate: true,
            attention_factor: keys.get("rope.scaling.yarn_attn_factor")?,
            mscale: 1.0,
            mscale_all_dim: keys.or("rope.scaling.yarn_log_multiplier", 0.0)?,
        })
    }

    /// The RoPE of layers with full attention.
    pub(super) fn rope(&self, default_base: f64) -> Result<Rope> {
        let keys = &self.keys;
        let dim = self.heads()?.dim;
        if keys.or("rope.dimension_count", dim)? != dim {
            return Err(bad_input!(
                "RoPE over only a part of each head is not supported in this family"
            ));
        }
        let base = keys.or("rope.freq_base", default_base)?;
        let factor = match keys.or("rope.scaling.type", "linear".to_owned())?.as_str() {
            "none" => 1.0,
            "linear" => keys
                .get("rope.scaling.factor")?
                .filter(|&factor| factor != 0.0)
                .unwrap_or(1.0),
            "yarn" => return self.yarn()?.rope(base, dim),
            other => return Err(bad_input!("RoPE of type `{other}` is not supported")),
        };
        let divisors = self.tensors.values("rope_freqs.weight")?;
        if divisors.as_ref().is_some_and(|it| it.len() != dim / 2) {
            return Err(bad_input!(
                "`rope_freqs.weight` does not fit a head size of {dim}"
            ));
        }
        rope::stretched(base, dim, |pair, _| {
            match divisors.as_ref().map_or(1.0, |divisors| divisors[pair]) {
                divisor if divisor > NO_ROPE_DIVISOR => f64::INFINITY,
                divisor => factor * f64::from(divisor),
            }
        })
    }

    /// Layers that are all alike, as Llama's are.
    pub(super) fn plain_stack(&self) -> Result<Architecture> {
        self.uniform_stack(self.rope(1e4)?)
    }

    pub(super) fn uniform_stack(&self, rope: Rope) -> Result<Architecture> {
        if self.keys.or("expert_count", 0)? > 0 {
            return Err(bad_input!("experts are supported only in Gemma 4"));
        }
        let heads = self.heads()?;
        let mlps = self.per_layer("feed_forward_length")?;
        let layer = |(index, (mlp, kv))| LayerConfig {
            heads: Heads {
                kv: if kv == 0 { heads.kv } else { kv },
                ..heads.clone()
            },
            rope: 0,
            mlp,
            kv_layer: index,
            value_is_key: false,
        };
        let layers = mlps
            .into_iter()
            .zip(self.kv_heads()?)
            .enumerate()
            .map(layer);
        let mut architecture = self.stack(layers.collect(), vec![rope.frequencies])?;
        architecture.rope_scaling.magnitude = rope.magnitude;
        Ok(architecture)
    }

    pub(super) fn stack(
        &self,
        layers: Vec<LayerConfig>,
        ropes: Vec<Vec<f32>>,
    ) -> Result<Architecture> {
        let keys = &self.keys;
        let vocab = self.tensors.rows("token_embd.weight").ok_or_else(|| {
            bad_input!("it has no `token_embd.weight`, so it holds no language model")
        })?;
        let config = Config {
            family: self.family.nearest,
            vocab,
            hidden: keys.need("embedding_length")?,
            context: keys.need("context_length")?,
            eps: keys.need("attention.layer_norm_rms_epsilon")?,
            tied: self.tensors.rows("output.weight").is_none(),
            softcap: keys
                .get("final_logit_softcapping")?
                .filter(|&cap| cap != 0.0),
            layer_input_width: 0,
            experts: None,
            ropes,
            layers,
        };
        Ok(Architecture::new(self.family, config))
    }
}

impl Architecture {
    /// The header has been through [`complete_gguf_header`].
    pub fn from_gguf(header: &Value, tensors: &dyn TensorIndex) -> Result<Self> {
        let family = family(header)?;
        let prefix = format!("{}.", family.gguf_name);
        let header = GgufHeader {
            family,
            keys: Fields::new(header).under(&prefix),
            tensors,
        };
        (family.from_gguf)(&header)?.checked()
    }
}
