//! Runs many generations at once, and computes what they have in common only once.
//!
//! Jobs whose tokens are the same so far form one branch, which splits when their draws differ.
//! Each step advances the branches in one batch. A branch starts from the longest matching
//! prefix of any cache, live or finished, whose pages it then shares. Where a step has room, it
//! also takes a draft of the tokens that may follow, which the jobs' own draws then confirm or not.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rayon::prelude::*;

use super::draft::Drafter;
use super::guide::Guide;
use super::sampler::{Sampler, suppress};
use crate::chat::Finish;
use crate::decoder::{CHUNK_TOKENS, Cache, Decoder, Step};
use crate::error::contained;
use crate::{Result, Work};

/// Finished caches that stay available, memory allowing. More would only slow the search.
const MOST_KEPT: usize = 256;

pub struct Job {
    pub id: u64,
    pub sampler: Sampler,
    /// Set for constrained decoding.
    pub guide: Option<Guide>,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    pub context: usize,
}

impl Job {
    /// Its token after each row of logits, for as long as those are the draft's. `written` is how many it has already.
    fn draw(&mut self, rows: &[Vec<f32>], draft: &[u32], written: usize) -> Draws {
        let mut draws = Draws::new();
        for (at, logits) in rows.iter().enumerate() {
            let draw = |logits: &[f32]| self.sampler.sample(logits, written + at);
            let token = self.guide.as_mut().map_or_else(|| Ok(draw(logits)), |guide| guide.draw(logits, draw));
            let follows = token.as_ref().is_ok_and(|token| draft.get(at) == Some(token));
            draws.push_back(token);
            if !follows {
                break;
            }
        }
        draws
    }
}

type Draws = VecDeque<Result<u32>>;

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

/// A branch's part in one step.
#[derive(Clone, Default)]
struct Advance {
    /// How many of its pending tokens.
    count: usize,
    draft: Vec<u32>,
}

impl Branch {
    fn pending(&self) -> &[u32] {
        &self.tokens[self.cache.tokens().len()..]
    }
}

pub struct Rules {
    pub stop_tokens: Vec<u32>,
    pub suppressed_tokens: Vec<u32>,
    /// The KV cache's budget. The oldest branch runs even if it alone needs more.
    pub most_pages: usize,
    /// Without reuse, each job is computed alone and from nothing.
    pub reuse: bool,
}

pub struct Scheduler {
    decoder: Decoder,
    rules: Rules,
    drafter: Option<Drafter>,
    /// Oldest first, which is the order in which they are served.
    branches: Vec<Branch>,
    /// Least recently used first.
    kept: VecDeque<Cache>,
    finished: HashMap<u64, Result<Output>>,
    pub work: Work,
}

fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Scheduler {
    pub fn new(decoder: Decoder, rules: Rules, drafter: Option<Drafter>) -> Self {
        Self {
            decoder,
            rules,
            drafter,
            branches: Vec::new(),
            kept: VecDeque::new(),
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

    /// Gives the branch the longest prefix that anyone has computed, or says that it should wait
    /// because an older branch is about to compute more of it.
    fn inherit(&mut self, index: usize) -> bool {
        let branch = &self.branches[index];
        let needed = &branch.tokens[..branch.tokens.len() - 1];
        let caches = self.kept.iter().chain(self.branches.iter().map(|other| &other.cache));
        let matches = caches.enumerate().map(|(at, cache)| (common_prefix(cache.tokens(), needed), at, cache));
        let Some((length, at, best)) = matches.max_by_key(|&(length, at, _)| (length, at)) else { return false };
        // It takes nothing yet: sharing the older one's last page would force a copy that no plan has counted.
        if self.branches[..index].iter().any(|older| common_prefix(&older.tokens, needed) > length) {
            return true;
        }
        if length > branch.cache.tokens().len() {
            let mut cache = best.clone();
            cache.rewind(length);
            self.branches[index].cache = cache;
            if let Some(used) = self.kept.remove(at) {
                self.kept.push_back(used);
            }
        }
        false
    }

    /// Makes room for `pages` more, from finished caches and then from younger branches, which
    /// will have to compute theirs again.
    fn make_room(&mut self, index: usize, pages: impl Fn(&Branch) -> usize) -> bool {
        while self.decoder.pages_in_use() + pages(&self.branches[index]) > self.rules.most_pages {
            if self.kept.pop_front().is_none() {
                let younger = self.branches[index + 1..].iter_mut().rfind(|branch| !branch.cache.tokens().is_empty());
                let Some(younger) = younger else { return index == 0 };
                younger.cache.rewind(0);
            }
        }
        true
    }

    fn plan(&mut self) -> Vec<Advance> {
        let mut plan = vec![Advance::default(); self.branches.len()];
        let (mut room, mut promised) = (CHUNK_TOKENS, 0);
        for (index, Advance { count, .. }) in plan.iter_mut().enumerate() {
            if room == 0 || (index > 0 && !self.rules.reuse) {
                break;
            }
            if self.rules.reuse && self.branches[index].pending().len() > 1 && self.inherit(index) {
                continue;
            }
            // Room for the whole prompt, so that none is begun only to be dropped.
            let needed = |branch: &Branch| branch.cache.pages_to_add(branch.pending().len());
            if !self.make_room(index, |branch| promised + needed(branch)) {
                break;
            }
            promised += needed(&self.branches[index]);
            *count = self.branches[index].pending().len().min(room);
            room -= *count;
        }
        self.add_drafts(&mut plan, promised);
        plan
    }

    /// `promised` is the pages that the plan already needs.
    fn add_drafts(&mut self, plan: &mut [Advance], mut promised: usize) {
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
            // A guess is never worth a live branch's cache.
            let fits = || self.decoder.pages_in_use() + promised + pages <= self.rules.most_pages;
            while pages > 0 && !fits() && self.kept.pop_front().is_some() {}
            if pages == 0 || fits() {
                (advance.draft, promised) = (draft, promised + pages);
            }
        }
    }

    fn keep(&mut self, cache: &Cache) {
        if self.rules.reuse && !self.kept.iter().any(|kept| kept.tokens().starts_with(cache.tokens())) {
            self.kept.retain(|kept| !cache.tokens().starts_with(kept.tokens()));
            if self.kept.len() == MOST_KEPT {
                self.kept.pop_front();
            }
            self.kept.push_back(cache.clone());
        }
    }

    /// Every job's draws in this step, by its id. They depend on nothing but the logits, so all are made at once.
    fn draw(&mut self, plan: &[Advance], logits: &mut [Result<Vec<Vec<f32>>>]) -> HashMap<u64, Draws> {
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

    /// Takes each job's next token, and gives the jobs that go on, by that token.
    fn accept(&mut self, branch: &mut Branch, draws: &mut HashMap<u64, Draws>) -> BTreeMap<u32, Vec<Job>> {
        let mut by_token: BTreeMap<u32, Vec<Job>> = BTreeMap::new();
        for job in std::mem::take(&mut branch.jobs) {
            let written = &branch.tokens[job.prompt_tokens..];
            let drawn = draws.get_mut(&job.id).and_then(Draws::pop_front);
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
            // With the end of the prompt, so that the start of the next reply can be guessed too.
            self.drafter
                .iter_mut()
                .for_each(|drafter| drafter.remember(&branch.tokens[job.prompt_tokens.saturating_sub(4)..]));
            self.finished.insert(job.id, Ok(Output { tokens: [written, &[token]].concat(), finish }));
            self.work.delivered += branch.tokens.len() as u64 + 1;
            self.keep(&branch.cache);
        }
        by_token
    }

    /// Follows the draft for as long as some job draws it, and adds a branch wherever others do not.
    fn split(&mut self, mut branch: Branch, draft: &[u32], draws: &mut HashMap<u64, Draws>) {
        let computed = branch.cache.clone();
        for at in 0..=draft.len() {
            branch.cache = computed.clone();
            branch.cache.rewind(branch.tokens.len());
            let mut by_token = self.accept(&mut branch, draws);
            if let Some(drafter) = &mut self.drafter
                && let Some(guess) = drafter.guess(&branch.tokens)
            {
                drafter.learn(guess, by_token.contains_key(&guess.token));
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
    fn compute(&mut self, plan: &[Advance]) -> Result<Vec<Vec<Vec<f32>>>> {
        let feed = |(branch, Advance { count, draft }): (&Branch, &Advance)| {
            let reaches_end = *count > 0 && *count == branch.pending().len();
            ([&branch.pending()[..*count], draft].concat(), if reaches_end { 1 + draft.len() } else { 0 })
        };
        let feeds: Vec<(Vec<u32>, usize)> = self.branches.iter().zip(plan).map(feed).collect();
        let mut steps: Vec<Step> = (self.branches.iter_mut().zip(&feeds))
            .filter(|(_, (tokens, _))| !tokens.is_empty())
            .map(|(branch, (tokens, logits))| Step { cache: &mut branch.cache, tokens, logits: *logits })
            .collect();
        let mut rows = contained(|| self.decoder.step(&mut steps))?.into_iter();
        self.work.steps += 1;
        self.work.computed += feeds.iter().map(|(tokens, _)| tokens.len() as u64).sum::<u64>();
        Ok(feeds.iter().map(|(_, logits)| rows.by_ref().take(*logits).collect()).collect())
    }

    /// One sequence's failure must not fail those batched with it, nor a guess its own sequence.
    fn compute_alone(&mut self, plan: &mut [Advance]) -> Vec<Result<Vec<Vec<f32>>>> {
        let alone = |(index, advance): (usize, &mut Advance)| {
            advance.draft.clear();
            let mut only = vec![Advance::default(); self.branches.len()];
            only[index] = advance.clone();
            Ok(self.compute(&only)?.swap_remove(index))
        };
        plan.iter_mut().enumerate().map(alone).collect()
    }

    /// Every job is afterwards either finished or in a branch, since its caller waits for one of the two.
    pub fn step(&mut self) {
        let live: Vec<u64> = self.branches.iter().flat_map(|branch| &branch.jobs).map(|job| job.id).collect();
        let stepped = contained(|| {
            self.advance();
            Ok(())
        });
        if let Err(error) = stepped {
            self.branches.clear();
            self.kept.clear();
            for id in live {
                self.finished.entry(id).or_insert_with(|| Err(error.clone()));
            }
        }
    }

    fn advance(&mut self) {
        let mut plan = self.plan();
        let results = match self.compute(&plan) {
            Ok(all) => all.into_iter().map(Ok).collect(),
            Err(_) => self.compute_alone(&mut plan),
        };
        self.continue_branches(plan, results);
    }

    /// `results` has each branch's rows of logits.
    fn continue_branches(&mut self, plan: Vec<Advance>, mut results: Vec<Result<Vec<Vec<f32>>>>) {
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

    /// A GPU has no pages beyond the budget, but for its spare ones.
    #[test]
    fn no_step_takes_more_pages_than_the_budget() {
        const MOST_PAGES: usize = 24;
        let weights = selfcheck::model(&selfcheck::architectures()[1].1, GgmlDType::Q4_0).unwrap();
        let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
        let rules =
            Rules { stop_tokens: Vec::new(), suppressed_tokens: Vec::new(), most_pages: MOST_PAGES, reuse: true };
        let mut scheduler = Scheduler::new(decoder, rules, Some(Drafter::new(f64::INFINITY, 32)));
        let mut random = Random::new(1);
        let mut fullest = 0;
        for id in 0..1500 {
            // New prompts go on from live ones, as the turns of related episodes do.
            let earlier = random.pick(&scheduler.branches).filter(|branch| branch.tokens.len() < 90);
            let mut prompt = earlier.map(|branch| branch.tokens.clone()).unwrap_or_default();
            prompt.extend((0..2 + random.below(9)).map(|_| random.below(50) as u32));
            let sampler = Sampler { settings: Settings { temperature: Some(1.0), ..Settings::default() }, key: id };
            let job = Job { id, sampler, guide: None, prompt_tokens: prompt.len(), max_tokens: 4, context: 128 };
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
        assert!((MOST_PAGES..=MOST_PAGES + 1).contains(&fullest), "{fullest}");
    }
}
