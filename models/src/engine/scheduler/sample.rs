//! Samples each job's tokens from a step's logits, and splits the branches whose jobs differ.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rayon::prelude::*;

use super::super::sampler::suppress;
use super::{Branch, Job, Output, ScheduledTokens, Scheduler};
use crate::Result;
use crate::chat::Finish;

impl Job {
    /// Samples one token from each row of logits, up to and including the first that
    /// differs from the draft. `written` is how many tokens the job has generated so far.
    fn draw(&mut self, rows: &[Vec<f32>], draft: &[u32], written: usize) -> SampledTokens {
        let mut draws = SampledTokens::new();
        for (at, logits) in rows.iter().enumerate() {
            let draw = |logits: &[f32]| self.sampler.sample(logits, written + at);
            let token = self
                .grammar
                .as_mut()
                .map_or_else(|| Ok(draw(logits)), |grammar| grammar.draw(logits, draw));
            let follows = token
                .as_ref()
                .is_ok_and(|token| draft.get(at) == Some(token));
            draws.push_back(token);
            if !follows {
                break;
            }
        }
        draws
    }
}

type SampledTokens = VecDeque<Result<u32>>;

impl Scheduler {
    /// Samples this step's tokens for every job in parallel, keyed by job id.
    fn draw(
        &mut self,
        plan: &[ScheduledTokens],
        logits: &mut [Result<Vec<Vec<f32>>>],
    ) -> HashMap<u64, SampledTokens> {
        let mut work = Vec::new();
        for ((branch, advance), rows) in self.branches.iter_mut().zip(plan).zip(logits) {
            let Ok(rows) = rows else { continue };
            for row in rows.iter_mut() {
                suppress(row, &self.config.suppressed_tokens);
            }
            let length = branch.tokens.len();
            work.extend(
                branch
                    .jobs
                    .iter_mut()
                    .map(|job| (job, &*rows, &advance.draft, length)),
            );
        }
        work.retain(|(_, rows, ..)| !rows.is_empty());
        let draws = work.into_par_iter().map(|(job, rows, draft, length)| {
            let written = length - job.prompt_tokens;
            (job.id, job.draw(rows, draft, written))
        });
        self.decoder.pool().install(|| draws.collect())
    }

    /// Consumes each job's next sampled token and finishes the jobs that stop there.
    /// Returns the others, grouped by that token.
    fn accept(
        &mut self,
        branch: &mut Branch,
        draws: &mut HashMap<u64, SampledTokens>,
    ) -> BTreeMap<u32, Vec<Job>> {
        let mut by_token: BTreeMap<u32, Vec<Job>> = BTreeMap::new();
        for job in std::mem::take(&mut branch.jobs) {
            let written = &branch.tokens[job.prompt_tokens..];
            let drawn = draws.get_mut(&job.id).and_then(SampledTokens::pop_front);
            let token = match drawn.expect("a job has a draw for each row that it follows") {
                Ok(token) => token,
                Err(error) => {
                    self.finished.insert(job.id, Err(error));
                    continue;
                }
            };
            let finish = if self.config.stop_tokens.contains(&token) {
                Finish::Stop
            } else if written.len() + 1 >= job.max_tokens {
                Finish::Length
            } else if branch.tokens.len() + 1 >= job.context {
                Finish::ContextFull
            } else {
                by_token.entry(token).or_default().push(job);
                continue;
            };
            // Add the reply to the prompt-lookup history. The last 4 prompt tokens are
            // included so that the first tokens of a later reply can be drafted too.
            if let Some(drafter) = &mut self.drafter {
                drafter.add_to_history(&branch.tokens[job.prompt_tokens.saturating_sub(4)..]);
            }
            self.finished.insert(
                job.id,
                Ok(Output {
                    tokens: [written, &[token]].concat(),
                    finish,
                }),
            );
            self.work.delivered += branch.tokens.len() as u64 + 1;
            self.cache_prefix(branch, job.prompt_tokens);
        }
        by_token
    }

    /// Verifies the draft: the branch accepts draft tokens while some job samples them.
    /// Jobs that sample another token fork into a new branch for that token.
    fn split(
        &mut self,
        mut branch: Branch,
        draft: &[u32],
        draws: &mut HashMap<u64, SampledTokens>,
    ) {
        let computed = branch.cache.clone();
        for at in 0..=draft.len() {
            branch.cache = computed.clone();
            branch.cache.restore(branch.tokens.len());
            let mut by_token = self.accept(&mut branch, draws);
            if let Some(drafter) = &mut self.drafter
                && let Some(guess) = drafter.lookup(&branch.tokens)
            {
                drafter.record_acceptance(guess, by_token.contains_key(&guess.token));
            }
            let followed = draft.get(at).and_then(|token| by_token.remove_entry(token));
            for (token, jobs) in by_token {
                self.branches.push(Branch {
                    tokens: [&branch.tokens[..], &[token]].concat(),
                    cache: branch.cache.clone(),
                    jobs,
                });
            }
            let Some((token, jobs)) = followed else {
                return;
            };
            branch.tokens.push(token);
            branch.jobs = jobs;
        }
    }

    /// `results` has each branch's rows of logits.
    pub(super) fn continue_branches(
        &mut self,
        plan: Vec<ScheduledTokens>,
        mut results: Vec<Result<Vec<Vec<f32>>>>,
    ) {
        self.keep_checkpoints(&plan);
        let mut draws = self.draw(&plan, &mut results);
        for ((branch, advance), result) in std::mem::take(&mut self.branches)
            .into_iter()
            .zip(plan)
            .zip(results)
        {
            match result {
                Ok(rows) if rows.is_empty() => self.branches.push(branch),
                Ok(_) => self.split(branch, &advance.draft, &mut draws),
                Err(error) => self
                    .finished
                    .extend(branch.jobs.iter().map(|job| (job.id, Err(error.clone())))),
            }
        }
    }
}
