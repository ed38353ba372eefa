//! Loads a local model's weights, and starts its scheduler.

use tracing::info;

use super::draft::Drafter;
use super::scheduler::{Scheduler, SchedulerConfig};
use super::{Drafting, Local, describe_gpu, draft, memory, selfcheck};
use crate::decoder::{Capacity, Decoder, cuda};
use crate::digest::sha256;
use crate::{Result, files};

impl Local {
    /// The decoder, and its KV cache's budget, which may be less than one context.
    pub(super) fn load(&self, context: usize) -> Result<(Decoder, usize)> {
        if let Some(candle) = self.device.backend().filter(|backend| backend.is_gpu()) {
            selfcheck::require(
                candle,
                &describe_gpu().map_err(crate::Error::Fatal)?.identity(),
            )?;
        }
        let load = |kv_tokens| {
            let capacity = Capacity::new(context, kv_tokens);
            let decoder = self
                .options
                .load_decoder_on(&self.checkpoint, &self.device, capacity)?;
            Ok((decoder, kv_tokens))
        };
        if self.options.kv_tokens.is_some() || self.device.backend().is_some() {
            return load(self.options.kv_tokens.unwrap_or(context));
        }
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        let mut budget = layout.kv_budget(&self.checkpoint.weights, context, self.reserve);
        loop {
            match load(budget) {
                Err(error) if cuda::is_out_of_memory(&error) && budget > context => {
                    budget = context.max(budget / 2)
                }
                other => return other,
            }
            info!("the GPU has less free memory than it seemed to, so the KV cache gets less");
        }
    }

    pub(super) fn start(&self, context: usize) -> Result<Scheduler> {
        let (decoder, kv_tokens) = self.load(context)?;
        let config = SchedulerConfig {
            stop_tokens: self.stop_tokens(),
            suppressed_tokens: self.generation.suppressed_tokens.clone(),
            max_pages: kv_tokens.div_ceil(decoder.page_tokens()),
            reuse: !self.options.no_reuse,
        };
        let drafter = self.drafter(&decoder)?;
        Ok(Scheduler::new(decoder, config, drafter))
    }

    fn drafter(&self, decoder: &Decoder) -> Result<Option<Drafter>> {
        let overhead = match self.options.drafting {
            _ if self.options.no_reuse => return Ok(None),
            Drafting::Off => return Ok(None),
            Drafting::On => f64::INFINITY,
            Drafting::Auto if self.device.is_candle_on_gpu() => {
                let gpu = describe_gpu().map_err(crate::Error::Fatal)?.identity();
                let name = sha256(serde_json::json!([gpu, self.identity.origin]).to_string());
                draft::measure_once(
                    &files::cache_folder().join("step-costs").join(name),
                    decoder,
                )?
            }
            Drafting::Auto => draft::measure_overhead(decoder)?,
        };
        let most_rows = match self.device.backend() {
            // Past eight rows candle changes to slower kernels.
            Some(backend) if backend.is_gpu() => 8,
            Some(_) => memory::LOGIT_ROWS,
            None => memory::GPU_BRANCHES,
        };
        Ok(Some(Drafter::new(overhead, most_rows)))
    }
}
