//! What is kept for prompts to come: the caches of finished sequences, and checkpoints.

use std::collections::VecDeque;
use std::sync::Arc;

use tracing::debug;

use crate::decoder::{Cache, Checkpoint};

/// The most finished sequences. Lookup is a linear scan, so more would slow it down.
const MAX_SEQUENCES: usize = 256;

pub struct Finished {
    pub cache: Cache,
    /// Where its prompt's checkpoint is.
    pub turn_end: usize,
}

enum Entry {
    Sequence(Finished),
    /// Caches refer to it only weakly, so dropping this frees it for all of them.
    Checkpoint(Arc<Checkpoint>),
}

/// What an eviction may take, beside finished sequences.
#[derive(Clone, Copy, PartialEq)]
pub enum Checkpoints {
    None,
    /// Without the most shared one, every new episode would compute the suite's prompt again.
    AllButTheMostShared,
    All,
}

/// Least recently used first.
#[derive(Default)]
pub struct PrefixCache(VecDeque<Entry>);

impl Entry {
    fn sequence(&self) -> Option<&Finished> {
        match self {
            Self::Sequence(finished) => Some(finished),
            Self::Checkpoint(_) => None,
        }
    }

    /// The tokens that a checkpoint has spared all but one of the caches that have it.
    fn tokens_saved(&self) -> usize {
        match self {
            Self::Sequence(_) => 0,
            Self::Checkpoint(it) => it.length * Arc::weak_count(it).saturating_sub(1),
        }
    }
}

impl PrefixCache {
    /// Each with its place, which lasts until the next change.
    pub fn sequences(&self) -> impl Iterator<Item = (usize, &Finished)> {
        let entries = self.0.iter().enumerate();
        entries.filter_map(|(place, entry)| Some((place, entry.sequence()?)))
    }

    pub fn mark_used(&mut self, place: usize) {
        if let Some(entry) = self.0.remove(place) {
            self.0.push_back(entry);
        }
    }

    pub fn mark_checkpoint_used(&mut self, used: &Arc<Checkpoint>) {
        let is_it = |entry: &Entry| matches!(entry, Entry::Checkpoint(it) if Arc::ptr_eq(it, used));
        if let Some(place) = self.0.iter().position(is_it) {
            self.mark_used(place);
        }
    }

    pub fn add_checkpoint(&mut self, checkpoint: Arc<Checkpoint>) {
        self.0.push_back(Entry::Checkpoint(checkpoint));
    }

    pub fn add_sequence(&mut self, mut finished: Finished) {
        let tokens = finished.cache.tokens();
        let covers = |cache: &Cache| {
            cache.tokens().starts_with(tokens) && cache.resumable(tokens.len()) == tokens.len()
        };
        if self.sequences().any(|(_, known)| covers(&known.cache)) {
            return;
        }
        let is_superseded = |known: &Finished| tokens.starts_with(known.cache.tokens());
        self.0
            .retain(|entry| !entry.sequence().is_some_and(is_superseded));
        if self.sequences().count() == MAX_SEQUENCES {
            self.evict(Checkpoints::None);
        }
        finished.cache.trim();
        self.0.push_back(Entry::Sequence(finished));
    }

    /// Drops the checkpoints that no cache leads to any more.
    pub fn drop_orphans(&mut self) {
        self.0
            .retain(|entry| !matches!(entry, Entry::Checkpoint(it) if Arc::weak_count(it) == 0));
    }

    /// Drops the least recently used entry that may go, and says whether there was one.
    pub fn evict(&mut self, checkpoints: Checkpoints) -> bool {
        let savings = self.0.iter().map(Entry::tokens_saved).enumerate();
        let most_shared = savings
            .filter(|(_, saved)| *saved > 0)
            .max_by_key(|it| it.1);
        let may_go = |(place, entry): (usize, &Entry)| match (entry, checkpoints) {
            (Entry::Sequence(_), _) | (_, Checkpoints::All) => true,
            (_, Checkpoints::None) => false,
            (_, Checkpoints::AllButTheMostShared) => most_shared.is_none_or(|it| it.0 != place),
        };
        let place = self.0.iter().enumerate().position(may_go);
        match place.and_then(|place| self.0.remove(place)) {
            None => return false,
            Some(Entry::Sequence(finished)) => {
                let tokens = finished.cache.tokens().len();
                debug!(tokens, "evicted a prefix from the KV cache");
            }
            Some(Entry::Checkpoint(checkpoint)) => {
                debug!(tokens = checkpoint.length, "evicted a checkpoint");
            }
        }
        self.drop_orphans();
        self.trim();
        true
    }

    fn trim(&mut self) {
        for entry in &mut self.0 {
            if let Entry::Sequence(finished) = entry {
                finished.cache.trim();
            }
        }
    }
}
