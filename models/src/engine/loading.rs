//! Loads a local model's weights, and starts its scheduler.

use tracing::info;

use super::draft::Drafter;
use super::scheduler::{Scheduler, SchedulerConfig};
use super::{Drafting, Local, describe_gpu, draft, memory, selfcheck};
use crate::decoder::{Capacity, Decoder, cuda};
use crate::digest::sha256;
use crate::{Result, files};

impl Local {
    /// The decoder, and the tokens that all its sequences have room for. `with_forks` adds what
    /// it needs beyond one sequence, whatever the memory.
    pub(super) fn load(
        &self,
        context: usize,
        with_forks: impl Fn(Capacity) -> Capacity,
    ) -> Result<(Decoder, usize)> {
        if let Some(candle) = self.device.backend().filter(|backend| backend.is_gpu()) {
            selfcheck::require(
                candle,
                &describe_gpu().map_err(crate::Error::Fatal)?.identity(),
            )?;
        }
        let contexts = match self.device.backend() {
            Some(_) => 1,
            None => memory::GPU_BRANCHES,
        };
        let wanted = self
            .options
            .kv_tokens
            .unwrap_or(contexts.saturating_mul(context));
        let capacity = |tokens| with_forks(self.options.capacity(context, tokens));
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        let mut tokens = layout.kv_budget(&self.checkpoint.weights, wanted, self.reserve, capacity);
        let bytes = |tokens| {
            let plan = layout.plan_for(&self.checkpoint.weights, capacity(tokens));
            plan.kv_cache
        };
        loop {
            let loaded =
                self.options
                    .load_decoder_on(&self.checkpoint, &self.device, capacity(tokens));
            match loaded {
                Err(error) if cuda::is_out_of_memory(&error) && bytes(tokens) > bytes(0) => {
                    tokens /= 2;
                }
                other => return Ok((other?, tokens)),
            }
            info!("the GPU has less free memory than it seemed to, so the KV cache gets less");
        }
    }

    pub(super) fn start(&self, context: usize) -> Result<Scheduler> {
        let (decoder, tokens) = self.load(context, |capacity| capacity)?;
        // A budget that was asked for may be less than one context.
        let least = self.options.kv_tokens.map_or(context, |it| it.min(context));
        let budget = self.options.capacity(least, tokens);
        let config = SchedulerConfig {
            stop_tokens: self.stop_tokens(),
            suppressed_tokens: self.generation.suppressed_tokens.clone(),
            budget: budget.room(decoder.cache_layout(), decoder.page_tokens()),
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
