//! Runs many generations at once, and computes what they have in common only once.
//!
//! Jobs whose tokens are the same so far form one branch, which splits when their draws differ.
//! Each step advances the branches in one batch. A branch starts from the longest matching
//! prefix of any cache, live or finished, whose pages it then shares.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::guide::Guide;
use super::sampler::{Sampler, suppress};
use crate::chat::Finish;
use crate::decoder::{CHUNK_TOKENS, Cache, Decoder, Step};
use crate::{Error, Result, Work};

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
    pub fn new(decoder: Decoder, rules: Rules) -> Self {
        Self {
            decoder,
            rules,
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

    /// Frees the work of a job whose caller has gone.
    pub fn cancel(&mut self, id: u64) {
        self.finished.remove(&id);
        self.branches.retain_mut(|branch| {
            branch.jobs.retain(|job| job.id != id);
            !branch.jobs.is_empty()
        });
    }

    /// Gives the branch the longest prefix that anyone has computed, and says whether it should
    /// wait because an older branch is about to compute more of it.
    fn inherit(&mut self, index: usize) -> bool {
        let branch = &self.branches[index];
        let needed = &branch.tokens[..branch.tokens.len() - 1];
        let caches = self.kept.iter().chain(self.branches.iter().map(|other| &other.cache));
        let matches = caches.enumerate().map(|(at, cache)| (common_prefix(cache.tokens(), needed), at, cache));
        let Some((length, at, best)) = matches.max_by_key(|&(length, at, _)| (length, at)) else { return false };
        let wait = self.branches[..index].iter().any(|older| common_prefix(&older.tokens, needed) > length);
        if length > branch.cache.tokens().len() {
            let mut cache = best.clone();
            cache.rewind(length);
            self.branches[index].cache = cache;
            if let Some(used) = self.kept.remove(at) {
                self.kept.push_back(used);
            }
        }
        wait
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

    /// How many tokens each branch advances in this step.
    fn plan(&mut self) -> Vec<usize> {
        let mut counts = vec![0; self.branches.len()];
        let (mut room, mut promised) = (CHUNK_TOKENS, 0);
        for (index, count) in counts.iter_mut().enumerate() {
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
        counts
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

    /// Draws each job's next token, and adds a branch for each different one that goes on.
    fn split(&mut self, branch: Branch, mut logits: Vec<f32>) {
        suppress(&mut logits, &self.rules.suppressed_tokens);
        let mut by_token: BTreeMap<u32, Vec<Job>> = BTreeMap::new();
        for mut job in branch.jobs {
            let written = &branch.tokens[job.prompt_tokens..];
            let draw = |logits: &[f32]| job.sampler.sample(logits, written.len());
            let token = match job.guide.as_mut().map_or_else(|| Ok(draw(&logits)), |guide| guide.draw(&logits, draw)) {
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
            self.finished.insert(job.id, Ok(Output { tokens: [written, &[token]].concat(), finish }));
            self.work.delivered += branch.tokens.len() as u64 + 1;
            self.keep(&branch.cache);
        }
        for (token, jobs) in by_token {
            self.branches.push(Branch {
                tokens: [&branch.tokens[..], &[token]].concat(),
                cache: branch.cache.clone(),
                jobs,
            });
        }
    }

    /// For each branch: its logits if it reached its last token, or why it failed.
    fn compute(&mut self, counts: &[usize]) -> Vec<Result<Option<Vec<f32>>>> {
        let ends: Vec<bool> =
            self.branches.iter().zip(counts).map(|(branch, &count)| branch.pending().len() == count).collect();
        let mut steps = Vec::new();
        for (branch, &count) in self.branches.iter_mut().zip(counts).filter(|(_, count)| **count > 0) {
            let pending = &branch.tokens[branch.cache.tokens().len()..];
            steps.push(Step {
                tokens: &pending[..count],
                logits: usize::from(count == pending.len()),
                cache: &mut branch.cache,
            });
        }
        self.work.computed += counts.iter().sum::<usize>() as u64;
        if let Ok(rows) = self.decoder.step(&mut steps) {
            let mut rows = rows.into_iter();
            return ends.into_iter().map(|ends| Ok(if ends { rows.next() } else { None })).collect();
        }
        // One sequence's failure must not fail those batched with it, so each goes again alone.
        let mut alone = steps.chunks_mut(1).map(|step| self.decoder.step(step).map(|mut rows| rows.pop()));
        counts.iter().map(|&count| if count == 0 { Ok(None) } else { alone.next().unwrap_or(Ok(None)) }).collect()
    }

    pub fn step(&mut self) {
        let counts = self.plan();
        let results = self.compute(&counts);
        for (branch, result) in std::mem::take(&mut self.branches).into_iter().zip(results) {
            match result {
                Ok(None) => self.branches.push(branch),
                Ok(Some(logits)) => self.split(branch, logits),
                Err(error) => {
                    self.finished.extend(branch.jobs.iter().map(|job| (job.id, Err::<Output, Error>(error.clone()))))
                }
            }
        }
    }
}
