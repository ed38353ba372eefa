//! The scheduler: continuous batching, prefix caching and speculative decoding.
//!
//! Jobs whose tokens are the same so far form one branch, which splits when their draws differ.
//! Each step advances the branches in one batch. A branch starts from the longest matching
//! prefix of any KV cache, running or finished, and shares its pages copy-on-write. If the batch
//! has spare capacity, the step also includes speculative draft tokens, each accepted only if a
//! job samples it. Sliding and recurrent layers let go of the past, so for those it keeps
//! checkpoints where prompts part from one another, and where each prompt ends.

mod drafts;
mod job;
mod plan;
mod prefix_cache;
mod prefixes;
mod sample;
#[cfg(test)]
mod tests;
mod waste;

use std::collections::HashMap;
use std::sync::Arc;

use tracing::debug;

pub use self::job::{Job, Output};
use self::prefix_cache::PrefixCache;
use self::waste::WasteCounter;
use super::draft::{Drafter, Sequence};
use crate::decoder::{Cache, Checkpoint, Decoder, Room, Step};
use crate::error::catch_panic;
use crate::{Result, Work};

struct Branch {
    /// Always longer than what the cache holds, since the last token's logits are needed.
    tokens: Vec<u32>,
    cache: Cache,
    jobs: Vec<Job>,
}

/// The tokens scheduled for one branch in one step.
#[derive(Clone, Default)]
struct ScheduledTokens {
    /// How many of its pending tokens.
    count: usize,
    draft: Vec<u32>,
    /// The lengths at which to keep a checkpoint, if the step reaches them.
    checkpoints: Vec<usize>,
    /// Where a recurrent layer returns to if the draft is rejected.
    before_draft: Option<Arc<Checkpoint>>,
}

impl Branch {
    fn pending(&self) -> &[u32] {
        &self.tokens[self.cache.tokens().len()..]
    }

    /// The branch as the drafter sees it, which is as its first job does.
    fn sequence(&self) -> Option<Sequence<'_>> {
        self.jobs.first().map(|job| Sequence {
            tokens: &self.tokens,
            prompt_tokens: job.prompt_tokens,
            task: job.task,
        })
    }
}

pub struct SchedulerConfig {
    pub stop_tokens: Vec<u32>,
    pub suppressed_tokens: Vec<u32>,
    /// The KV cache's budget. The oldest branch runs even if it alone needs more.
    pub budget: Room,
    /// Enables prefix caching and batching. Without it, jobs run one at a time, each
    /// from an empty KV cache.
    pub reuse: bool,
    /// The rows up to which a step is filled, with more jobs or else with drafts.
    pub full_batch: usize,
}

pub struct Scheduler {
    decoder: Decoder,
    config: SchedulerConfig,
    pub drafter: Option<Drafter>,
    /// Oldest first, which is the order in which they are served.
    branches: Vec<Branch>,
    prefix_cache: PrefixCache,
    finished: HashMap<u64, Result<Output>>,
    pub work: Work,
    pub waste: WasteCounter,
}

impl Scheduler {
    pub fn new(decoder: Decoder, config: SchedulerConfig, drafter: Option<Drafter>) -> Self {
        Self {
            decoder,
            config,
            drafter,
            branches: Vec::new(),
            prefix_cache: PrefixCache::default(),
            finished: HashMap::new(),
            work: Work::default(),
            waste: WasteCounter::default(),
        }
    }

    pub fn submit(&mut self, prompt: Vec<u32>, job: Job) {
        match self
            .branches
            .iter_mut()
            .find(|branch| self.config.reuse && branch.tokens == prompt)
        {
            Some(branch) => branch.jobs.push(job),
            None => self.branches.push(Branch {
                tokens: prompt,
                cache: self.decoder.new_cache(),
                jobs: vec![job],
            }),
        }
    }

    pub fn take(&mut self, id: u64) -> Option<Result<Output>> {
        self.finished.remove(&id)
    }

    pub fn is_idle(&self) -> bool {
        self.branches.is_empty() && self.finished.is_empty()
    }

    /// What an unfinished job has written so far.
    pub fn written(&self, id: u64) -> &[u32] {
        let own = |branch: &Branch| {
            branch
                .jobs
                .iter()
                .find(|job| job.id == id)
                .map(|job| job.prompt_tokens)
        };
        self.branches
            .iter()
            .find_map(|branch| Some(&branch.tokens[own(branch)?..]))
            .unwrap_or_default()
    }

    /// Forgets the finished sequences, both as prefixes and as sources of drafts.
    pub fn clear_cache(&mut self) {
        self.prefix_cache = PrefixCache::default();
        if let Some(drafter) = &mut self.drafter {
            drafter.clear_history();
        }
    }

    /// Frees the work of a job whose caller has gone.
    pub fn cancel(&mut self, id: u64) {
        self.finished.remove(&id);
        self.branches.retain_mut(|branch| {
            branch.jobs.retain(|job| job.id != id);
            !branch.jobs.is_empty()
        });
    }

    /// For each branch, its rows of logits, of which it has none until it reaches its last token.
    fn compute(&mut self, plan: &[ScheduledTokens]) -> Result<Vec<Vec<Vec<f32>>>> {
        let feed = |(branch, ScheduledTokens { count, draft, .. }): (&Branch, &ScheduledTokens)| {
            let reaches_end = *count > 0 && *count == branch.pending().len();
            (
                [&branch.pending()[..*count], draft].concat(),
                if reaches_end { 1 + draft.len() } else { 0 },
            )
        };
        let feeds: Vec<(Vec<u32>, usize)> = self.branches.iter().zip(plan).map(feed).collect();
        let mut steps: Vec<Step> = (self.branches.iter_mut().zip(&feeds))
            .filter(|(_, (tokens, _))| !tokens.is_empty())
            .map(|(branch, (tokens, logits))| Step {
                cache: &mut branch.cache,
                tokens,
                logits: *logits,
            })
            .collect();
        let mut rows = catch_panic(|| self.decoder.step(&mut steps))?.into_iter();
        self.work.steps += 1;
        for (branch, scheduled) in self.branches.iter().zip(plan) {
            let end = branch.cache.tokens().len() - scheduled.draft.len();
            self.waste
                .add_computed(&branch.tokens[..end], scheduled.count);
        }
        self.work.computed += feeds
            .iter()
            .map(|(tokens, _)| tokens.len() as u64)
            .sum::<u64>();
        Ok(feeds
            .iter()
            .map(|(_, logits)| rows.by_ref().take(*logits).collect())
            .collect())
    }

    /// The fallback after a failed batch: reruns each branch alone and without its draft,
    /// so that only the sequences at fault fail.
    fn compute_unbatched(&mut self, plan: &mut [ScheduledTokens]) -> Vec<Result<Vec<Vec<f32>>>> {
        let alone = |(index, advance): (usize, &mut ScheduledTokens)| {
            advance.draft.clear();
            let mut only = vec![ScheduledTokens::default(); self.branches.len()];
            only[index] = advance.clone();
            Ok(self.compute(&only)?.swap_remove(index))
        };
        plan.iter_mut().enumerate().map(alone).collect()
    }

    /// Every job is afterwards either finished or in a branch, since its caller waits for one of
    /// the two.
    pub fn step(&mut self) {
        let live: Vec<u64> = self
            .branches
            .iter()
            .flat_map(|branch| &branch.jobs)
            .map(|job| job.id)
            .collect();
        let stepped = catch_panic(|| {
            self.advance();
            Ok(())
        });
        if let Err(error) = stepped {
            self.branches.clear();
            self.prefix_cache = PrefixCache::default();
            for id in live {
                self.finished
                    .entry(id)
                    .or_insert_with(|| Err(error.clone()));
            }
        }
    }

    fn advance(&mut self) {
        let mut plan = self.plan();
        let results = match self.compute(&plan) {
            Ok(all) => all.into_iter().map(Ok).collect(),
            Err(error) => {
                debug!(
                    cause = error.to_string(),
                    "a batch failed, so each sequence is computed alone"
                );
                self.compute_unbatched(&mut plan)
            }
        };
        self.continue_branches(plan, results);
    }
}
