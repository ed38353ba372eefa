//! The model families, and the shape of a model of any of them.
//!
//! Each family has one file, which says how it differs from Llama, and one line in `FAMILIES`.

mod architecture;
mod config;
mod definition;
mod gguf;
mod rope;
mod tensors;
mod transformers;

mod gemma;
mod granite;
mod lfm2;
mod llama;
mod ministral3;
mod qwen2;
mod qwen3;
mod qwen35;
mod smollm3;

pub(crate) use self::architecture::{AdapterShape, Architecture, DeltaNet, Recurrence};
pub use self::config::{Config, Experts, Heads, LayerConfig};
pub(crate) use self::definition::Definition;
pub(crate) use self::gguf::{TensorIndex, complete_gguf_header};
pub(crate) use self::rope::RopeScaling;

static FAMILIES: &[&Definition] = &[
    &llama::LLAMA,
    &qwen3::QWEN3,
    &gemma::GEMMA3,
    &gemma::GEMMA4,
    &granite::GRANITE,
    &smollm3::SMOLLM3,
    &qwen2::QWEN2,
    &ministral3::MINISTRAL3,
    &qwen35::QWEN35,
    &lfm2::LFM2,
];

/// An architecture that a [`Config`] describes in full.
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

    fn definition(self) -> &'static Definition {
        match self {
            Self::Llama => &llama::LLAMA,
            Self::Qwen3 => &qwen3::QWEN3,
            Self::Gemma3 => &gemma::GEMMA3,
            Self::Gemma4 => &gemma::GEMMA4,
        }
    }
}
