//! Loads a local model's weights, and starts its scheduler.

use tracing::{info, warn};

use super::draft::Drafter;
use super::scheduler::{Scheduler, SchedulerConfig};
use super::{Drafting, Local, describe_gpu, draft, memory, selfcheck};
use crate::decoder::{Capacity, Decoder, cuda};
use crate::digest::sha256;
use crate::{Result, files};

/// What a KV cache beyond one context leaves free at the least, for the suites' programs and the
/// rest of the system.
const LEAST_RESERVE: u64 = 1 << 30;

impl Local {
    /// The tokens that all sequences together get room for. Reuse depends far more on the first
    /// context than on the others, so that one leaves less memory free.
    fn kv_budget(&self, context: usize, capacity: impl Fn(usize) -> Capacity) -> usize {
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        let fitting = |wanted, reserve: &dyn Fn(u64) -> u64| {
            layout.kv_budget(&self.checkpoint.weights, wanted, reserve, &capacity)
        };
        if let Some(asked) = self.options.kv_tokens {
            return fitting(asked, &|_| 0);
        }
        let first = fitting(context, &|available| available / 8);
        if self.device.backend().is_some() {
            return first;
        }
        let all = context.saturating_mul(memory::GPU_BRANCHES);
        let reserve = |available: u64| self.reserve + LEAST_RESERVE.max(available / 4);
        fitting(all, &reserve).max(first)
    }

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
        let capacity = |tokens| with_forks(self.options.capacity(context, tokens));
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        let mut tokens = self.kv_budget(context, capacity);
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
                other => {
                    let decoder = other?;
                    let least = self.options.kv_tokens.unwrap_or(context);
                    if tokens < least && decoder.cache_layout().forgets() {
                        warn!(
                            "memory is short, so sliding and recurrent layers have room for one \
                             sequence or {tokens} tokens, and more may be computed again; no \
                             result changes"
                        );
                    }
                    return Ok((decoder, tokens));
                }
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
            full_batch: self.full_batch(),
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
        Ok(Some(Drafter::new(overhead)))
    }

    fn full_batch(&self) -> usize {
        match self.device.backend() {
            // Past eight rows candle changes to slower kernels.
            Some(backend) if backend.is_gpu() => 8,
            Some(_) => memory::LOGIT_ROWS,
            None => memory::GPU_BRANCHES,
        }
    }
}
