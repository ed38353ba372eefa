//! The scheduler: continuous batching, prefix caching and speculative decoding.
//!
//! Jobs whose tokens are the same so far form one branch, which splits when their draws differ.
//! Each step advances the branches in one batch. A branch starts from the longest matching
//! prefix of any KV cache, running or finished, and shares its pages copy-on-write.
//! If the batch has spare capacity, the step
//! also includes speculative draft tokens, each accepted only if a job samples it.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rayon::prelude::*;
use tracing::debug;

use super::draft::Drafter;
use super::grammar_matcher::GrammarMatcher;
use super::sampler::{Sampler, suppress};
use crate::chat::Finish;
use crate::decoder::{CHUNK_TOKENS, Cache, Decoder, Step};
use crate::error::catch_panic;
use crate::{Result, Work};

/// The most finished sequences in the prefix cache. Lookup is a linear scan, so more
/// would slow it down.
const MAX_KEPT: usize = 256;

pub struct Job {
    pub id: u64,
    pub sampler: Sampler,
    /// Set for constrained decoding.
    pub grammar: Option<GrammarMatcher>,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    pub context: usize,
}

impl Job {
    /// Samples one token from each row of logits, up to and including the first that
    /// differs from the draft. `written` is how many tokens the job has generated so far.
    fn draw(&mut self, rows: &[Vec<f32>], draft: &[u32], written: usize) -> SampledTokens {
        let mut draws = SampledTokens::new();
        for (at, logits) in rows.iter().enumerate() {
            let draw = |logits: &[f32]| self.sampler.sample(logits, written + at);
            let token = self.grammar.as_mut().map_or_else(|| Ok(draw(logits)), |grammar| grammar.draw(logits, draw));
            let follows = token.as_ref().is_ok_and(|token| draft.get(at) == Some(token));
            draws.push_back(token);
            if !follows {
                break;
            }
        }
        draws
    }
}

type SampledTokens = VecDeque<Result<u32>>;

pub struct Output {
    /// With the stop token, if there was one.
    pub tokens: Vec<u32>,
    pub finish: Finish,
}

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
}

impl Branch {
    fn pending(&self) -> &[u32] {
        &self.tokens[self.cache.tokens().len()..]
    }
}

pub struct SchedulerConfig {
    pub stop_tokens: Vec<u32>,
    pub suppressed_tokens: Vec<u32>,
    /// The KV cache's budget. The oldest branch runs even if it alone needs more.
    pub most_pages: usize,
    /// Enables prefix caching and batching. Without it, jobs run one at a time, each
    /// from an empty KV cache.
    pub reuse: bool,
}

pub struct Scheduler {
    decoder: Decoder,
    rules: SchedulerConfig,
    drafter: Option<Drafter>,
    /// Oldest first, which is the order in which they are served.
    branches: Vec<Branch>,
    /// The prefix cache: KV caches of finished sequences, least recently used first.
    prefix_cache: VecDeque<Cache>,
    finished: HashMap<u64, Result<Output>>,
    pub work: Work,
}

fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Scheduler {
    pub fn new(decoder: Decoder, rules: SchedulerConfig, drafter: Option<Drafter>) -> Self {
        Self {
            decoder,
            rules,
            drafter,
            branches: Vec::new(),
            prefix_cache: VecDeque::new(),
            finished: HashMap::new(),
            work: Work::default(),
        }
    }

    pub fn submit(&mut self, prompt: Vec<u32>, job: Job) {
        match self.branches.iter_mut().find(|branch| self.rules.reuse && branch.tokens == prompt) {
            Some(branch) => branch.jobs.push(job),
            None => self.branches.push(Branch { tokens: prompt, cache: self.decoder.new_cache(), jobs: vec![job] }),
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
        let own = |branch: &Branch| branch.jobs.iter().find(|job| job.id == id).map(|job| job.prompt_tokens);
        self.branches.iter().find_map(|branch| Some(&branch.tokens[own(branch)?..])).unwrap_or_default()
    }

    /// Frees the work of a job whose caller has gone.
    pub fn cancel(&mut self, id: u64) {
        self.finished.remove(&id);
        self.branches.retain_mut(|branch| {
            branch.jobs.retain(|job| job.id != id);
            !branch.jobs.is_empty()
        });
    }

    /// Prefix-cache lookup: forks the finished or running KV cache that shares the longest
    /// prefix with this branch. Returns true if the branch should skip this step instead,
    /// because an older branch is about to compute more of it.
    fn match_prefix(&mut self, index: usize) -> bool {
        let branch = &self.branches[index];
        let needed = &branch.tokens[..branch.tokens.len() - 1];
        let caches = self.prefix_cache.iter().chain(self.branches.iter().map(|other| &other.cache));
        let matches = caches.enumerate().map(|(at, cache)| (common_prefix(cache.tokens(), needed), at, cache));
        let Some((length, at, best)) = matches.max_by_key(|&(length, at, _)| (length, at)) else { return false };
        // Do not fork yet: sharing the older branch's last page would force a
        // copy-on-write that this step's page count does not include.
        if self.branches[..index].iter().any(|older| common_prefix(&older.tokens, needed) > length) {
            return true;
        }
        if length > branch.cache.tokens().len() {
            let mut cache = best.clone();
            cache.rewind(length);
            self.branches[index].cache = cache;
            if let Some(used) = self.prefix_cache.remove(at) {
                self.prefix_cache.push_back(used);
            }
        }
        false
    }

    /// Frees KV pages until `pages` more fit: evicts from the prefix cache, then preempts
    /// the youngest branches, which must recompute their KV cache later.
    /// Returns whether the branch may run. The oldest always may.
    fn evict_or_preempt(&mut self, index: usize, pages: impl Fn(&Branch) -> usize) -> bool {
        while self.decoder.pages_in_use() + pages(&self.branches[index]) > self.rules.most_pages {
            if let Some(evicted) = self.prefix_cache.pop_front() {
                debug!(tokens = evicted.tokens().len(), "evicted a prefix from the KV cache");
                continue;
            }
            let younger = self.branches[index + 1..].iter_mut().rfind(|branch| !branch.cache.tokens().is_empty());
            let Some(younger) = younger else { return index == 0 };
            debug!(tokens = younger.cache.tokens().len(), "preempted a sequence, to be computed again later");
            younger.cache.rewind(0);
        }
        true
    }

    fn plan(&mut self) -> Vec<ScheduledTokens> {
        let mut plan = vec![ScheduledTokens::default(); self.branches.len()];
        let (mut room, mut reserved_pages) = (CHUNK_TOKENS, 0);
        for (index, ScheduledTokens { count, .. }) in plan.iter_mut().enumerate() {
            if room == 0 || (index > 0 && !self.rules.reuse) {
                break;
            }
            if self.rules.reuse && self.branches[index].pending().len() > 1 && self.match_prefix(index) {
                continue;
            }
            // Reserve pages for the whole prompt, not just this chunk, so that a prefill
            // is not started only to be preempted.
            let needed = |branch: &Branch| branch.cache.pages_to_add(branch.pending().len());
            if !self.evict_or_preempt(index, |branch| reserved_pages + needed(branch)) {
                break;
            }
            reserved_pages += needed(&self.branches[index]);
            *count = self.branches[index].pending().len().min(room);
            room -= *count;
        }
        self.add_drafts(&mut plan, reserved_pages);
        plan
    }

    /// `reserved_pages` is the pages that the plan already needs.
    fn add_drafts(&mut self, plan: &mut [ScheduledTokens], mut reserved_pages: usize) {
        let Some(drafter) = &self.drafter else { return };
        let rows: usize = plan.iter().map(|advance| advance.count).sum();
        for (branch, advance) in
            self.branches.iter().zip(plan).filter(|(branch, it)| it.count == branch.pending().len())
        {
            let last =
                branch.jobs.iter().map(|job| job.context.min(job.prompt_tokens.saturating_add(job.max_tokens))).max();
            let most = (drafter.most_rows / rows)
                .saturating_sub(1)
                .min(last.unwrap_or(0).saturating_sub(branch.tokens.len() + 1));
            let draft = drafter.draft(&branch.tokens, rows, most);
            let pages =
                branch.cache.pages_to_add(advance.count + draft.len()) - branch.cache.pages_to_add(advance.count);
            // Draft tokens may evict from the prefix cache, but never preempt a branch.
            let fits = || self.decoder.pages_in_use() + reserved_pages + pages <= self.rules.most_pages;
            while pages > 0 && !fits() && self.prefix_cache.pop_front().is_some() {}
            if pages == 0 || fits() {
                (advance.draft, reserved_pages) = (draft, reserved_pages + pages);
            }
        }
    }

    fn cache_prefix(&mut self, cache: &Cache) {
        if self.rules.reuse && !self.prefix_cache.iter().any(|kept| kept.tokens().starts_with(cache.tokens())) {
            self.prefix_cache.retain(|kept| !cache.tokens().starts_with(kept.tokens()));
            if self.prefix_cache.len() == MAX_KEPT {
                self.prefix_cache.pop_front();
            }
            self.prefix_cache.push_back(cache.clone());
        }
    }

    /// Samples this step's tokens for every job in parallel, keyed by job id.
    fn draw(&mut self, plan: &[ScheduledTokens], logits: &mut [Result<Vec<Vec<f32>>>]) -> HashMap<u64, SampledTokens> {
        let mut work = Vec::new();
        for ((branch, advance), rows) in self.branches.iter_mut().zip(plan).zip(logits) {
            let Ok(rows) = rows else { continue };
            rows.iter_mut().for_each(|row| suppress(row, &self.rules.suppressed_tokens));
            let length = branch.tokens.len();
            work.extend(branch.jobs.iter_mut().map(|job| (job, &*rows, &advance.draft, length)));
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
    fn accept(&mut self, branch: &mut Branch, draws: &mut HashMap<u64, SampledTokens>) -> BTreeMap<u32, Vec<Job>> {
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
            let finish = if self.rules.stop_tokens.contains(&token) {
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
            self.drafter
                .iter_mut()
                .for_each(|drafter| drafter.add_to_history(&branch.tokens[job.prompt_tokens.saturating_sub(4)..]));
            self.finished.insert(job.id, Ok(Output { tokens: [written, &[token]].concat(), finish }));
            self.work.delivered += branch.tokens.len() as u64 + 1;
            self.cache_prefix(&branch.cache);
        }
        by_token
    }

    /// Verifies the draft: the branch accepts draft tokens while some job samples them.
    /// Jobs that sample another token fork into a new branch for that token.
    fn split(&mut self, mut branch: Branch, draft: &[u32], draws: &mut HashMap<u64, SampledTokens>) {
        let computed = branch.cache.clone();
        for at in 0..=draft.len() {
            branch.cache = computed.clone();
            branch.cache.rewind(branch.tokens.len());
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
            let Some((token, jobs)) = followed else { return };
            branch.tokens.push(token);
            branch.jobs = jobs;
        }
    }

    /// For each branch, its rows of logits, of which it has none until it reaches its last token.
    fn compute(&mut self, plan: &[ScheduledTokens]) -> Result<Vec<Vec<Vec<f32>>>> {
        let feed = |(branch, ScheduledTokens { count, draft }): (&Branch, &ScheduledTokens)| {
            let reaches_end = *count > 0 && *count == branch.pending().len();
            ([&branch.pending()[..*count], draft].concat(), if reaches_end { 1 + draft.len() } else { 0 })
        };
        let feeds: Vec<(Vec<u32>, usize)> = self.branches.iter().zip(plan).map(feed).collect();
        let mut steps: Vec<Step> = (self.branches.iter_mut().zip(&feeds))
            .filter(|(_, (tokens, _))| !tokens.is_empty())
            .map(|(branch, (tokens, logits))| Step { cache: &mut branch.cache, tokens, logits: *logits })
            .collect();
        let mut rows = catch_panic(|| self.decoder.step(&mut steps))?.into_iter();
        self.work.steps += 1;
        self.work.computed += feeds.iter().map(|(tokens, _)| tokens.len() as u64).sum::<u64>();
        Ok(feeds.iter().map(|(_, logits)| rows.by_ref().take(*logits).collect()).collect())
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

    /// Every job is afterwards either finished or in a branch, since its caller waits for one of the two.
    pub fn step(&mut self) {
        let live: Vec<u64> = self.branches.iter().flat_map(|branch| &branch.jobs).map(|job| job.id).collect();
        let stepped = catch_panic(|| {
            self.advance();
            Ok(())
        });
        if let Err(error) = stepped {
            self.branches.clear();
            self.prefix_cache.clear();
            for id in live {
                self.finished.entry(id).or_insert_with(|| Err(error.clone()));
            }
        }
    }

    fn advance(&mut self) {
        let mut plan = self.plan();
        let results = match self.compute(&plan) {
            Ok(all) => all.into_iter().map(Ok).collect(),
            Err(error) => {
                debug!(cause = error.to_string(), "a batch failed, so each sequence is computed alone");
                self.compute_unbatched(&mut plan)
            }
        };
        self.continue_branches(plan, results);
    }

    /// `results` has each branch's rows of logits.
    fn continue_branches(&mut self, plan: Vec<ScheduledTokens>, mut results: Vec<Result<Vec<Vec<f32>>>>) {
        let mut draws = self.draw(&plan, &mut results);
        for ((branch, advance), result) in std::mem::take(&mut self.branches).into_iter().zip(plan).zip(results) {
            match result {
                Ok(rows) if rows.is_empty() => self.branches.push(branch),
                Ok(_) => self.split(branch, &advance.draft, &mut draws),
                Err(error) => self.finished.extend(branch.jobs.iter().map(|job| (job.id, Err(error.clone())))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::GgmlDType;

    use super::*;
    use crate::chat::Settings;
    use crate::decoder::{Backend, KvPrecision};
    use crate::engine::selfcheck;
    use crate::random::Random;

    /// The GPU preallocates only the KV budget plus a few spare pages.
    #[test]
    fn no_step_takes_more_pages_than_the_budget() {
        const MAX_PAGES: usize = 24;
        let weights = selfcheck::model(&selfcheck::architectures()[1].1, GgmlDType::Q4_0).unwrap();
        let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
        let rules = SchedulerConfig {
            stop_tokens: Vec::new(),
            suppressed_tokens: Vec::new(),
            most_pages: MAX_PAGES,
            reuse: true,
        };
        let mut scheduler = Scheduler::new(decoder, rules, Some(Drafter::new(f64::INFINITY, 32)));
        let mut random = Random::new(1);
        let mut fullest = 0;
        for id in 0..1500 {
            // New prompts go on from live ones, as the turns of related episodes do.
            let earlier = random.pick(&scheduler.branches).filter(|branch| branch.tokens.len() < 90);
            let mut prompt = earlier.map(|branch| branch.tokens.clone()).unwrap_or_default();
            prompt.extend((0..2 + random.below(9)).map(|_| random.below(50) as u32));
            let sampler = Sampler { settings: Settings { temperature: Some(1.0), ..Settings::default() }, key: id };
            let job = Job { id, sampler, grammar: None, prompt_tokens: prompt.len(), max_tokens: 4, context: 128 };
            scheduler.submit(prompt, job);
            // Six prompts arrive between steps, unless too many are waiting.
            let mut is_due = id % 6 == 5;
            while is_due {
                let plan = scheduler.plan();
                let logits = scheduler.compute(&plan).unwrap();
                fullest = fullest.max(scheduler.decoder.pages_in_use());
                scheduler.continue_branches(plan, logits.into_iter().map(Ok).collect());
                is_due = scheduler.branches.len() >= 16;
            }
        }
        assert!((MAX_PAGES..=MAX_PAGES + 1).contains(&fullest), "{fullest}");
    }
}
