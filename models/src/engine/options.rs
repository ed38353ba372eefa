//! How to run a local model, and loading its parts accordingly.

use std::path::PathBuf;

use super::{DeviceChoice, Drafting, memory};
use crate::decoder::{Backend, Decoder, KvPrecision};
use crate::digest::sha256;
use crate::format::{self, Format, Prompter};
use crate::weights::{ChatFiles, Checkpoint, Generation, Quant};
use crate::{Result, bad_input, files};

#[derive(Clone, Default)]
pub struct Options {
    /// `None` takes the weights as stored, as [`Quant::None`] does, but keeps a 16-bit KV cache
    /// for a quantised file.
    pub quant: Option<Quant>,
    pub device: DeviceChoice,
    /// Zero means one for each core.
    pub threads: usize,
    pub call_format: Option<&'static dyn Format>,
    pub template: Option<PathBuf>,
    /// The KV cache's budget in tokens; by default, the context.
    pub kv_tokens: Option<usize>,
    pub no_reuse: bool,
    pub drafting: Drafting,
    /// Load even what seems not to fit.
    pub ignore_memory: bool,
}

impl Options {
    pub(super) fn kv_precision(&self, checkpoint: &Checkpoint, backend: &Backend) -> KvPrecision {
        let unquantised = self.quant.map_or(!checkpoint.weights.is_quantised(), |quant| quant == Quant::None);
        if unquantised && !backend.is_gpu() { KvPrecision::Full } else { KvPrecision::Half }
    }

    /// Loads the weights, if they fit in memory with a KV cache of `kv_tokens`.
    pub fn load_decoder(&self, checkpoint: &Checkpoint, backend: &Backend, kv_tokens: usize) -> Result<Decoder> {
        let (quant, kv) = (self.quant.unwrap_or(Quant::None), self.kv_precision(checkpoint, backend));
        checkpoint.check_quant(quant)?;
        memory::admit(&checkpoint.weights, quant, backend, kv, kv_tokens, self.ignore_memory)?;
        Decoder::load(&checkpoint.quantised(quant)?, backend, kv, self.threads)
    }

    /// The prompter for a checkpoint, its template's hash, and its makers' sampling advice.
    pub fn load_prompter(&self, checkpoint: &Checkpoint) -> Result<(Prompter, String, Generation)> {
        let ChatFiles { vocabulary, template, generation } = checkpoint.chat_files()?;
        let template = self.template.as_deref().map(files::read_text).transpose()?.or(template);
        let template = template.ok_or_else(|| {
            bad_input!("the model has no chat template; use an instruction-tuned one, or give --template FILE")
        })?;
        let format = self.call_format.or_else(|| format::detect(&template)).ok_or_else(|| {
            let names = format::FORMATS.map(Format::name).join(", ");
            bad_input!("the chat template is of no known call format; give --call-format, one of {names}")
        })?;
        let prompter = Prompter::new(format, &template, vocabulary)?;
        prompter.check()?;
        if self.template.is_none() && self.call_format.is_none() {
            prompter.check_tokenizer()?;
        }
        Ok((prompter, sha256(template.replace("\r\n", "\n")), generation))
    }
}
