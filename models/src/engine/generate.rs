//! Submits a request to the scheduler, and drives the scheduler until it is answered.

use std::time::Instant;

use tracing::warn;

use super::draft::Drafter;
use super::sampler::Sampler;
use super::scheduler::{Job, Output};
use super::{DEFAULT_CONTEXT, Local, State, Watcher};
use crate::chat::{Finish, Likelihood, Message, Reply, Request};
use crate::random::hash_text;
use crate::{Model, Result, bad_input};

/// What a caller may want beside the reply.
#[derive(Default)]
pub(super) struct Extras<'a> {
    pub watcher: Option<&'a Watcher<'a>>,
    /// If it is set, the reply's probability is multiplied into it.
    pub likelihood: Option<Likelihood>,
    /// Tokens to take in place of drawing any.
    pub forced: &'a [u32],
    pub first_token_at: Option<Instant>,
}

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
    fn show_tools(&self, request: &Request, drafter: &mut Drafter) {
        for tool in &request.tools {
            let hash = hash_text(&format!("{} {}", tool.name, tool.parameters));
            drafter.add_tool(hash, || {
                self.prompter.example_call(tool).unwrap_or_default()
            });
        }
    }

    /// Gives the job's id.
    fn submit(&self, request: &Request, prompt: &[u32], extras: &mut Extras) -> Result<u64> {
        let grammar = self.grammar(request, prompt)?;
        self.prepare(request.settings.context)?;
        let mut state = self.state();
        state.events += 1;
        let sampler = Sampler {
            settings: request.settings.clone(),
            key: request.draw.key(),
        };
        let mut job = Job {
            grammar,
            task: hash_text(&request.draw.task),
            likelihood: extras.likelihood.take(),
            forced: extras.forced.to_vec(),
            ..Job::new(state.events, sampler, prompt.len())
        };
        if !job.forced.is_empty() {
            job.max_tokens = job.forced.len();
        }
        if let Some(scheduler) = &mut state.scheduler {
            if let Some(drafter) = &mut scheduler.drafter {
                self.show_tools(request, drafter);
            }
            scheduler.submit(prompt.to_vec(), job);
        }
        Ok(state.events)
    }

    async fn generate(
        &self,
        request: &Request,
        prompt: &[u32],
        extras: &mut Extras<'_>,
    ) -> Result<Output> {
        let id = self.submit(request, prompt, extras)?;
        let first_token_at = &mut extras.first_token_at;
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
            if let Some(watcher) = extras.watcher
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
        let mut extras = Extras {
            watcher,
            ..Extras::default()
        };
        self.reply_with(request, &mut extras).await
    }

    /// Multiplies `so_far` by the probability of a reply that the model once gave to this request. It
    /// takes one pass over the reply's tokens, and draws nothing.
    pub async fn likelihood(
        &self,
        request: &Request,
        reply: &Reply,
        so_far: Likelihood,
    ) -> Result<Likelihood> {
        if reply.tokens.len() as u64 != reply.usage.output_tokens {
            return Err(bad_input!("the reply was stored without its tokens"));
        }
        if reply.tokens.is_empty() {
            return Ok(so_far);
        }
        let prompt = self.prompter.encode(request)?;
        if prompt.len() as u64 != reply.usage.input_tokens {
            return Err(bad_input!(
                "the prompt had {} tokens, and now has {}",
                reply.usage.input_tokens,
                prompt.len()
            ));
        }
        let mut extras = Extras {
            likelihood: Some(so_far),
            forced: &reply.tokens,
            ..Extras::default()
        };
        let output = self.generate(request, &prompt, &mut extras).await?;
        let likelihood = output.likelihood.filter(|_| output.tokens == reply.tokens);
        likelihood.ok_or_else(|| bad_input!("the reply would now end sooner"))
    }

    pub(super) async fn reply_with(
        &self,
        request: &Request,
        extras: &mut Extras<'_>,
    ) -> Result<Reply> {
        let prompt = self.prompter.encode(request)?;
        self.warn_of_template(request);
        let output = if prompt.len() >= request.settings.context.unwrap_or(DEFAULT_CONTEXT) {
            Output {
                tokens: Vec::new(),
                finish: Finish::ContextFull,
                likelihood: extras.likelihood.take(),
            }
        } else {
            self.generate(request, &prompt, extras).await?
        };
        extras.likelihood = output.likelihood;
        let finish = output.finish;
        let reply = self
            .prompter
            .read(request, &prompt, &output.tokens, finish == Finish::Stop)?;
        Ok(Reply { finish, ..reply })
    }
}
