//! The flags that say how to run a local model.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use edgeval_models::engine::{DeviceName, Drafting, Options, Placement};
use edgeval_models::remote::RetryPolicy;
use edgeval_models::weights::Quant;
use edgeval_models::{Spec, format};

use super::OfflineFlag;
use crate::run::models::ModelOptions;

/// Parses a count from 1 to `most`.
pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(Args)]
#[command(next_help_heading = "Local models")]
pub struct EngineFlags {
    /// auto, cpu, cuda, or candle, the second opinion that the cuda feature adds
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count(1024))]
    pub threads: Option<usize>,
    /// The syntax of tool calls [default: detected from the template]
    #[arg(long, value_name = "FORMAT")]
    call_format: Option<String>,
    /// A Jinja chat template to use instead of the model's own
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Tokens that the KV cache may hold for all episodes together, checkpoints included [default: the context; on a GPU,
    /// what memory allows]
    #[arg(long, value_name = "N", value_parser = count(1 << 32))]
    kv_tokens: Option<usize>,
    /// Compute each reply alone and from nothing, as a reference
    #[arg(long)]
    pub no_reuse: bool,
    /// Guess tokens from the context and check them in one pass: on, off, or auto, where it pays
    #[arg(long, default_value = "auto")]
    draft: Drafting,
    /// Load a model even if it seems not to fit in memory
    #[arg(long)]
    ignore_memory: bool,
    #[command(flatten)]
    pub offline: OfflineFlag,
}

impl EngineFlags {
    pub fn options(&self, quant: Option<Quant>) -> Result<Options> {
        Ok(Options {
            quant,
            threads: self.threads.unwrap_or(0),
            call_format: self
                .call_format
                .as_deref()
                .map(format::by_name)
                .transpose()?,
            template: self.template.clone(),
            kv_tokens: self.kv_tokens,
            no_reuse: self.no_reuse,
            drafting: self.draft,
            ignore_memory: self.ignore_memory,
            ..Options::default()
        })
    }

    pub fn model_options(&self, retry_policy: RetryPolicy) -> Result<ModelOptions> {
        Ok(ModelOptions {
            engine: self.options(None)?,
            device: self.device,
            retry_policy,
            offline: self.offline.is_on(),
        })
    }

    /// `context` is the longest that will be used, if not the usual one.
    pub fn placement<'a>(&self, context: Option<usize>) -> Placement<'a> {
        Placement::new(self.device).context(context)
    }
}

#[derive(Args)]
pub struct LoraFlag {
    /// A LoRA adapter for the model: a PEFT folder or a GGUF file
    #[arg(long, value_name = "PATH")]
    lora: Option<PathBuf>,
}

impl LoraFlag {
    /// The model of this name, with the adapter.
    pub fn spec(&self, model: &str) -> Result<Spec> {
        let spec = Spec::parse(model)?;
        match &self.lora {
            Some(adapter) => Ok(spec.with_adapter(adapter)?),
            None => Ok(spec),
        }
    }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err("use on or off".into()),
    }
}
