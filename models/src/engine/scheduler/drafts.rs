//! Fills a step's spare rows with draft tokens, the likeliest first.

use super::super::draft::{Drafter, Sequence};
use super::prefix_cache::Checkpoints;
use super::{Branch, ScheduledTokens, Scheduler};
use crate::decoder::Room;

/// A branch's draft, while it grows.
struct Proposal<'a> {
    /// The branch's place in the plan.
    index: usize,
    branch: &'a Branch,
    /// The branch's tokens, and then the draft.
    tokens: Vec<u32>,
    /// The token that would come next, and the chance that the draft is right up to and with it.
    next: Option<(u32, f64)>,
}

impl Proposal<'_> {
    /// Looks for the next token. `chance` is that of the draft so far.
    fn look_ahead(&mut self, chance: f64, drafter: Option<&Drafter>, stop_tokens: &[u32]) {
        let length = self.tokens.len();
        let jobs = &self.branch.jobs;
        let forced = jobs.iter().find_map(|job| {
            let rest = job.forced.strip_prefix(&self.tokens[job.prompt_tokens..])?;
            Some((*rest.first()?, 1.0))
        });
        let guess = || {
            let sequence = Sequence {
                tokens: &self.tokens,
                ..self.branch.sequence()?
            };
            let is_sampled = jobs.iter().any(|job| job.forced.is_empty());
            drafter.filter(|_| is_sampled)?.guess(sequence)
        };
        // A reply's last token is never computed.
        let goes_on = |token| {
            jobs.iter()
                .any(|job| job.finish(token, length, stop_tokens).is_none())
        };
        self.next = forced
            .or_else(guess)
            .filter(|(token, _)| goes_on(*token))
            .map(|(token, own)| (token, chance * own));
    }
}

impl Scheduler {
    fn may_draft(&self, branch: &Branch, count: usize) -> bool {
        // After a draft that some job left, a recurrent layer computes the accepted tokens again.
        // Drafting after those too could make it do so without end.
        count == branch.pending().len() && (count == 1 || !self.is_recurrent())
    }

    /// A draft for each branch of the plan.
    fn drafts(&self, plan: &[ScheduledTokens]) -> Vec<Vec<u32>> {
        let drafter = self.drafter.as_ref();
        let stop_tokens = &self.config.stop_tokens;
        let rows: usize = plan.iter().map(|scheduled| scheduled.count).sum();
        let spare = self.config.full_batch.saturating_sub(rows);
        let mut proposals = Vec::new();
        for (index, (branch, scheduled)) in self.branches.iter().zip(plan).enumerate() {
            if spare > 0 && self.may_draft(branch, scheduled.count) {
                let mut proposal = Proposal {
                    index,
                    branch,
                    tokens: branch.tokens.clone(),
                    next: None,
                };
                proposal.look_ahead(1.0, drafter, stop_tokens);
                proposals.push(proposal);
            }
        }
        let mut drafts = vec![Vec::new(); plan.len()];
        let mut useful = rows as f64;
        for rows in rows..rows + spare {
            let offers = proposals.iter_mut().filter_map(|it| Some((it.next?, it)));
            let best = offers.max_by(|(a, _), (b, _)| a.1.total_cmp(&b.1));
            let Some(((token, chance), proposal)) = best else {
                break;
            };
            if chance < 1.0 && !drafter.is_some_and(|it| it.pays(chance, rows, useful)) {
                break;
            }
            useful += chance;
            drafts[proposal.index].push(token);
            proposal.tokens.push(token);
            proposal.look_ahead(chance, drafter, stop_tokens);
        }
        drafts
    }

    /// `reserved` is what the plan already needs.
    pub(super) fn add_drafts(&mut self, plan: &mut [ScheduledTokens], mut reserved: Room) {
        let drafts = self.drafts(plan);
        for (index, (scheduled, draft)) in plan.iter_mut().zip(drafts).enumerate() {
            if draft.is_empty() {
                continue;
            }
            let count = scheduled.count;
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
