//! Chooses the tokens of the next step, and makes room for them in the KV cache.

use tracing::debug;

use super::{Branch, ScheduledTokens, Scheduler};
use crate::decoder::{CHUNK_TOKENS, Cache};

/// The most finished sequences in the prefix cache. Lookup is a linear scan, so more
/// would slow it down.
const MAX_CACHED_PREFIXES: usize = 256;

fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Scheduler {
    /// Prefix-cache lookup: forks the finished or running KV cache that shares the longest
    /// prefix with this branch. Returns true if the branch should skip this step instead,
    /// because an older branch is about to compute more of it.
    fn match_prefix(&mut self, index: usize) -> bool {
        let branch = &self.branches[index];
        let needed = &branch.tokens[..branch.tokens.len() - 1];
        let caches = self
            .prefix_cache
            .iter()
            .chain(self.branches.iter().map(|other| &other.cache));
        let matches = caches
            .enumerate()
            .map(|(at, cache)| (common_prefix(cache.tokens(), needed), at, cache));
        let Some((length, at, best)) = matches.max_by_key(|&(length, at, _)| (length, at)) else {
            return false;
        };
        // Do not fork yet: sharing the older branch's last page would force a
        // copy-on-write that this step's page count does not include.
        if self.branches[..index]
            .iter()
            .any(|older| common_prefix(&older.tokens, needed) > length)
        {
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
        while self.decoder.pages_in_use() + pages(&self.branches[index]) > self.config.max_pages {
            if let Some(evicted) = self.prefix_cache.pop_front() {
                debug!(
                    tokens = evicted.tokens().len(),
                    "evicted a prefix from the KV cache"
                );
                continue;
            }
            let younger = self.branches[index + 1..]
                .iter_mut()
                .rfind(|branch| !branch.cache.tokens().is_empty());
            let Some(younger) = younger else {
                return index == 0;
            };
            debug!(
                tokens = younger.cache.tokens().len(),
                "preempted a sequence, to be computed again later"
            );
            younger.cache.rewind(0);
        }
        true
    }

    pub(super) fn plan(&mut self) -> Vec<ScheduledTokens> {
        let mut plan = vec![ScheduledTokens::default(); self.branches.len()];
        let mut room = CHUNK_TOKENS;
        let mut reserved_pages = 0;
        for (index, ScheduledTokens { count, .. }) in plan.iter_mut().enumerate() {
            if room == 0 || (index > 0 && !self.config.reuse) {
                break;
            }
            if self.config.reuse
                && self.branches[index].pending().len() > 1
                && self.match_prefix(index)
            {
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
        for (branch, advance) in self
            .branches
            .iter()
            .zip(plan)
            .filter(|(branch, it)| it.count == branch.pending().len())
        {
            let last = branch
                .jobs
                .iter()
                .map(|job| {
                    job.context
                        .min(job.prompt_tokens.saturating_add(job.max_tokens))
                })
                .max();
            let most = (drafter.most_rows / rows)
                .saturating_sub(1)
                .min(last.unwrap_or(0).saturating_sub(branch.tokens.len() + 1));
            let draft = drafter.draft(&branch.tokens, rows, most);
            let pages = branch.cache.pages_to_add(advance.count + draft.len())
                - branch.cache.pages_to_add(advance.count);
            // Draft tokens may evict from the prefix cache, but never preempt a branch.
            let fits =
                || self.decoder.pages_in_use() + reserved_pages + pages <= self.config.max_pages;
            while pages > 0 && !fits() && self.prefix_cache.pop_front().is_some() {}
            if pages == 0 || fits() {
                advance.draft = draft;
                reserved_pages += pages;
            }
        }
    }

    pub(super) fn cache_prefix(&mut self, cache: &Cache) {
        if self.config.reuse
            && !self
                .prefix_cache
                .iter()
                .any(|cached| cached.tokens().starts_with(cache.tokens()))
        {
            self.prefix_cache
                .retain(|cached| !cache.tokens().starts_with(cached.tokens()));
            if self.prefix_cache.len() == MAX_CACHED_PREFIXES {
                self.prefix_cache.pop_front();
            }
            self.prefix_cache.push_back(cache.clone());
        }
    }
}
