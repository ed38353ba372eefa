//! All that the decoder needs to know of a model, apart from its weights.

use super::config::check_sizes;
use super::{Config, Definition, LayerConfig, RopeScaling};
use crate::{Result, bad_input};

/// Far above any real model's, so that a damaged header cannot ask for an endless state.
const MAX_RECURRENT_SIZE: usize = 1024;

#[derive(Clone)]
pub struct Architecture {
    pub family: &'static Definition,
    /// A recurrent layer's entry counts only for its MLP.
    pub config: Config,
    pub multipliers: Multipliers,
    pub rope_scaling: RopeScaling,
    /// Set where RoPE turns only so many of each head's first dimensions.
    pub rotary_dims: Option<usize>,
    /// What the layers in `recurrent_layers` have in place of attention.
    pub recurrence: Option<Recurrence>,
    pub recurrent_layers: Vec<usize>,
    pub adapter: Option<AdapterShape>,
}

/// What a LoRA adapter adds to the memory of a step.
#[derive(Clone, Copy)]
pub struct AdapterShape {
    pub highest_rank: usize,
    pub adapts_output: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Multipliers {
    pub embedding: f32,
    /// On what attention and the MLP add to the hidden state.
    pub residual: f32,
    pub logits: f32,
}

#[derive(Clone, Copy)]
pub enum Recurrence {
    /// LFM2's gated convolution over the last few tokens.
    ShortConv { taps: usize },
    /// Qwen3.5's linear attention.
    GatedDeltaNet(DeltaNet),
}

#[derive(Clone, Copy)]
pub struct DeltaNet {
    pub taps: usize,
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// GGUF files deal the value heads to the key heads in turn, and hold `-exp(A_log)`.
    /// Safetensors have each key head's value heads together, and hold `A_log`.
    pub is_in_gguf_form: bool,
}

impl DeltaNet {
    pub fn key_width(&self) -> usize {
        self.key_heads * self.key_dim
    }

    pub fn value_width(&self) -> usize {
        self.value_heads * self.value_dim
    }

    /// The queries, keys and values together, which all go through the convolution.
    pub fn channels(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// The key head that a value head reads.
    pub fn key_head(&self, value_head: usize) -> usize {
        if self.is_in_gguf_form {
            value_head % self.key_heads
        } else {
            value_head / (self.value_heads / self.key_heads)
        }
    }
}

impl Recurrence {
    /// The floats that one layer carries from token to token: the convolution's past inputs, and
    /// then any matrices.
    pub fn state_sizes(&self, hidden: usize) -> Vec<usize> {
        match self {
            Self::ShortConv { taps } => vec![(taps - 1) * hidden],
            Self::GatedDeltaNet(net) => vec![
                (net.taps - 1) * net.channels(),
                net.key_dim * net.value_width(),
            ],
        }
    }

    fn check(&self) -> Result<()> {
        let (taps, mut sizes) = match self {
            Self::ShortConv { taps } => (*taps, Vec::new()),
            Self::GatedDeltaNet(net) => {
                let sizes = vec![net.key_heads, net.value_heads, net.key_dim, net.value_dim];
                (net.taps, sizes)
            }
        };
        sizes.push(taps.saturating_sub(1));
        if !sizes.iter().all(|it| (1..=MAX_RECURRENT_SIZE).contains(it)) {
            return Err(bad_input!(
                "a recurrent layer has a size outside the limit of 1 to {MAX_RECURRENT_SIZE}, or \
                 fewer than 2 taps"
            ));
        }
        match self {
            Self::GatedDeltaNet(net) if !net.value_heads.is_multiple_of(net.key_heads) => {
                Err(bad_input!(
                    "{} value heads cannot share {} key heads",
                    net.value_heads,
                    net.key_heads
                ))
            }
            _ => Ok(()),
        }
    }
}

impl From<Config> for Architecture {
    fn from(config: Config) -> Self {
        Self::new(config.family.definition(), config)
    }
}

impl Architecture {
    pub(super) fn new(family: &'static Definition, config: Config) -> Self {
        let embedding = if config.family.is_gemma() {
            (config.hidden as f32).sqrt()
        } else {
            1.0
        };
        Self {
            family,
            config,
            multipliers: Multipliers {
                embedding,
                residual: 1.0,
                logits: 1.0,
            },
            rope_scaling: RopeScaling::NONE,
            rotary_dims: None,
            recurrence: None,
            recurrent_layers: Vec::new(),
            adapter: None,
        }
    }

    /// The config, if that says everything. Weights that were built on any other would be wrong.
    pub fn into_whole_config(self) -> Result<Config> {
        let is_own_family = self.family.name == self.config.family.definition().name;
        if is_own_family && self.rope_scaling == RopeScaling::NONE {
            return Ok(self.config);
        }
        Err(bad_input!(
            "a `Config` cannot describe this {} model; `Checkpoint::open` reads it",
            self.family.name
        ))
    }

    /// What this layer has in place of attention.
    pub fn recurrence_of(&self, layer: usize) -> Option<Recurrence> {
        self.recurrence
            .filter(|_| self.recurrent_layers.contains(&layer))
    }

    /// The attention layers that have a KV cache of their own, with their indices.
    pub fn kv_owners(&self) -> impl Iterator<Item = (usize, &LayerConfig)> {
        let layers = self.config.layers.iter().enumerate();
        layers.filter(|(index, layer)| {
            layer.kv_layer == *index && self.recurrence_of(*index).is_none()
        })
    }

    /// Turns RoPE off in the layers for which `has_rope` is false.
    pub(super) fn keep_rope_where(&mut self, has_rope: impl Fn(usize) -> bool) {
        let Config { layers, ropes, .. } = &mut self.config;
        for (index, layer) in layers.iter_mut().enumerate() {
            if !has_rope(index) {
                layer.rope = Config::rope_index(ropes, vec![0.0; layer.heads.dim / 2]);
            }
        }
    }

    pub(super) fn set_attention_scale(&mut self, scale: f32) {
        for layer in &mut self.config.layers {
            layer.heads.scale = scale;
        }
    }

    pub(super) fn checked(self) -> Result<Self> {
        self.config.check()?;
        if let Some(recurrence) = &self.recurrence {
            recurrence.check()?;
        }
        check_sizes(&[("count of attention layers", self.kv_owners().count())])?;
        Ok(self)
    }
}
