//! Submits a request to the scheduler, and drives the scheduler until it is answered.

use std::time::Instant;

use tracing::warn;

use super::sampler::Sampler;
use super::scheduler::{Job, Output};
use super::{DEFAULT_CONTEXT, DEFAULT_MAX_TOKENS, Local, State, Watcher};
use crate::chat::{Finish, Message, Reply, Request};
use crate::{Model, Result};

/// Cancels its job when dropped.
struct CancelOnDrop<'a> {
    model: &'a Local,
    id: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(scheduler) = &mut self.model.state().scheduler {
            scheduler.cancel(self.id);
        }
    }
}

impl Local {
    async fn generate(
        &self,
        request: &Request,
        prompt: &[u32],
        watcher: Option<&Watcher<'_>>,
        first_token_at: &mut Option<Instant>,
    ) -> Result<Output> {
        let settings = request.settings.clone();
        let grammar = self.grammar(request, prompt)?;
        self.prepare(settings.context)?;
        let id = {
            let mut state = self.state();
            state.events += 1;
            let job = Job {
                id: state.events,
                prompt_tokens: prompt.len(),
                max_tokens: settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
                context: settings.context.unwrap_or(DEFAULT_CONTEXT),
                sampler: Sampler {
                    settings,
                    key: request.draw.key(),
                },
                grammar,
            };
            if let Some(scheduler) = &mut state.scheduler {
                scheduler.submit(prompt.to_vec(), job);
            }
            state.events
        };
        let ticket = CancelOnDrop { model: self, id };
        let mut seen = id;
        let mut shown = 0;
        loop {
            tokio::task::yield_now().await;
            let State {
                scheduler: Some(scheduler),
                events,
                ..
            } = &mut *self.state()
            else {
                continue;
            };
            if let Some(output) = scheduler.take(ticket.id) {
                *events += 1;
                first_token_at.get_or_insert_with(Instant::now);
                return output;
            }
            if *events == seen {
                scheduler.step();
                *events += 1;
            }
            seen = *events;
            if first_token_at.is_none() && !scheduler.written(ticket.id).is_empty() {
                *first_token_at = Some(Instant::now());
            }
            if let Some(watcher) = watcher
                && let written = scheduler.written(ticket.id)
                && written.len() > shown
            {
                shown = written.len();
                let mut so_far = self.prompter.read_so_far(prompt, written)?;
                if self.prompter.may_be_a_thought(prompt, written) {
                    so_far.text.clear();
                }
                watcher(so_far);
            }
        }
    }

    fn warn_of_template(&self, request: &Request) {
        let name = &self.identity.name;
        self.date_caveat.call_once(|| {
            if let Some(caveat) = self.prompter.date_caveat() {
                warn!("{name}: {caveat}");
            }
        });
        if request
            .messages
            .iter()
            .any(|it| matches!(it, Message::Tool(_)))
        {
            self.history_caveat.call_once(|| {
                if let Some(caveat) = self.prompter.history_caveat() {
                    warn!("{name}: {caveat}");
                }
            });
        }
    }

    /// Like [`Model::reply`], and shows `watcher` the reply's text and reasoning as they grow.
    pub async fn reply_watched(
        &self,
        request: &Request,
        watcher: Option<&Watcher<'_>>,
    ) -> Result<Reply> {
        self.reply_timed(request, watcher, &mut None).await
    }

    pub(super) async fn reply_timed(
        &self,
        request: &Request,
        watcher: Option<&Watcher<'_>>,
        first_token_at: &mut Option<Instant>,
    ) -> Result<Reply> {
        let prompt = self.prompter.encode(request)?;
        self.warn_of_template(request);
        let Output { tokens, finish } =
            if prompt.len() >= request.settings.context.unwrap_or(DEFAULT_CONTEXT) {
                Output {
                    tokens: Vec::new(),
                    finish: Finish::ContextFull,
                }
            } else {
                self.generate(request, &prompt, watcher, first_token_at)
                    .await?
            };
        let reply = self
            .prompter
            .read(request, &prompt, &tokens, finish == Finish::Stop)?;
        Ok(Reply { finish, ..reply })
    }
}
