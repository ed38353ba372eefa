//! Chooses the tokens of the next step, and makes room for them in the KV cache.

use tracing::debug;

use super::prefix_cache::Checkpoints;
use super::{Branch, ScheduledTokens, Scheduler};
use crate::decoder::{CHUNK_TOKENS, Room};

impl Scheduler {
    /// How far the cache would be over its budget with this much more.
    fn shortfall(&self, more: &Room) -> Room {
        self.decoder.in_use().plus(more).beyond(&self.config.budget)
    }

    /// Whether dropping checkpoints would help a branch that is short of this much.
    fn checkpoints_are_in_the_way(&self, shortfall: &Room, is_oldest: bool) -> bool {
        let lacks_pages = |sliding: bool| {
            let kinds = self.decoder.cache_layout().kinds.iter();
            let mut kinds = kinds.zip(&shortfall.pages);
            kinds.any(|(kind, &pages)| kind.window.is_some() == sliding && pages > 0)
        };
        // A checkpoint holds no page of a global layer, and only the oldest runs without those.
        (shortfall.states > 0 || lacks_pages(true)) && (is_oldest || !lacks_pages(false))
    }

    /// Evicts one finished sequence, or one of the `allowed`. Says whether there was one.
    fn evict(&mut self, allowed: Checkpoints) -> bool {
        let has_evicted = self.prefix_cache.evict(allowed);
        if has_evicted {
            self.trim();
        }
        has_evicted
    }

    fn trim(&mut self) {
        for branch in &mut self.branches {
            branch.cache.trim();
        }
    }

    /// Empties the cache of the youngest branch after this one, which must compute it again later.
    fn preempt_after(&mut self, index: usize) -> bool {
        let younger = self.branches[index + 1..]
            .iter_mut()
            .rfind(|branch| !branch.cache.tokens().is_empty());
        let Some(younger) = younger else {
            return false;
        };
        debug!(
            tokens = younger.cache.tokens().len(),
            "preempted a sequence, to be computed again later"
        );
        younger.cache.restore(0);
        self.prefix_cache.drop_orphans();
        true
    }

    /// Makes room for what this branch needs: evicts checkpoints and finished sequences, and then
    /// preempts the youngest branches. Returns whether the branch may run. The oldest always may.
    fn evict_or_preempt(&mut self, index: usize, needed: impl Fn(&Branch) -> Room) -> bool {
        loop {
            let shortfall = self.shortfall(&needed(&self.branches[index]));
            if shortfall.is_none() {
                return true;
            }
            let is_oldest = index == 0;
            let has_freed = if self.checkpoints_are_in_the_way(&shortfall, is_oldest) {
                self.evict(Checkpoints::AllButTheMostShared)
                    || self.preempt_after(index)
                    || (is_oldest && self.evict(Checkpoints::All))
            } else {
                self.evict(Checkpoints::None) || self.preempt_after(index)
            };
            if !has_freed {
                return is_oldest;
            }
        }
    }

    pub(super) fn plan(&mut self) -> Vec<ScheduledTokens> {
        self.prefix_cache.drop_orphans();
        self.trim();
        let mut plan = vec![ScheduledTokens::default(); self.branches.len()];
        let mut rows_left = CHUNK_TOKENS;
        let mut reserved = Room::none(self.decoder.cache_layout());
        for (index, scheduled) in plan.iter_mut().enumerate() {
            if rows_left == 0 || (index > 0 && !self.config.reuse) {
                break;
            }
            if self.config.reuse
                && self.branches[index].pending().len() > 1
                && self.match_prefix(index)
            {
                continue;
            }
            let checkpoints = self.checkpoint_lengths(index);
            let branch = &self.branches[index];
            let mut count = branch.pending().len().min(rows_left);
            // A recurrent state exists only between steps.
            if let Some(length) = checkpoints.first().filter(|_| self.is_recurrent()) {
                count = count.min(length - branch.cache.tokens().len());
            }
            // Reserve pages for the whole prompt, not just this chunk, so that a prefill
            // is not started only to be preempted.
            let needed = |branch: &Branch| {
                let own = branch.cache.room_to_add(count, branch.pending().len());
                own.plus(&reserved)
            };
            if !self.evict_or_preempt(index, needed) {
                break;
            }
            reserved = needed(&self.branches[index]);
            rows_left -= count;
            scheduled.count = count;
            scheduled.checkpoints = checkpoints;
        }
        self.add_drafts(&mut plan, reserved);
        plan
    }

    /// What the drafter proposes for a branch, in a step that already has so many rows.
    fn draft(&self, branch: &Branch, count: usize, rows: usize) -> Vec<u32> {
        // After a rejected draft, a recurrent layer computes the accepted tokens again. Drafting
        // after those too could make it do so without end.
        let may_draft = count == branch.pending().len() && (count == 1 || !self.is_recurrent());
        let Some(drafter) = self.drafter.as_ref().filter(|_| may_draft) else {
            return Vec::new();
        };
        let ends = branch.jobs.iter().map(|job| {
            job.context
                .min(job.prompt_tokens.saturating_add(job.max_tokens))
        });
        let last = ends.max().unwrap_or(0);
        let most = (drafter.most_rows / rows)
            .saturating_sub(1)
            .min(last.saturating_sub(branch.tokens.len() + 1));
        drafter.draft(&branch.tokens, rows, most)
    }

    /// `reserved` is what the plan already needs.
    fn add_drafts(&mut self, plan: &mut [ScheduledTokens], mut reserved: Room) {
        let rows: usize = plan.iter().map(|scheduled| scheduled.count).sum();
        for (index, scheduled) in plan.iter_mut().enumerate() {
            let count = scheduled.count;
            let draft = self.draft(&self.branches[index], count, rows);
            if draft.is_empty() {
                continue;
            }
            let cache = &self.branches[index].cache;
            let all = count + draft.len();
            let mut more = cache
                .room_to_add(all, all)
                .beyond(&cache.room_to_add(count, count));
            more.states = usize::from(self.is_recurrent());
            let needed = more.clone().plus(&reserved);
            // Draft tokens may evict finished sequences, but no checkpoint, and preempt no branch.
            let fits = |scheduler: &Self| more.is_none() || scheduler.shortfall(&needed).is_none();
            while !fits(self) && self.prefix_cache.evict(Checkpoints::None) {}
            if !fits(self) {
                continue;
            }
            if self.is_recurrent() {
                let cache = &mut self.branches[index].cache;
                let length = cache.tokens().len();
                scheduled.before_draft = cache.checkpoint(length);
            }
            scheduled.draft = draft;
            reserved = needed;
        }
    }
}
