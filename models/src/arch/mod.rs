//! The model families, and the shape of a model of any of them.

mod config;
mod transformers;

pub use self::config::{Config, Experts, Heads, LayerConfig};
pub(crate) use self::config::{checked_layer_count, frequencies, kv_layers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Llama,
    Qwen3,
    Gemma3,
    Gemma4,
}

impl Family {
    pub fn is_gemma(self) -> bool {
        matches!(self, Self::Gemma3 | Self::Gemma4)
    }
}
