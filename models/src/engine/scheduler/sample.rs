//! Samples each job's tokens from a step's logits, and splits the branches whose jobs differ.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rayon::prelude::*;

use super::super::sampler::suppress;
use super::job::{Draws, Row};
use super::{Branch, Job, Output, ScheduledTokens, Scheduler};
use crate::Result;

impl Scheduler {
    /// Samples this step's tokens for every job in parallel, keyed by job id.
    fn draw(&mut self, plan: &[ScheduledTokens], rows: &[Result<Vec<Row>>]) -> HashMap<u64, Draws> {
        let mut work = Vec::new();
        for ((branch, scheduled), rows) in self.branches.iter_mut().zip(plan).zip(rows) {
            let Ok(rows @ [_, ..]) = rows.as_deref() else {
                continue;
            };
            let length = branch.tokens.len();
            let jobs = branch.jobs.iter_mut();
            work.extend(jobs.map(|job| (job, rows, &scheduled.draft, length)));
        }
        let stop_tokens = &self.config.stop_tokens;
        let draws = work
            .into_par_iter()
            .map(|(job, rows, draft, length)| (job.id, job.draw(rows, draft, length, stop_tokens)));
        self.decoder.pool().install(|| draws.collect())
    }

    /// Teaches the drafter the tokens that the branch's jobs take next.
    fn observe(&mut self, branch: &Branch, draws: &HashMap<u64, Draws>) {
        let (Some(drafter), Some(sequence)) = (&mut self.drafter, branch.sequence()) else {
            return;
        };
        let next = |job: &Job| draws.get(&job.id)?.front()?.as_ref().ok().copied();
        let drawn: BTreeSet<u32> = branch.jobs.iter().filter_map(next).collect();
        drafter.observe(sequence, &Vec::from_iter(drawn));
    }

    /// Consumes each job's next sampled token and finishes the jobs that stop there.
    /// Returns the others, grouped by that token.
    fn accept(
        &mut self,
        branch: &mut Branch,
        draws: &mut HashMap<u64, Draws>,
    ) -> BTreeMap<u32, Vec<Job>> {
        let mut by_token: BTreeMap<u32, Vec<Job>> = BTreeMap::new();
        for job in std::mem::take(&mut branch.jobs) {
            let drawn = draws.get_mut(&job.id).and_then(Draws::pop_front);
            let token = match drawn.expect("a job has a draw for each row that it follows") {
                Ok(token) => token,
                Err(error) => {
                    self.finished.insert(job.id, Err(error));
                    continue;
                }
            };
            let Some(finish) = job.finish(token, branch.tokens.len(), &self.config.stop_tokens)
            else {
                by_token.entry(token).or_default().push(job);
                continue;
            };
            let output = Output {
                tokens: [&branch.tokens[job.prompt_tokens..], &[token]].concat(),
                finish,
                likelihood: job.likelihood,
            };
            self.finished.insert(job.id, Ok(output));
            self.work.delivered += branch.tokens.len() as u64 + 1;
            self.cache_prefix(branch, job.prompt_tokens);
        }
        by_token
    }

    /// Verifies the draft: the branch accepts draft tokens while some job samples them.
    /// Jobs that sample another token fork into a new branch for that token.
    fn split(&mut self, mut branch: Branch, draft: &[u32], draws: &mut HashMap<u64, Draws>) {
        let computed = branch.cache.clone();
        for at in 0..=draft.len() {
            branch.cache = computed.clone();
            branch.cache.restore(branch.tokens.len());
            self.observe(&branch, draws);
            let mut by_token = self.accept(&mut branch, draws);
            let followed = draft.get(at).and_then(|token| by_token.remove_entry(token));
            for (token, jobs) in by_token {
                self.branches.push(Branch {
                    tokens: [&branch.tokens[..], &[token]].concat(),
                    cache: branch.cache.clone(),
                    jobs,
                });
            }
            let Some((token, jobs)) = followed else {
                self.waste.add_draft(&branch.tokens, at, draft.len());
                return;
            };
            branch.tokens.push(token);
            branch.jobs = jobs;
        }
    }

    fn rows(&self, logits: Vec<Vec<f32>>) -> Vec<Row> {
        let row = |mut logits: Vec<f32>| {
            suppress(&mut logits, &self.config.suppressed_tokens);
            Row::new(logits)
        };
        logits.into_iter().map(row).collect()
    }

    /// `results` has each branch's rows of logits.
    pub(super) fn continue_branches(
        &mut self,
        plan: Vec<ScheduledTokens>,
        results: Vec<Result<Vec<Vec<f32>>>>,
    ) {
        self.keep_checkpoints(&plan);
        let results: Vec<Result<Vec<Row>>> = results
            .into_iter()
            .map(|logits| Ok(self.rows(logits?)))
            .collect();
        let mut draws = self.draw(&plan, &results);
        for ((branch, advance), result) in std::mem::take(&mut self.branches)
            .into_iter()
            .zip(plan)
            .zip(results)
        {
            match result {
                Ok(rows) if rows.is_empty() => self.branches.push(branch),
                Ok(rows) => {
                    let drawn = branch.jobs.iter().map(|job| draws[&job.id].len());
                    self.waste.add_logits(rows.len(), drawn.max().unwrap_or(0));
                    self.split(branch, &advance.draft, &mut draws);
                }
                Err(error) => self
                    .finished
                    .extend(branch.jobs.iter().map(|job| (job.id, Err(error.clone())))),
            }
        }
    }
}
