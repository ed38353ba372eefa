//! Reads a Hugging Face `config.json`. Missing keys take the defaults that transformers gives them.

use serde_json::Value;

use super::config::checked_layer_count;
use super::rope::{self, Rope};
use super::{Architecture, Config, Definition, Heads, LayerConfig};
use crate::fields::Fields;
use crate::{Result, bad_input};

/// The text model's part of a config, with its family's defaults filled in.
pub struct TextConfig<'a> {
    pub(super) family: &'static Definition,
    root: Fields<'a>,
    pub(super) keys: Fields<'a>,
}

impl TextConfig<'_> {
    /// Ignoring any of these would give fluent but wrong text.
    fn refuse_unsupported(&self) -> Result<()> {
        let switches = [
            "attention_bias",
            "mlp_bias",
            "conv_bias",
            "use_sliding_window",
            "rope_interleaved",
            "attn_logit_softcapping",
            "use_bidirectional_attention",
        ];
        for key in switches {
            let value = self.keys.value(key);
            // "vision" makes only image tokens see ahead.
            if !(value.is_null() || *value == false || *value == "vision") {
                return Err(bad_input!("`{key}: {value}` is not supported"));
            }
        }
        let (key, expected) = if self.family.parts.gelu {
            ("hidden_activation", "gelu_pytorch_tanh")
        } else {
            ("hidden_act", "silu")
        };
        match self.keys.get::<String>(key)? {
            Some(other) if other != expected => Err(bad_input!(
                "`{key}` is `{other}`, but only `{expected}` is supported"
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn layer_count(&self) -> Result<usize> {
        checked_layer_count(self.keys.need("num_hidden_layers")?)
    }

    /// The layers that `layer_types` gives as `kind`, if it is there. All others must have full
    /// attention.
    pub(super) fn layers_of_type(&self, kind: &str) -> Result<Option<Vec<usize>>> {
        let Some(kinds) = self.keys.get::<Vec<String>>("layer_types")? else {
            return Ok(None);
        };
        let count = self.layer_count()?;
        if kinds.len() != count {
            return Err(bad_input!(
                "`layer_types` lists {} layers, but there are {count}",
                kinds.len()
            ));
        }
        let known = [kind, "full_attention", "attention"];
        if let Some(other) = kinds.iter().find(|it| !known.contains(&it.as_str())) {
            return Err(bad_input!(
                "it has layers of type `{other}`, which are not supported"
            ));
        }
        Ok(Some((0..count).filter(|&at| kinds[at] == kind).collect()))
    }

    /// Full attention, of the size that the usual keys give.
    pub(super) fn heads(&self) -> Result<Heads> {
        let query: usize = self.keys.need("num_attention_heads")?;
        let hidden: usize = self.keys.need("hidden_size")?;
        let dim = self.keys.or("head_dim", hidden / query.max(1))?;
        Ok(Heads {
            query,
            kv: self.keys.or("num_key_value_heads", query)?,
            dim,
            window: None,
            scale: (dim as f32).sqrt().recip(),
        })
    }

    /// The keys that say how RoPE is stretched, wherever this version of transformers put them.
    pub(super) fn rope_scaling(&self) -> Fields<'_> {
        let older = self.keys.value("rope_scaling");
        if older.is_object() {
            return Fields::new(older);
        }
        Fields::new(self.keys.value("rope_parameters"))
    }

    pub(super) fn rope_base(&self) -> Result<f64> {
        let older = self.keys.or("rope_theta", 1e4)?;
        Fields::new(self.keys.value("rope_parameters")).or("rope_theta", older)
    }

    /// The share of each head that RoPE turns.
    pub(super) fn rotary_share(&self) -> Result<f64> {
        let older = self.keys.or("partial_rotary_factor", 1.0)?;
        self.rope_scaling().or("partial_rotary_factor", older)
    }

    /// Layers that are all alike, as Llama's are.
    pub(super) fn plain_stack(&self) -> Result<Architecture> {
        self.layers_of_type("full_attention")?;
        self.uniform_stack(self.rope()?)
    }

    pub(super) fn rope(&self) -> Result<Rope> {
        let dim = self.heads()?.dim;
        let base = self.rope_base()?;
        rope::from_transformers(&self.rope_scaling(), base, dim, self.rotary_share()?)
    }

    pub(super) fn uniform_stack(&self, rope: Rope) -> Result<Architecture> {
        let heads = self.heads()?;
        let mlp = self.keys.need("intermediate_size")?;
        let layer = |index| LayerConfig {
            heads: heads.clone(),
            rope: 0,
            mlp,
            kv_layer: index,
            value_is_key: false,
        };
        let layers = (0..self.layer_count()?).map(layer).collect();
        let mut architecture = self.stack(layers, vec![rope.frequencies])?;
        architecture.rope_scaling.magnitude = rope.magnitude;
        Ok(architecture)
    }

    pub(super) fn stack(
        &self,
        layers: Vec<LayerConfig>,
        ropes: Vec<Vec<f32>>,
    ) -> Result<Architecture> {
        let keys = &self.keys;
        let tied = keys.or("tie_word_embeddings", false)?;
        let config = Config {
            family: self.family.nearest,
            vocab: keys.need("vocab_size")?,
            hidden: keys.need("hidden_size")?,
            context: keys.need("max_position_embeddings")?,
            eps: keys.or("rms_norm_eps", 1e-6)?,
            tied: self.root.or("tie_word_embeddings", tied)?,
            softcap: keys.get("final_logit_softcapping")?,
            layer_input_width: 0,
            experts: None,
            ropes,
            layers,
        };
        Ok(Architecture::new(self.family, config))
    }
}

impl Architecture {
    pub fn from_transformers(json: &Value) -> Result<Self> {
        let root = Fields::new(json);
        let family = Definition::of_model_type(&root.need::<String>("model_type")?)?;
        let given = json.get("text_config").unwrap_or(json);
        let mut keys = (family.defaults)(given);
        for (key, value) in given.as_object().into_iter().flatten() {
            if !value.is_null() {
                keys[key] = value.clone();
            }
        }
        let text = TextConfig {
            family,
            root,
            keys: Fields::new(&keys),
        };
        text.refuse_unsupported()?;
        (family.from_transformers)(&text)?.checked()
    }
}

impl Config {
    /// Reads a Hugging Face `config.json`, of a model that a `Config` describes in full.
    pub fn from_transformers(json: &Value) -> Result<Self> {
        Architecture::from_transformers(json)?.into_whole_config()
    }
}
