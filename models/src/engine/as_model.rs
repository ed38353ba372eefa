//! A local model as the harness sees it: the [`Model`] trait.

use std::time::Instant;

use async_trait::async_trait;

use super::generate::Extras;
use super::{DEFAULT_CONTEXT, DEFAULT_MAX_TOKENS, Local};
use crate::chat::{Likelihood, Reply, Request, SchemaLoss, Settings, Tool};
use crate::random::hash_text;
use crate::{Identity, Model, Receipt, Result, Waste, Work, bad_input};

const DEFAULT_MAX_TOKENS_THINKING: usize = 4096;

/// Requests in flight: enough to batch all temperatures and repeats of a task, so
/// that their common tokens are computed once.
const CONCURRENCY: usize = 64;

impl Local {
    /// The settings whose top-k, top-p and min-p a reply's likelihood is kept under.
    fn filters(&self, settings: &Settings) -> Settings {
        if !self.is_deterministic(settings) {
            return settings.clone();
        }
        let sampled = Settings {
            temperature: Some(1.0),
            ..Settings::default()
        };
        self.resolve_settings(&sampled).unwrap_or(sampled)
    }
}

#[async_trait]
impl Model for Local {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn resolve_settings(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        let default = &self.generation;
        let trained = self.checkpoint.weights.config().context;
        if let Some(context) = asked.context.filter(|&context| context > trained) {
            return Err(bad_input!(
                "--context {context} is more than the {trained} tokens that {} was trained for",
                self.identity.name
            ));
        }
        // Adding zero turns -0 into 0, which would otherwise make a second key.
        let temperature = asked.temperature.unwrap_or(default.temperature) + 0.0;
        let thinking = self
            .thinks_by_default
            .map(|by_default| asked.thinking.unwrap_or(by_default));
        let default_cap = if thinking == Some(true) {
            DEFAULT_MAX_TOKENS_THINKING
        } else {
            DEFAULT_MAX_TOKENS
        };
        let samples = temperature > 0.0;
        Ok(Settings {
            temperature: Some(temperature),
            top_k: asked
                .top_k
                .or(default.top_k)
                .filter(|&count| samples && count > 0),
            top_p: asked
                .top_p
                .or(default.top_p)
                .filter(|&share| samples && share < 1.0),
            min_p: asked
                .min_p
                .or(default.min_p)
                .filter(|&ratio| samples && ratio > 0.0),
            max_tokens: asked.max_tokens.or(Some(default_cap)),
            context: asked.context.or(Some(self.default_context())),
            thinking,
            constrained: asked.constrained,
            effort: None,
        })
    }

    fn is_deterministic(&self, settings: &Settings) -> bool {
        settings.temperature == Some(0.0)
    }

    // Older programs call it by this name.
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        self.resolve_settings(asked)
    }

    fn concurrency(&self) -> usize {
        if self.options.no_reuse {
            1
        } else {
            CONCURRENCY
        }
    }

    fn schema_revision(&self, tools: &[Tool], settings: &Settings) -> u32 {
        let is_revised = |tool: &Tool| {
            self.prompter.has_revised_prompt(tool)
                || (settings.constrained && tool.schema().has_revised_grammar())
        };
        u32::from(tools.iter().any(is_revised))
    }

    fn schema_losses(&self, tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        self.prompter.schema_losses(tools)
    }

    fn prepare(&self, context: Option<usize>) -> Result<()> {
        let mut state = self.state();
        let context = context.unwrap_or(DEFAULT_CONTEXT);
        // Our GPU kernels plan their memory for one context, so a longer one means loading again.
        if self.device.backend().is_none() && context > state.context {
            state.scheduler.take_if(|scheduler| scheduler.is_idle());
        }
        if state.scheduler.is_none() {
            state.scheduler = Some(self.start(context)?);
            state.context = context;
        }
        Ok(())
    }

    fn count_tokens(&self, text: &str) -> Option<usize> {
        self.prompter
            .tokenizer()
            .encode(text)
            .ok()
            .map(|tokens| tokens.len())
    }

    fn work(&self) -> Option<Work> {
        self.state()
            .scheduler
            .as_ref()
            .map(|scheduler| scheduler.work)
    }

    fn waste(&self) -> Option<Waste> {
        let state = self.state();
        state.scheduler.as_ref().map(|it| it.waste.totals)
    }

    fn wants_more(&self, in_flight: usize) -> bool {
        let state = self.state();
        state
            .scheduler
            .as_ref()
            .is_some_and(|it| it.wants_more(in_flight))
    }

    fn recall(&self, task: &str, reply: &[u32]) {
        let vocab = self.checkpoint.weights.config().vocab;
        // candle's GPU logits vary with the batch, so there drafts must not depend on the store.
        if self.device.is_candle_on_gpu() {
            return;
        }
        let mut state = self.state();
        let drafter = state.scheduler.as_mut().and_then(|it| it.drafter.as_mut());
        if let Some(drafter) = drafter
            && reply.iter().all(|&token| (token as usize) < vocab)
        {
            drafter.add_reply(reply, Some(hash_text(task)));
        }
    }

    /// The request's settings must have been through [`Model::resolve_settings`].
    async fn reply(&self, request: &Request) -> Result<Reply> {
        self.reply_watched(request, None).await
    }

    async fn reply_with_receipt(&self, request: &Request) -> (Result<Reply>, Receipt) {
        let started = Instant::now();
        let mut extras = Extras {
            likelihood: Some(Likelihood::of_nothing(
                &self.filters(&request.settings),
                request.settings.temperature.as_slice(),
            )),
            ..Extras::default()
        };
        let reply = self.reply_with(request, &mut extras).await;
        let receipt = Receipt {
            elapsed: Some(started.elapsed()),
            first_token: extras.first_token_at.map(|at| at - started),
            likelihood: extras.likelihood,
            ..Receipt::default()
        };
        (reply, receipt)
    }

    fn clear_cache(&self) {
        if let Some(scheduler) = &mut self.state().scheduler {
            scheduler.clear_cache();
        }
    }
}
