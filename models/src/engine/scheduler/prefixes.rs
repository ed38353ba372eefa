//! Finds the longest prefix that a branch need not compute, and where to keep checkpoints so that
//! sliding and recurrent layers can reuse prefixes too.

use super::prefix_cache::Finished;
use super::{Branch, ScheduledTokens, Scheduler};
use crate::tokenizer::common_prefix;

/// A template may write the last few tokens of a prompt otherwise once the turn is in the past, and
/// a recurrent layer cannot go back at all. So its checkpoint comes this far before the end.
const RECURRENT_TURN_MARGIN: usize = 8;
/// Each checkpoint of a recurrent layer costs a step and a state, so it must save this many tokens.
const RECURRENT_CHECKPOINT_GAP: usize = 16;

impl Scheduler {
    pub(super) fn is_recurrent(&self) -> bool {
        self.decoder.cache_layout().is_recurrent()
    }

    /// Where the next turn, or the same prompt again, will go on from.
    pub(super) fn turn_end(&self, prompt_tokens: usize) -> usize {
        let margin = if self.is_recurrent() {
            RECURRENT_TURN_MARGIN
        } else {
            1
        };
        prompt_tokens.saturating_sub(margin)
    }

    fn turn_end_of(&self, branch: &Branch) -> usize {
        let prompts = branch.jobs.iter().map(|job| job.prompt_tokens);
        self.turn_end(prompts.max().unwrap_or(0))
    }

    /// Whether an older branch is about to compute more of `needed` than `length`, and keep it.
    fn will_be_computed(&self, index: usize, needed: &[u32], length: usize) -> bool {
        self.branches[..index].iter().any(|older| {
            let mut shared = common_prefix(&older.tokens, needed);
            if self.is_recurrent() {
                shared = shared.min(self.turn_end_of(older));
            }
            shared > length && shared > older.cache.tokens().len()
        })
    }

    /// Prefix-cache lookup: forks the finished or running KV cache that can go on from the longest
    /// prefix of this branch. Returns true if the branch should skip this step instead,
    /// because an older branch is about to compute more of it.
    pub(super) fn match_prefix(&mut self, index: usize) -> bool {
        let branch = &self.branches[index];
        let needed = &branch.tokens[..branch.tokens.len() - 1];
        let finished = self.prefix_cache.sequences();
        let finished = finished.map(|(place, it)| (Some(place), &it.cache));
        let running = self.branches.iter().map(|other| (None, &other.cache));
        let matches = finished.chain(running).map(|(place, cache)| {
            let length = cache.resumable(common_prefix(cache.tokens(), needed));
            (length, place, cache)
        });
        let Some((length, place, best)) = matches.max_by_key(|&(length, ..)| length) else {
            return false;
        };
        // Do not fork yet: sharing the older branch's last page would force a
        // copy-on-write that this step's page count does not include.
        if self.will_be_computed(index, needed, length) {
            return true;
        }
        if length > branch.cache.tokens().len() {
            let mut cache = best.clone();
            cache.restore(length);
            if let Some(place) = place {
                self.prefix_cache.mark_used(place);
            }
            if let Some(checkpoint) = cache.latest_checkpoint() {
                self.prefix_cache.mark_checkpoint_used(&checkpoint);
            }
            self.branches[index].cache = cache;
        }
        false
    }

    /// The lengths from here on at which this branch should keep a checkpoint, in order: where it
    /// parts from any other sequence's prompt, and at the end of its own.
    pub(super) fn checkpoint_lengths(&self, index: usize) -> Vec<usize> {
        let branch = &self.branches[index];
        let cached = branch.cache.tokens().len();
        let own_end = self.turn_end_of(branch);
        if !self.config.reuse || !self.decoder.cache_layout().forgets() || cached > own_end {
            return Vec::new();
        }
        let finished = self.prefix_cache.sequences();
        let finished = finished.map(|(_, it)| (it.cache.tokens(), it.turn_end));
        let running = self.branches.iter();
        let running = running.map(|other| (&other.tokens[..], self.turn_end_of(other)));
        let mut lengths: Vec<usize> = finished
            .chain(running)
            .map(|(tokens, end)| common_prefix(tokens, &branch.tokens[..own_end]).min(end))
            .filter(|&length| length >= cached)
            .collect();
        lengths.sort_unstable();
        lengths.dedup();
        if self.is_recurrent() {
            let latest = branch.cache.latest_checkpoint().map_or(0, |it| it.length);
            lengths
                .retain(|&length| length > cached && length >= latest + RECURRENT_CHECKPOINT_GAP);
            lengths.truncate(1);
        }
        lengths
    }

    /// Keeps the checkpoints that a step has reached.
    pub(super) fn keep_checkpoints(&mut self, plan: &[ScheduledTokens]) {
        for (branch, scheduled) in self.branches.iter_mut().zip(plan) {
            for &length in &scheduled.checkpoints {
                if let Some(checkpoint) = branch.cache.checkpoint(length) {
                    self.prefix_cache.add_checkpoint(checkpoint);
                }
            }
        }
    }

    pub(super) fn cache_prefix(&mut self, branch: &Branch, prompt_tokens: usize) {
        if self.config.reuse {
            self.prefix_cache.add_sequence(Finished {
                cache: branch.cache.clone(),
                turn_end: self.turn_end(prompt_tokens),
            });
        }
    }
}
