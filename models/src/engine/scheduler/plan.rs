//! Chooses the tokens of the next step, and makes room for them in the KV cache.

use tracing::debug;

use super::prefix_cache::Checkpoints;
use super::{Branch, ScheduledTokens, Scheduler};
use crate::decoder::{CHUNK_TOKENS, Room};
use crate::tokenizer::common_prefix;

/// A job is expected to add this part of its token cap. Most replies end long before the cap, and share
/// much with their siblings.
const GROWTH_DIVISOR: usize = 8;

impl Scheduler {
    /// How far the cache would be over its budget with this much more.
    pub(super) fn shortfall(&self, more: &Room) -> Room {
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

    /// About what the running branches will hold, with what they share counted once.
    fn live_room(&self) -> Room {
        let layout = self.decoder.cache_layout();
        let mut room = Room::none(layout);
        for (index, branch) in self.branches.iter().enumerate() {
            let older = self.branches[..index].iter();
            let shared = older
                .map(|it| common_prefix(&it.tokens, &branch.tokens))
                .max();
            let growth: usize = branch
                .jobs
                .iter()
                .map(|job| job.max_tokens.min(job.context) / GROWTH_DIVISOR)
                .sum();
            let own = branch.tokens.len() - shared.unwrap_or(0) + growth;
            for (pages, kind) in room.pages.iter_mut().zip(&layout.kinds) {
                let held = kind
                    .window
                    .map_or(own, |window| own.min(window * branch.jobs.len()));
                *pages += held.div_ceil(self.decoder.page_tokens()) + 1;
            }
            room.states += usize::from(layout.is_recurrent()) * branch.jobs.len();
        }
        room
    }

    /// Whether steps would be thin without more jobs, and the KV cache has room for more. It says no
    /// unless all of the `in_flight` are here, since any other may be about to come back.
    pub fn wants_more(&self, in_flight: usize) -> bool {
        let jobs: usize = self.branches.iter().map(|it| it.jobs.len()).sum();
        // Jobs that share a row now will take several once they part.
        let rows_soon = |branch: &Branch| branch.pending().len().max(branch.jobs.len() / 2);
        let rows: usize = self.branches.iter().map(rows_soon).sum();
        if !self.config.reuse || jobs < in_flight || rows >= self.config.full_batch {
            return false;
        }
        // The other half is for the newcomers, and for replies that run long.
        let live = self.live_room();
        live.clone()
            .plus(&live)
            .beyond(&self.config.budget)
            .is_none()
    }
}
