//! How to run a local model, and loading its parts accordingly.

use std::path::PathBuf;

use super::memory::{self, Layout};
use super::{Device, DeviceChoice, Drafting, Placement};
use crate::decoder::{Backend, Capacity, Decoder, KvPrecision};
use crate::digest::sha256;
use crate::format::{self, ChatFiles, Format, Prompter};
use crate::weights::{Checkpoint, Generation, Quant};
use crate::{Result, bad_input, files};

/// How to open and run a local model.
#[derive(Clone, Default)]
pub struct Options {
    /// `None` takes the weights as stored, as [`Quant::None`] does, but keeps a 16-bit KV cache
    /// for a quantised file.
    pub quant: Option<Quant>,
    /// Where to run it.
    pub device: DeviceChoice,
    /// Zero means one for each core.
    pub threads: usize,
    /// The syntax of calls; by default, detected from the template.
    pub call_format: Option<&'static dyn Format>,
    /// A chat template to use in place of the model's own.
    pub template: Option<PathBuf>,
    /// The KV cache's budget in tokens. By default it is the context, and on a GPU what memory
    /// allows. Sliding and recurrent layers get less of it where memory is short.
    pub kv_tokens: Option<usize>,
    /// Whether to compute each reply alone and from nothing, as a reference.
    pub no_reuse: bool,
    /// Whether to decode speculatively.
    pub drafting: Drafting,
    /// Load even what seems not to fit.
    pub ignore_memory: bool,
}

impl Options {
    /// As our own kernels load it.
    pub(super) fn layout(&self, checkpoint: &Checkpoint, gpu: bool) -> Layout {
        let is_quantised = checkpoint.weights.is_quantised();
        let unquantised = self
            .quant
            .map_or(!is_quantised, |quant| quant == Quant::None);
        Layout {
            quant: match self.quant {
                Some(quant) if !is_quantised => quant,
                _ => Quant::None,
            },
            kv: if unquantised {
                KvPrecision::Full
            } else {
                KvPrecision::Half
            },
            gpu,
        }
    }

    pub(super) fn layout_on(&self, checkpoint: &Checkpoint, device: &Device) -> Layout {
        let layout = self.layout(checkpoint, device.is_gpu());
        if device.is_candle_on_gpu() {
            Layout {
                kv: KvPrecision::Half,
                ..layout
            }
        } else {
            layout
        }
    }

    /// Room for `tokens` in all sequences together, or for one sequence if that is more. Global
    /// layers get the budget that was asked for, if one was.
    pub(super) fn capacity(&self, context: usize, tokens: usize) -> Capacity {
        Capacity::new(context, self.kv_tokens.unwrap_or(tokens)).with_window_tokens(tokens)
    }

    /// Loads the weights, if they fit in memory with a KV cache of `kv_tokens`.
    pub fn load_decoder(
        &self,
        checkpoint: &Checkpoint,
        backend: &Backend,
        kv_tokens: usize,
    ) -> Result<Decoder> {
        self.load_decoder_on(
            checkpoint,
            &backend.clone().into(),
            Capacity::new(kv_tokens, kv_tokens),
        )
    }

    /// The same, on the device that `placement` leads to.
    pub fn place_decoder(
        &self,
        checkpoint: &Checkpoint,
        placement: Placement,
        capacity: Capacity,
    ) -> Result<Decoder> {
        let sized = Self {
            kv_tokens: Some(capacity.kv_tokens),
            ..self.clone()
        };
        let device =
            placement
                .context(Some(capacity.context))
                .choose(checkpoint, &sized, |_, _| 0)?;
        self.load_decoder_on(checkpoint, &device, capacity)
    }

    pub(super) fn load_decoder_on(
        &self,
        checkpoint: &Checkpoint,
        device: &Device,
        capacity: Capacity,
    ) -> Result<Decoder> {
        let quant = self.quant.unwrap_or(Quant::None);
        let layout = self.layout_on(checkpoint, device);
        checkpoint.check_quant(quant)?;
        memory::admit(
            &checkpoint.weights,
            layout,
            device,
            capacity,
            self.ignore_memory,
        )?;
        let weights = checkpoint.quantised(quant)?;
        if device.is_gpu() {
            // Hashing and quantising have read the original files, which may not be those that are
            // loaded.
            checkpoint.weights.drop_from_page_cache();
        }
        device.load(&weights, layout.kv, capacity, self.threads)
    }

    /// The prompter for a checkpoint, its template's hash, and its makers' sampling advice.
    pub fn load_prompter(&self, checkpoint: &Checkpoint) -> Result<(Prompter, String, Generation)> {
        self.prompter_from(checkpoint.chat_files()?)
    }

    /// The prompter of [`Self::template`] with no model. It writes prompts, but has no tokens.
    pub fn load_template_alone(&self) -> Result<Prompter> {
        Ok(self.prompter_from(ChatFiles::empty())?.0)
    }

    pub(crate) fn prompter_from(&self, files: ChatFiles) -> Result<(Prompter, String, Generation)> {
        let ChatFiles {
            vocabulary,
            template,
            generation,
        } = files;
        let template = self
            .template
            .as_deref()
            .map(files::read_text)
            .transpose()?
            .or(template);
        let template = template.ok_or_else(|| {
            bad_input!(
                "the model has no chat template; use an instruction-tuned one, or give \
                --template FILE"
            )
        })?;
        let format = self
            .call_format
            .or_else(|| format::detect(&template))
            .ok_or_else(|| {
                let names: Vec<&str> = format::ALL.iter().map(|format| format.name()).collect();
                let names = names.join(", ");
                bad_input!(
                    "the chat template is of no known call format; give --call-format, one of \
                {names}"
                )
            })?;
        let prompter = Prompter::new(format, &template, vocabulary)?;
        prompter.check()?;
        if self.template.is_none() && self.call_format.is_none() {
            prompter.check_tokenizer()?;
        }
        Ok((prompter, sha256(template.replace("\r\n", "\n")), generation))
    }
}
