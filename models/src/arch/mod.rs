//! The model families, and the shape of a model of any of them.

mod config;
mod transformers;

pub use self::config::{Config, Experts, Heads, LayerConfig};
pub(crate) use self::config::{checked_layer_count, frequencies, kv_layers};

/// An architecture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Llama and SmolLM2.
    Llama,
    /// Qwen3.
    Qwen3,
    /// Gemma 3 and FunctionGemma.
    Gemma3,
    /// Gemma 4.
    Gemma4,
}

impl Family {
    /// Whether it is a Gemma of any generation.
    pub fn is_gemma(self) -> bool {
        matches!(self, Self::Gemma3 | Self::Gemma4)
    }
}
